"""An unmodified PyTorch Geometric module as a model.

On a node, `forward` runs on that node's star. To wait for a round it is stopped, and later run
again from the top with the messages so far. Threads would break modules that keep state on self.
"""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch_geometric.data import Data
from torch_geometric.nn import MessagePassing

from aggsim.agents.fabric import Fabric, at_once
from aggsim.agents.model import Model, deep_copy
from aggsim.agents.models.gnn import under
from aggsim.agents.models.pyg.interception import Ask, intercepted
from aggsim.agents.models.pyg.views import AsGiven, Attributes, OwnStar, Shown, Told, Whole, apart
from aggsim.simulator.base.errors import InputError

# What constructors call the numbers of features and of outputs.
_INPUTS = "in_channels", "in_features", "num_features", "num_node_features", "features"
_OUTPUTS = "out_channels", "out_features", "num_classes", "outputs"


class _Waiting(BaseException):
    """Stops `forward` until a round is over. It is no `Exception`, which that might catch."""


class Pyg(Model):
    """A PyG module as a model. `source` is a trained one, or a class with its `arguments`."""

    needs_fixed_links = "A PyG layer is told its edges and its neighbors' degrees beforehand"

    def __init__(
        self, source: nn.Module | type, arguments: Mapping[str, Any], attributes: Attributes | None
    ) -> None:
        super().__init__()
        self._plan = source, arguments, attributes
        self._node: int | None = None
        self._casts = _Casts()

    def build(self, features: int, outputs: int) -> None:
        source, arguments, attributes = self._plan
        del self._plan
        if isinstance(source, type):
            names = inspect.signature(source).parameters
            sizes = dict.fromkeys(_INPUTS, features) | dict.fromkeys(_OUTPUTS, outputs)
            source = source(
                **{n: size for n, size in sizes.items() if n in names} | dict(arguments)
            )
        self.module, self._whole = _private_copy(source), Whole(self.built_on, attributes)

    def fresh_copy(self) -> Self:
        return self.with_members(module=deep_copy(self.module, self.module.parameters()))

    def as_written(self) -> Self:
        plain = AsGiven(self._whole.graph, self._whole.attributes)
        return self.fresh_copy().with_members(_view=plain)

    def copy_for(self, node: int) -> Self:
        """Nodes can share the module, as `forward` never waits while another node runs."""
        return self.view_for(node)

    def view_for(self, node: int) -> Self:
        part = self.with_members(_node=node)
        vars(part).pop("_view", None)
        return part

    def star_of(self, node: int) -> dict[str, Tensor]:
        """What one node is told of the graph, for an export."""
        ends, by_edge, by_node = self._whole.star(node).one
        own = {"edge_index": ends, "weighted": torch.tensor(self._whole.is_weighted)}
        return own | under("by_edge", by_edge) | under("by_node", by_node)

    def told(self, star: Mapping[str, Tensor]) -> None:
        """From now on it knows only what `star_of` gave."""
        size, shown = len(self.built_on.weights) + 2, Shown(star["edge_index"], *apart(star))
        self._whole = Told(self.built_on, None, OwnStar(size, shown), bool(star["weighted"]))

    @cached_property
    def _view(self) -> Whole | OwnStar:
        return self._whole if self._node is None else self._whole.star(self._node)

    async def run(self, fabric: Fabric, x: Tensor) -> Any:
        if isinstance(self._view, AsGiven):
            with self._in_dtype(x.dtype):
                out = self._call(x)
            return out.reshape(1, len(out), -1)
        if self._node is None:
            return self._forward(x, lambda name, own: at_once(getattr(fabric, name)(own)))
        answers: list[Any] = []
        while not answers or answers[-1] is not None:  # after the readout, only the sink goes on
            known = iter(answers)

            def replay(name: str, own: Tensor, known: Iterator[Any] = known) -> Any:
                if (answer := next(known, None)) is None:
                    raise _Waiting(name, own)
                return answer

            try:
                return self._forward(x, replay)
            except _Waiting as waiting:
                name, own = waiting.args
            answers.append(await getattr(fabric, name)(own))
        return None

    def _forward(self, x: Tensor, ask: Ask) -> Tensor:
        asked = []

        def noting(name: str, own: Tensor) -> Any:
            asked.append(name)
            return ask(name, own)

        with self._in_dtype(x.dtype), intercepted(self.module, self._view, noting):
            out = self._call(x)
        if "read_out" in asked:
            return out.reshape(len(x), -1)
        if out.shape[:1] != self._view.rows(x).shape[:1]:
            raise InputError(
                f"model: it should put out a row for each node, not {[*out.shape]}. To pool over "
                "the nodes, give forward a batch, and use global_mean_pool or its kin"
            )
        return self._view.own(out.reshape(len(out), -1))

    @contextmanager
    def _in_dtype(self, dtype: torch.dtype) -> Iterator[None]:
        """So that tensors that the module makes along the way fit its weights."""
        before = torch.get_default_dtype()
        torch.set_default_dtype(dtype)
        try:
            # Watching every operation is slow, so a node does it only if the whole graph had to.
            with self._casts if self._node is None or self._casts.happen else nullcontext():
                yield
        finally:
            torch.set_default_dtype(before)

    @property
    def withheld(self) -> list[str]:
        """What the edges have, and `forward` has no argument for."""
        has = {*self._whole.one.by_edge} - (
            {"edge_weight"} if not self._whole.is_weighted else set()
        )
        return [] if self._takes_data else sorted(has - self._arguments.keys())

    @cached_property
    def _arguments(self) -> Mapping[str, inspect.Parameter]:
        return dict(inspect.signature(self.module.forward).parameters)

    @cached_property
    def _required(self) -> list[str]:
        plain = (p for p in self._arguments.values() if p.kind is p.POSITIONAL_OR_KEYWORD)
        return [p.name for p in plain if p.default is p.empty]

    @property
    def _takes_data(self) -> bool:
        return (
            next(iter(self._arguments), "") in ("data", "batch", "graph")
            and len(self._required) < 2
        )

    def _call(self, x: Tensor) -> Tensor:
        rows, (ends, by_edge, by_node) = self._view.rows(x), self._view.shown(len(x))
        if not self._whole.is_weighted:
            if "edge_weight" not in self._required:
                del by_edge["edge_weight"]
            elif "edge_attr" in by_edge and "edge_attr" not in self._arguments:
                raise InputError(
                    "model: forward needs edge_weight, and the Data has none; if edge_attr holds "
                    'the weights, set graph.weight = "edge_attr"'
                )
        given = {
            n: t.to(x.dtype) if t.is_floating_point() else t for n, t in (by_edge | by_node).items()
        }
        given["batch"] = torch.arange(len(x)).repeat_interleave(len(rows) // len(x))
        if self._takes_data:
            out = self.module(Data(x=rows, edge_index=ends, **given))
        else:
            _, *others = self._arguments
            named = {name: given[name] for name in others if name in given}
            positional = [ends] if others and others[0] not in named else []
            out = self.module(rows, *positional, **named)
        if not isinstance(out, Tensor):
            raise InputError(f"model: forward should return one tensor, not a {type(out).__name__}")
        return out


def _private_copy(module: nn.Module) -> nn.Module:
    """On the CPU, and with nothing that a layer has cached from another graph."""
    own = deep_copy(module)
    for layer in own.modules():
        if isinstance(layer, MessagePassing) and hasattr(layer, "cached"):
            caches = [name for name in vars(layer) if name.startswith("_cached_")]
            vars(layer).update(dict.fromkeys(caches), cached=False)
    return own.cpu()


class _Casts(TorchFunctionMode):
    """A mode in which `tensor.float()` gives the default dtype. It notes if that happens."""

    happen = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not Tensor.float:
            return func(*args, **kwargs or {})
        self.happen = True
        return args[0].to(torch.get_default_dtype())
