"""From a scenario and its axes to validated points."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from aggsim.agents.training.memory import check_memory
from aggsim.scenarios.config.loading import Draft
from aggsim.scenarios.config.overrides import override
from aggsim.scenarios.config.scenario import Scenario, Table
from aggsim.scenarios.runs.deriving import is_kept_awake
from aggsim.scenarios.runs.evaluation import IdleKeys
from aggsim.scenarios.runs.problem import Problem, Supplied
from aggsim.scenarios.runs.refusals import uses_batch
from aggsim.scenarios.runs.results import Scoring
from aggsim.scenarios.runs.reuse import as_learned, check_settings, experiment_for, in_order_of
from aggsim.scenarios.runs.sleeping import Verdict, verdict_on
from aggsim.scenarios.sweeps.axes import MOST_TRIALS, Axis, Name
from aggsim.scenarios.sweeps.baselines import (
    COLLECT,
    MERGED,
    RIDGE,
    TUNED_COLLECT,
    changes_for,
    follows,
)
from aggsim.scenarios.sweeps.identity import Identities, Identity
from aggsim.scenarios.sweeps.pools import Execution
from aggsim.scenarios.sweeps.records import PointRecord, named_by_point
from aggsim.simulator.base.errors import InputError


@dataclass(frozen=True)
class Point:
    """One validated combination of the varied values."""

    record: PointRecord
    table: Table
    scenario: Scenario
    identity: Identity


class Planner:
    """Makes a sweep's points and baselines, and refuses those that cannot run."""

    def __init__(
        self, draft: Draft, supplied: Supplied, execution: Execution, identities: Identities
    ) -> None:
        self._base = draft.table
        self._chosen = draft.chosen
        self._supplied = supplied
        self._execution = execution
        self._identities = identities
        self._problem: tuple[object, Problem] | None = None
        self._scores: set[Scoring] = set()
        # The protocols that stay awake as their trial could not run, and those that sleep.
        self._untried: set[str | type] = set()
        self._asleep: set[str | type] = set()
        self.notes: list[str] = []
        self.idle_keys = IdleKeys()

    def crossed(self, axes: Mapping[str, Axis], seeds: int) -> list[Point]:
        if math.prod(map(len, axes.values())) * seeds > MOST_TRIALS:
            raise InputError(f"a sweep can have at most {MOST_TRIALS:,} trials")
        points = [self._point(values, changes, None) for values, changes in _combinations(axes)]
        if self._untried and self._asleep - self._untried:
            name = min(self._untried, key=str)
            raise InputError(
                "protocol.sleep: the other protocols let their radios sleep between ticks, which "
                f"decides battery life, and {getattr(name, '__name__', name)} "
                f"{Verdict.UNKNOWN.value}. Set protocol.sleep for it: true if it need hear "
                "nothing once its rounds are over, and else false"
            )
        return points

    def baselines(self, names: Sequence[str], axes: Mapping[str, Axis]) -> list[Point]:
        """The baselines' points: one for each value of the varied keys that a baseline follows.

        One that cannot run is left out, with the reason in `notes`.
        """
        points = []
        for name in names:
            followed = {key: axis for key, axis in axes.items() if follows(name, key, self._base)}
            errors = []
            for values, changes in (variants := [*_combinations(followed)]):
                try:
                    points.append(self._baseline(name, values, changes))
                except InputError as error:
                    errors.append(error)
            if errors:
                how = "left out" if len(errors) == len(variants) else "partly left out"
                self.notes.append(f"The {name} baseline is {how}: {errors[0]}")
        kinds = {point.record.baseline for point in points}
        kept = [k for k in axes if k.startswith("model") and not follows(COLLECT, k, self._base)]
        if kept and kinds & {COLLECT, MERGED} and TUNED_COLLECT not in kinds:
            self.notes.append(
                f"The baselines keep the scenario's own {' and '.join(kept)}. To have the sink run "
                f'each point\'s model, add "{TUNED_COLLECT}" to sweep.baselines.'
            )
        return points

    def _baseline(self, name: str, values: dict[str, Name], followed: dict[str, Any]) -> Point:
        if name == RIDGE and (self._supplied.model is not None or self._supplied.gnn is not None):
            raise InputError("this sweep trains no model")
        scenario = override(self._base, followed, self._chosen)
        return self._point(values, changes_for(name, scenario, followed), name)

    def _point(
        self, values: dict[str, Name], changes: dict[str, Any], baseline: str | None
    ) -> Point:
        with named_by_point(values, baseline):
            table = override(self._base, changes, self._chosen)
            scenario = Scenario.of(table)
            merges = scenario.protocol.stack().options.merge or "protocol.merge" in scenario.unset
            if baseline == COLLECT and merges:
                scenario = Scenario.of(table := override(table, {"protocol.merge": False}))
            problem = self._problem_of(scenario)
            self._scores.add(problem.scoring)
            if len(self._scores) > 1:
                names = sorted(own.name for own in self._scores)
                raise InputError(f"one sweep cannot compare by {' and by '.join(names)}")
            if (stored := in_order_of(problem, self._supplied.model)) is not None:
                check_settings(stored, scenario)
            learned = as_learned(scenario, problem, stored)
            experiment = experiment_for(scenario, learned, stored).after_change()
            self.idle_keys.add(experiment, is_asked_for=baseline is None)
            deployment = experiment.deployment
            if deployment.stack.options.sleep or deployment.timing.is_fitted:
                self._asleep.add(scenario.protocol.name)
            elif is_kept_awake(experiment.scenario) and (
                verdict_on(scenario, problem) is Verdict.UNKNOWN
            ):
                self._untried.add(scenario.protocol.name)
            if baseline is None:
                uses_batch(self._execution.engine, deployment, problem.task)
            if self._execution.cluster is None:
                task, model = problem.task, experiment.scenario.model
                count = task.episodes("train").inferences
                own_cnn = problem.cnn is not None
                check_memory(model, scenario.training, count, task.sizes, own_cnn)
        identity = self._identities.of(scenario)
        record = PointRecord(
            values=values,
            baseline=baseline,
            identity=identity.settings,
            reads=identity.reads,
            models=identity.models,
        )
        return Point(record, table, scenario, identity)

    def _problem_of(self, scenario: Scenario) -> Problem:
        key = scenario.graph, scenario.task
        if self._problem is None or self._problem[0] != key:
            self._problem = key, Problem.of(scenario, self._supplied)
        return self._problem[1]


def _combinations(axes: Mapping[str, Axis]) -> Iterator[tuple[dict[str, Name], dict[str, Any]]]:
    for names in product(*axes.values()):
        values = dict(zip(axes, names, strict=True))
        yield values, {key: axes[key][name] for key, name in values.items()}
