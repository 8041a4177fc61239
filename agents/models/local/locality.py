"""Refusing a model that is not local: alone, with just its messages, a node must get the same."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from aggsim.agents.fabric import Passed, StandIn, at_once
from aggsim.agents.models.local.checks import Fresh, same
from aggsim.agents.models.local.program import LocalProgram, Tracing
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import USER_ERRORS, InputError

# It tries so many nodes: those with the fewest and most neighbors, and others in between.
_MOST_NODES = 40

# Each call gives a new program for one node.
_OnNode = Callable[[int], LocalProgram]
# By layer and how often it was called before: its first input and its output.
_Calls = dict[tuple[str, int], tuple[Any, Any]]


class _Differs(BaseException):
    pass


class _Tick(NamedTuple):
    """What the whole graph did in one tick, which each node must repeat."""

    whole: LocalProgram
    signal: Floats
    traced: Tracing
    outputs: Tensor

    @classmethod
    def of(cls, whole: LocalProgram, signal: Floats) -> "_Tick":
        traced = Tracing()
        return cls(whole, signal, traced, at_once(whole.run(traced, signal)))

    async def repeat(self, node: int, program: LocalProgram) -> None:
        """Raises `_Differs` unless the node sends, puts out and remembers the same."""
        outputs = await program.run(_Alone(self, node), self.signal[:, [node]])
        if outputs is not None:
            _compare(outputs, self._own(self.outputs, node))
        for name, remembered in self.whole.memory.items():
            _compare(program.memory[name], self._own(remembered, node))

    def _own(self, values: Tensor, node: int) -> Tensor:
        is_by_node = values.ndim >= 3 and values.shape[1] == self.signal.shape[1]
        return values[:, [node]] if is_by_node else values


class _Alone(Tracing):
    """The fabric of one node, which is given the messages of a central run."""

    def __init__(self, tick: _Tick, node: int) -> None:
        place = tick.whole.place
        self._central, self._node = tick.traced, node
        self._senders = place.ends[0][place.links_into(node)]
        self._origins = tick.whole.script.origins

    async def pass_on(self, phase: int, x: Tensor) -> Passed:
        sent = self._central.sent[phase]
        _compare(x[:, 0], sent[:, self._node])
        await asyncio.sleep(0)  # the other nodes take their turn, as on the network
        return Passed(sent[:, self._senders])

    async def read_out(self, phase: int, x: Tensor, stand_in: StandIn) -> Tensor | None:
        if (read := self._central.read) is None or self._node not in self._origins:
            return None
        rank = self._origins.index(self._node)
        _compare(x[:, 0], read[:, rank])
        return read if rank == 0 else None


@torch.no_grad()
def check_local(on_whole: Fresh, program_for: _OnNode, ticks: Floats, on_all: bool) -> None:
    """On some nodes, or else on all, through the `ticks` [ticks, nodes, features] in a row."""
    whole = on_whole()
    order = np.argsort(np.diff(whole.place.starts), kind="stable")
    count = len(order) if on_all else _MOST_NODES
    some = order[np.linspace(0, len(order) - 1, count).round().astype(int)].tolist()
    nodes = dict.fromkeys([*some, *whole.script.origins[:1]])
    programs = {node: program_for(node) for node in nodes}
    for number, signal in enumerate(ticks):
        tick = _Tick.of(whole, signal[None])
        running = {node: tick.repeat(node, program) for node, program in programs.items()}
        if failure := _first_failure(running):
            node, _ = failure
            raise _diagnosis(on_whole(), program_for(node), node, ticks[: number + 1])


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


def _diagnosis(whole: LocalProgram, program: LocalProgram, node: int, ticks: Floats) -> InputError:
    """Run a node that has failed again, with no other node beside it, and watch its layers."""
    for signal in ticks:
        with _watched(whole.model) as everywhere:
            tick = _Tick.of(whole, signal[None])
        with _watched(program.model) as here:
            failure = _first_failure({node: tick.repeat(node, program)})
        if failure:
            return _refusal(failure[1], _culprit(everywhere, here, node, len(signal)))
    return InputError(
        "model: it is not local. A node's result changes when other nodes run beside it, so they "
        "share state: a class attribute, a global, or an object that run made once and changes. "
        "Use a local variable, or assign it to self anew in each call"
    )


def _compare(own: Tensor, expected: Tensor) -> None:
    if not same(own, expected):
        raise _Differs


@contextmanager
def _watched(model: nn.Module) -> Iterator[_Calls]:
    """Of a forward that is run again and again, the last run stays."""
    calls: _Calls = {}
    counts: dict[str, int] = {}

    def note(name: str, layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        counts[name] = counts.get(name, -1) + 1
        calls[name, counts[name]] = inputs[0] if inputs else None, output

    with ExitStack() as stack:
        for name, layer in model.named_modules():
            if name == "module":
                stack.enter_context(layer.register_forward_pre_hook(lambda *_: counts.clear()))
            elif name:
                label = f"{name.removeprefix('module.')} ({type(layer).__name__})"
                stack.enter_context(
                    layer.register_forward_hook(partial(note, label), always_call=True)
                )
        yield calls


def _culprit(everywhere: _Calls, here: _Calls, node: int, nodes: int) -> str | None:
    """The first layer whose output is wrong at a node, or the code that made its input so."""

    def differs(central: Any, own: Any) -> bool:
        if not (
            isinstance(central, Tensor) and isinstance(own, Tensor) and nodes in central.shape[:-1]
        ):
            return False
        axis = central.shape.index(nodes)
        return (
            own.ndim == central.ndim
            and own.numel() > 0
            and not same(own.select(axis, 0), central.select(axis, node))
        )

    for call, (given, made) in everywhere.items():
        if call in here and here[call][1] is None is not made:  # it raised
            return f"the layer {call[0]}"
        if call in here and differs(made, here[call][1]):
            return f"{'the code before ' * differs(given, here[call][0])}the layer {call[0]}"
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
