"""Running every point with every seed, going on from whatever the folder holds."""

import json
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from aggsim.protocols.plugins import reference_to
from aggsim.scenarios import migration
from aggsim.scenarios.config.loading import Draft
from aggsim.scenarios.config.scenario import Table, map_paths
from aggsim.scenarios.files.saving import write_atomically
from aggsim.scenarios.files.text import read_bytes
from aggsim.scenarios.runs.problem import Supplied
from aggsim.scenarios.runs.progress import bar
from aggsim.scenarios.runs.refusals import Engine
from aggsim.scenarios.runs.results import versions
from aggsim.scenarios.sweeps.axes import Axis, merged
from aggsim.scenarios.sweeps.baselines import COARSENING
from aggsim.scenarios.sweeps.identity import (
    Identities,
    files_at,
    is_installed,
    plugin_classes,
    source_file,
)
from aggsim.scenarios.sweeps.jobs import Done, Job
from aggsim.scenarios.sweeps.points import Planner, Point
from aggsim.scenarios.sweeps.pools import Execution, Pool, perform_here
from aggsim.scenarios.sweeps.records import Manifest, Store, Trial, short_digest
from aggsim.scenarios.sweeps.sweep_result import Sweep, write_tables
from aggsim.simulator.base.errors import InputError

# A point's table, and the files that it names, for a worker that does not share our disk.
_Parcel = tuple[Table, dict[str, dict[str, bytes]]]


@dataclass(frozen=True, eq=False)
class _Due:
    """A trial that has yet to run."""

    point: Point
    seed: int
    # Where its model is or will be; None if it has no use for one.
    model: Path | None


class Dispatcher:
    """Hands trials to a pool, and saves each as it ends."""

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
        """Run the trials on the pool. The first to need a model trains it, and the others wait."""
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
        table = dict(point.table)
        files = dict[str, dict[str, bytes]]()
        # A module of the user's own is not installed on a cluster, so it goes as a file.
        for key, cls in plugin_classes(point.scenario).items():
            file = source_file(cls)
            if file and "." not in cls.__module__ and not is_installed(file):
                table = _with_value(table, key.split("."), f"{file}:{cls.__qualname__}")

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


def _with_value(table: Table, path: list[str], value: str) -> Table:
    key, *rest = path
    return table | {key: _with_value(table[key], rest, value) if rest else value}


@cache
def _explain_running_here() -> None:
    logging.getLogger("aggsim").warning(
        "Your code reads values that workers do not find on importing it, so its trials run in "
        "this process, one by one. To run them in parallel, make those values parameters."
    )


def run_sweep(
    draft: Draft,
    axes: dict[str, Axis],
    seeds: int,
    baselines: Sequence[str],
    supplied: Supplied,
    folder: Path,
    execution: Execution,
) -> Sweep:
    store = Store(folder)
    stored = store.manifest()
    if stored is not None:
        if set(stored.axes) != set(axes):
            raise _other_sweep(folder, f"it varies {', '.join(stored.axes) or 'nothing'}")
        axes = {key: merged(dict(old), axes[key]) for key, old in stored.axes.items()}
        baselines = [
            *dict.fromkeys([*(p.baseline for p in stored.points if p.baseline), *baselines])
        ]
    axes = {key: merged({}, axis) for key, axis in axes.items()}
    identities = Identities(supplied, stored)
    planner = Planner(draft, supplied, execution, identities)
    with draft.named_in_errors():
        points = planner.crossed(axes, seeds) + planner.baselines(baselines, axes)
        planner.idle_keys.refuse()
    if stored is not None:
        points = _with_stored_models(points, stored)
    is_stale = stored is not None and migration.is_stale(stored.format)
    first = points[0].scenario.seed
    manifest = Manifest(
        name=draft.name,
        scenario=_storable({"format": migration.FORMAT} | draft.table),
        axes={key: _storable([*axis.items()]) for key, axis in axes.items()},
        seeds=sorted({*range(first, first + seeds), *(stored.seeds if stored else ())}),
        points=[point.record for point in points],
        versions=stored.versions if stored and not is_stale else versions(),
        notes=[*dict.fromkeys(planner.notes)],
        aliases=identities.aliases,
    )
    with store.locked():
        if store.manifest() != stored:
            raise InputError(f"{folder}: another sweep has just changed this folder")
        if stored is not None:
            _check_same(stored, points, folder)
        if is_stale and (aside := store.set_results_aside()):
            logging.getLogger("aggsim").warning(
                "This sweep's trials are from before some corrections, so they run again on its "
                "stored models. The old results are kept in %s.",
                aside,
            )
        store.save_manifest(manifest)
        dispatcher = Dispatcher(store, supplied, execution.engine, identities.digests)
        try:
            _run_missing(store, points, manifest.seeds, dispatcher, execution)
        finally:
            identities.allow_for_logs()
            used = _joined([manifest.versions, *dispatcher.versions])
            manifest = manifest.model_copy(update={"versions": used, "aliases": identities.aliases})
            store.save_manifest(manifest)
            result = Sweep.read(store, manifest)
            write_tables(result)
    return result


