"""Turning each `propagate` of a PyG module into one round, without changing the module.

The arguments that `message` names with `_j` are what a node sends. Attention reads its neighbors in
`edge_updater` first. That call is put off until `propagate`, so that one message serves both.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.pool import glob

from aggsim.agents.messages import Messages, is_exact
from aggsim.agents.models.pyg.views import OwnStar, Whole
from aggsim.simulator.base.errors import InputError

# Takes "gather" or "read_out" and the nodes' own values, and gives what the fabric returns.
Ask = Callable[[str, Tensor], Any]

NEEDS_DEGREES = (
    "its neighbors' degrees, or a weight for each link, which no node knows beforehand. SAGE, GAT "
    "and GIN need neither"
)

_POOLS: dict[str, Any] = {"sum": torch.sum, "add": torch.sum, "mean": torch.mean, "max": torch.amax}


class _NeedsLinks(InputError):
    """A layer on nodes that move has been given something for each edge, or sends nothing."""


class _PutOff(NamedTuple):
    """A placeholder for the result of `edge_updater`, which runs later, within `propagate`."""

    arguments: dict[str, Any]


@contextmanager
def intercepted(module: nn.Module, view: Whole | OwnStar, ask: Ask, moves: bool) -> Iterator[None]:
    """Within this context, the module's `propagate` and global pooling go through `ask`."""
    with ExitStack() as stack:
        stack.enter_context(_replaced(glob, scatter=partial(_pool, view, ask)))
        for name, layer in module.named_modules():
            if isinstance(layer, MessagePassing):
                own = {"message": layer.propagate, "edge_update": layer.edge_updater}
                propagate = partial(
                    _naming_errors,
                    f"{name or 'the model'} ({type(layer).__name__})",
                    _Round(layer, own, view, ask, moves),
                )
                # Taking the features in parts only saves memory, and one message has them all.
                members = {"edge_updater": _put_off, "_decomposed_layers": 1}
                stack.enter_context(_replaced(layer, propagate=propagate, **members))
                if (aggregator := layer.aggr_module) is not None:
                    forward = partial(_aggregated, aggregator.forward)
                    stack.enter_context(_replaced(aggregator, forward=forward))
        yield


@contextmanager
def _replaced(owner: object, **members: object) -> Iterator[None]:
    """Replace members for a while.

    They are set on the instance, as PyG generates these methods for each class.
    """
    own = vars(owner)
    before = {name: own[name] for name in members if name in own}
    own.update(members)
    try:
        yield
    finally:
        for name in members:
            del own[name]
        own.update(before)


def _put_off(edge_index: Tensor, size: object = None, **arguments: Any) -> _PutOff:
    return _PutOff(arguments)


def _naming_errors(name: str, propagate: Callable[..., Any], *args: Any, **arguments: Any) -> Any:
    """Call `propagate`, and add the layer's name to any complaint about it."""
    try:
        return propagate(*args, **arguments)
    except InputError as error:
        if str(error).startswith("it "):
            raise InputError(f"model: the layer {name} is not local: {error}") from None
        if isinstance(error, _NeedsLinks):
            raise InputError(
                f"model: not where nodes move. The layer {name} needs {NEEDS_DEGREES}"
            ) from None
        raise


def _aggregated(forward: Callable[..., Tensor], x: Tensor, **given: Any) -> Tensor:
    """Call an aggregator, working around the inputs on which PyG's median fails.

    It fails if the first row gets no message, or all rows together get only one. Both happen on a
    node, so a spare row with two messages then goes in front, and is cut off.
    """
    index, rows, dim = given.get("index"), given.get("dim_size"), given["dim"]
    if index is None or rows is None or (len(index) > 1 and not index.all()):
        return forward(x, **given)
    spare = {"index": torch.cat([index.new_zeros(2), index + 1]), "ptr": None, "dim_size": rows + 1}
    filler = x.sum(dim, keepdim=True)
    return forward(torch.cat([filler, filler, x], dim), **given | spare).narrow(dim, 1, rows)


def _pool(
    view: Whole | OwnStar, ask: Ask, x: Tensor, index: Tensor, *, reduce: str, **more: object
) -> Tensor:
    """Carry out `global_mean_pool` and its kin as the readout."""
    groups = view.own(index)
    if (groups != groups[:, :1]).any():
        raise InputError(
            "model: it pools groups of nodes, such as rooms or clusters, and the readout can only "
            "pool all nodes of the graph. Call global_mean_pool or its kin with batch"
        )
    return _POOLS[reduce](ask("read_out", view.own(x)), dim=1)


