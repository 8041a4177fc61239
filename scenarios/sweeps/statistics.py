"""A trial's figures as one flat row, and their means and intervals over seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean, median, stdev

from scipy.special import stdtrit

from aggsim.scenarios.migration import flat
from aggsim.scenarios.runs.results import CENTRAL, Summary
from aggsim.scenarios.sweeps.records import Trial

# A figure under one of these that a trial lacks did not occur there, so it is zero.
TALLIES = ("dropped.", "counters.")


@dataclass(frozen=True)
class Estimate:
    """A mean over `n` seeds, and its 95% interval by Student's t. One seed gives no interval."""

    mean: float
    n: int
    sd: float | None
    low: float | None
    high: float | None

    @property
    def tied(self) -> bool:
        """Whether several seeds gave one value. That shows no spread, and is no certainty."""
        return self.sd == 0

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        middle, n = float(mean(values)), len(values)
        if n == 1:
            return cls(middle, n, None, None, None)
        sd = stdev(values)
        half = float(stdtrit(n - 1, 0.975)) * sd / math.sqrt(n)
        return cls(middle, n, sd, middle - half, middle + half)


def summary_figures(summary: Summary) -> dict[str, float]:
    """Its numbers by dotted name, with two sums that sweeps compare points by."""
    figures: dict[str, float] = {}
    if (episodes := summary.episodes) is not None:
        figures = {f"episodes.{name}": median(some) for name, some in episodes.measures.items()}
        figures["episodes.mean_cost"] = mean(episodes.costs)
        figures |= {} if episodes.gain is None else {"episodes.gain": episodes.gain}
    if summary.engine == CENTRAL:  # it has no costs, which is not the same as costs of 0
        return figures | {"score": summary.score.value}
    others = {"format", "stalls", "graph", "score", "central_score", "everywhere", "period_s"}
    others.add("episodes")
    values = flat(summary.model_dump(exclude=others))
    figures |= {name: value for name, value in values.items() if isinstance(value, int | float)}
    return figures | {
        "rounds_with_readout": summary.rounds + summary.readout_hops,
        "bytes": summary.payload_bytes + summary.header_bytes,
        "nodes": summary.graph.nodes,
        "links": summary.graph.links,
        "score": summary.score.value,
        "central_score": summary.central_score.value,
    }


def trial_figures(trial: Trial) -> dict[str, float]:
    if trial.test is None or trial.validation is None:
        accuracy = trial.central_accuracy
        return {} if accuracy is None else {"accuracy": accuracy, "score": accuracy}
    valid = trial.validation.score
    names = ["valid_accuracy"] * (valid.name == "accuracy") + ["valid_score"]
    return summary_figures(trial.test) | dict.fromkeys(names, valid.value)


def figure_in(row: dict[str, float], name: str) -> float | None:
    """A tally that a trial lacks is zero, if it had a network at all."""
    return row.get(name, 0.0 if name.startswith(TALLIES) and "messages" in row else None)


def estimates(rows: Sequence[dict[str, float]]) -> dict[str, Estimate]:
    """A figure that some seeds lack, such as the latency of no answer, has a smaller `n`."""
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: [figure_in(row, name) for row in rows] for name in names}
    return {name: Estimate.of([v for v in own if v is not None]) for name, own in columns.items()}
