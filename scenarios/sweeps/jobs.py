"""One trial, with all that a worker needs to run it. The worker may not share our disk."""

import json
import threading
import traceback
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from aggsim.agents.episodes import Episodes
from aggsim.agents.models.coarsening import CoarseningNetwork
from aggsim.agents.samples import Samples, with_label
from aggsim.agents.training.fitting import Forward, Lesson, fit, one_thread
from aggsim.agents.training.settings import TrainingSettings
from aggsim.scenarios.config.scenario import Scenario, Table, map_paths
from aggsim.scenarios.runs.evaluation import Evaluation
from aggsim.scenarios.runs.measuring import measure
from aggsim.scenarios.runs.problem import Problem, Supplied
from aggsim.scenarios.runs.refusals import Engine
from aggsim.scenarios.runs.results import json_text, versions
from aggsim.scenarios.runs.storage import Stored
from aggsim.scenarios.runs.summarizing import summarize
from aggsim.scenarios.sweeps.identity import content_digest, files_at, own_code, reads_digest
from aggsim.scenarios.sweeps.records import Trial
from aggsim.scenarios.tasks.task import Task
from aggsim.simulator.base.errors import USER_ERRORS, DamagedError, InputError, ProtocolError

# Validation samples are numbered from here, so that they meet other draws than test samples do.
_FIRST_VALIDATION = 1 << 32

# torch's thread count and generator belong to the process, and a Dask worker may have threads.
_ONE_AT_A_TIME = threading.Lock()
# Each `reads_digest` seen in this process. Trials that write to a log change the digest later.
_SEEN_DIGESTS: set[str] = set()


@dataclass(frozen=True)
class Job:
    """One trial, as a worker gets it."""

    point: str
    table: Table
    supplied: Supplied
    engine: Engine
    coarsening: bool
    # A saved model, or None to train one.
    model: bytes | None
    # For a worker on our disk, what each file must still be. For any other, the files: by the
    # path in the scenario, then by the path within that if it is a folder.
    digests: dict[Path, str]
    files: dict[str, dict[str, bytes]]
    # What the user's code must find in the worker, as `Identity.reads_here`.
    reads: dict[str, str]


@dataclass
class Done:
    """What a worker sends back."""

    trial: Trial
    # The model, if this job trained it. It is kept even if the trial then failed.
    model: bytes | None = None
    # Set if it did not run, as a script has changed a module that the worker imported anew.
    declined: bool = False
    versions: dict[str, str] = field(default_factory=versions)


def perform(job: Job) -> Done:
    done = Done(Trial(point=job.point, seed=job.table["seed"]))
    with _ONE_AT_A_TIME, one_thread(), TemporaryDirectory(prefix="aggsim-") as scratch:
        copies = _unpack(job.files, Path(scratch))
        try:
            table = map_paths(job.table, lambda path: copies.get(str(path), path))
            scenario = Scenario.of(table)
            _check_unchanged(job.digests, scenario)
            done.declined = not _reads_the_same(job, scenario)
            if not done.declined:
                _run(job, scenario, Path(scratch), done)
        except USER_ERRORS as error:
            known = isinstance(error, InputError | ProtocolError)
            text = str(error) if known else "".join(traceback.format_exception(error, limit=-3))
            done.trial = Trial(point=job.point, seed=job.table["seed"], error=text.strip())
    # Errors and notes name the user's files, and not our copies of them.
    record = json_text(done.trial)
    for original, copy in copies.items():
        record = record.replace(json.dumps(str(copy))[1:-1], json.dumps(original)[1:-1])
    done.trial = Trial.model_validate(json.loads(record))
    return done


def _unpack(files: dict[str, dict[str, bytes]], scratch: Path) -> dict[str, Path]:
    copies = {path: scratch / str(n) / Path(path).name for n, path in enumerate(files)}
    for path, contents in files.items():
        for name, content in contents.items():
            (copies[path] / name).parent.mkdir(parents=True, exist_ok=True)
            (copies[path] / name).write_bytes(content)
    return copies


def _check_unchanged(digests: dict[Path, str], scenario: Scenario) -> None:
    for path, digest in digests.items():
        files = files_at(path, scenario)
        anothers = files == [path] and path.is_dir()
        if not anothers and content_digest(path, files) != digest:
            raise InputError(f"{path}: it was changed while the sweep was running")


def _reads_the_same(job: Job, scenario: Scenario) -> bool:
    if not _SEEN_DIGESTS.issuperset(job.reads.values()):
        _SEEN_DIGESTS.update(map(reads_digest, own_code(scenario, job.supplied).values()))
    return _SEEN_DIGESTS.issuperset(job.reads.values())


def _evaluation(job: Job, scenario: Scenario, scratch: Path, done: Done) -> Evaluation:
    """The job's evaluation, with its stored model, or a new one if that is absent or damaged."""
    if job.model is not None:
        (scratch / "model.safetensors").write_bytes(job.model)
        with suppress(DamagedError):
            stored = replace(
                Stored.read(scratch / "model.safetensors"), name="the sweep's stored model"
            )
            return Evaluation.of(scenario.lenient(), job.supplied, stored, job.engine)
    evaluation = Evaluation.of(scenario.lenient(), job.supplied, job.supplied.model, job.engine)
    done.model = evaluation.trained.dump()
    return evaluation


def _validation_part(task: Task, count: int) -> Samples | Episodes:
    if task.loop:
        return task.loop.valid.first(len(task.loop.test))
    valid = task.valid.spaced(count) if task.period_s is None else task.valid.first(count)
    return valid if len(with_label(valid.labels)) else task.valid


def _run(job: Job, scenario: Scenario, scratch: Path, done: Done) -> None:
    seed = scenario.seed
    if job.coarsening:
        accuracy = coarsening_accuracy(Problem.of(scenario, job.supplied), scenario.training, seed)
        done.trial = Trial(point=job.point, seed=seed, central_accuracy=accuracy)
        return
    evaluation = _evaluation(job, scenario, scratch, done)
    experiment, model = evaluation.deployed, evaluation.model
    tested = measure(experiment, model, experiment.problem.task.episodes("test"), job.engine)
    # As many as there are test samples, which bounds the extra cost. The test's audit stands.
    valid = _validation_part(experiment.problem.task, len(tested.outcomes))
    validated = measure(experiment, model, valid, job.engine, _FIRST_VALIDATION, audits=0)
    test, validation = evaluation.summary(tested), summarize(validated, experiment, None, ())
    done.trial = Trial(point=job.point, seed=seed, test=test, validation=validation)


# The paper's graph-coarsening baseline. It sees the whole signal at once, and has no network.


def coarsening_accuracy(problem: Problem, settings: TrainingSettings, seed: int) -> float:
    """The test accuracy of the coarsening baseline, trained as the Aggregation GNNs are."""
    task = problem.task
    network = CoarseningNetwork(
        problem.graph.adjacency, task.train.features, len(task.classes), seed
    )

    def forward(samples: Samples) -> Forward:
        signals = samples.kept().signals
        return lambda batch: network(torch.from_numpy(signals(batch)).float())

    train, valid = (Lesson(forward(part), part.labels) for part in (task.train, task.valid))
    fit(network, train, valid, settings, seed)
    with torch.no_grad():
        decide = forward(task.test)
        decisions = np.concatenate([decide(i).argmax(dim=1) for i, _ in task.test.chunks(250)])
    return float(np.mean(decisions == task.test.labels))
