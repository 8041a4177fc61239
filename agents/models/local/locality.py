"""Refusing a model that is not local: alone, with just its messages, a node must get the same."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from aggsim.agents.fabric import Passed, StandIn, at_once
from aggsim.agents.models.local.program import LocalProgram, Tracing
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import USER_ERRORS, InputError

# It tries so many nodes: those with the fewest and most neighbors, and others in between.
_MOST_NODES = 40

# By layer and how often it was called before: its first input and its output.
_Calls = dict[tuple[str, int], tuple[Any, Any]]


class _Differs(BaseException):
    pass


class _Alone(Tracing):
    """One node, which is given the messages of a central run."""

    def __init__(self, central: Tracing, node: int, senders: Tensor, origin: int | None) -> None:
        self._central, self._node, self._senders, self._origin = central, node, senders, origin

    async def pass_on(self, phase: int, x: Tensor) -> Passed:
        _compare(x[:, 0], (sent := self._central.sent[phase])[:, self._node])
        return Passed(sent[:, self._senders])

    async def read_out(self, phase: int, x: Tensor, stand_in: StandIn) -> Tensor | None:
        if (read := self._central.read) is not None and self._origin is not None:
            _compare(x[:, 0], read[:, self._origin])
        return read if self._origin == 0 else None


@torch.no_grad()
def check_local(
    program_for: Callable[[int | None], LocalProgram], signal: Floats, on_all: bool
) -> None:
    """`signal` is one sample, [1, nodes, features]. It tries some nodes, or else all."""
    whole, central = program_for(None), Tracing()
    expected, place = at_once(whole.run(central, signal)), whole.place
    if not expected.isfinite().all():
        raise InputError("model: its outputs are not finite, even when it is run centrally")
    if not _same(at_once(program_for(None).run(Tracing(), signal)), expected):
        raise InputError("model: it is random even in eval mode, as dropout is without training=")
    order = np.argsort(np.diff(place.starts), kind="stable")
    count = len(order) if on_all else _MOST_NODES
    some = order[np.linspace(0, len(order) - 1, count).round().astype(int)].tolist()
    origins = {node: rank for rank, node in enumerate(whole.script.origins)}

    def alone(node: int) -> None:
        senders = place.ends[0][place.links_into(node)]
        fabric = _Alone(central, node, senders, origins.get(node))
        if (own := at_once(program_for(node).run(fabric, signal[:, [node]]))) is not None:
            _compare(own, expected[:, [node]] if expected.ndim == 3 else expected)

    for node in dict.fromkeys([*some, *whole.script.origins[:1]]):
        try:
            alone(node)
        except (_Differs, *USER_ERRORS) as error:
            with _watched(whole.model) as everywhere:
                at_once(program_for(None).run(Tracing(), signal))
            with _watched(whole.model) as here, ExitStack() as stack:
                stack.push(lambda *_: True)  # it fails again, and this time is watched
                alone(node)
            raise _refusal(error, _culprit(everywhere, here, node, signal.shape[1])) from None


def _compare(own: Tensor, expected: Tensor) -> None:
    if not _same(own, expected):
        raise _Differs


def _same(own: Tensor, expected: Tensor) -> bool:
    if own.shape != expected.shape or not own.numel():
        return own.shape == expected.shape
    return bool(
        (own.double() - expected).abs().max() <= 1e-9 * max(1.0, expected.abs().max().item())
    )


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
            and not _same(own.select(axis, 0), central.select(axis, node))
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
