"""A sweep's folder: sweep.json, a file for each trial and model, and the tables."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from aggsim.scenarios import migration
from aggsim.scenarios.files.saving import check_writable, unused, write_atomically, writing
from aggsim.scenarios.files.text import read_bytes
from aggsim.scenarios.runs.results import json_text
from aggsim.scenarios.runs.run_folder import read_record
from aggsim.scenarios.sweeps.records import Manifest, Trial
from aggsim.simulator.base.errors import DamagedError, InputError

MANIFEST = "sweep.json"


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def manifest(self) -> Manifest | None:
        """None if the folder is new. One that holds anything else is refused."""
        check_writable(self.folder)
        if (self.folder / MANIFEST).exists():
            return read_record(Manifest, self.folder / MANIFEST, migration.manifest)
        if any(not path.name.startswith(".") for path in self.folder.glob("*")):
            raise InputError(f"{self.folder}: this folder holds something other than a sweep")
        return None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system frees the lock when its process ends, however it ends."""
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
        """Move all trials into a folder within, which can be reported as the sweep that it was."""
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
        """A damaged trial is set aside, so that it is run again."""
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
