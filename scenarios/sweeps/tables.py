"""results.csv, baselines.csv and points.csv."""

from collections.abc import Sequence

from aggsim.scenarios.files.saving import csv_text, write_atomically
from aggsim.scenarios.sweeps.differences import differences
from aggsim.scenarios.sweeps.statistics import TALLIES
from aggsim.scenarios.sweeps.sweep_result import PointResult, Sweep, score_name_of, trial_rows


def write_tables(sweep: Sweep) -> None:
    results = _trials(sweep.points, ["seed", *sweep.keys], score_name_of(sweep))
    write_atomically(sweep.folder / "results.csv", results)
    if sweep.baselines:
        leading = ["seed", "baseline", *sweep.baselines[0].values]
        baselines = _trials(sweep.baselines, leading, score_name_of(sweep))
        write_atomically(sweep.folder / "baselines.csv", baselines)
    write_atomically(sweep.folder / "points.csv", _points(sweep))
    write_atomically(sweep.folder / "differences.csv", _differences(sweep))


def _figure_names(points: Sequence[PointResult]) -> list[str]:
    names = dict.fromkeys(name for point in points for name in point.figures)
    return sorted(names, key=lambda name: name if name.startswith(TALLIES) else "")


def _trials(points: Sequence[PointResult], leading: list[str], score: str) -> str:
    trailing = [f"{score}_ci95.low", f"{score}_ci95.high", "engine", "error", "notes"]
    return csv_text([*leading, *_figure_names(points), *trailing], trial_rows(points, score))


def _differences(sweep: Sweep) -> str:
    rows = [
        {"point": d.point.title, "less": d.reference.title, **vars(d.estimate)}
        for group in differences(sweep)
        for d in group
    ]
    return csv_text(["point", "less", "n", "mean", "low", "high"], rows)


def _interval(point: PointResult, score: str) -> str:
    if point.n < 2:
        return "none: fewer than two seeds"
    return "95% over seeds" + f"; none for {score}: equal seeds" * point.figures["score"].tied


def _points(sweep: Sweep) -> str:
    points = sweep.points + sweep.baselines
    rows = []
    for point in points:
        row: dict[str, object] = {
            **point.values,
            "baseline": point.baseline,
            "n": point.n,
            "failed": len(point.trials) - point.n,
            "interval": _interval(point, score_name_of(sweep)),
        }
        for name, estimate in point.figures.items():
            row |= {name: estimate.mean, f"{name}.low": estimate.low, f"{name}.high": estimate.high}
        row["latency_s.n"] = getattr(point.figures.get("latency_s.mean"), "n", 0)
        rows.append(row)
    figures = [f"{name}{end}" for name in _figure_names(points) for end in ("", ".low", ".high")]
    return csv_text(
        [*sweep.keys, "baseline", "n", "failed", "interval", *figures, "latency_s.n"], rows
    )
