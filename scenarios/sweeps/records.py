"""A sweep's folder, and the records that it stores."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import Field

from aggsim.scenarios import migration
from aggsim.scenarios.files.saving import check_writable, unused, write_atomically, writing
from aggsim.scenarios.files.text import read_bytes
from aggsim.scenarios.migration import FORMAT
from aggsim.scenarios.runs.results import Record, Summary, json_text
from aggsim.scenarios.runs.run_folder import read_record
from aggsim.scenarios.sweeps.axes import Name
from aggsim.simulator.base.errors import DamagedError, InputError


def short_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


class PointRecord(Record):
    """One combination of the varied values, or a baseline."""

    values: dict[str, Name]
    baseline: str | None
    # Every setting but the seed, by dotted key, with a digest of its content in place of a file.
    identity: dict[str, Any]
    # For each key that names the user's code, a digest of the values that the code can read.
    reads: dict[str, str] = Field(default_factory=dict)
    # With a seed, it names the file of the point's model. It never changes once it is stored.
    models: Any = None

    def model_name(self, seed: int) -> str:
        return short_digest([seed, self.models])

    @property
    def id(self) -> str:
        return short_digest([self.values, self.baseline])

    @property
    def title(self) -> str:
        values = [f"{key}={_written(name)}" for key, name in self.values.items()]
        return ", ".join([self.baseline, *values] if self.baseline else values) or "the scenario"


@contextmanager
def named_by_point(values: dict[str, Name], baseline: str | None = None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        title = PointRecord(values=values, baseline=baseline, identity={}).title
        raise InputError(f"at {title}: {error}" if values else str(error)) from None


class Manifest(Record):
    """The content of sweep.json: a sweep's scenario, axes, seeds and points."""

    format: int = FORMAT
    name: str
    # The scenario as it is before any value is varied.
    scenario: dict[str, Any]
    # For each varied key, its (name, value) pairs.
    axes: dict[str, list[tuple[Name, Any]]]
    seeds: list[int]
    points: list[PointRecord]
    # Every version of each library that has run trials here.
    versions: dict[str, str]
    notes: list[str] = Field(default_factory=list)
    # From a newer digest to the one in `points` that stands for the same thing.
    aliases: dict[str, str] = Field(default_factory=dict)


class Trial(Record):
    """One point with one seed. The coarsening baseline has no network, so only an accuracy."""

    format: int = FORMAT
    point: str
    seed: int
    test: Summary | None = None
    validation: Summary | None = None
    central_accuracy: float | None = None
    error: str | None = None


def _written(name: Name) -> str:
    return str(name).lower() if isinstance(name, bool) else str(name)


MANIFEST = "sweep.json"


class Store:
    """A sweep's folder: sweep.json, a file for each trial and model, and the tables."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def manifest(self) -> Manifest | None:
        """The stored manifest, or None for a new folder. A folder of anything else is refused."""
        check_writable(self.folder)
        if (self.folder / MANIFEST).exists():
            return read_record(Manifest, self.folder / MANIFEST, migration.manifest)
        if any(not path.name.startswith(".") for path in self.folder.glob("*")):
            raise InputError(f"{self.folder}: this folder holds something other than a sweep")
        return None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder against other sweeps. The lock goes with the process, however it ends."""
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                lock = FileLock(self.folder / ".lock").acquire(blocking=False)
            except Timeout:
                complaint = "another sweep is running in this folder"
                raise InputError(f"{self.folder}: {complaint}") from None
        with lock:
            yield

    def save_manifest(self, manifest: Manifest) -> None:
        write_atomically(self.folder / MANIFEST, json_text(manifest, indent=1))

    def set_results_aside(self) -> Path | None:
        """Move all trials into a subfolder that can still be reported, and return it if any."""
        if not (self.folder / "trials").exists():
            return None
        aside = unused(self.folder / "before-corrections")
        for path in (self.folder / MANIFEST, *self.folder.glob("*.csv")):
            write_atomically(aside / path.name, read_bytes(path))
        with writing(aside):
            (self.folder / "trials").rename(aside / "trials")
        return aside

    def trial(self, point: str, seed: int) -> Trial | None:
        path = self._trial_path(point, seed)
        return read_record(Trial, path, migration.trial) if path.exists() else None

    def has_result(self, point: str, seed: int) -> bool:
        """Whether a trial has ended without error. A damaged one is set aside, to run again."""
        try:
            trial = self.trial(point, seed)
        except DamagedError:
            path = self._trial_path(point, seed)
            path.replace(path.with_suffix(".damaged"))
            return False
        return trial is not None and trial.error is None

    def save_trial(self, trial: Trial) -> None:
        write_atomically(self._trial_path(trial.point, trial.seed), json_text(trial))

    def _trial_path(self, point: str, seed: int) -> Path:
        return self.folder / "trials" / f"{point}-{seed}.json"

    def model_path(self, key: str) -> Path:
        return self.folder / "models" / f"{key}.safetensors"
