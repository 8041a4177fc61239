"""`aggsim sweep`: from a scenario and what to vary, to results and their report."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from aggsim.agents.engines.choice import Engine
from aggsim.agents.environment import Environment
from aggsim.agents.models.cnn import CnnFactory
from aggsim.scenarios.config.loading import Draft, Source, load
from aggsim.scenarios.config.scenario import record_for, section
from aggsim.scenarios.report.reporting import report
from aggsim.scenarios.runs.problem import Supplied
from aggsim.scenarios.runs.reuse import ModelSource, fitted_to, with_model
from aggsim.scenarios.sweeps.axes import read_axes
from aggsim.scenarios.sweeps.execution import Execution
from aggsim.scenarios.sweeps.points import CONTROLLERS, USUAL
from aggsim.scenarios.sweeps.sweep_result import Sweep
from aggsim.scenarios.sweeps.sweeping import run_sweep
from aggsim.scenarios.tasks.control import ControlKeys
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import Count, Settings, validate

Baseline = Literal["no exchange", "collect", "merged collect", "expert", "local controller"]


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
    environment: type[Environment] | str | None = None,
    cnn: CnnFactory | None = None,
    gnn: Any = None,
    model: ModelSource | None = None,
    engine: Engine = "auto",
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
    execution = Execution(engine, workers, cluster, progress)
    supplied = with_model(Supplied(graph, signals, labels, cnn, targets, gnn), model)
    draft = load(scenario)
    changes = {**supplied.overrides(draft.table), **(overrides or {})}
    if environment is not None:
        changes["task.environment"] = environment
    with draft.named_in_errors():
        counted = changes if seeds is None else changes | {"sweep.seeds": seeds}
        if supplied.model is None:
            draft = draft.changed(counted)
        else:
            draft = _on_one_graph(fitted_to(supplied.model, draft, counted, named=True))
        if not isinstance(draft.sweep, dict):
            raise InputError("sweep: should be a table")
        settings = validate(SweepSettings, draft.sweep, "sweep")
        axes = read_axes(settings.vary, draft.folder, {})
    axes |= read_axes(vary or {}, Path(), axes)
    for key in changes:
        if varied := next((axis for axis in axes if f"{key}.".startswith(f"{axis}.")), None):
            raise InputError(f"setting {key} has no effect, as {varied} is varied; vary it instead")
    steers = issubclass(record_for("task", section(draft.table, "task")), ControlKeys)
    every = CONTROLLERS if steers else USUAL
    baselines = every if settings.baselines is True else [*dict.fromkeys(settings.baselines or ())]
    for name in set(baselines) - set(every):
        raise InputError(
            f"sweep.baselines: this task has {', '.join(map(repr, every))}, not {name!r}"
        )
    result = run_sweep(draft, axes, settings.seeds, baselines, supplied, Path(out), execution)
    report(result.folder)
    return result


def _on_one_graph(draft: Draft) -> Draft:
    """A random graph would change with each seed, and a given model does not."""
    graph = section(draft.table, "graph")
    if (
        draft.table.get("transfer")
        or "seed" in graph
        or "seed" not in record_for("graph", graph).model_fields
    ):
        return draft
    return draft.changed({"graph.seed": draft.table.get("seed", 0)})