def _with_stored_models(points: list[Point], stored: Manifest) -> list[Point]:
    """The points with their stored models' names, which new points that train alike share."""
    kept = {record.id: record.models for record in stored.points}
    alike = {p.identity.models: kept[p.record.id] for p in points if p.record.id in kept}

    def named(point: Point) -> Point:
        own = point.identity.models
        models = kept.get(point.record.id, alike.get(own, own))
        return replace(point, record=point.record.model_copy(update={"models": models}))

    return [*map(named, points)]


def _run_missing(
    store: Store,
    points: list[Point],
    seeds: list[int],
    dispatcher: Dispatcher,
    execution: Execution,
) -> None:
    """Run the missing and failed trials, seed by seed, so a stopped sweep has every point."""
    trials = [(point, seed) for seed in seeds for point in points]
    missing = [
        (point, seed) for point, seed in trials if not store.has_result(point.record.id, seed)
    ]
    twins = _twins(points)
    due = [(point, seed) for point, seed in missing if point.record.id not in twins]
    try:
        if due:
            done = len(trials) - len(missing)
            with (
                closing(execution.pool(len(due))) as pool,
                bar("Trials", done + len(due), execution.progress, done) as advance,
            ):
                dispatcher.run(due, pool, advance)
    finally:
        for point, seed in missing:
            own = point.record.id
            if own in twins and (trial := store.trial(twins[own], seed)):
                store.save_trial(trial.model_copy(update={"point": own}))


def _twins(points: list[Point]) -> dict[str, str]:
    """For each baseline that repeats an earlier point or baseline, that one. Both are by id."""
    firsts, twins = dict[str, str](), {}
    for point in points:
        record = point.record
        # The coarsening baseline has a point's settings, but runs another model.
        what = short_digest([record.identity, record.reads, record.baseline == COARSENING])
        if firsts.setdefault(what, record.id) != record.id and record.baseline:
            twins[record.id] = firsts[what]
    return twins


def _joined(tables: list[dict[str, str]]) -> dict[str, str]:
    """Every version of each library."""
    found: dict[str, list[str]] = {}
    for table in tables:
        for name, version in table.items():
            found.setdefault(name, []).extend(version.split(", "))
    return {name: ", ".join(dict.fromkeys(some)) for name, some in found.items()}


def _check_same(stored: Manifest, points: list[Point], folder: Path) -> None:
    now = {point.record.id: point.identity for point in points}
    for point in stored.points:
        if point.id not in now:
            raise _other_sweep(folder, f"{point.title} can no longer run")
        if difference := now[point.id].difference(point):
            raise _other_sweep(folder, difference)


def _other_sweep(folder: Path, difference: str) -> InputError:
    return InputError(f"{folder}: this folder holds another sweep ({difference}); use a new one")


def _storable(value: Any) -> Any:
    return json.loads(json.dumps(value, default=reference_to))
