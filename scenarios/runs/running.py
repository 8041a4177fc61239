"""A run of a valid scenario: train or load a model, simulate the test samples, and report."""

import logging
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from aggsim.agents.engines.workers import UnrepeatableError
from aggsim.agents.training.fitting import one_thread
from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.runs import summarizing
from aggsim.scenarios.runs.details import details
from aggsim.scenarios.runs.evaluation import Evaluation
from aggsim.scenarios.runs.idle_keys import table_in_effect
from aggsim.scenarios.runs.measuring import Measurement, measure
from aggsim.scenarios.runs.perfetto import write_trace
from aggsim.scenarios.runs.problem import Supplied
from aggsim.scenarios.runs.refusals import Engine
from aggsim.scenarios.runs.run import Run
from aggsim.scenarios.runs.run_folder import NotSavedError, save_run
from aggsim.simulator.base.errors import InputError, ProtocolError


def run_scenario(
    settings: Scenario,
    supplied: Supplied,
    engine: Engine,
    workers: int,
    out: Path | None,
    trace: Path | None,
    progress: bool,
) -> Run:
    with one_thread():
        evaluation = Evaluation.of(settings, supplied, supplied.model, engine, progress, workers)
        experiment, deployed = evaluation.deployed, evaluation.model
        task = experiment.problem.task
        try:
            measured = _tested(evaluation, engine, workers, progress)
        except ProtocolError as error:
            if trace is not None:
                write_trace(experiment, deployed, error.inference, trace)
            raise
        result = Run(
            evaluation.summary(measured),
            summarizing.inferences(measured, task.classes),
            table_in_effect(experiment),
            None,
            measured.outputs,
            measured.labels,
            evaluation,
            experiment.scenario.derived,
        )
        try:
            if out is not None:
                saved = details(measured, experiment), evaluation.trained.dump()
                result = replace(result, folder=save_run(result, *saved, out))
            if trace is not None:  # last, as it may be meant to go into the run's folder
                write_trace(experiment, deployed, 0, trace)
        except (InputError, OSError) as error:
            unsaved = NotSavedError(str(error))
            unsaved.run = result
            raise unsaved from None
    return result


def _tested(evaluation: Evaluation, engine: Engine, workers: int, progress: bool) -> Measurement:
    experiment = evaluation.deployed
    test = partial(
        measure, experiment, evaluation.model, experiment.problem.task.episodes("test"), engine
    )
    with suppress(UnrepeatableError):
        return test(progress=progress, workers=workers)
    logging.getLogger("aggsim").warning(
        "Your code keeps something from one inference or episode to the next, or draws from a "
        "generator of its own, so the run starts again in one process. To use several workers, "
        "keep state on self, and draw from the rng that aggsim gives you."
    )
    return test(progress=progress)
