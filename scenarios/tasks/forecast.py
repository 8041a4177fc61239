"""Each node forecasts its own readings."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field

from aggsim.agents.samples import Samples
from aggsim.agents.training.memory import check_fits
from aggsim.scenarios.datasets.metr_la import SPEEDS
from aggsim.scenarios.files.archives import is_numpy, read_arrays
from aggsim.scenarios.files.labels import counted
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.text import read_bytes
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.tasks.signals.arrays import adopt_arrays, read_archive
from aggsim.scenarios.tasks.signals.keys import SampleKeys
from aggsim.scenarios.tasks.signals.readings import Readings
from aggsim.scenarios.tasks.signals.splits import check_labeled, check_no_gap, split
from aggsim.scenarios.tasks.signals.table import read_table
from aggsim.scenarios.tasks.task import Task
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import Count

_FILLERS = {
    "hold": "the node's last one",
    "mean": "the node's mean over the training rows",
    "zero": "zero",
}


class ForecastTask(SampleKeys):
    """A row is a tick. Each part is a stream of its own, so no target lies in another part."""

    kind: Literal["forecast"] = "forecast"
    # Published readings, which are downloaded unless `path` is set.
    dataset: Literal["metr-la"] | None = None
    split: Literal["chronological"] = "chronological"
    # A node puts out each of its next so many readings.
    horizon: Count = 1
    # A part's forecasts count from its row of this number on. The ticks before are its warm-up.
    window: Count = 1
    # Rows left out at the end of the table.
    drop_last: Annotated[int, Field(ge=0)] = 0
    missing: Literal["refuse", "hold", "mean", "zero"] = "refuse"

    @property
    def is_series(self) -> bool:
        return True

    def build(self, graph: Graph, seed: int) -> Task:
        if self.path is None and self.dataset is None:
            raise InputError(
                "task.path: name a CSV or NPZ file of readings, or pass them from Python as signals"
            )
        path = SPEEDS.fetch() if self.path is None else Path(self.path)
        data = read_bytes(path)
        if is_numpy(data):
            self.refuse_table_keys()
            return self._task(read_archive(read_arrays(data, path), str(path), graph, self), seed)
        rows = Rows(self.text(data, path, ". Readings are read from CSV or NPZ"), str(path), self)
        return self._task(read_table(rows, graph, self)[0], seed)

    def adopt(self, graph: Graph, seed: int, signals: Any) -> Task:
        if self.path is not None:
            raise InputError("task.path cannot be set when the signals are passed from Python")
        self.refuse_table_keys()
        return self._task(adopt_arrays(signals, graph, self), seed)

    def _task(self, readings: Readings, seed: int) -> Task:
        absent, order = readings.absent(self.missing_value), np.arange(len(readings.values))
        if readings.times is not None:
            order = np.argsort(readings.times, kind="stable")
        order = order[: max(0, len(order) - self.drop_last)]
        step = check_no_gap(readings, [order])
        parts, notes = split(readings, order, self, seed)
        self._check_memory(readings, parts)
        values = last_known = readings.values
        if absent.any():
            values = self._filled(readings, absent, order, parts[0])
            last_known = _held(readings, absent, order, _first_guess(readings, absent, parts[0]))
            filled = counted(int(absent.sum()), "missing reading")
            notes.append(f"Filled {filled} with {_FILLERS[self.missing]}.")
        truth = np.where(absent, np.nan, values)
        train, valid, test = (
            self._stream(values[part], truth[part], last_known[part], purpose)
            for part, purpose in zip(parts, ("train", "valid", "test"), strict=True)
        )
        scored = [part.labels[part.warm_up :] for part in (train, valid, test)]
        notes += check_labeled(scored, readings.origin)
        period_s = self.period or (step if readings.dated else None)
        if period_s is None:
            notes.append("The rows have no dates, so a tick is 1 s; task.period sets that.")
        all_notes, meaning = (*readings.notes, *notes), f"{self.horizon} ahead{readings.meaning}"
        when = readings.in_time([part[: -self.horizon] for part in parts])
        return Task((), train, valid, test, all_notes, meaning, period_s or 1.0, True, **when)

    def _filled(self, readings: Readings, absent: Mask, order: Ints, train: Ints) -> Floats:
        if self.missing == "refuse":
            readings.refuse_missing(absent, '"hold", "mean" or "zero"')
        filler = 0.0 if self.missing == "zero" else readings.means(absent, train)
        if self.missing == "hold":
            return _held(readings, absent, order, filler)
        return np.where(absent, filler, readings.values)

    def _check_memory(self, readings: Readings, parts: list[Ints]) -> None:
        """Each tick has its own copy of its targets, and training makes another."""
        ticks = sum(max(0, len(part) - self.horizon) for part in parts)
        targets = ticks * self.horizon * readings.values[0].size
        check_fits("task.horizon: the targets", 16 * targets, "it, or leave out rows or nodes")

    def _stream(self, values: Floats, truth: Floats, last_known: Floats, purpose: str) -> Samples:
        ticks = len(values) - self.horizon
        if ticks < self.window:
            raise InputError(
                f"task.{'horizon' if self.horizon >= self.window else 'window'}: a window of "
                f"{self.window:,} and a horizon of {self.horizon:,} need "
                f"{self.window + self.horizon:,} rows, but task.{purpose} has {len(values):,}"
            )
        ahead = sliding_window_view(truth[1:], self.horizon, axis=0).swapaxes(2, 3)
        targets = ahead.reshape(ticks, values.shape[1], -1).copy()
        targets[: self.window - 1] = np.nan
        samples = Samples.of(values[:ticks], targets, warm_up=self.window - 1)
        return replace(samples, last_known=last_known)


def _held(readings: Readings, absent: Mask, order: Ints, first: Floats | float) -> Floats:
    """With each missing reading replaced by the one before, or at the start by `first`."""
    values = np.where(absent, first, readings.values)
    for before, row in pairwise(order):
        values[row] = np.where(absent[row], values[before], values[row])
    return values


def _first_guess(readings: Readings, absent: Mask, train: Ints) -> Floats:
    """Until a node's first reading: its mean in training or, if it has none there, all nodes'."""
    known = np.ma.masked_array(readings.values[train], absent[train])
    means = known.mean(axis=0)
    return np.where(np.ma.getmaskarray(means), known.mean(axis=(0, 1)).filled(0), means.filled(0))


def persistence(samples: Samples) -> Floats:
    """The forecast that the last known reading stays, for the ticks after the warm-up."""
    assert samples.last_known is not None
    readings = samples.last_known[samples.warm_up : len(samples)]
    return np.tile(readings, samples.labels.shape[2] // samples.features)
