"""Episodes in an environment. What the user's code returns is checked here, once for all."""

import math
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from aggsim.agents.environment import Environment
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import USER_ERRORS, InputError
from aggsim.simulator.draws import stream


@dataclass(frozen=True)
class Episodes:
    """So many starts. Those of one `part` are the same for every controller and network."""

    make: Callable[[], Environment]
    seed: int
    part: str
    count: int
    ticks: int

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator["Episode"]:
        return map(self.start, range(self.count))

    def start(self, number: int) -> "Episode":
        return Episode(self.make(), stream(self.seed, "episode", self.part, number), self.ticks)

    def first(self, count: int) -> "Episodes":
        return replace(self, count=min(count, self.count))


class Episode:
    """`positions` and `readings` are those of the present tick."""

    def __init__(self, world: Environment, rng: np.random.Generator, ticks: int) -> None:
        self._world, self._ticks = world, ticks
        self._widths: dict[str, int] = {}
        self.costs: list[float] = []
        called(world.reset, rng)
        self._look()
        self._actions = np.zeros_like(self.targets())

    @property
    def over(self) -> bool:
        return len(self.costs) == self._ticks

    def targets(self) -> Floats:
        """Asked for once a tick whoever flies, so that its draws, if any, are the same for all."""
        return self._targets

    def act(self, outputs: Floats) -> None:
        """A node whose row is NaN keeps its last action, which at first is zero."""
        self._actions = np.where(np.isnan(outputs), self._actions, outputs)
        self.costs.append(_number(self._world.act, called(self._world.act, self._actions.copy())))
        if self.costs[-1] < 0:
            raise _broken(self._world.act, f"should return no cost below 0: {self.costs[-1]:g}")
        self._look()

    def flown(self, pilot: Callable[["Episode"], Floats]) -> "Episode":
        while not self.over:
            self.act(pilot(self))
        return self

    def measures(self) -> dict[str, float]:
        method = self._world.measures
        found = called(lambda: dict(method()))
        return {str(name): _number(method, value) for name, value in found.items()}

    def _look(self) -> None:
        self.positions, self.readings = map(self._rows, (self._world.positions, self._world.sense))
        self._targets = self._rows(self._world.targets)
        if self.positions.shape[1] not in (2, 3):
            raise _broken(self._world.positions, "should return 2 or 3 coordinates for each node")

    def _rows(self, method: Callable[[], Any]) -> Floats:
        rows = rows_of(method, self._world.nodes)
        if not 0 < rows.shape[1] == self._widths.setdefault(method.__name__, rows.shape[1]):
            raise _broken(method, "should always return the same number of columns, one or more")
        return rows


class Laws:
    """The methods that run on the nodes, of an environment that is never reset."""

    def __init__(self, world: Environment) -> None:
        self.pair, self.alone, self.local = (
            partial(_on_a_node, method) for method in (world.pair, world.alone, world.local)
        )


def _on_a_node(method: Callable[..., Any], *arguments: Any) -> Floats:
    """It gets copies, and is blamed for what is not finite unless it was given such."""
    copies = [part.copy() if type(part) is np.ndarray else part for part in arguments]
    rows = np.asarray(method(*copies), np.float64)
    if not math.isfinite(np.add.reduce(rows, None)) and all(
        np.isfinite(a).all() for a in arguments
    ):
        raise _broken(method, "returned a value that is not finite; are two nodes in one place?")
    return rows


def rows_of(method: Callable[..., Any], count: int, *arguments: Any) -> Floats:
    """What a method returns, as a new array of so many rows of finite numbers."""
    returned = called(method, *arguments)
    try:
        rows = np.array(returned, np.float64)
    except (TypeError, ValueError):
        raise _broken(method, f"should return an array of numbers: {returned!r:.80}") from None
    if rows.ndim != 2 or len(rows) != count:
        raise _broken(method, f"should return an array of shape ({count}, ...), not {rows.shape}")
    if not (np.abs(rows) < 1e100).all():
        raise _broken(method, "returned a value that is not finite, or too large to compute with")
    return rows


def called(method: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return method(*arguments)
    except InputError:
        raise
    except USER_ERRORS as error:
        lines = "".join(traceback.format_tb(error.__traceback__)[1:]).rstrip()
        raise InputError(f"task.environment: {type(error).__name__}: {error}\n{lines}") from error


def _number(method: Callable[..., Any], value: Any) -> float:
    if not (isinstance(value, int | float | np.number) and math.isfinite(value)):
        raise _broken(method, f"should give a finite number, not {value!r:.80}")
    return float(value)


def _broken(method: Callable[..., Any], complaint: str) -> InputError:
    return InputError(f"task.environment: {method.__qualname__} {complaint}")
