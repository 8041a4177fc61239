"""Checks that a model gives the same outputs on the network as its own code does.

The model must be repeatable, keep the samples of a batch apart, and give the same outputs through
aggsim as without it. And it must be local: a node that has only its own readings and messages must
get the same output as on the whole graph.
"""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from aggsim.agents.central import Central, Recorder
from aggsim.agents.fabric import Program, StandIn
from aggsim.agents.messages import InLinks, Messages
from aggsim.agents.samples import link_signals_at
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import USER_ERRORS, InputError

# How many nodes the quick check tries, spread from the fewest neighbors to the most.
_MOST_NODES = 40

# By layer and how often it was called before: its first input and its output.
_Calls = dict[tuple[str, int], tuple[Any, Any]]


@dataclass(frozen=True)
class Checker:
    """The checks on a model's code. `ticks` are [ticks, nodes, features]."""

    # Each makes a program: the model's own code, the model on all nodes, and on one node.
    as_written: Callable[[], Program]
    whole: Callable[[], Program]
    on_node: Callable[[int], Program]
    central: Central
    why_it_differs: str

    def check(self, ticks: Floats) -> None:
        expected = self._repeatable(ticks[:, None])
        check_same(self._outputs(self.whole(), ticks[:, None]), expected, self.why_it_differs)
        self.check_local(ticks, on_all=False)
        batches = np.stack([ticks, ticks[::-1]], axis=1)
        alone = [self._outputs(self.whole(), batches[:, [stream]]) for stream in range(2)]
        if not _same(self._outputs(self.whole(), batches), torch.cat(alone, dim=1)):
            self.check_local(ticks, on_all=True)  # in PyG, mixing nodes mixes samples too
            raise InputError(
                "model: it mixes the samples of a batch, so one sample's output depends on "
                "others, which may be later ticks. A node has one sample at a time"
            )

    @torch.no_grad()
    def check_local(self, ticks: Floats, on_all: bool) -> None:
        """Check that single nodes give the whole graph's outputs: a few nodes, or all of them."""
        whole = self.whole()
        order = np.argsort(np.diff(self.central.links.starts), kind="stable")
        count = len(order) if on_all else _MOST_NODES
        some = order[np.linspace(0, len(order) - 1, count).round().astype(int)].tolist()
        programs = {node: self.on_node(node) for node in dict.fromkeys([*some, whole.selected[0]])}
        for number, signal in enumerate(ticks):
            tick = _Tick(self.central, whole, signal[None])
            running = {node: tick.repeat(node, program) for node, program in programs.items()}
            if failure := _first_failure(running):
                raise self._diagnosis(failure[0], ticks[: number + 1])

    @torch.no_grad()
    def _outputs(self, program: Program, batches: Floats) -> Tensor:
        """[ticks, samples, ...], from a batch [samples, nodes, features] for each tick."""
        return torch.stack([self.central.run(program, batch.copy()) for batch in batches])

    def _repeatable(self, batches: Floats) -> Tensor:
        """The model's outputs. It is refused if they depend on more than readings and memory."""
        programs = [self.as_written(), self.as_written()]
        generator = torch.get_rng_state()
        expected, again = (self._outputs(program, batches) for program in programs)
        if not expected.isfinite().all():
            raise InputError("model: its outputs are not finite, even when it is run centrally")
        if not _same(again, expected):
            if not torch.equal(generator, torch.get_rng_state()):
                raise InputError(
                    "model: it is random even in eval mode, as dropout is without training="
                )
            raise InputError("model: two copies of it give different outputs for the same readings")
        # From the last tick back, as a value that it caches would come from the first that it sees.
        used, unused = programs[0].anew(), self.as_written()
        if not _same(self._outputs(used, batches[::-1]), self._outputs(unused, batches[::-1])):
            raise InputError(
                "model: its outputs depend on what an earlier call left on self. Training and "
                "restarts cannot follow that; in an aggsim.Model, keep state with fabric.remember "
                "and recall. A PyG module may keep tensors with a row for each node, in a stream"
            )
        return expected

    def _diagnosis(self, node: int, ticks: Floats) -> InputError:
        """The error for a node that failed, found by running it alone and watching its layers."""
        whole, program = self.whole(), self.on_node(node)
        for signal in ticks:
            with _watched(whole) as everywhere:
                tick = _Tick(self.central, whole, signal[None])
            with _watched(program) as here:
                failure = _first_failure({node: tick.repeat(node, program)})
            if failure:
                return _refusal(failure[1], _culprit(everywhere, here, node, len(signal)))
        return InputError(
            "model: it is not local. A node's result changes when other nodes run beside it, so "
            "they share state: a class attribute, a global, or an object that run made once and "
            "changes. Use a local variable, or assign it to self anew in each call"
        )


def check_same(found: Tensor, expected: Tensor, why: str) -> None:
    if not _same(found, expected):
        raise InputError(
            "model: run round by round, it gives other outputs than its own code does, so no "
            f"result would be its own. {why}"
        )


def _same(found: Tensor, expected: Tensor) -> bool:
    """Whether they differ by no more than rounding in float64."""
    if found.shape != expected.shape:
        return False
    largest = expected.nan_to_num(0, 0, 0).abs().max().item() if expected.numel() else 0.0
    tolerance = 1e-9 * max(1.0, largest)
    return torch.allclose(found.double(), expected.double(), 0, tolerance, equal_nan=True)


