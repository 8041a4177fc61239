"""A model as a safetensors file: its tensors, and a JSON record in the metadata."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import safetensors
import safetensors.torch
import torch
from pydantic import Field
from torch import Tensor

from aggsim.agents.models.gnn import Gnn
from aggsim.agents.models.settings import Architecture, Pilot, Sizes
from aggsim.agents.training.fitting import Epoch
from aggsim.agents.training.settings import TrainingSettings
from aggsim.scenarios import migration
from aggsim.scenarios.runs.seen import Seen
from aggsim.simulator.base.arrays import Ints
from aggsim.simulator.base.errors import DamagedError, InputError
from aggsim.simulator.base.settings import Count, Seed, Settings, validate

# The tensors that are no weights, but a `Seen`.
_SEEN = [f"seen/{part}" for part in Seen._fields]


class Provenance(Settings):
    """What a model was made for and from."""

    graph: str  # a digest of the labels, links and weights
    data: str  # a digest of the training samples
    classes: list[int | str]  # none, if it puts out numbers
    meaning: str  # a digest of what the outputs stand for, where their names do not say
    training: TrainingSettings
    labels: str | None = None  # a digest of the labels alone
    # Each node's place in the natural order of the labels, unless that is the graph's own order.
    order: list[Annotated[int, Field(ge=0)]] | None = None
    # Detected communities, which on a symmetric graph vary with the processor's rounding.
    communities: list[Annotated[int, Field(ge=-1, le=1000)]] | None = None
    history: list[Epoch] = Field(default_factory=list)
    # The scenario's seed, which chose the samples or sources that were held out. Not in format 1.
    seed: Seed | None = None


class _Record(Settings):
    """The metadata of a saved model."""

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
    controller: Pilot | None = None
    relations: int = 0
    lags: Count = 1
    link_features: int = 0


@dataclass(frozen=True)
class Stored:
    """A model apart from any graph: what it is, and its tensors. `name` is for messages."""

    record: _Record
    tensors: dict[str, Tensor]
    seen: Seen | None = None
    name: str = "model"
    is_from_file: bool = False
    # If the record has been renumbered for a graph: each node's number in the tensors.
    numbers: Ints | None = None
    # The scenario that was saved beside it, if its record does not say how its samples were split.
    beside: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Gnn, provenance: Provenance, seen: Seen | None) -> "Stored":
        sizes = model.sizes
        record = _Record(
            format=migration.FORMAT,
            model=model.settings,
            selected=model.selected,
            nodes=sizes.nodes,
            features=sizes.features,
            user_cnn=model.site.cnn is not None,
            provenance=provenance,
            numbers=sizes.outputs if sizes.numbers else None,
            everywhere=sizes.everywhere,
            controller=sizes.controller,
            relations=sizes.relations,
            lags=sizes.lags,
            link_features=sizes.link_features,
        )
        # Copies, since safetensors takes neither shared nor non-contiguous storage.
        tensors = {name: tensor.contiguous().clone() for name, tensor in model.state_dict().items()}
        return cls(record, tensors, seen)

    @classmethod
    def read(cls, path: Path) -> "Stored":
        try:
            with safetensors.safe_open(path, "pt") as file:
                table = json.loads((file.metadata() or {})["aggsim"])
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            seen = _taken_from(tensors)
            migration.format_of(table, path)
            table = migration.model(table)
        except InputError:
            raise
        except FileNotFoundError:
            raise InputError(f"{path}: there is no such file") from None
        except (OSError, safetensors.SafetensorError, *migration.MALFORMED) as error:
            raise DamagedError(
                f"{path}: not a model saved by aggsim, or damaged ({error})"
            ) from None
        try:
            return cls(validate(_Record, table, str(path)), tensors, seen, str(path), True)
        except InputError as error:
            raise DamagedError(str(error)) from None

    def split_seed(self, otherwise: int) -> int:
        """The seed that holds out what it was not trained on. Any other would test on the rest."""
        seed = self.record.provenance.seed
        return otherwise if seed is None else seed

    def split_by(self, seed: int, seen: Seen | None) -> "Stored":
        """A copy that knows how its samples were split."""
        provenance = self.record.provenance.model_copy(update={"seed": seed})
        record = self.record.model_copy(update={"provenance": provenance})
        return replace(self, record=record, seen=seen)

    def dump(self) -> bytes:
        table = self.record.model_dump(mode="json")
        seen = dict(zip(_SEEN, map(torch.tensor, self.seen or ()), strict=False))
        return safetensors.torch.save(self.tensors | seen, {"aggsim": json.dumps(table)})

    @property
    def sizes(self) -> Sizes:
        r = self.record
        outputs = r.numbers or len(r.provenance.classes)
        return Sizes(
            r.nodes,
            r.features,
            outputs,
            bool(r.numbers),
            r.everywhere,
            r.controller,
            r.relations,
            r.lags,
            r.link_features,
        )

    def into(self, model: Gnn, same_nodes: bool) -> Gnn:
        """Load these weights into an untrained model. On other nodes, all must be shared."""
        tensors = dict(self.tensors)
        if self.numbers is not None:
            tensors |= model.renumbered(tensors, torch.from_numpy(self.numbers))
        if not same_nodes:
            if not model.is_shared:
                raise InputError(
                    f"{self.name}: some of its weights belong to single nodes or links, so it "
                    "cannot run on a graph with other nodes"
                )
            for name in {"mean_input", "mean_features"} & tensors.keys():
                tensors[name] = tensors[name].mean(dim=0).expand_as(model.get_buffer(name))
        tensors |= model.relinked(tensors)
        try:
            model.load_state_dict(tensors)
        except RuntimeError as error:
            raise DamagedError(f"{self.name}: its weights do not fit the model: {error}") from None
        return model


def _taken_from(tensors: dict[str, Tensor]) -> Seen | None:
    if tensors.keys().isdisjoint(_SEEN):
        return None
    parts = [tensors.pop(name) for name in _SEEN]
    if any(part.dtype != torch.int64 or part.ndim != 1 for part in parts):
        raise ValueError("its samples' fingerprints are not lists of integers")
    return Seen(*(part.numpy() for part in parts))
