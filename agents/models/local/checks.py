"""Refusing a model whose outputs on the network would not be those of its own plain code.

It must repeat itself, keep the samples of a batch apart, and give the same through aggsim as
without it. `locality.py` then checks that single nodes can compute it.
"""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from aggsim.agents.fabric import at_once
from aggsim.agents.models.local.program import LocalProgram, Tracing
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError

# Each call gives a program for the whole graph that has not run yet.
Fresh = Callable[[], LocalProgram]


def same(found: Tensor, expected: Tensor) -> bool:
    """Whether they differ by no more than rounding in float64."""
    if found.shape != expected.shape:
        return False
    largest = expected.nan_to_num(0, 0, 0).abs().max().item() if expected.numel() else 0.0
    tolerance = 1e-9 * max(1.0, largest)
    return torch.allclose(found.double(), expected.double(), 0, tolerance, equal_nan=True)


@torch.no_grad()
def outputs_of(program: LocalProgram, batches: Iterable[Floats]) -> Tensor:
    """[ticks, samples, ...], from a batch [samples, nodes, features] for each tick."""
    return torch.stack([at_once(program.run(Tracing(), batch)) for batch in batches])


def check_faithful(plain: Fresh, whole: Fresh, ticks: Floats) -> None:
    """`plain` is the model's own code, and `whole` is how aggsim runs it on all nodes at once."""
    expected = _repeatable(plain, ticks[:, None])
    check_same(outputs_of(whole(), ticks[:, None]), expected)


def mixes_samples(whole: Fresh, ticks: Floats) -> bool:
    """Whether two streams in one batch get other outputs than each gets alone."""
    batches = np.stack([ticks, ticks[::-1]], axis=1)
    alone = [outputs_of(whole(), batches[:, [stream]]) for stream in range(2)]
    return not same(outputs_of(whole(), batches), torch.cat(alone, dim=1))


def check_same(found: Tensor, expected: Tensor) -> None:
    if not same(found, expected):
        raise InputError(
            "model: run round by round, it gives other outputs than its own code does, so no "
            "result would be its own. docs/local-models.md says what a model must not depend on"
        )


def _repeatable(plain: Fresh, batches: Floats) -> Tensor:
    """Its outputs, if they depend only on the readings and on what it remembers by the fabric."""
    programs, generator = [plain(), plain()], torch.get_rng_state()
    expected, again = (outputs_of(program, batches) for program in programs)
    if not expected.isfinite().all():
        raise InputError("model: its outputs are not finite, even when it is run centrally")
    if not same(again, expected):
        if not torch.equal(generator, torch.get_rng_state()):
            raise InputError(
                "model: it is random even in eval mode, as dropout is without training="
            )
        raise InputError("model: two copies of it give different outputs for the same readings")
    # From the last tick back, as a value that it caches would come from the first that it sees.
    used, unused = programs[0].anew(), plain()
    if not same(outputs_of(used, batches[::-1]), outputs_of(unused, batches[::-1])):
        raise InputError(
            "model: its outputs depend on what an earlier call left on self. Training and restarts "
            "cannot follow that; in an aggsim.Model, keep state with fabric.remember and recall"
        )
    return expected
