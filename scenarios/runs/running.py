"""`aggsim run`: train or load a model, simulate the test samples, and report."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from aggsim.agents.engines.choice import Engine
from aggsim.agents.environment import Environment
from aggsim.agents.models.cnn import CnnFactory
from aggsim.agents.training.fitting import one_thread
from aggsim.protocols.protocol import Protocol
from aggsim.scenarios.config.loading import DEFAULT, Source, load
from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.files.saving import check_new_file, check_new_folder
from aggsim.scenarios.runs import summarizing
from aggsim.scenarios.runs.details import details
from aggsim.scenarios.runs.evaluation import Evaluation
from aggsim.scenarios.runs.measuring import measure
from aggsim.scenarios.runs.perfetto import write_trace
from aggsim.scenarios.runs.problem import Supplied
from aggsim.scenarios.runs.reuse import ModelSource, fitted_to, with_model
from aggsim.scenarios.runs.run import Run
from aggsim.scenarios.runs.run_folder import NotSavedError, save_run
from aggsim.simulator.base.errors import InputError, ProtocolError

PathLike = str | os.PathLike[str]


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
    gnn: Any = None,
    model: ModelSource | None = None,
    engine: Engine = "agents",
    out: PathLike | None = None,
    trace: PathLike | None = None,
    progress: bool = False,
) -> Run:
    """Run a scenario: a built-in name, a TOML file, or a mapping with the same keys.

    Args:
        overrides: Values by dotted key, as in `{"network.loss": 0.1}`.
        graph: A networkx graph or an adjacency matrix, in place of the scenario's graph. Or a
            PyG `Data`, whose `x`, `y` and masks then are the task.
        signals: With `labels` or `targets`, samples in place of the scenario's task. Alone, the
            readings of a forecast.
        labels: A class for each sample, [samples], or for each of its nodes, [samples, nodes].
        targets: Numbers: [samples], [samples, nodes] or [samples, nodes, outputs]. NaN is missing.
        protocol: A class or a name, short for the override `protocol.name`.
        environment: The same for `task.environment`, a world for the outputs to act on.
        cnn: Called as `cnn(features, q, outputs)` for the torch module of each selected node.
        gnn: A trained PyTorch Geometric module, which is run node by node and left untouched.
        model: A saved model, or a run's `model`, to use instead of training one.
        engine: "agents", "batch", "auto" for the batch engine with audits where it applies, or
            "sockets" for a process for each node.
        out: A new or empty folder for the results. Without it nothing is written.
        trace: A new file for a Perfetto trace of the first inference or ticks, or of the one
            in which the protocol raised.
        progress: Whether to show progress bars on standard error.

    Raises:
        InputError: A setting or file cannot be used. If only the saving failed, as on a full
            disk, the error's `run` has the results.
        ProtocolError: The protocol raised or broke its contract.
    """
    if out is not None:
        check_new_folder(Path(out))
    if trace is not None:
        check_new_file(Path(trace))
    if trace is not None and engine == "sockets":
        raise InputError("trace: only a simulated inference can be traced, not one on sockets")
    supplied = with_model(Supplied(graph, signals, labels, cnn, targets, gnn), model)
    draft = load(DEFAULT if scenario is None else scenario)
    changes = {**supplied.overrides(draft.table), **(overrides or {})}
    if protocol is not None:
        changes["protocol.name"] = protocol
    if environment is not None:
        changes["task.environment"] = environment
    for key in changes:
        if key.partition(".")[0] == "sweep":
            raise InputError(f"{key}: applies to a sweep, not to a single run")
    with draft.named_in_errors():
        if supplied.model is None:
            draft = draft.changed(changes)
        else:
            draft = fitted_to(supplied.model, draft, changes, named=scenario is not None)
        settings = Scenario.of(draft.table)
    with one_thread():
        evaluation = Evaluation.of(settings, supplied, supplied.model, engine, progress)
        experiment, deployed = evaluation.deployed, evaluation.model
        task = experiment.problem.task
        try:
            measured = measure(experiment, deployed, task.test, engine, 0, progress)
        except ProtocolError as error:
            if trace is not None:
                write_trace(experiment, deployed, error.inference, Path(trace))
            raise
        result = Run(
            evaluation.summary(measured),
            summarizing.inferences(measured, task.classes),
            experiment.scenario.table(),
            None,
            measured.outputs,
            measured.labels,
            evaluation,
        )
        try:
            if out is not None:
                saved = details(measured, experiment), evaluation.trained.dump()
                result = replace(result, folder=save_run(result, *saved, Path(out)))
            if trace is not None:  # last, as it may be meant to go into the run's folder
                write_trace(experiment, deployed, 0, Path(trace))
        except (InputError, OSError) as error:
            unsaved = NotSavedError(str(error))
            unsaved.run = result
            raise unsaved from None
    return result
