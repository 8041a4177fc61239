"""results.csv, baselines.csv and points.csv."""

from collections.abc import Sequence

from aggsim.scenarios.files.saving import csv_text, write_atomically
from aggsim.scenarios.sweeps.statistics import TALLIES, trial_figures
from aggsim.scenarios.sweeps.sweep_result import PointResult, Sweep


def write_tables(sweep: Sweep) -> None:
    results = _trials(sweep.points, ["seed", *sweep.keys], sweep.score_name)
    write_atomically(sweep.folder / "results.csv", results)
    if sweep.baselines:
        leading = ["seed", "baseline", *sweep.baselines[0].values]
        baselines = _trials(sweep.baselines, leading, sweep.score_name)
        write_atomically(sweep.folder / "baselines.csv", baselines)
    write_atomically(sweep.folder / "points.csv", _points(sweep))


def _figure_names(points: Sequence[PointResult]) -> list[str]:
    names = dict.fromkeys(name for point in points for name in point.figures)
    return sorted(names, key=lambda name: name if name.startswith(TALLIES) else "")


def _trials(points: Sequence[PointResult], leading: list[str], score: str) -> str:
    ends = [f"{score}_ci95.low", f"{score}_ci95.high"]
    names, rows = _figure_names(points), []
    zeros = {name: 0.0 for name in names if name.startswith(TALLIES)}
    for point in points:
        for trial in point.trials:
            row: dict[str, object] = {"seed": trial.seed, "baseline": point.baseline}
            if trial.test is not None:
                row |= dict(zip(ends, trial.test.score.ci95 or (), strict=False))
                row |= zeros | {"engine": trial.test.engine, "notes": " ".join(trial.test.notes)}
            rows.append(row | point.values | trial_figures(trial) | {"error": trial.error})
    trailing = [*ends, "engine", "error", "notes"]
    return csv_text([*leading, *names, *trailing], rows)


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
            "interval": _interval(point, sweep.score_name),
        }
        for name, estimate in point.figures.items():
            row |= {name: estimate.mean, f"{name}.low": estimate.low, f"{name}.high": estimate.high}
        row["latency_s.n"] = getattr(point.figures.get("latency_s.mean"), "n", 0)
        rows.append(row)
    figures = [f"{name}{end}" for name in _figure_names(points) for end in ("", ".low", ".high")]
    return csv_text(
        [*sweep.keys, "baseline", "n", "failed", "interval", *figures, "latency_s.n"], rows
    )
