"""What a node's folder holds. docs/export.md describes each file."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from pydantic import Field
from torch import Tensor

from aggsim.agents.fabric import Runnable
from aggsim.agents.messages import InLinks
from aggsim.agents.models.cnn import CnnFactory
from aggsim.agents.models.gnn import Gnn, Site, under
from aggsim.agents.models.kinds import untrained
from aggsim.agents.models.pyg.views import Named, apart
from aggsim.agents.models.roles import Collecting, Merged, WithLags, lagged
from aggsim.agents.models.settings import PYG, Architecture, Sizes
from aggsim.agents.setup.briefing import Briefing, Part, Plain
from aggsim.agents.training.fitting import seeded_torch
from aggsim.protocols.settings import ProtocolSettings
from aggsim.scenarios import migration
from aggsim.scenarios.config.scenario import anchored, model_settings
from aggsim.scenarios.files.text import read_bytes
from aggsim.scenarios.runs.run_folder import read_record
from aggsim.scenarios.tasks.task import Sensing
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import DamagedError, InputError
from aggsim.simulator.base.settings import PositiveDuration
from aggsim.simulator.sockets.post import KEY_BYTES

# A node's program as a recipe and tensors, and back.
#
# It comes back as the same class of model, with the node's own tensors in their places and NaN in
# those of the others. So there is no second definition of any model.

_LINKS = "senders", "receivers", "weights", "diagonal"


class Recipe(Plain):
    """How to build a node's model again, for its tensors to be put in."""

    settings: dict[str, Any]
    sizes: Sizes
    classes: list[int | str]
    # How many nodes are selected, and which of them this one is.
    selected: int
    rank: int | None
    user_cnn: bool
    # Whether the readout adds up shares of the outputs.
    adds: bool
    # Whether the role is `collect`, and if so, whether a missing reading repeats the last one.
    collects: bool
    holds: bool


def tensors_of(node: int, gnn: Gnn, model: Runnable) -> dict[str, Tensor]:
    """The tensors that a node's folder holds. `model` is `gnn` in its role."""
    if isinstance(program := model.program(node), Collecting):
        if not program.origins:
            return {}
        graph = {name: getattr(gnn.site.links, name) for name in _LINKS}
        graph |= {"selected": gnn.selected, "origins": [*program.origins]}
        return gnn.state_dict() | under("graph", {n: torch.tensor(v) for n, v in graph.items()})
    held = (model if isinstance(model, Merged | WithLags) else gnn).held_by(node)
    pyg: Any = getattr(gnn, "local", None)
    return held | under("graph", pyg.star_of(node)) if gnn.settings.kind == PYG else held


def program_of(
    part: Part,
    recipe: Recipe,
    settings: Architecture,
    tensors: Mapping[str, Tensor],
    cnn: CnnFactory | None,
) -> Any:
    """Rebuild a node's program from its recipe and tensors."""
    graph = {n.removeprefix("graph."): t for n, t in tensors.items() if n.startswith("graph.")}
    own = {name: tensor for name, tensor in tensors.items() if not name.startswith("graph.")}
    node = part.number
    sizes = recipe.sizes
    sees_all = recipe.collects and part.plan.is_sink
    if sees_all:
        arrays: Any = [graph[name].numpy() for name in _LINKS]
        links = InLinks(*arrays)
        selected = graph["selected"].tolist()
    else:
        links, selected = _own_row(part, sizes.nodes), _any_selection(node, recipe)
    is_stream = part.plan.ticks is not None
    probes, blank = np.ones((3, sizes.nodes, sizes.features)), _Blank(sizes.nodes, graph)
    with seeded_torch(part.seed):
        site = Site(
            sizes, selected, links, probes, part.seed, cnn, attributes=blank, is_stream=is_stream
        )
        gnn: Any = untrained(settings, site)
    if "edge_index" in graph:
        gnn.local.told(graph)
    for tensor in gnn.state_dict().values():
        if tensor.is_floating_point():
            tensor.fill_(torch.nan)
    if recipe.collects:
        _fill(gnn.state_dict() if sees_all else {}, own)
        return Collecting(gnn, graph["origins"].tolist() if sees_all else (), recipe.holds)
    model = Merged(gnn, gnn.mean_features[None]) if recipe.adds else gnn
    _fill(model.held_by(node), own)
    return lagged(model.program(node), sizes.lags)