@dataclass(frozen=True)
class _Round:
    """What takes the place of one layer's `propagate`."""

    layer: Any
    # The layer's own `propagate` and `edge_updater`, by the method that each of them calls.
    callers: Mapping[str, Callable[..., Any]]
    view: Whole | OwnStar
    ask: Ask
    moves: bool

    def __call__(self, edge_index: Tensor, size: Any = None, **arguments: Any) -> Any:
        layer, view = self.layer, self.view
        if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
            raise InputError("it takes a sparse matrix, in which messages cannot be told apart")
        put_off = {
            key: value.arguments for key, value in arguments.items() if type(value) is _PutOff
        }
        calls = [("message", arguments), *(("edge_update", own) for own in put_off.values())]
        sent = {id(v): v for call in calls for v in self._from_neighbors(*call).values()}
        side = layer.flow != "source_to_target"
        kept, links = view.links(edge_index[int(side)], edge_index[int(not side)])
        # By the `id` of each argument that travels, its value on each edge that is kept.
        on_edges: dict[int, Tensor] = {}
        guarding: AbstractContextManager[object] = nullcontext()
        if self.moves and not (sent and all(not self._by_edge(*call, kept) for call in calls)):
            raise _NeedsLinks
        if sent:
            parts = [value.movedim(layer.node_dim, 0) for value in sent.values()]
            flat = torch.cat([part.reshape(len(part), -1) for part in parts], dim=1)
            own = view.own(flat.to(torch.get_default_dtype()))
            if not torch.equal(own, own):
                raise InputError("it is to send NaN, as comes of reading the rows of other nodes")
            messages: Messages = self.ask("gather", own)
            rows = None
            if self.moves:
                edge_index, rows = _with_heard(edge_index[0, kept], own, messages)
                kept = torch.ones(len(rows), dtype=torch.bool)
            elif not is_exact(messages):
                kept, rows = _as_received(edge_index, kept, links, own, messages)
                guarding = messages._guarding(links[kept])
            if rows is not None:
                columns = rows.split([part[0].numel() for part in parts], dim=1)
                for key, part, column in zip(sent, parts, columns, strict=True):
                    shaped = column.reshape(-1, *part.shape[1:]).to(part.dtype)
                    on_edges[key] = shaped.movedim(0, layer.node_dim)
        if isinstance(view, OwnStar):
            size = size or (view.size, view.size)
        run = partial(self._run, edge_index[:, kept], size, kept, on_edges)
        with guarding:
            updates = {key: run("edge_update", own, {}) for key, own in put_off.items()}
            out = run("message", arguments, updates)
        return view.blanked(out, layer.node_dim) if isinstance(out, Tensor) else out

    def _from_neighbors(self, method: str, arguments: Mapping[str, Any]) -> dict[str, Tensor]:
        """The tensors that a method reads from neighbors, by its `_j` name for each."""
        # Of a pair, the code that PyG generates for a class takes the first whatever the flow.
        is_generated = self.callers[method].__module__.endswith(("_propagate", "_edge_updater"))
        side = int(self.layer.flow != "source_to_target" and not is_generated)
        names = _names(self.layer, method)
        if method == "message":
            names += _names(self.layer, "aggregate")
        found = {}
        for name in names:
            value = arguments.get(name[:-2]) if name.endswith("_j") else None
            value = value[side] if isinstance(value, tuple | list) else value
            if isinstance(value, Tensor):
                found[name] = value
        return found

    def _by_edge(self, method: str, arguments: Mapping[str, Any], edges: Tensor) -> list[str]:
        """The arguments that have a row for each of the `edges`."""
        names = {*_names(self.layer, method), *_names(self.layer, "aggregate")}
        return [
            key
            for key, value in arguments.items()
            if key in names and isinstance(value, Tensor) and value.shape[:1] == edges.shape
        ]

    def _run(
        self,
        edge_index: Tensor,
        size: Any,
        kept: Tensor,
        on_edges: Mapping[int, Tensor],
        method: str,
        arguments: Mapping[str, Any],
        updates: Mapping[str, Any],
    ) -> Any:
        """Run PyG's own code on the edges that are kept, with the values that came."""
        layer, names = self.layer, _names(self.layer, method)
        cut = {key: arguments[key][kept] for key in self._by_edge(method, arguments, kept)}
        travelers = self._from_neighbors(method, arguments) if on_edges else {}
        came = {name: on_edges[id(value)] for name, value in travelers.items() if name in names}
        original = getattr(layer, method)
        with _replaced(layer, **{method: lambda **given: original(**given | came)}):
            return self.callers[method](edge_index, size=size, **{**arguments, **cut, **updates})


def _as_received(
    edge_index: Tensor, kept: Tensor, links: Tensor, own: Tensor, messages: Messages
) -> tuple[Tensor, Tensor]:
    """The `kept` edges whose message is present, and the message on each."""
    present = torch.cat([messages._may_be_present.expand(len(own), -1).flatten(), kept.new_ones(1)])
    kept = kept & present[links.where(kept, -1)]
    # A self-loop is never sent, lost or rounded.
    table = torch.cat([messages.rows.flatten(0, 1), own.flatten(0, 1)])
    loops = len(present) - 1 + edge_index[0, kept]
    return kept, table[loops.where(links[kept] < 0, links[kept])]


def _with_heard(loops: Tensor, own: Tensor, messages: Messages) -> tuple[Tensor, Tensor]:
    """The edges and their rows where nodes move: one for each message, and one for each self-loop.

    `loops` are the nodes to which the layer gave one. Each edge starts where it ends, as the rows
    replace the senders' values.
    """
    numbers = torch.arange(own.shape[:2].numel()).view(*own.shape[:2], 1)
    targets = torch.cat([messages.to_each(numbers).flatten(), loops])
    rows = torch.cat([messages.rows.flatten(0, 1), own.flatten(0, 1)[loops]])
    return torch.stack([targets, targets]), rows


def _names(layer: nn.Module, method: str) -> tuple[str, ...]:
    return _parameters(getattr(type(layer), method))


@cache
def _parameters(function: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)
