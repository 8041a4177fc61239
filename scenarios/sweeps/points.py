"""From a scenario and its axes to validated points."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from aggsim.agents.models.kinds import MODELS
from aggsim.agents.models.settings import MOST_RIDGE_HISTORY, PYG, ModelSettings
from aggsim.agents.training.memory import check_memory
from aggsim.scenarios import migration
from aggsim.scenarios.config.defaults import CLOSED_LOOPS, RIDGE_HISTORY, suited
from aggsim.scenarios.config.loading import Draft
from aggsim.scenarios.config.overrides import override
from aggsim.scenarios.config.scenario import (
    Scenario,
    Table,
    model_parameters,
    record_for,
    section,
    task_kind,
)
from aggsim.scenarios.runs.deriving import is_kept_awake
from aggsim.scenarios.runs.evaluation import IdleKeys
from aggsim.scenarios.runs.problem import Problem, Supplied
from aggsim.scenarios.runs.refusals import uses_batch
from aggsim.scenarios.runs.results import Scoring
from aggsim.scenarios.runs.trained import as_learned, check_settings, experiment_for, in_order_of
from aggsim.scenarios.sweeps.axes import MOST_TRIALS, Axis, Name
from aggsim.scenarios.sweeps.identity import Identities, Identity
from aggsim.scenarios.sweeps.pools import Execution
from aggsim.scenarios.sweeps.records import PointRecord, named_by_point
from aggsim.simulator.base.errors import InputError

NO_EXCHANGE, COLLECT, COARSENING = "no exchange", "collect", "coarsening"
MERGED, RIDGE, EXPERT, LOCAL = "merged collect", "central ridge", "expert", "local controller"
# What `baselines = true` stands for, in a closed loop and elsewhere.
CONTROLLERS, USUAL = (EXPERT, LOCAL, NO_EXCHANGE), (NO_EXCHANGE, COLLECT, MERGED, RIDGE)

# Varied keys that choose the design, those that choose the model as a whole, and those that set
# its rounds.
_OF_THE_DESIGN = "model", "training", "role", "task.controller", "task.gain"
_NAMING_THE_MODEL = {"model", "model.kind", "model.module"}
_OF_THE_ROUNDS = re.compile(r"model\.(q|hops|isolated|stages(\.\d+(\.q)?)?)")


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
        self._keeps_old_baselines = migration.keeps_old_baselines(draft.table)
        self._supplied = supplied
        self._execution = execution
        self._identities = identities
        self._problem: tuple[object, Problem] | None = None
        self._scores: set[Scoring] = set()
        # The protocols that aggsim keeps awake in some point, and those that sleep in some.
        self._awake: set[str | type] = set()
        self._asleep: set[str | type] = set()
        self.notes: list[str] = []
        self.idle_keys = IdleKeys()

    def crossed(self, axes: Mapping[str, Axis], seeds: int) -> list[Point]:
        if math.prod(map(len, axes.values())) * seeds > MOST_TRIALS:
            raise InputError(f"a sweep can have at most {MOST_TRIALS:,} trials")
        points = [self._point(values, changes, None) for values, changes in _combinations(axes)]
        if self._awake and self._asleep - self._awake:
            name = min(self._awake, key=str)
            raise InputError(
                "protocol.sleep: the other protocols let their radios sleep between ticks, and "
                f"{getattr(name, '__name__', name)} would listen all the time, which decides "
                "battery life. Set protocol.sleep for it: true if it need hear nothing once its "
                "rounds are over, and else false"
            )
        return points

    def baselines(self, names: Sequence[str], axes: Mapping[str, Axis]) -> list[Point]:
        """The baselines' points: one for each value of the varied keys that a baseline follows.

        One that cannot run is left out, with the reason in `notes`.
        """
        points = []
        for name in names:
            followed = {key: axis for key, axis in axes.items() if self._follows(name, key, axes)}
            for values, changes in _combinations(followed):
                try:
                    points.append(self._point(values, self._baseline(name, changes), name))
                except InputError as error:
                    self.notes.append(f"The {name} baseline is left out: {error}")
        collecting = [point for point in points if point.record.baseline in (COLLECT, MERGED)]
        kept = [k for k in axes if k.startswith("model") and not self._follows(COLLECT, k, axes)]
        if collecting and kept:
            self.notes.append(
                f"The baselines keep the scenario's own {' and '.join(kept)}. A sink that collects "
                "all readings could run any point's model, and would get its central_score."
            )
        return points

    def _follows(self, baseline: str, key: str, axes: Mapping[str, Axis]) -> bool:
        """Whether a baseline is run for each value of a key, and so is tuned as the points are."""
        if key == "model.sink" or not key.startswith(_OF_THE_DESIGN):
            return True
        if self._keeps_old_baselines or not _NAMING_THE_MODEL.isdisjoint(axes):
            return False
        if key == "training.through_network":
            return baseline == LOCAL
        if key == "model.padding":  # a register of one entry needs its padding
            return baseline in (COLLECT, MERGED)
        if baseline == RIDGE:
            return key in ("model.history", "model.selection")
        is_tuning = key.startswith(("model.", "training")) and not _OF_THE_ROUNDS.fullmatch(key)
        return is_tuning and baseline in (NO_EXCHANGE, COLLECT, MERGED)

    def _baseline(self, name: str, followed: dict[str, Any]) -> dict[str, Any]:
        """A baseline's changes to the scenario, given those of the keys that it follows."""
        base = migration.scenario(override(self._base, followed, self._chosen))
        table, is_old = suited(base, task_kind(base)), self._keeps_old_baselines
        model = section(table, "model")
        if name == NO_EXCHANGE:
            role = {"role": "aggregate"} if "role" in table and not is_old else {}
            return followed | role | self._without_exchange(model, task_kind(base))
        if name in (EXPERT, LOCAL):
            own: Table = {}
            if model.get("kind") != "streaming":
                through = section(table, "training").get("through_network")
                is_tuned = name == LOCAL and through and not is_old
                own = {"model": {}, "training": {"through_network": through} if is_tuned else {}}
            controller = "expert" if name == EXPERT else "local"
            return followed | own | {"task.controller": controller, "task.gain": None}
        merged = {"role": "collect", "protocol.merge": True, "protocol.queues": True}
        if name == RIDGE:
            others = {key: value for key, value in followed.items() if not key.startswith("model")}
            return others | merged | {"model": self._ridge_beside(model), "training": {}}
        if name == MERGED:
            return followed | merged
        return followed | {"role": "collect"} if name == COLLECT else followed

    def _without_exchange(self, model: Table, task: str) -> dict[str, Any]:
        """The changes for "no exchange": q = 1 where the model has one, or else isolated nodes."""
        if record_for("model", model) is ModelSettings:
            stages = range(len(model.get("stages", ModelSettings().stages)))
            return {f"model.stages.{n}.q": 1 for n in stages} | {"model.padding": "causal"}
        if (kind := model.get("kind", PYG)) == "streaming" and task in CLOSED_LOOPS:
            return {"model.isolated": True, "task.controller": "learned", "task.gain": None}
        has_q = kind in ("streaming", "ridge", *MODELS)
        if not has_q and kind != PYG and self._keeps_old_baselines:
            has_q = "q" in model_parameters(model)
        if not has_q:
            return {"model.isolated": True}
        pools = model.get("activation") in ("max", "median")
        return {"model.q": 1} | ({"model.activation": "relu", "model.hops": None} if pools else {})

    def _ridge_beside(self, model: Table) -> Table:
        """The central estimator's table: at the model's sink, and with a memory if that has one."""
        if self._supplied.model is not None or self._supplied.gnn is not None:
            raise InputError("this sweep trains no model")
        ridge = {"kind": "ridge"} | {k: model[k] for k in ("selection", "sink") if k in model}
        if isinstance(chosen := ridge.get("selection"), list):
            ridge["selection"] = [ridge.pop("sink", chosen[0])]
        if model.get("kind") in ("streaming", "recurrent"):
            ridge["history"] = min(max(RIDGE_HISTORY, model.get("history", 0)), MOST_RIDGE_HISTORY)
        return ridge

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
            if is_kept_awake(experiment.scenario):
                self._awake.add(scenario.protocol.name)
            elif deployment.stack.options.sleep or deployment.timing.is_fitted:
                self._asleep.add(scenario.protocol.name)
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
