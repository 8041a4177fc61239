"""How a PyG module's `forward` is called and what its results mean, as found by a trial call."""

import inspect
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch_geometric.data import Data

from aggsim.agents.copying import deep_copy
from aggsim.agents.models.pyg.state import STATE_NAME, State, kept_on_self, tensors_on
from aggsim.agents.models.pyg.views import Named
from aggsim.simulator.base.errors import InputError

_SIGMOIDS = torch.sigmoid, Tensor.sigmoid, Tensor.sigmoid_, nn.functional.sigmoid
_SINGLE = torch.float32, torch.FloatTensor, "torch.FloatTensor"


class Inputs(NamedTuple):
    """All that a module can be given, under PyG's names."""

    x: Tensor
    edge_index: Tensor
    named: Named


class Wanted(NamedTuple):
    """What the task asks of a module."""

    outputs: int
    are_classes: bool
    is_stream: bool


class Casts(TorchFunctionMode):
    """A torch mode that makes a module's own casts work in the dtype that aggsim runs it in.

    float32 stands for the default dtype, and floats can index an embedding. The mode is slow, so
    `happen` notes whether any operation has needed it.
    """

    def __init__(self) -> None:
        super().__init__()
        self.happen = False
        self.last_sigmoid: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is Tensor.float:
            func, args = Tensor.to, (args[0], torch.float32)
        if func in (Tensor.long, Tensor.int) and args[0].is_floating_point():
            self.happen = True
            args = (args[0].nan_to_num(0), *args[1:])  # other nodes' rows
        if func is nn.functional.embedding:
            self.happen = True
            args = (self._indices(args[0], len(args[1])), *args[1:])
        if any(map(_is_single, (*args, *kwargs.values()))):
            self.happen = True
            dtype = torch.get_default_dtype()
            args = [dtype if _is_single(value) else value for value in args]
            kwargs = {key: dtype if _is_single(value) else value for key, value in kwargs.items()}
        result = func(*args, **kwargs)
        if func in _SIGMOIDS:
            self.last_sigmoid = result.detach()
        return result

    @staticmethod
    def _indices(values: Tensor, rows: int) -> Tensor:
        """Values as indices into a table.

        Other nodes' rows are NaN, or a cast of it, and become 0.
        """
        indices = values.nan_to_num(0).long()
        return indices.where(indices.abs() < max(rows, 2**31 - 1), 0)

    @contextmanager
    def in_dtype(self, dtype: torch.dtype, watching: bool = True) -> Iterator[None]:
        """Set torch's default type, so that the tensors that a module makes fit its weights."""
        before = torch.get_default_dtype()
        torch.set_default_dtype(dtype)
        try:
            with self if watching else nullcontext():
                yield
        finally:
            torch.set_default_dtype(before)


def _is_single(value: object) -> bool:
    return isinstance(value, torch.dtype | type(torch.FloatTensor) | str) and value in _SINGLE


