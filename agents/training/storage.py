"""A model as a safetensors file: its tensors, and a JSON record in the metadata."""

import json
from dataclasses import replace
from pathlib import Path

import safetensors
import safetensors.torch

from aggsim.agents.models.cnn import CnnFactory
from aggsim.agents.models.gnn import Gnn
from aggsim.agents.models.kinds import untrained
from aggsim.agents.models.settings import Architecture
from aggsim.agents.models.sizes import Controller, Sizes
from aggsim.agents.training.settings import TrainingSettings
from aggsim.simulator.base.errors import DamagedError, InputError
from aggsim.simulator.base.formats import FORMAT, check_format
from aggsim.simulator.base.settings import Count, Settings, validate


class Provenance(Settings):
    """What a model was made for and from."""

    graph: str  # a digest of the labels, links and weights
    data: str  # a digest of the training samples
    classes: list[int | str]  # none, if it puts out numbers
    meaning: str  # a digest of what the outputs stand for, where their names do not say
    training: TrainingSettings


class _Record(Settings):
    format: int
    model: Architecture
    selected: list[int]
    nodes: Count
    features: Count
    user_cnn: bool
    provenance: Provenance
    # How many numbers it puts out, if not classes; and whether every node has an output.
    numbers: Count | None = None
    everywhere: bool = False
    controller: Controller | None = None
    relations: int = 0


def dump_model(model: Gnn, provenance: Provenance) -> bytes:
    record = _Record(
        format=FORMAT,
        model=model.settings,
        selected=model.selected,
        nodes=model.sizes.nodes,
        features=model.sizes.features,
        user_cnn=model.has_user_cnn,
        provenance=provenance,
        numbers=model.sizes.outputs if model.sizes.numbers else None,
        everywhere=model.sizes.everywhere,
        controller=model.sizes.controller,
        relations=model.sizes.relations,
    )
    # Copies, since safetensors takes neither shared nor non-contiguous storage.
    tensors = {name: tensor.contiguous().clone() for name, tensor in model.state_dict().items()}
    return safetensors.torch.save(tensors, {"aggsim": json.dumps(record.model_dump())})


def load_model(path: Path, cnn: CnnFactory | None = None) -> tuple[Gnn, Provenance]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            table = json.loads((file.metadata() or {})["aggsim"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        stored_format = table["format"]
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such file") from None
    except (OSError, KeyError, TypeError, ValueError, safetensors.SafetensorError) as error:
        raise DamagedError(f"{path}: not a model saved by aggsim, or damaged ({error})") from None
    check_format(stored_format, path)
    try:
        record = validate(_Record, table, str(path))
    except InputError as error:
        raise DamagedError(str(error)) from None
    if record.user_cnn != (cnn is not None):
        raise InputError(
            f"{path}: it was trained with a CNN of your own; pass the same factory as cnn="
            if record.user_cnn
            else f"{path}: it was trained with the built-in CNN, so cnn= cannot apply"
        )
    outputs = record.numbers or len(record.provenance.classes)
    sizes = Sizes(record.nodes, record.features, outputs, bool(record.numbers), record.everywhere)
    sizes = replace(sizes, controller=record.controller, relations=record.relations)
    model = untrained(record.model, record.selected, sizes, cnn=cnn).double()
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise DamagedError(f"{path}: its weights do not fit the model: {error}") from None
    return model, record.provenance
