"""The tasks in which outputs act on a world: flocking, or an environment of the user's own."""

import copy
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from aggsim.agents.episodes import (
    ClosedLoop,
    Environment,
    Episodes,
    Rollout,
    called,
    has_positions,
    rows_of,
)
from aggsim.agents.models.settings import Pilot
from aggsim.agents.samples import Samples
from aggsim.protocols import plugins
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.tasks.flocking import Flocking
from aggsim.scenarios.tasks.task import Task, TaskKeys
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import Count, PositiveDuration, Settings, unknown_key, validate

# Each node's output is kept for every test tick.
_MOST_OUTPUTS = 5 * 10**7


class ControlKeys(TaskKeys):
    """The keys of a closed loop. One not listed here is a parameter of the environment."""

    model_config = ConfigDict(extra="allow")

    period: PositiveDuration = 0.01
    controller: Pilot = "learned"
    # The local controller's gain. By default, the best on the validation episodes.
    gain: Annotated[float, Field(ge=0, le=1e9)] | None = None
    # The ticks of an episode, and of one that is flown for training.
    ticks: Count = 200
    train_ticks: Count | None = None
    # How many episodes each part has.
    train: Count = 30
    valid: Count = 5
    test: Count = 20

    def world(self) -> type[Environment]:
        return Flocking

    def complete(self) -> Self:
        """A copy with the environment's parameters validated, and their defaults spelled out."""
        known = {key: getattr(self, key) for key in self.model_fields_set - {*self._extra}}
        return validate(type(self), known | self._parameters(), "task")

    @property
    def _extra(self) -> dict[str, Any]:
        return self.model_extra or {}

    def _parameters(self) -> dict[str, Any]:
        record = _record(self.world())
        # So that a mistyped key of the table itself gets its hint too.
        if complaint := unknown_key(self._extra, [*type(self).model_fields, *record.model_fields]):
            raise InputError(f"task: {complaint}")
        return dict(validate(record, self._extra, "task"))

    @model_validator(mode="after")
    def _gain_applies(self) -> Self:
        if self.gain is not None and self.controller != "local":
            raise ValueError('gain has no effect without controller = "local"')
        if self.objective is not None:
            raise ValueError("a closed loop is scored by its world's cost, and takes no objective")
        return self

    def build(self, graph: Graph, seed: int, is_trained: bool = False) -> Task:
        if self.test * self.ticks * graph.nodes > _MOST_OUTPUTS:
            raise InputError(f"task: test times ticks times nodes can be {_MOST_OUTPUTS:,} at most")
        kind = self.world()
        given = self._parameters() | {"nodes": graph.nodes, "period": self.period}
        if graph.motion is not None and not has_positions(kind):
            raise InputError(f"task.environment: in a swarm, {kind.__name__} must define positions")
        if graph.motion is not None:
            given["radius"] = graph.motion.radius
        elif kind is Flocking:
            raise InputError('graph.kind: flocking moves its robots, and their links; use "swarm"')
        else:
            given["links"] = np.array(graph.adjacency.nonzero(), np.int64)

        def make() -> Environment:
            world = called(kind)
            vars(world).update(copy.deepcopy(given))
            return world

        teaches = self.controller == "learned" and not is_trained
        if (teaches or self.controller == "expert") and (reason := called(make().check_expert)):
            raise InputError(
                f"task: the expert cannot fly or teach here, as {reason}. A controller that was "
                "trained on fewer nodes can: pass it with --model"
            )
        train = Episodes(make, seed, "train", self.train, self.train_ticks or self.ticks)
        valid, test = (
            Episodes(make, seed, p, getattr(self, p), self.ticks) for p in ("valid", "test")
        )
        notes = ["The expert is central: it sees every node at once, and uses no network."]
        start = train.start(0)
        loop = ClosedLoop(
            train, valid, test, self.controller, self.gain, self._check_world(train, start)
        )
        state = Samples.flown([(start.readings, start.positions, start.targets)])
        shown = tuple(notes if self.controller == "expert" else ())
        return Task((), state, state, state, shown, kind.__name__, self.period, loop=loop)

    def _check_world(self, episodes: Episodes, episode: Rollout) -> int:
        """Try each method, to find mistakes before training. Returns the number of features."""
        laws, own, outputs = episodes.make(), episode.readings, episode.targets.shape[1]
        again = episodes.start(0)
        if not (
            np.array_equal(own, again.readings)
            and np.array_equal(episode.positions, again.positions)
        ):
            raise InputError(
                "task.environment: two starts from one seed differ; draw from rng alone"
            )
        rows_of(laws.pair, 0, own[:0], own[:0])
        pairs, alone = _row_by_row(laws.pair, own[1:], own[:-1]), _row_by_row(laws.alone, own)
        features = np.hstack([pairs, alone[1:]])
        if not features.shape[1]:
            raise InputError("task.environment: pair and alone give a node no features at all")
        if self.controller == "local":
            if called(laws.local, features, 1.0) is None:
                raise InputError(f"task.controller: {type(laws).__name__} has no method local")
            if _row_by_row(laws.local, features, gain=1.0).shape[1] != outputs:
                raise InputError("task.environment: local should return as many columns as targets")
        return int(features.shape[1])


class FlockingTask(ControlKeys):
    """The closed loop in the built-in world."""

    kind: Literal["flocking"] = "flocking"


class ControlTask(ControlKeys):
    """A closed loop in a user's world."""

    kind: Literal["control"] = "control"
    environment: str | type

    def world(self) -> type[Environment]:
        return plugins.find(
            self.environment, Environment, "task.environment", "aggsim.environments", ()
        )


def _row_by_row(method: Callable[..., Any], *arrays: Floats, gain: float | None = None) -> Floats:
    """Call an environment's method on rows, and check that it treats each row on its own.

    A row that depended on the others would give training what no node has heard.
    """
    more = [] if gain is None else [gain]
    whole, first = (
        rows_of(method, count, *(array[:count].copy() for array in arrays), *more)
        for count in (len(arrays[0]), 1)
    )
    if first.shape[1] != whole.shape[1] or not np.allclose(first, whole[:1]):
        raise InputError(
            f"task.environment: {method.__qualname__} should treat each row on its own"
        )
    return whole


@lru_cache(maxsize=64)
def _record(world: type[Environment]) -> type[Settings]:
    return plugins.parameters(world, Environment, Settings, ControlTask, "task.environment")
