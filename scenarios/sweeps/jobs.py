"""One trial, with all that a worker needs to run it. The worker may not share our disk."""

import json
import threading
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from aggsim.agents.engines.choice import Engine
from aggsim.agents.episodes import Episodes
from aggsim.agents.samples import Samples, with_label
from aggsim.agents.training.fitting import one_thread
from aggsim.scenarios.config.paths import map_paths
from aggsim.scenarios.config.scenario import Scenario, Table
from aggsim.scenarios.runs.coarsening_baseline import coarsening_accuracy
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.measuring import measure
from aggsim.scenarios.runs.notes import notes
from aggsim.scenarios.runs.problem import Problem, Supplied
from aggsim.scenarios.runs.summarizing import summarize
from aggsim.scenarios.runs.trained import Trained
from aggsim.scenarios.runs.versions import versions
from aggsim.scenarios.sweeps.code_digests import reads_digest
from aggsim.scenarios.sweeps.data_files import content_digest, files_at
from aggsim.scenarios.sweeps.identity import own_code
from aggsim.scenarios.sweeps.records import Trial
from aggsim.scenarios.tasks.control import Mission
from aggsim.scenarios.tasks.task import Task
from aggsim.simulator.base.errors import USER_ERRORS, DamagedError, InputError, ProtocolError

# Validation samples are numbered from here, so that they meet other draws than test samples do.
_FIRST_VALIDATION = 1 << 32

# torch's thread count and generator belong to the process, and a Dask worker may have threads.
_ONE_AT_A_TIME = threading.Lock()
# The digests that this process has had. Its trials may have written to their logs since.
_HAD: set[str] = set()


@dataclass(frozen=True)
class Job:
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
    record = done.trial.json_text()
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
    if not _HAD.issuperset(job.reads.values()):
        _HAD.update(map(reads_digest, own_code(scenario, job.supplied).values()))
    return _HAD.issuperset(job.reads.values())


def _stored_model(job: Job, scratch: Path) -> Trained | None:
    """A damaged one is as good as none: training gives it again."""
    if job.model is None:
        return None
    (scratch / "model.safetensors").write_bytes(job.model)
    try:
        return Trained.stored(scratch, job.supplied.cnn)
    except DamagedError:
        return None


def _as_many(task: Task | Mission, count: int) -> Samples | Episodes:
    if isinstance(task, Mission):
        return task.valid.first(len(task.test))
    valid = task.valid.spaced(count) if task.period_s is None else task.valid.first(count)
    return valid if len(with_label(valid.labels)) else task.valid


def _run(job: Job, scenario: Scenario, scratch: Path, done: Done) -> None:
    problem, seed = Problem.of(scenario, job.supplied), scenario.seed
    if job.coarsening:
        accuracy = coarsening_accuracy(problem, scenario.training, seed)
        done.trial = Trial(point=job.point, seed=seed, central_accuracy=accuracy)
        return
    trained = _stored_model(job, scratch)
    if trained is not None:
        trained.check_fit(problem, Path("the sweep's stored model"))
    experiment = Experiment.of(scenario, problem, trained.model.selected if trained else None)
    if trained is None:
        trained = Trained.fresh(experiment, job.supplied.cnn)
        done.model = trained.dump()
    task, model = problem.task, trained.model
    tested = measure(experiment, model, task.test, job.engine)
    # As many as there are test samples, which bounds the extra cost. The test's audit stands.
    valid = _as_many(task, len(tested.outcomes))
    validated = measure(experiment, model, valid, job.engine, _FIRST_VALIDATION, audits=0)
    test = summarize(tested, experiment, problem.overlap, notes(experiment, model, tested))
    validation = summarize(validated, experiment, None, ())
    done.trial = Trial(point=job.point, seed=seed, test=test, validation=validation)
