"""A node's program as a recipe and tensors, and back.

It comes back as the same class of model, with the node's own tensors in their places and NaN in
those of the others. So there is no second definition of any model.
"""

from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array
from torch import Tensor

from aggsim.agents.fabric import Model, Program
from aggsim.agents.models.aggregation_gnn import AggregationGnn
from aggsim.agents.models.cnn import CnnFactory
from aggsim.agents.models.collect import Collecting
from aggsim.agents.models.gnn import Gnn, under
from aggsim.agents.models.kinds import untrained
from aggsim.agents.models.local.gnn import LocalGnn
from aggsim.agents.models.local.kinds import unbuilt
from aggsim.agents.models.local.place import Place
from aggsim.agents.models.local.views import Named, apart
from aggsim.agents.models.merged import Merged
from aggsim.agents.models.settings import PYG, Architecture, LocalSettings
from aggsim.agents.models.sizes import Sizes
from aggsim.agents.setup.part import Part, Plain
from aggsim.agents.setup.weights import LinkWeights
from aggsim.agents.training.fitting import seeded_torch
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import DamagedError

_LINKS = "senders", "receivers", "weights", "diagonal"


class Recipe(Plain):
    settings: dict[str, Any]
    sizes: Sizes
    classes: list[int | str]
    # How many nodes are selected, and which of them this one is.
    selected: int
    rank: int | None
    user_cnn: bool
    # Whether the readout adds up shares of the outputs.
    adds: bool
    # In the role `collect`; and there, whether a missing reading counts as the last that came.
    collects: bool
    holds: bool


def tensors_of(node: int, gnn: Gnn, model: Model, weights: LinkWeights) -> dict[str, Tensor]:
    """`model` is `gnn` in its role."""
    if isinstance(program := model.program(node), Collecting):
        if not program.origins:
            return {}
        place = Place.whole(weights)
        graph = {name: getattr(place, name) for name in _LINKS}
        graph |= {"selected": gnn.selected, "origins": [*program.origins]}
        return gnn.state_dict() | under("graph", {n: torch.tensor(v) for n, v in graph.items()})
    held = (model if isinstance(model, Merged) else gnn).held_by(node)
    pyg: Any = getattr(gnn, "local", None)
    return held | under("graph", pyg.star_of(node)) if gnn.settings.kind == PYG else held


def program_of(
    part: Part,
    recipe: Recipe,
    settings: Architecture,
    tensors: Mapping[str, Tensor],
    cnn: CnnFactory | None,
) -> Program:
    graph = {n.removeprefix("graph."): t for n, t in tensors.items() if n.startswith("graph.")}
    own = {name: tensor for name, tensor in tensors.items() if not name.startswith("graph.")}
    node, sizes, sees_all = part.number, recipe.sizes, recipe.collects and part.plan.is_sink
    if sees_all:
        links: Any = [graph[name].numpy() for name in _LINKS]
        place, selected = Place(*links, is_whole=True), graph["selected"].tolist()  # type: ignore[misc]
    else:
        place, selected = _own_row(part, sizes.nodes), _any_selection(node, recipe)
    with seeded_torch(part.seed):
        if isinstance(settings, LocalSettings):
            local: Any = unbuilt(settings, None, _Blank(sizes.nodes, graph))
            probe = np.ones((1, sizes.nodes, sizes.features))
            gnn: Gnn = LocalGnn(settings, selected, sizes, local, place, probe)
            if "edge_index" in graph:
                local.told(graph)
        else:
            gnn = untrained(settings, selected, sizes, part.seed, cnn).double()
    for tensor in gnn.state_dict().values():
        if tensor.is_floating_point():
            tensor.fill_(torch.nan)
    if recipe.collects:
        _fill(gnn.state_dict() if sees_all else {}, own)
        shift = csr_array(place.matrix + diags_array(place.diagonal))
        return Collecting(gnn, shift, graph["origins"].tolist() if sees_all else (), recipe.holds)
    model: Gnn | Merged = gnn
    if recipe.adds:
        assert isinstance(gnn, AggregationGnn)
        model = Merged(gnn, gnn.mean_features[None])
    _fill(model.held_by(node), own)
    return model.program(node)


def _own_row(part: Part, nodes: int) -> Place:
    """A graph that has no links but those into this node."""
    senders = np.array([neighbor.number for neighbor in part.heard], np.int64)
    weights = np.array([neighbor.weight for neighbor in part.heard], float)
    diagonal = part.own_weight * (np.arange(nodes) == part.number)
    return Place(senders, np.full_like(senders, part.number), weights, diagonal, is_whole=True)


def _any_selection(node: int, recipe: Recipe) -> list[int]:
    """Who the others are makes no difference to a node."""
    others = (other for other in range(recipe.sizes.nodes) if other != node)
    selected = [*islice(others, recipe.selected - (recipe.rank is not None))]
    if recipe.rank is not None:
        selected.insert(recipe.rank, node)
    return selected


class _Blank:
    """Attributes of the shapes that an exported star has, on which a PyG module can be built."""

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
