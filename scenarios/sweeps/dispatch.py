"""Handing trials to a pool, and saving each as it ends."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from aggsim.scenarios.config.paths import map_paths
from aggsim.scenarios.config.scenario import Table
from aggsim.scenarios.files.saving import write_atomically
from aggsim.scenarios.files.text import read_bytes
from aggsim.scenarios.runs.problem import Supplied
from aggsim.scenarios.runs.refusals import Engine
from aggsim.scenarios.sweeps.code_digests import is_installed, source_file
from aggsim.scenarios.sweeps.data_files import files_at
from aggsim.scenarios.sweeps.identity import plugin_classes
from aggsim.scenarios.sweeps.jobs import Done, Job
from aggsim.scenarios.sweeps.points import COARSENING, Point
from aggsim.scenarios.sweeps.pools import Pool, perform_here
from aggsim.scenarios.sweeps.records import Trial
from aggsim.scenarios.sweeps.store import Store
from aggsim.simulator.base.errors import InputError

# A point's table, and the files that it names, for a worker that does not share our disk.
_Parcel = tuple[Table, dict[str, dict[str, bytes]]]


@dataclass(frozen=True, eq=False)
class _Due:
    point: Point
    seed: int
    # Where its model is or will be; None if it has no use for one.
    model: Path | None


class Dispatcher:
    def __init__(
        self, store: Store, supplied: Supplied, engine: Engine, digests: dict[Path, str]
    ) -> None:
        self._store = store
        self._supplied = supplied
        self._engine = engine
        self._digests = digests
        self._read = cache(read_bytes)
        # The libraries of each worker that has run a trial.
        self.versions: list[dict[str, str]] = []

    def run(
        self, trials: Sequence[tuple[Point, int]], pool: Pool, advance: Callable[[], None]
    ) -> None:
        """The first trial that needs a model trains it, and the others wait for that one."""
        waiting = [_Due(point, seed, self._model_path(point, seed)) for point, seed in trials]
        # Every file is read now, so that a later edit cannot get in.
        points = {} if pool.shares_our_disk else {p.record.id: p for p, _ in trials}
        parcels = {name: self._parcel(point) for name, point in points.items()}
        running: dict[Future[Any], _Due] = {}
        while waiting or running:
            for _ in range(pool.capacity() - len(running)):
                training = {d.model for d in running.values() if d.model and not d.model.exists()}
                due = next((due for due in waiting if due.model not in training), None)
                if due is None:
                    break
                waiting.remove(due)
                running[pool.submit(self._job(due, parcels.get(due.point.record.id)))] = due
            for future in wait(running, timeout=5, return_when=FIRST_COMPLETED).done:
                self._save(running.pop(future), future, pool)
                advance()

    def _model_path(self, point: Point, seed: int) -> Path | None:
        if point.record.baseline == COARSENING or self._supplied.model is not None:
            return None
        return self._store.model_path(point.record.model_name(seed))

    def _parcel(self, point: Point) -> _Parcel:
        table, files = dict(point.table), dict[str, dict[str, bytes]]()
        # A module of the user's own is not installed on a cluster, so it goes as a file.
        for key, cls in plugin_classes(point.scenario).items():
            file = source_file(cls)
            if file and "." not in cls.__module__ and not is_installed(file):
                section, name = key.split(".")
                table[section] = table[section] | {name: f"{file}:{cls.__qualname__}"}

        def pack(path: Path) -> None:
            inside = files_at(path, point.scenario)
            files[str(path)] = {f.relative_to(path).as_posix(): self._read(f) for f in inside}

        map_paths(table, pack)
        return table, files

    def _job(self, due: _Due, parcel: _Parcel | None) -> Job:
        point = due.point
        table, files = parcel or (point.table, {})
        return Job(
            point.record.id,
            {**table, "seed": due.seed},
            self._supplied,
            # The baselines are ours, and the batch engine does not cover them all.
            "auto" if point.record.baseline and self._engine == "batch" else self._engine,
            point.record.baseline == COARSENING,
            due.model.read_bytes() if due.model and due.model.exists() else None,
            {} if parcel else self._digests,
            files,
            point.identity.reads_here,
        )

    def _save(self, due: _Due, future: Future[Any], pool: Pool) -> None:
        try:
            done = pool.result(future)
        except InputError:
            raise
        except Exception as error:  # the cluster gave up on it
            text = f"{type(error).__name__}: {error}"
            done = Done(Trial(point=due.point.record.id, seed=due.seed, error=text))
        if done.declined:
            _explain_running_here()
            done = perform_here(replace(self._job(due, None), reads={}))
        if done.model is not None and due.model is not None:
            write_atomically(due.model, done.model)
        self._store.save_trial(done.trial)
        if done.versions not in self.versions:
            self.versions.append(done.versions)


@cache
def _explain_running_here() -> None:
    logging.getLogger("aggsim").warning(
        "Your code reads values that workers do not find on importing it, so its trials run in "
        "this process, one by one. To run them in parallel, make those values parameters."
    )
