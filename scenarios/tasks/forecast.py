"""Each node forecasts its own readings."""

from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field

from aggsim.agents.samples import Samples
from aggsim.agents.training.memory import check_fits
from aggsim.scenarios.datasets import SPEEDS
from aggsim.scenarios.files.archives import is_numpy, read_arrays
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.text import read_bytes
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.tasks.signals.arrays import (
    adopt_arrays,
    frame_as_table,
    is_frame,
    read_archive,
)
from aggsim.scenarios.tasks.signals.keys import SampleKeys, filled, means_of
from aggsim.scenarios.tasks.signals.readings import Readings
from aggsim.scenarios.tasks.signals.settings import check_labeled, split
from aggsim.scenarios.tasks.signals.table import read_table, table_in
from aggsim.scenarios.tasks.task import Task
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import Count


class ForecastTask(SampleKeys):
    """Forecasting. Each part is a stream of its own, so no target lies in another part."""

    kind: Literal["forecast"] = "forecast"
    # Published readings, which are downloaded unless `path` is set.
    dataset: Literal["metr-la"] | None = None
    split: Literal["chronological"] = "chronological"
    # How many of its next readings a node puts out.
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
            readings = read_archive(read_arrays(data, path), str(path), graph, self)
            return self._task(graph, readings, seed)
        rows = Rows(self.text(data, path, ". Readings are read from CSV or NPZ"), str(path), self)
        table = table_in(rows, graph, self, [self.node])
        return self._task(graph, read_table(table, graph, self)[0], seed)

    def adopt(self, graph: Graph, seed: int, signals: Any) -> Task:
        if self.path is not None:
            raise InputError("task.path cannot be set when the signals are passed from Python")
        self.refuse_table_keys(is_frame(signals))
        if self.node is None:
            return self._task(graph, adopt_arrays(signals, graph, self), seed)
        return self._task(
            graph, read_table(frame_as_table(signals, self, {}), graph, self)[0], seed
        )

    def _task(self, graph: Graph, readings: Readings, seed: int) -> Task:
        as_given = readings
        readings, arrange = readings.prepared(self)
        truth = readings.values
        period_s = self.period or readings.step_s
        parts, notes = split(readings, np.arange(max(0, len(truth) - self.drop_last)), self, seed)
        self._check_memory(readings, parts)
        needed = ~readings.away(graph, period_s or 1.0)
        values, remarks = readings.filled(self, needed, parts[0], '"hold", "mean" or "zero"')
        last_known = filled(truth, "hold", means_of(truth[parts[0]]))
        train, valid, test = (
            self._stream(values[part], truth[part], last_known[part], purpose)
            for part, purpose in zip(parts, ("train", "valid", "test"), strict=True)
        )
        scored = [part.labels[part.warm_up :] for part in (train, valid, test)]
        notes += remarks + check_labeled(scored, readings.origin)
        if period_s is None:
            keys = "task.period" if readings.times is None else "task.period or task.time_unit"
            notes.append(f"The rows have no dates, so a tick is 1 s; {keys} sets that.")
        all_notes, meaning = (*readings.notes, *notes), f"{self.horizon} ahead{readings.meaning}"
        ticks = [part[: -self.horizon] for part in parts]
        when = readings.in_time(ticks) | as_given.given_rows(arrange, ticks)
        task = Task((), train, valid, test, all_notes, meaning, period_s or 1.0, True, **when)
        sensing = readings.sensing(self, parts[0], self._output_names(readings))
        return replace(task, sensing=sensing, unfilled=readings.unfilled(parts))

    def _output_names(self, readings: Readings) -> list[str]:
        count = readings.values.shape[2]
        names = readings.features or (
            ["reading"] if count == 1 else map("feature {}".format, range(count))
        )
        return [f"{name}+{ahead + 1}" for ahead, name in product(range(self.horizon), names)]

    def _check_memory(self, readings: Readings, parts: list[Ints]) -> None:
        """Refuse targets that would not fit in memory. Each tick copies them, and training too."""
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


def persistence(samples: Samples) -> Floats:
    """The forecast that the last known reading stays, for the ticks after the warm-up."""
    assert samples.last_known is not None
    readings = samples.last_known[samples.warm_up : len(samples)]
    return np.tile(readings, samples.labels.shape[2] // samples.features)