@dataclass(frozen=True)
class Form:
    """How to call a module's `forward`, and how to read its results."""

    arguments: Mapping[str, inspect.Parameter]
    takes_data: bool = False
    state: State = field(default_factory=State)
    # Where the outputs are, if it returns several things.
    place: int = 0
    # With one output for two classes: whether that is the second's logit or its probability.
    binary: Literal["logit", "probability"] | None = None

    @classmethod
    def of(cls, module: nn.Module, inputs: Inputs, wanted: Wanted) -> "Form":
        """Find the form by a trial call of a copy of the module, on one sample's `inputs`."""
        form, casts = cls.by_signature(module), Casts()
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            trial = deep_copy(module).double().eval()
            with casts.in_dtype(torch.float64):
                try:
                    return form._tried(trial, inputs, wanted, casts)
                except AttributeError as error:
                    if form.takes_data or len(form.required) > 1 or error.name not in _OF_DATA:
                        raise
                    return replace(form, takes_data=True)._tried(trial, inputs, wanted, casts)

    @classmethod
    def by_signature(cls, module: nn.Module) -> "Form":
        """The form as far as the signature of `forward` shows it, without a call."""
        form = cls(dict(inspect.signature(module.forward).parameters))
        if not form.arguments:
            raise InputError(
                "model: forward takes no arguments, so it would read the whole graph by itself; "
                "let it take x and edge_index, or a Data"
            )
        name, first = next(iter(form.arguments.items()))
        is_named = name in ("data", "batch", "graph") or first.annotation in (Data, "Data")
        others = [name for name in form.required[1:] if not STATE_NAME.fullmatch(name)]
        return replace(form, takes_data=is_named and not others)

    @property
    def required(self) -> list[str]:
        plain = (p for p in self.arguments.values() if p.kind is p.POSITIONAL_OR_KEYWORD)
        return [p.name for p in plain if p.default is p.empty]

    def call(self, module: nn.Module, inputs: Inputs, state: Mapping[str, Any]) -> list[Any]:
        """Call the module, and return its results as a list."""
        x, edge_index, given = inputs
        if self.takes_data:
            out = module(Data(x=x, edge_index=edge_index, **given), **state)
        else:
            _, *others = self.arguments
            named = {name: given[name] for name in others if name in given}
            positional = [edge_index] if others and others[0] not in named else []
            out = module(x, *positional, **named, **state)
        return [*out] if isinstance(out, tuple | list) else [out]

    def reads(self, module: nn.Module, inputs: Inputs, name: str) -> bool:
        """Whether the outputs depend on the input `name`, which is tested by making it NaN."""
        named = inputs.named | {name: torch.nan * inputs.named[name]}
        with torch.random.fork_rng(devices=[]), torch.no_grad(), Casts().in_dtype(torch.float64):
            trial, state = deep_copy(module).double().eval(), dict.fromkeys(self.state.arguments)
            results = self.call(trial, inputs._replace(named=named), state)
        return bool(self.outputs_in(results).isnan().any())

    def states_in(self, results: list[Any], count: int) -> list[Any]:
        """The states among the results, in their arguments' order. A cell's output may be one."""
        others = results[: self.place] + results[self.place + 1 :]
        if len(others) == 1 < count and isinstance(others[0], tuple | list):
            others = [*others[0]]
        if not count:
            return []
        return others if len(others) >= count else results

    def outputs_in(self, results: list[Any]) -> Tensor:
        out = results[self.place] if results else None
        if not isinstance(out, Tensor):
            raise InputError(
                f"model: forward should return a tensor, or a tuple, not a {type(out).__name__}"
            )
        return out

    def logits(self, out: Tensor) -> Tensor:
        """The outputs [..., width], with a single one for two classes turned into two logits."""
        if self.binary is None:
            return out
        second = out.logit(1e-7) if self.binary == "probability" else out
        return torch.cat([torch.zeros_like(second), second], dim=-1)

    def _tried(self, module: nn.Module, inputs: Inputs, wanted: Wanted, casts: Casts) -> "Form":
        nodes, names = len(inputs.x), self._state_arguments(inputs, wanted.is_stream)

        def forward() -> list[Any]:
            copies = {name: tensor.clone() for name, tensor in inputs.named.items()}
            own = Inputs(inputs.x.clone(), inputs.edge_index.clone(), copies)
            return self.call(module, own, dict.fromkeys(names))

        before = tensors_on(module, nodes)
        results = forward()
        widths = [_width(result, nodes) for result in results]
        may_be_binary = wanted.are_classes and wanted.outputs == 2
        fitting = (w for w in (wanted.outputs, 1 if may_be_binary else -1) if w in widths)
        width = next(fitting, None)
        form = replace(self, place=0 if width is None else widths.index(width))
        out, sigmoid = form.outputs_in(results), casts.last_sigmoid
        if may_be_binary and width == 1:
            is_sigmoid = sigmoid is not None and torch.equal(sigmoid.flatten(), out.flatten())
            form = replace(form, binary="probability" if is_sigmoid else "logit")
        states = form.states_in(results, len(names))
        idle = self.unfed(inputs.named, names)
        if len(states) > len(names) or (
            wanted.is_stream and idle and len(results) > len(names) + 1
        ):
            raise InputError(
                f"model: forward returns {len(results)} things, and it is not clear which of them "
                f"go back in as {', '.join([*names, *idle])}. Return the outputs and then only the "
                'states, in the order of their arguments, and give those names such as "state"'
            )
        passed = dict(zip(names, states + [None] * len(names), strict=False))
        kept = kept_on_self(module, before, forward, nodes) if wanted.is_stream else {}
        return replace(form, state=State.of(passed, kept, nodes))

    def unfed(self, given: Collection[str], states: Collection[str]) -> list[str]:
        """The optional arguments that stay None, and are none of PyG's usual ones."""
        others = [*self.arguments.values()][1 if self.takes_data else 2 :]
        known = {*given, *states, *_OF_DATA, *_OF_LAYERS}
        return [p.name for p in others if p.default is None and p.name not in known]

    def _state_arguments(self, inputs: Inputs, is_stream: bool) -> Sequence[str]:
        """The arguments taken for state: not in the graph, and required or named like a state."""
        others = [*self.arguments.values()][1 if self.takes_data else 2 :]
        return [
            p.name
            for p in others
            if p.name not in inputs.named
            and (
                (p.name in self.required and p.name not in _OF_DATA)
                or (is_stream and p.default is None and STATE_NAME.fullmatch(p.name))
            )
        ]


_OF_DATA = "x", "edge_index", "edge_attr", "edge_weight", "batch", "pos", "num_nodes", "num_edges"
_OF_LAYERS = (
    *("size", "batch_size", "lambda_max", "edge_type", "return_attention_weights"),
    *("num_sampled_nodes_per_hop", "num_sampled_edges_per_hop"),
)


def _width(result: object, nodes: int) -> int:
    """How many values a result has for each node, or in all if it pools over the nodes."""
    if not isinstance(result, Tensor):
        return 0
    return result.numel() // (nodes if result.shape[:1] == (nodes,) else 1)
