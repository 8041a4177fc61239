"""`aggsim reproduce`: the three tables of Gama, Marques, Leus and Ribeiro (ICASSP 2019)."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from aggsim.scenarios.config.loading import load
from aggsim.scenarios.runs.problem import Supplied
from aggsim.scenarios.sweeps.axes import Axis
from aggsim.scenarios.sweeps.baselines import COARSENING
from aggsim.scenarios.sweeps.pools import Execution
from aggsim.scenarios.sweeps.sweep_result import (
    Estimate,
    PointResult,
    Sweep,
    estimates,
    trial_figures,
)
from aggsim.scenarios.sweeps.sweeping import run_sweep
from aggsim.simulator.base.errors import InputError

_ARCHITECTURES = ("single", "multinode")
_SELECTIONS = ("degree", "eds", "sp")
# Where the authors' code differs from our defaults.
_AUTHORS = {"standardize": False, "padding": "valid"}


@dataclass(frozen=True)
class _Experiment:
    """One of the paper's tables."""

    # Percent, as (mean, spread): each architecture with each selection, and then coarsening.
    published: tuple[tuple[float, float], ...]
    seeds: int
    # The setting that names the data folder.
    data_key: str | None


_EXPERIMENTS = {
    "sbm": _Experiment(
        ((94.2, 4.7), (96.5, 3.1), (95.2, 4.4), (96.1, 3.4), (96.0, 3.5), (97.3, 2.7), (87.4, 3.2)),
        seeds=10,
        data_key=None,
    ),
    "facebook": _Experiment(
        ((95.8, 1.6), (96.9, 1.2), (95.8, 1.4), (97.6, 1.3), (96.8, 1.2), (99.0, 0.8), (95.2, 1.2)),
        seeds=3,
        data_key="graph.path",
    ),
    "authorship": _Experiment(
        ((69.5, 2.0), (71.0, 2.8), (69.2, 4.0), (80.4, 2.0), (80.5, 2.6), (79.9, 2.8), (65.2, 5.0)),
        seeds=5,
        data_key="task.path",
    ),
}
# The paper draws this many data sets, and for the block model this many graphs as well.
_REALIZATIONS = 10


@dataclass(frozen=True)
class Row:
    """One row of a table of the paper, with the published figure and ours."""

    # "single", "multinode" or "coarsening". The last runs centrally, and has no selection.
    architecture: str
    selection: str | None
    published: float
    published_spread: float
    # Over all realizations, by the names of results.csv. Empty if every trial failed.
    figures: dict[str, Estimate]
    # The accuracy with the settings of the authors' code, for the block model only.
    authors_settings: Estimate | None


@dataclass(frozen=True)
class Reproduction:
    """The result of `aggsim.reproduce`."""

    rows: list[Row]
    sweep: Sweep


def reproduce(
    experiment: str,
    *,
    out: str | os.PathLike[str],
    data: str | os.PathLike[str] | None = None,
    full: bool = False,
    seeds: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    progress: bool = False,
) -> Reproduction:
    """Run "sbm", "facebook" or "authorship" as a resumable sweep in the folder `out`.

    Args:
        data: A folder with the data sets. Without it they are downloaded on first use.
        full: Use the paper's numbers of realizations.
        seeds: How many realizations of the data, instead of the usual number.
        overrides: Settings to change in every row, which then is not the paper's experiment.
    """
    if experiment not in _EXPERIMENTS:
        raise InputError(f"the experiments are {', '.join(_EXPERIMENTS)}, not {experiment!r}")
    chosen, changes = _EXPERIMENTS[experiment], dict(overrides or {})
    if "model.selection" in changes or (seeds is not None and seeds < 1):
        raise InputError("model.selection is varied by the table, and seeds is at least 1")
    if data is not None and chosen.data_key is not None:
        changes[chosen.data_key] = data
    drafts = {name: load(f"{experiment}-{name}").changed(changes) for name in _ARCHITECTURES}
    models: Axis = {name: draft.table["model"] for name, draft in drafts.items()}
    axes: dict[str, Axis] = {"model": models, "model.selection": {s: s for s in _SELECTIONS}}
    if experiment == "sbm":
        models |= {f"{name}-authors": table | _AUTHORS for name, table in models.items()}
        if full:
            axes["graph.seed"] = {seed: seed for seed in range(_REALIZATIONS)}
    sweep = run_sweep(
        drafts["multinode"],
        axes,
        seeds or (_REALIZATIONS if full else chosen.seeds),
        [COARSENING],
        Supplied(),
        Path(out),
        Execution("auto", workers, cluster, progress),
    )
    names = [*product(_ARCHITECTURES, _SELECTIONS), (COARSENING, None)]
    rows = [
        Row(
            architecture,
            selection,
            mean / 100,
            spread / 100,
            _pooled(_points(sweep, architecture, selection) if selection else sweep.baselines),
            _pooled(_points(sweep, f"{architecture}-authors", selection)).get("accuracy"),
        )
        for (architecture, selection), (mean, spread) in zip(names, chosen.published, strict=True)
    ]
    return Reproduction(rows, sweep)


def _points(sweep: Sweep, model: str, selection: str | None) -> list[PointResult]:
    wanted = {"model": model, "model.selection": selection}
    return [point for point in sweep.points if wanted.items() <= point.values.items()]


def _pooled(points: list[PointResult]) -> dict[str, Estimate]:
    return estimates([trial_figures(t) for point in points for t in point.trials if not t.error])
