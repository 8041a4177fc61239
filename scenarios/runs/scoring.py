"""How good a run's outputs are. An output that did not come is never left out."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np

from aggsim.agents.samples import Labels, are_numbers, known
from aggsim.scenarios.intervals import (
    median_interval,
    rmse_interval,
    share_interval,
    wilson_interval,
)
from aggsim.scenarios.runs.measuring import Flight, Measurement
from aggsim.scenarios.runs.results import EpisodeFigures, Errors, Score
from aggsim.scenarios.tasks.forecast import persistence
from aggsim.scenarios.tasks.task import Task
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError

_ACCURACIES = "accuracy", "accuracy_ci95", "balanced_accuracy", "majority_rate", "central_accuracy"
_NO_CLASSES: dict[str, Any] = dict.fromkeys(_ACCURACIES) | {"classes": [], "confusion": []}


@dataclass(frozen=True)
class Tally:
    """By inference and node: how many classes are right, or the sum of the squared errors."""

    sums: Floats
    counts: Floats
    numbers: bool

    @classmethod
    def of(cls, answers: Labels, labels: Labels) -> "Tally":
        given, numbers = known(labels), are_numbers(labels)
        terms = np.where(given, (answers - labels) ** 2 if numbers else answers == labels, 0)
        shape = len(labels), -1, labels.shape[-1] if numbers else 1
        return cls(terms.reshape(shape).sum(axis=2), given.reshape(shape).sum(axis=2), numbers)

    @classmethod
    def on_network(cls, measured: Measurement) -> "Tally":
        numbers = are_numbers(measured.labels)
        return cls.of(measured.estimates if numbers else measured.predictions, measured.labels)

    @classmethod
    def central(cls, measured: Measurement) -> "Tally":
        outputs, labels = measured.central_logits, measured.labels
        return cls.of(outputs if are_numbers(labels) else outputs.argmax(axis=-1), labels)

    def score(self, in_time_order: bool) -> Score:
        sums, counts = self.sums.sum(axis=1), self.counts.sum(axis=1)
        mean = sums.sum() / counts.sum()
        if self.numbers:
            interval = rmse_interval(sums, counts)
            return Score(name="rmse", value=mean**0.5, ci95=interval, higher_is_better=False)
        if in_time_order or self.sums.shape[1] > 1:
            interval = share_interval(sums, counts)
        else:
            interval = wilson_interval(int(sums.sum()), len(sums))
        return Score(name="accuracy", value=mean, ci95=interval, higher_is_better=True)

    def by_inference(self) -> list[float | None]:
        return self._along(1)

    def by_node(self) -> list[float | None]:
        return self._along(0)

    def _along(self, axis: int) -> list[float | None]:
        pairs = zip(self.sums.sum(axis).tolist(), self.counts.sum(axis).tolist(), strict=True)
        return [(sums / n) ** (0.5 if self.numbers else 1) if n else None for sums, n in pairs]


def _median_cost(costs: list[float]) -> Score:
    """Rare episodes run away, and would decide a mean."""
    return Score(
        name="cost", value=median(costs), ci95=median_interval(costs), higher_is_better=False
    )


def _of_flights(flights: Sequence[Flight], gain: float | None) -> dict[str, Any]:
    costs, names = [sum(flight.costs) for flight in flights], flights[0].measures
    if any(flight.measures.keys() != names.keys() for flight in flights):
        raise InputError("task.environment: measures should give the same names in every episode")
    measures = {name: [flight.measures[name] for flight in flights] for name in names}
    return _NO_CLASSES | {
        "score": _median_cost(costs),
        "central_score": _median_cost([sum(flight.central_costs) for flight in flights]),
        "episodes": EpisodeFigures(
            ticks=len(flights[0].costs), costs=costs, measures=measures, gain=gain
        ),
    }


def quality(measured: Measurement, task: Task) -> dict[str, Any]:
    """The keys of a `Summary` that say how good the outputs are."""
    if measured.flights:
        return _of_flights(measured.flights, measured.gain)
    assert isinstance(task, Task)
    in_time_order = task.period_s is not None or task.in_time_order
    score = Tally.on_network(measured).score(in_time_order)
    central = Tally.central(measured).score(in_time_order)
    if task.by_node:  # repeats have the same nodes, and nodes are not independent
        score, central = (s.model_copy(update={"ci95": None}) for s in (score, central))
    keys: dict[str, Any] = {"score": score, "central_score": central, "classes": [*task.classes]}
    labels, given = measured.labels, known(measured.labels)
    if not task.classes:
        errors = {"rmse": score.value, "mae": np.abs(measured.estimates - labels)[given].mean()}
        if task.forecasts:
            misses = (persistence(measured.samples) - labels)[given]
            errors["persistence_rmse"] = np.sqrt(np.mean(misses**2))
            errors["persistence_mae"] = np.abs(misses).mean()
        return keys | _NO_CLASSES | {"errors": Errors(**errors)}
    confusion = np.zeros((len(task.classes), len(task.classes) + 1), np.int64)
    np.add.at(confusion, (labels[given], measured.predictions[given]), 1)
    right, sizes = np.diagonal(confusion), confusion.sum(axis=1)
    return keys | {
        "accuracy": score.value,
        "accuracy_ci95": score.ci95,
        "balanced_accuracy": np.mean(right[sizes > 0] / sizes[sizes > 0]),
        "majority_rate": sizes.max() / sizes.sum(),
        "central_accuracy": central.value,
        "confusion": confusion.tolist(),
    }
