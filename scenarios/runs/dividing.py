"""A run's inferences or episodes, divided among workers so that no result changes by a bit."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from aggsim.agents.engines.agent_engine import AgentEngine
from aggsim.agents.engines.audit import difference
from aggsim.agents.engines.crew import Advance, Work, crew
from aggsim.agents.engines.outcome import Outcome
from aggsim.agents.models.gnn import Gnn
from aggsim.agents.samples import Samples
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.flying import Airfield, Flight
from aggsim.scenarios.tasks.control import Mission
from aggsim.simulator.base.arrays import Floats, Ints

# The batch engine sets itself up for each piece, so it gets few: enough to show some progress.
_BATCH_PIECES_EACH = 4


class _Piece(NamedTuple):
    outcomes: list[Outcome]
    # What it added to each of the engine's totals.
    added: list[Ints | Floats]


def has_users_code(experiment: Experiment, gnn: Gnn) -> bool:
    """Ours keeps nothing from one inference or episode to the next. A user's may."""
    stack, task = experiment.deployment.stack, experiment.problem.task
    things = [stack.codec, stack.fill, *gnn.modules()]
    things += [task.test.make()] if isinstance(task, Mission) else []
    classes = [stack.protocol, *map(type, things)]
    return any(cls.__module__.partition(".")[0] not in ("aggsim", "torch") for cls in classes)


def flights(
    airfield: Airfield, count: int, workers: int, audited: bool
) -> AbstractContextManager[Callable[[Advance], Iterator[Flight]]]:
    def pieces() -> Iterator[Callable[[Advance], Flight]]:
        return (partial(airfield.fly, number) for number in range(count))

    def same(one: Flight, other: Flight) -> bool:
        return one.costs == other.costs and _same(one, other)

    return crew(Work(pieces, count, same if audited else None), workers)


@contextmanager
def inferences(
    engine: Any, samples: Samples, first_number: int, workers: int, audited: bool
) -> Iterator[Iterator[Outcome]]:
    """As `engine.run`, which also fills the engine's totals."""
    if workers == 1:
        yield engine.run(samples, first_number)
        return
    totals = [engine.load]
    if isinstance(engine, AgentEngine):
        # A sum of floats depends on its order, so each inference's joules come on their own.
        totals.append(engine.energy_j)
        size, parts = 1, partial(_each_alone, samples)
    else:
        # A product of matrices may depend on their size, so a piece is made of whole chunks.
        chunk = len(next(samples.chunks(engine.chunk_size))[0])
        size = chunk * ceil(len(samples) / (chunk * workers * _BATCH_PIECES_EACH))
        parts = partial(_slices, samples, size)

    def run(start: int, part: Samples, advance: Advance) -> _Piece:
        for total in totals:
            total.fill(0)
        part = replace(part, warm_up=max(0, samples.warm_up - start))
        return _Piece([*engine.run(part, first_number + start)], [t.copy() for t in totals])

    def pieces() -> Iterator[Callable[[Advance], _Piece]]:
        return (partial(run, n * size, part) for n, part in enumerate(parts()))

    def outcomes(done: Iterator[_Piece]) -> Iterator[Outcome]:
        sums = [total.copy() for total in totals]
        for piece in done:
            sums = [before + added for before, added in zip(sums, piece.added, strict=True)]
            yield from piece.outcomes
        for total, whole in zip(totals, sums, strict=True):
            total[:] = whole

    work = Work(pieces, ceil(len(samples) / size), _same if audited else None)
    with crew(work, workers) as collect:
        yield outcomes(collect(lambda: None))


def _each_alone(samples: Samples) -> Iterator[Samples]:
    return (Samples.of(x[None], samples.labels[n : n + 1]) for n, x in enumerate(samples))


def _slices(samples: Samples, size: int) -> Iterator[Samples]:
    numbers = np.arange(len(samples))
    return (samples.among(numbers[start : start + size]) for start in numbers[::size])


def _same(one: _Piece | Flight, other: _Piece | Flight) -> bool:
    pairs = zip(one.outcomes, other.outcomes, strict=True)
    return not any(difference(first, second, tolerance=0) for first, second in pairs)