def _own_row(part: Part, nodes: int) -> InLinks:
    """A graph that has no links but those into this node."""
    senders = np.array([neighbor.number for neighbor in part.heard], np.int64)
    weights = np.array([neighbor.weight for neighbor in part.heard], float)
    diagonal = part.own_weight * (np.arange(nodes) == part.number)
    return InLinks(senders, np.full_like(senders, part.number), weights, diagonal)


def _any_selection(node: int, recipe: Recipe) -> list[int]:
    """A selection of the right size, with this node at its rank. The others are arbitrary."""
    others = (other for other in range(recipe.sizes.nodes) if other != node)
    selected = [*islice(others, recipe.selected - (recipe.rank is not None))]
    if recipe.rank is not None:
        selected.insert(recipe.rank, node)
    return selected


class _Blank:
    """All-zero attributes in the shapes of an exported star, for building a PyG module."""

    def __init__(self, nodes: int, star: Mapping[str, Tensor]) -> None:
        self._nodes, self._star = nodes, star
        self.is_weighted = bool(star.get("weighted", False))
        self.edges: tuple[Ints, Floats] | None = None

    def of(self, senders: Ints, receivers: Ints) -> tuple[Named, Named]:
        by_edge, by_node = apart(self._star)
        return (
            {name: t.new_zeros(len(senders), *t.shape[1:]) for name, t in by_edge.items()},
            {name: t.new_zeros(self._nodes, *t.shape[1:]) for name, t in by_node.items()},
        )


def _fill(places: Mapping[str, Tensor], tensors: Mapping[str, Tensor]) -> None:
    for name in sorted({*places, *tensors}):
        wanted, found = (
            [*some[name].shape] if name in some else "nothing" for some in (places, tensors)
        )
        if wanted != found:
            raise DamagedError(f"the model needs {wanted} as {name}, and the file has {found}")
        places[name].copy_(tensors[name])


BRIEFING, WEIGHTS, KEYS = "briefing.json", "weights.safetensors", "keys.json"
VECTORS = "vectors.json"


class Exported(Part):
    """The content of briefing.json."""

    format: int
    model: Recipe
    # The scenario's table, with a user's files named from the folder.
    protocol: dict[str, Any]
    time_limit_s: PositiveDuration
    sensing: Sensing = Sensing()


class Keys(Plain):
    """The content of keys.json: the secret key shared with each neighbor."""

    format: int = migration.FORMAT
    # In hex, by the neighbor's number.
    keys: dict[int, Annotated[str, Field(pattern=f"^[0-9a-f]{{{2 * KEY_BYTES}}}$")]]


@dataclass(frozen=True)
class NodeFolder:
    """A node's folder, as it has been read."""

    part: Exported
    briefing: Briefing
    keys: dict[int, bytes]

    @classmethod
    def read(cls, folder: Path, cnn: CnnFactory | None = None) -> "NodeFolder":
        if not (folder / BRIEFING).is_file():
            raise InputError(f"{folder}: it has no {BRIEFING}; name one node's folder of an export")
        part = read_record(Exported, folder / BRIEFING, migration.briefing)
        keys = read_record(Keys, folder / KEYS).keys
        if keys.keys() != {neighbor.number for neighbor in part.neighbors}:
            raise DamagedError(f"{folder / KEYS}: these are not the keys of node {part.label!r}")
        if part.model.user_cnn != (cnn is not None):
            raise InputError(
                f"{folder}: it was trained with a CNN of your own; name its factory with --cnn"
                if part.model.user_cnn
                else f"{folder}: it was trained with the built-in CNN, so --cnn cannot apply"
            )
        stack = ProtocolSettings.of(anchored(part.protocol, folder, "protocol")).stack()
        settings = model_settings(anchored(part.model.settings, folder, "model"))
        try:
            tensors = safetensors.torch.load(read_bytes(folder / WEIGHTS))
            program = program_of(part, part.model, settings, tensors, cnn)
            part.wirings(part.topology())
            briefing = part.briefing(program, stack)
        except (DamagedError, LookupError, safetensors.SafetensorError) as error:
            raise DamagedError(
                f"{folder}: {WEIGHTS} and {BRIEFING} are damaged, or do not go together ({error})"
            ) from None
        return cls(part, briefing, {number: bytes.fromhex(key) for number, key in keys.items()})
