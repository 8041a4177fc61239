"""`aggsim run`: train or load a model, simulate the test samples, and report."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from aggsim.agents.engines.choice import Engine, uses_batch
from aggsim.agents.environment import Environment
from aggsim.agents.models.cnn import CnnFactory
from aggsim.agents.training.fitting import one_thread
from aggsim.protocols.protocol import Protocol
from aggsim.scenarios.config.loading import DEFAULT, Draft, Source, load
from aggsim.scenarios.config.scenario import Scenario, section
from aggsim.scenarios.files.saving import check_writable, is_taken
from aggsim.scenarios.runs import summarizing
from aggsim.scenarios.runs.details import details
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.measuring import measure
from aggsim.scenarios.runs.notes import notes
from aggsim.scenarios.runs.perfetto import write_trace
from aggsim.scenarios.runs.problem import Problem, Supplied
from aggsim.scenarios.runs.run_folder import NotSavedError, Run, save_run
from aggsim.scenarios.runs.trained import Trained
from aggsim.simulator.base.errors import InputError, ProtocolError

PathLike = str | os.PathLike[str]

_LEAVE_OUT = "leave it out, or run the scenario.toml that was saved beside the model"


def run(
    scenario: Source | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    graph: Any = None,
    signals: Any = None,
    labels: Any = None,
    targets: Any = None,
    protocol: type[Protocol] | str | None = None,
    environment: type[Environment] | str | None = None,
    cnn: CnnFactory | None = None,
    model: PathLike | None = None,
    engine: Engine = "agents",
    out: PathLike | None = None,
    trace: PathLike | None = None,
    progress: bool = False,
) -> Run:
    """Run a scenario: a built-in name, a TOML file, or a mapping with the same keys.

    Args:
        overrides: Values by dotted key, as in `{"network.loss": 0.1}`.
        graph: A networkx graph or an adjacency matrix, in place of the scenario's graph.
        signals: With `labels` or `targets`, samples in place of the scenario's task. Alone, the
            readings of a forecast.
        labels: A class for each sample, [samples], or for each of its nodes, [samples, nodes].
        targets: Numbers: [samples], [samples, nodes] or [samples, nodes, outputs]. NaN is missing.
        protocol: A class or a name, short for the override `protocol.name`.
        environment: The same for `task.environment`, a world for the outputs to act on.
        cnn: Called as `cnn(features, q, outputs)` for the torch module of each selected node.
        model: A saved model to use instead of training one.
        engine: "agents", "batch", or "auto" for the batch engine with audits where it applies.
        out: A new or empty folder for the results. Without it nothing is written.
        trace: A new file for a Perfetto trace of the first inference or ticks, or of the one
            in which the protocol raised.
        progress: Whether to show progress bars on standard error.

    Raises:
        InputError: A setting or file cannot be used. If only the saving failed, as on a full
            disk, the error's `run` has the results.
        ProtocolError: The protocol raised or broke its contract.
    """
    _check_outputs(out, trace)
    supplied = Supplied(graph, signals, labels, cnn, targets)
    draft = load(DEFAULT if scenario is None else scenario)
    changes = {**supplied.overrides(draft.table), **(overrides or {})}
    if protocol is not None:
        changes["protocol.name"] = protocol
    if environment is not None:
        changes["task.environment"] = environment
    for key in changes:
        if key.partition(".")[0] == "sweep":
            raise InputError(f"{key}: applies to a sweep, not to a single run")
    stored = None if model is None else Trained.stored(Path(model), cnn)
    with draft.named_in_errors():
        if stored is None:
            draft = draft.changed(changes)
        else:
            draft = _fitted_to(stored, draft, changes, named=scenario is not None)
        settings = Scenario.of(draft.table)
    with one_thread():
        problem = Problem.of(settings, supplied)
        if stored is not None and model is not None:
            stored.check_fit(problem, Path(model))
        experiment = Experiment.of(settings, problem, stored.model.selected if stored else None)
        uses_batch(engine, experiment.deployment)
        trained, task = stored or Trained.fresh(experiment, cnn, progress), problem.task
        try:
            measured = measure(experiment, trained.model, task.test, engine, 0, progress)
        except ProtocolError as error:
            if trace is not None:
                write_trace(experiment, trained.model, error.inference, Path(trace))
            raise

        found = notes(experiment, trained.model, measured)
        same_data = trained.provenance.data == problem.data_digest
        if not same_data:
            found.append("The model was trained on other samples, so the overlap is unknown.")
        overlap = problem.overlap if same_data else None
        summary = summarizing.summarize(measured, experiment, overlap, found)
        inferences = summarizing.inferences(measured, task.classes)
        result = Run(
            summary,
            inferences,
            experiment.scenario.table(),
            None,
            measured.outputs,
            measured.labels,
        )
        try:
            if out is not None:
                folder = save_run(result, details(measured, experiment), trained.dump(), Path(out))
                result = replace(result, folder=folder)
            if trace is not None:  # last, as it may be meant to go into the run's folder
                write_trace(experiment, trained.model, 0, Path(trace))
        except (InputError, OSError) as error:
            unsaved = NotSavedError(str(error))
            unsaved.run = result
            raise unsaved from None
    return result


def _check_outputs(out: PathLike | None, trace: PathLike | None) -> None:
    if out is not None:
        check_writable(Path(out))
        if is_taken(Path(out)):
            raise InputError(f"{out}: this folder is not empty, and results are never overwritten")
    if trace is not None:
        if Path(trace).exists():
            raise InputError(f"{trace}: this file exists, and results are never overwritten")
        check_writable(Path(trace))


def _fitted_to(stored: Trained, draft: Draft, changes: Mapping[str, Any], named: bool) -> Draft:
    """The model's own settings fill the scenario. One that contradicts them is an error.

    How the scenario would have trained does not count, unless an override insists on it.
    """
    own = {"model": stored.model.settings, "training": stored.provenance.training}
    tables = {name: settings.model_dump(exclude_none=True) for name, settings in own.items()}
    if named:
        given = section(draft.table, "model")
        if given and given.get("kind", "aggregation") != stored.model.settings.kind:
            raise InputError("model.kind differs from the stored model's; " + _LEAVE_OUT)
        tables["model"] |= given
    draft = replace(draft, table=draft.table | tables).changed(changes)
    scenario = Scenario.of(draft.table)
    asked = {"model": scenario.model.for_task(stored.model.sizes), "training": scenario.training}
    for name, settings in own.items():
        for key, value in asked[name]:
            if value != getattr(settings, key, None):
                raise InputError(f"{name}.{key} differs from the stored model's; {_LEAVE_OUT}")
    return draft