class _Differs(BaseException):
    """A node's values differ from the whole graph's.

    It is not an `Exception`, which a model might catch.
    """


class _Tick:
    """What the whole graph did in one tick, which each node must repeat."""

    def __init__(self, central: Central, whole: Program, signal: Floats) -> None:
        self.central, self.recorded = central, Recorder(central)
        self._whole, self._signal = whole, signal
        self._outputs = self.recorded.run(whole, signal)

    async def repeat(self, node: int, program: Program) -> None:
        """Run the tick on one node.

        Raises `_Differs` unless it sends, returns and remembers what it does on the whole graph.
        """
        outputs = await program.run(_Replay(self, node), self._signal[:, [node]])
        if outputs is not None:
            _compare(outputs, self._own(self._outputs, node))
        for name, remembered in self._whole.memory.items():
            _compare(program.memory[name], self._own(remembered, node))

    def _own(self, values: Tensor, node: int) -> Tensor:
        is_by_node = values.ndim >= 3 and values.shape[1] == self._signal.shape[1]
        return values[:, [node]] if is_by_node else values


class _Replay:
    """A recording played back to one node, as its transport."""

    holds = False

    def __init__(self, tick: _Tick, node: int) -> None:
        self._central, self._recorded, self._node = tick.central, tick.recorded, node
        self.spend, self.keep = tick.central.spend, tick.central.keep
        whole, into = tick.central.links, tick.central.links.into(node)
        self.links = InLinks.into_one(whole.weights[into], whole.diagonal.item(node))
        signals, self._senders = tick.central.link_signals, whole.senders[into]
        self.link_signals = link_signals_at(signals, into, node, tick.central.nodes)

    async def exchange(self, phase: int, x: Tensor) -> Messages:
        await self._send(phase, x)
        return Messages(self.links, x, self._recorded.sent[phase][:, self._senders])

    async def diffuse(self, phase: int, x: Tensor | None, blank: StandIn) -> Tensor | None:
        await self._send(phase, x)
        receivers = self._central.phases[phase].receivers
        if self._node not in receivers:
            return None
        return self._recorded.received[phase][:, [receivers.index(self._node)]]

    async def to_sink(self, phase: int, x: Tensor | None, stand_in: StandIn) -> Tensor | None:
        await self._send(phase, x)
        is_sink = self._node in self._central.phases[phase].receivers
        return self._recorded.received[phase] if is_sink else None

    async def _send(self, phase: int, x: Any) -> None:
        holders = self._central.phases[phase].holders or range(self._central.nodes)
        if self._node in holders:
            _compare(x[:, 0], self._recorded.sent[phase][:, holders.index(self._node)])
        await asyncio.sleep(0)  # the other nodes take their turn, as on the network


def _first_failure(
    running: dict[int, Coroutine[Any, Any, None]],
) -> tuple[int, BaseException] | None:
    """Run the nodes in step, a round at a time. Returns the first that fails, and how."""
    while running:
        for node, routine in [*running.items()]:
            try:
                routine.send(None)
            except StopIteration:
                del running[node]
            except (_Differs, *USER_ERRORS) as error:
                for other in running.values():
                    other.close()
                return node, error
    return None


def _compare(own: Tensor, expected: Tensor) -> None:
    if not _same(own, expected):
        raise _Differs


@contextmanager
def _watched(program: Any) -> Iterator[_Calls]:
    """Record each layer's input and output. If `forward` is run again, its last run is kept."""
    calls: _Calls = {}
    counts: dict[str, int] = {}

    def note(name: str, layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        counts[name] = counts.get(name, -1) + 1
        calls[name, counts[name]] = inputs[0] if inputs else None, output

    with ExitStack() as stack:
        for name, layer in program.formula.__self__.local.named_modules():
            if name == "module":
                stack.enter_context(layer.register_forward_pre_hook(lambda *_: counts.clear()))
            elif name:
                label = f"{name.removeprefix('module.')} ({type(layer).__name__})"
                stack.enter_context(
                    layer.register_forward_hook(partial(note, label), always_call=True)
                )
        yield calls


def _culprit(everywhere: _Calls, here: _Calls, node: int, nodes: int) -> str | None:
    """Name the first layer whose output is wrong at a node, or the code that spoiled its input."""

    def differs(central: Any, own: Any) -> bool:
        if not (
            isinstance(central, Tensor) and isinstance(own, Tensor) and nodes in central.shape[:-1]
        ):
            return False
        axis = central.shape.index(nodes)
        return (
            own.ndim == central.ndim
            and own.numel() > 0
            and not _same(own.select(axis, 0), central.select(axis, node))
        )

    for call, (given, made) in everywhere.items():
        if call in here and here[call][1] is None and made is not None:  # it raised
            return f"the layer {call[0]}"
        if call in here and differs(made, here[call][1]):
            if differs(given, here[call][0]):
                return f"the code before the layer {call[0]}"
            return f"the layer {call[0]}"
    return None


def _refusal(error: BaseException, culprit: str | None) -> InputError:
    if isinstance(error, InputError) and culprit is None:
        return error
    what = (
        "gives another result than"
        if isinstance(error, _Differs | InputError)
        else f"fails ({type(error).__name__}: {error}), unlike"
    )
    return InputError(
        f"model: it is not local. On a node that has only its own features and its neighbors' "
        f"messages, {culprit or 'its own code'} {what} on the whole graph. Does it use the rows, "
        "number or order of other nodes, other than through propagate or the fabric?"
    )
