"""Running every point with every seed, going on from whatever the folder holds."""

import json
import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from aggsim.protocols.plugins import reference_to
from aggsim.scenarios import migration
from aggsim.scenarios.config.loading import Draft
from aggsim.scenarios.runs.problem import Supplied
from aggsim.scenarios.runs.progress import bar
from aggsim.scenarios.runs.versions import versions
from aggsim.scenarios.sweeps.axes import Axis, merged
from aggsim.scenarios.sweeps.dispatch import Dispatcher
from aggsim.scenarios.sweeps.identity import Identities
from aggsim.scenarios.sweeps.points import Planner, Point
from aggsim.scenarios.sweeps.pools import Execution
from aggsim.scenarios.sweeps.records import Manifest
from aggsim.scenarios.sweeps.store import Store
from aggsim.scenarios.sweeps.sweep_result import Sweep
from aggsim.scenarios.sweeps.tables import write_tables
from aggsim.simulator.base.errors import InputError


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
        notes=[*dict.fromkeys(planner.left_out)],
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
    """A stored point keeps its models, and shares them with a new point that trains alike."""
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
    """Seed by seed, so that an interrupted sweep has every point. A failed trial is tried again."""
    trials = [(point, seed) for seed in seeds for point in points]
    missing = [
        (point, seed) for point, seed in trials if not store.has_result(point.record.id, seed)
    ]
    if not missing:
        return
    with (
        closing(execution.pool(len(missing))) as pool,
        bar("Trials", len(trials), execution.progress, len(trials) - len(missing)) as advance,
    ):
        dispatcher.run(missing, pool, advance)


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
