"""Learn from the user's own measurements."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from aggsim.agents.samples import Labels, Samples
from aggsim.scenarios.files.archives import is_numpy, read_arrays
from aggsim.scenarios.files.labels import counted, some
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.text import read_bytes
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.tasks.signals import answers
from aggsim.scenarios.tasks.signals.answers import Answers, Written
from aggsim.scenarios.tasks.signals.arrays import adopt_arrays, index_of, read_archive
from aggsim.scenarios.tasks.signals.classes import classes_of, classless
from aggsim.scenarios.tasks.signals.keys import SignalKeys
from aggsim.scenarios.tasks.signals.readings import FLOAT32_MAX, Readings, is_missing
from aggsim.scenarios.tasks.signals.splits import check_labeled, check_no_gap, split
from aggsim.scenarios.tasks.signals.table import find_table, read_table
from aggsim.scenarios.tasks.task import Task
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.errors import InputError


class SignalsTask(SignalKeys):
    kind: Literal["signals"] = "signals"

    def build(self, graph: Graph, seed: int) -> Task:
        if self.path is None:
            raise InputError(
                "task.path: name a CSV or NPZ file of signals, or pass the signals from Python"
            )
        path = Path(self.path)
        data = read_bytes(path)
        if is_numpy(data):
            self.refuse_table_keys()
            arrays = read_arrays(data, path)
            readings = read_archive(arrays, self.path, graph, self)
            return self._task(readings, answers.in_archive(arrays, readings, graph, self), seed)
        rows = Rows(self.text(data, path, ". Signals are read from CSV or NPZ"), self.path, self)
        readings, table = read_table(rows, graph, self)
        if (name := self.labels_path or self.targets_path) is None:
            return self._task(readings, answers.in_columns(table, readings, self), seed)
        rows = Rows(self.text(read_bytes(Path(name)), Path(name)), name, self)
        columns = [readings.names[readings.columns[0]]] if readings.names else []
        second, numbers = find_table(rows, graph, columns), self.labels_path is None
        given = answers.in_table(second, table, readings, graph, numbers)
        where = replace(
            readings, origin=name, sample_place=lambda row: f"{name}, line {second.lines[row]}"
        )
        return self._task(readings, given, seed, where)

    def adopt(
        self, graph: Graph, seed: int, signals: Any, labels: Any, targets: Any = None
    ) -> Task:
        """A task from arrays, with either `labels` or `targets`.

        `signals` maps each node's label to its column, [samples] or [samples, features]. Or it
        is an array [samples, nodes] or [samples, nodes, features] in the graph's own node order,
        including any nodes that `largest_component` dropped.
        """
        if self.path is not None or self.target is not None:
            key = "path" if self.path else "target"
            raise InputError(f"task.{key} cannot be set when the signals are passed from Python")
        self.refuse_table_keys()
        readings, numbers = adopt_arrays(signals, graph, self), targets is not None
        source, origin = (targets, "targets") if numbers else (labels, "signals, the classes")
        own, theirs = index_of(source), index_of(signals)
        # Classes at the sink alone have always gone by position.
        by_index = (
            own is not None
            and theirs is not None
            and (self.is_series or numbers or source.ndim > 1)
        )
        if by_index and not own.equals(theirs):
            raise InputError(f"{origin}: their index is not that of the signals; align the rows")
        return self._task(
            readings, answers.in_array(source, readings, graph, origin, numbers), seed
        )

    def _task(
        self, readings: Readings, given: Answers, seed: int, where: Readings | None = None
    ) -> Task:
        """`where` names the places of the answers, if those are not beside the readings."""
        if self.split is None:  # neighbors in time are much alike, and would leak into the test
            settled = self.changed(split="random" if readings.times is None else "chronological")
            return replace(settled._task(readings, given, seed, where), split=settled.split)
        where = where or readings
        values, absent = readings.values, readings.absent(self.missing_value)
        usable = self._usable(readings, absent, given)
        parts, notes = split(readings, usable, self, seed)
        if self.is_series:
            check_no_gap(readings, parts)
        if dropped := len(values) - len(usable):
            notes.append(f"Dropped {counted(dropped, 'sample')} with a missing reading or class.")
        if self.missing in ("mean", "zero") and absent.any():
            mean = self.missing == "mean"
            values = np.where(absent, readings.means(absent, parts[0]) if mean else 0.0, values)
            filler = "the node's mean over the training samples" if mean else "zero"
            notes.append(f"Filled {counted(int(absent.sum()), 'missing reading')} with {filler}.")
        labels: Labels
        if isinstance(given, Written):
            used = ~classless(given, self.missing_label)
            used[np.setdiff1d(range(len(values)), np.concatenate(parts))] = False
            classes, labels = classes_of(given, used, where)
            notes += _on_classes(classes, labels, parts)
        else:
            classes, labels = (), self._targets(given, where)
        notes += check_labeled([labels[part[self.warm_up :]] for part in parts], where.origin)
        if self.warm_up:
            labels = labels.copy()
            labels[np.concatenate([part[: self.warm_up] for part in parts])] = (
                -1 if classes else np.nan
            )
        train, valid, test = (
            Samples.of(values[part], labels[part], self.warm_up) for part in parts
        )
        all_notes = (*readings.notes, *notes)
        is_timed = readings.splits is not None and readings.times is not None
        when = readings.in_time(parts)
        task = Task(classes, train, valid, test, all_notes, readings.meaning, **when)
        return replace(task, in_time_order=is_timed or self.split == "chronological")

    def _usable(self, readings: Readings, absent: Mask, given: Answers) -> Ints:
        """A sample needs its class, if that is the sink's. Other answers may be missing."""
        lacking = np.zeros(len(absent), bool)
        if isinstance(given, Written) and given.places.ndim == 1:
            lacking = classless(given, self.missing_label)
        if self.missing == "drop":
            usable = np.flatnonzero(~lacking & ~absent.any(axis=(1, 2)))
            if not len(usable):
                raise InputError(f'{readings.origin}: task.missing = "drop" leaves no sample')
            return usable
        for sample in np.flatnonzero(lacking)[:1].tolist():
            raise InputError(
                f"{readings.sample_place(sample)}: the class is missing; "
                'task.missing = "drop" leaves such samples out'
            )
        if self.missing == "refuse":
            readings.refuse_missing(absent, '"drop", "mean" or "zero"')
        return np.arange(len(lacking))

    def _targets(self, targets: Floats, readings: Readings) -> Floats:
        if isinstance(self.missing_label, str):
            raise InputError("task.missing_label: should be a number, as the targets are")
        targets = np.where(is_missing(targets, self.missing_label), np.nan, targets)
        for place in np.argwhere(abs(targets) > FLOAT32_MAX)[:1].tolist():
            raise InputError(
                f"{readings.sample_place(place[0])}: the target {targets[tuple(place)]} is too "
                "large to compute with"
            )
        if (
            self.missing_label is None
            and is_missing(targets, self.missing_value).sum() > np.isnan(targets).sum()
        ):
            raise InputError(
                f"task.missing_value is for readings, but some targets are {self.missing_value:g} "
                "too; set task.missing_label to that, or to any number that no target has"
            )
        return targets


def _on_classes(classes: tuple[int | str, ...], labels: Ints, parts: list[Ints]) -> list[str]:
    notes, learned, tested = [], np.unique(labels[parts[0]]), np.unique(labels[parts[2]])
    if unseen := [name for label, name in enumerate(classes) if label not in learned]:
        notes.append(f"No training sample has the class {some(unseen)}.")
    if np.count_nonzero(tested >= 0) == 1:
        notes.append("All test samples have the same class.")
    if labels.ndim > 1 and -1 in classes:
        notes.append("-1 counts as a class. If it stands for none, set task.missing_label = -1.")
    return notes
