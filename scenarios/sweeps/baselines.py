"""A sweep's baselines: which varied keys each follows, and how it changes the scenario."""

import re
from collections.abc import Collection
from typing import Any

from aggsim.agents.models.kinds import MODELS
from aggsim.agents.models.settings import MOST_RIDGE_HISTORY, PYG, ModelSettings
from aggsim.scenarios import migration
from aggsim.scenarios.config.defaults import CLOSED_LOOPS, RIDGE_HISTORY, suited
from aggsim.scenarios.config.scenario import Table, model_parameters, record_for, section, task_kind

NO_EXCHANGE, COLLECT, COARSENING = "no exchange", "collect", "coarsening"
MERGED, RIDGE, EXPERT, LOCAL = "merged collect", "central ridge", "expert", "local controller"
# These run each of the points' models, where the first two and merged collect run the scenario's.
TUNED_NO_EXCHANGE, TUNED_COLLECT = "tuned no exchange", "tuned collect"
# The baselines of a closed loop, and those of other tasks.
CONTROLLERS = EXPERT, LOCAL, NO_EXCHANGE, TUNED_NO_EXCHANGE
USUAL = NO_EXCHANGE, COLLECT, MERGED, RIDGE, TUNED_NO_EXCHANGE, TUNED_COLLECT

# Varied keys that choose the design, those that choose the model as a whole, and those that set
# its rounds.
_OF_THE_DESIGN = "model", "training", "role", "task.controller", "task.gain"
_NAMING_THE_MODEL = "model", "model.kind", "model.module"
_OF_THE_ROUNDS = re.compile(r"model\.(q|hops|isolated|padding|stages\.\d+\.q)")
_MERGED = {"role": "collect", "protocol.merge": True, "protocol.queues": True}


def follows(baseline: str, key: str, scenario: Table) -> bool:
    """Whether a baseline is run for each value of a varied key."""
    if key == "model.sink" or not key.startswith(_OF_THE_DESIGN):
        return True
    if baseline == LOCAL and migration.keeps_old_baselines(scenario):
        return False
    return _tunes(baseline, key)


def _tunes(baseline: str, key: str) -> bool:
    """Whether a key of the design can make a baseline better, as it can the points."""
    if key == "training.through_network":
        return baseline == LOCAL
    if baseline == RIDGE:
        return key in (*_NAMING_THE_MODEL, "model.history", "model.selection")
    if key == "model.sink" or not key.startswith(("model", "training")):
        return False
    if baseline == TUNED_NO_EXCHANGE:
        return not _OF_THE_ROUNDS.fullmatch(key)
    return baseline == TUNED_COLLECT


def worth_running(names: Collection[str], varied: Collection[str]) -> list[str]:
    """The baselines, but for tuned ones that have nothing to tune."""
    tuned = TUNED_NO_EXCHANGE, TUNED_COLLECT
    return [n for n in names if n not in tuned or any(_tunes(n, key) for key in varied)]


def changes_for(name: str, scenario: Table, followed: dict[str, Any]) -> dict[str, Any]:
    """A baseline's changes by dotted key. `scenario` has those of the `followed` keys already."""
    is_old, base = migration.keeps_old_baselines(scenario), migration.scenario(scenario)
    table = suited(base, task_kind(base))
    model = section(table, "model")
    if name in (NO_EXCHANGE, TUNED_NO_EXCHANGE):
        role = {"role": "aggregate"} if "role" in table and not is_old else {}
        return followed | role | _without_exchange(model, task_kind(base), is_old)
    if name in (EXPERT, LOCAL):
        own: Table = {}
        if model.get("kind") != "streaming":
            through = section(table, "training").get("through_network")
            is_tuned = name == LOCAL and through and not is_old
            own = {"model": {}, "training": {"through_network": through} if is_tuned else {}}
        controller = "expert" if name == EXPERT else "local"
        return followed | own | {"task.controller": controller, "task.gain": None}
    if name == RIDGE:
        others = {key: value for key, value in followed.items() if not key.startswith("model")}
        return others | _MERGED | {"model": _ridge_beside(model), "training": {}}
    if name in (MERGED, TUNED_COLLECT):
        return followed | _MERGED
    return followed | {"role": "collect"} if name == COLLECT else followed


def _without_exchange(model: Table, task: str, is_old: bool) -> dict[str, Any]:
    """The changes for "no exchange": q = 1 where the model has one, or else isolated nodes."""
    if record_for("model", model) is ModelSettings:
        stages = range(len(model.get("stages", ModelSettings().stages)))
        return {f"model.stages.{n}.q": 1 for n in stages} | {"model.padding": "causal"}
    if (kind := model.get("kind", PYG)) == "streaming" and task in CLOSED_LOOPS:
        return {"model.isolated": True, "task.controller": "learned", "task.gain": None}
    has_q = kind in ("streaming", "ridge", *MODELS)
    if not has_q and kind != PYG and is_old:
        has_q = "q" in model_parameters(model)
    if not has_q:
        return {"model.isolated": True}
    pools = model.get("activation") in ("max", "median")
    return {"model.q": 1} | ({"model.activation": "relu", "model.hops": None} if pools else {})


def _ridge_beside(model: Table) -> Table:
    """The central estimator's table: at the model's sink, and with a memory if that has one."""
    ridge = {"kind": "ridge"} | {k: model[k] for k in ("selection", "sink") if k in model}
    if ridge.get("selection") in ("eds", "sp") and "shift" in model:  # they go by its spectrum
        ridge["shift"] = model["shift"]
    if isinstance(chosen := ridge.get("selection"), list):
        ridge["selection"] = [ridge.pop("sink", chosen[0])]
    if model.get("kind") in ("streaming", "recurrent"):
        ridge["history"] = min(max(RIDGE_HISTORY, model.get("history", 0)), MOST_RIDGE_HISTORY)
    return ridge
