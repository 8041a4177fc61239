"""A run of a valid scenario: train or load a model, simulate the test samples, and report."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from aggsim.agents.engines.workers import UnrepeatableError
from aggsim.agents.training.fitting import one_thread
from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.files.saving import unused, write_atomically
from aggsim.scenarios.runs import summarizing
from aggsim.scenarios.runs.evaluation import Evaluation, table_in_effect
from aggsim.scenarios.runs.measuring import Measurement, measure
from aggsim.scenarios.runs.problem import Supplied
from aggsim.scenarios.runs.recording import Recorder
from aggsim.scenarios.runs.refusals import Engine
from aggsim.scenarios.runs.replay import REPLAY, Replay
from aggsim.scenarios.runs.run import Run, details_of
from aggsim.scenarios.runs.run_folder import NotSavedError, save_run
from aggsim.scenarios.runs.trace import trace_json
from aggsim.simulator.base.errors import InputError, ProtocolError


@dataclass(frozen=True)
class Files:
    """What a run is to write."""

    folder: Path | None = None
    trace: Path | None = None
    # What writes the replay as a page of its own.
    show: Callable[[Replay], None] | None = None
    # The inference at which the replay and the trace begin, if it was chosen.
    replay_from: int | None = None


def run_scenario(
    settings: Scenario,
    supplied: Supplied,
    engine: Engine,
    workers: int,
    files: Files,
    progress: bool,
) -> Run:
    with one_thread():
        evaluation = Evaluation.of(
            settings, supplied, supplied.model, engine, progress, workers, files.replay_from
        )
        experiment, task = evaluation.deployed, evaluation.deployed.problem.task
        recorder = Recorder(experiment, evaluation.model)
        try:
            measured = _tested(evaluation, engine, workers, progress)
        except ProtocolError as error:
            _write_views(files, recorder, partial(Recorder.up_to_error, error=error))
            raise
        result = Run(
            evaluation.summary(measured),
            summarizing.inferences(measured, task),
            table_in_effect(experiment),
            None,
            measured.outputs,
            measured.labels if task.objective is None else measured.targets,
            evaluation,
            experiment.scenario.derived,
            cache(partial(summarizing.details, measured, experiment)),
        )
        record = cache(partial(Recorder.of_run, measured=measured, first=files.replay_from))
        try:
            if files.folder is not None:
                folder = save_run(result, details_of(result), result.model.dump(), files.folder)
                result = replace(result, folder=folder)
                # Once the results are safe, as this runs the user's code again.
                write_atomically(folder / REPLAY, record(recorder).packed())
            _write_views(files, recorder, record)  # last, as they may go into the run's folder
        except (InputError, OSError) as error:
            unsaved = NotSavedError(str(error))
            unsaved.run = result
            raise unsaved from None
    return result


def _write_views(files: Files, recorder: Recorder, record: Callable[[Recorder], Replay]) -> None:
    if files.show is not None:
        files.show(record(recorder))
    if files.trace is not None:
        write_atomically(unused(files.trace), trace_json(record(replace(recorder, is_whole=True))))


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
