"""`aggsim sweep`: from a scenario and what to vary, to results and their report."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from aggsim.agents.episodes import Environment
from aggsim.agents.objective import Objective
from aggsim.scenarios import migration
from aggsim.scenarios.config.loading import Draft, Source, load, precheck
from aggsim.scenarios.config.scenario import record_for, section
from aggsim.scenarios.migration import FORMAT
from aggsim.scenarios.runs.problem import Supplied
from aggsim.scenarios.sweeps.axes import Axis, merged, read_axes
from aggsim.scenarios.sweeps.records import Store, named_by_point
from aggsim.scenarios.sweeps.sweep_result import Sweep
from aggsim.scenarios.tasks.control import ControlKeys
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import Count, Settings, validate

if TYPE_CHECKING:
    from aggsim.agents.models.cnn import CnnFactory
    from aggsim.scenarios.runs.refusals import Engine
    from aggsim.scenarios.runs.reuse import ModelSource

Baseline = Literal[
    "no exchange",
    "collect",
    "merged collect",
    "central ridge",
    "tuned no exchange",
    "tuned collect",
    "expert",
    "local controller",
]


class SweepSettings(Settings):
    """The `[sweep]` table of a scenario."""

    seeds: Count = 1
    # All, none, or some by name.
    baselines: bool | list[Baseline] = True
    vary: dict[str, Any] = Field(default_factory=dict)


def sweep(
    scenario: Source,
    vary: Mapping[str, Any] | None = None,
    *,
    out: str | os.PathLike[str],
    seeds: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    graph: Any = None,
    signals: Any = None,
    labels: Any = None,
    targets: Any = None,
    link_signals: Any = None,
    objective: type[Objective] | str | None = None,
    environment: type[Environment] | str | None = None,
    cnn: "CnnFactory | None" = None,
    gnn: Any = None,
    model: "ModelSource | None" = None,
    engine: "Engine" = "auto",
    workers: int | None = None,
    cluster: str | None = None,
    progress: bool = False,
) -> Sweep:
    """Run a scenario for every combination of the varied values, and for every seed.

    Args:
        vary: The values of each dotted key: a list, a range, or tables by name. They add to the
            scenario's own `[sweep.vary]`, and replace its values for the same key.
        out: The sweep's folder. If it holds this sweep already, only what is missing is run.
        seeds: How many seeds, counting from the scenario's.
        workers: How many local processes. By default, one for each core.
        cluster: The address of a Dask scheduler, to run there instead.

    The other arguments are those of `run`. A trial that fails is listed in `Sweep.failures`.
    """
    supplied = Supplied(graph, signals, labels, cnn, targets, gnn, None, link_signals).unpacked()
    draft, asked = load(scenario), dict(overrides or {})
    if (stored := Store(Path(out)).manifest()) is not None:  # it goes on with the defaults it had
        own_format = stored.scenario["format"]
        # A built-in scenario leaves out what are defaults today, and were none then.
        is_older = isinstance(scenario, str) and draft.file is None and own_format < FORMAT
        table = stored.scenario if is_older and stored.name == draft.name else draft.table
        draft = replace(draft, table={"format": own_format} | table)
    if environment is not None:
        asked["task.environment"] = environment
    if objective is not None:
        asked["task.objective"] = objective
    if seeds is not None:
        asked["sweep.seeds"] = seeds
    with draft.named_in_errors():
        own = draft.changed({k: v for k, v in asked.items() if k.partition(".")[0] == "sweep"})
        if not isinstance(own.sweep, dict):
            raise InputError("sweep: should be a table")
        settings = validate(SweepSettings, own.sweep, "sweep")
        axes = read_axes(settings.vary, draft.folder, {})
    axes |= read_axes(vary or {}, Path(), axes)
    _precheck(draft, supplied.overrides(draft.table, asked) | asked, axes, model is not None)

    from aggsim.scenarios.report.reporting import report
    from aggsim.scenarios.runs.reuse import fitted_to, with_model, with_split
    from aggsim.scenarios.sweeps.baselines import CONTROLLERS, USUAL, worth_running
    from aggsim.scenarios.sweeps.pools import Execution
    from aggsim.scenarios.sweeps.sweeping import run_sweep

    execution = Execution(engine, workers, cluster, progress)
    supplied = with_model(supplied, model)
    # Again, as a run's model may have brought a module.
    changes = supplied.overrides(draft.table, asked) | asked
    _check_not_varied(changes, axes)
    with draft.named_in_errors():
        if supplied.model is None:
            draft = draft.changed(changes)
        else:
            unchanged = draft.table
            draft = _on_one_graph(fitted_to(supplied.model, draft, changes, named=True))
            supplied = with_split(supplied, draft.table, unchanged)
    steers = issubclass(record_for("task", section(draft.table, "task")), ControlKeys)
    every = CONTROLLERS if steers else USUAL
    usual = worth_running(migration.baselines(draft.table, every), axes)
    baselines = usual if settings.baselines is True else [*dict.fromkeys(settings.baselines or ())]
    for name in set(baselines) - set(every):
        raise InputError(
            f"sweep.baselines: this task has {', '.join(map(repr, every))}, not {name!r}"
        )
    result = run_sweep(draft, axes, settings.seeds, baselines, supplied, Path(out), execution)
    report(result.folder)
    return result


def _precheck(
    draft: Draft, changes: dict[str, Any], axes: dict[str, Axis], has_stored_model: bool
) -> None:
    """Precheck the first point, which has every varied key, and each varied table."""
    _check_not_varied(changes, axes)
    first = {key: next(iter(merged({}, axis))) for key, axis in axes.items()}
    tables = [{key: name} for key in axes for name in axes[key] if type(axes[key][name]) is dict]
    for values in (first | table for table in [{}, *tables]):
        point = {key: axes[key][name] for key, name in values.items()}
        with draft.named_in_errors(), named_by_point(values):
            precheck(draft, changes, point, has_stored_model=has_stored_model)


def _check_not_varied(changes: dict[str, Any], axes: dict[str, Axis]) -> None:
    for key in changes:
        if varied := next((axis for axis in axes if f"{key}.".startswith(f"{axis}.")), None):
            raise InputError(f"setting {key} has no effect, as {varied} is varied; vary it instead")


def _on_one_graph(draft: Draft) -> Draft:
    """The draft with a random graph's seed fixed, as a stored model fits only one graph."""
    graph = section(draft.table, "graph")
    if (
        draft.table.get("transfer")
        or "seed" in graph
        or "seed" not in record_for("graph", graph).model_fields
    ):
        return draft
    return draft.changed({"graph.seed": draft.table.get("seed", 0)})
