"""The `signals` task: learning from the user's own measurements, and how they are split."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from aggsim.agents.samples import Labels, Samples, are_numbers, known
from aggsim.scenarios.files.archives import is_numpy, plain, read_arrays
from aggsim.scenarios.files.labels import brief, counted, some
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.text import read_bytes
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.tasks.signals import answers
from aggsim.scenarios.tasks.signals.answers import Answers, Written, classes_of, classless
from aggsim.scenarios.tasks.signals.arrays import (
    adopt_arrays,
    frame_as_table,
    index_of,
    is_frame,
    read_archive,
)
from aggsim.scenarios.tasks.signals.keys import SampleKeys, SignalKeys, blanked, listed
from aggsim.scenarios.tasks.signals.readings import FLOAT32_MAX, Readings
from aggsim.scenarios.tasks.signals.table import clocks_of, read_table, table_in
from aggsim.scenarios.tasks.task import MINUS_ONE_NOTE, Task
from aggsim.simulator import draws
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.errors import InputError

# Which of a user's samples are for training, for validation and for testing.

DEFAULT_SHARE = 0.15

PART_WORDS = {
    **dict.fromkeys(("train", "training"), 0),
    **dict.fromkeys(("valid", "validation", "val", "dev"), 1),
    **dict.fromkeys(("test", "testing"), 2),
}


def split(
    readings: Readings, usable: Ints, keys: SampleKeys, seed: int
) -> tuple[list[Ints], list[str]]:
    """Divide the `usable` samples into training, validation and test samples; and notes."""
    rng = draws.stream(seed, "split")
    if readings.splits is not None:
        return _as_given(readings, readings.splits, usable, keys, rng)
    notes = []
    if keys.split == "random":
        order = rng.permutation(usable)
    elif readings.times is None:
        order = usable
        notes.append("The samples were taken to be in order of time, the oldest first.")
    else:
        order = usable[np.argsort(readings.times.values[usable], kind="stable")]

    total = len(order) - 2 * keys.gap
    valid, test = (_count(size or DEFAULT_SHARE, total) for size in (keys.valid, keys.test))
    train = _count(keys.train, total) if keys.train else total - valid - test
    if train < 1 or train + valid + test > total:
        gaps = f" and two gaps of {keys.gap:,}" if keys.gap else ""
        raise InputError(
            f"{readings.origin}: {counted(len(order), 'sample')} cannot be split into "
            f"{max(train, 1):,} for task.train, {valid:,} for task.valid, "
            f"{test:,} for task.test{gaps}"
        )
    shares = [size for size in (keys.train, keys.valid, keys.test) if isinstance(size, float)]
    if len(shares) == 3 and np.isclose(sum(shares), 1):
        train = total - valid - test
    if unused := total - train - valid - test:
        notes.append(f"The split leaves {counted(unused, 'sample')} unused.")
    # Counted from the end, so that a chronological test set is the newest.
    test_start = len(order) - test
    valid_start = test_start - keys.gap - valid
    train_start = valid_start - keys.gap - train
    spans = (train_start, train), (valid_start, valid), (test_start, test)
    return [order[start : start + count] for start, count in spans], notes


def _count(size: int | float, total: int) -> int:
    # The nudge keeps 0.29 of 100 from being 28.
    return size if isinstance(size, int) else max(1, int(size * total + 1e-9))


def _as_given(
    readings: Readings,
    words: list[str | None],
    usable: Ints,
    keys: SampleKeys,
    rng: np.random.Generator,
) -> tuple[list[Ints], list[str]]:
    usable = usable[[words[sample] is not None for sample in usable.tolist()]]
    given = np.array([PART_WORDS.get(str(words[sample]).lower(), -1) for sample in usable.tolist()])
    for sample in usable[given < 0][:1].tolist():
        raise InputError(
            f"{readings.sample_place(sample)}: {keys.split!r} should be train, valid or test, "
            f"not {brief(words[sample])}"
        )
    train, valid, test = (usable[given == part] for part in range(3))
    notes = []
    if len(valid) and keys.valid:
        raise InputError(f"task.valid cannot be set, since {keys.split!r} marks validation samples")
    if not len(valid):
        order = train[::-1] if keys.is_series else rng.permutation(train)
        valid = np.sort(order[: _count(keys.valid or DEFAULT_SHARE, len(train))])
        train = np.setdiff1d(train, valid)
        notes.append(
            f"{keys.split!r} marks no validation samples, so {len(valid):,} were drawn from "
            "the training samples."
        )
    for part, purpose in (train, "training"), (test, "testing"):
        if not len(part):
            raise InputError(f"{readings.origin}: {keys.split!r} leaves no sample for {purpose}")
    return [train, valid, test], notes


def check_no_gap(readings: Readings, parts: list[Ints]) -> None:
    """Raise unless each part of a stream is an unbroken run of ticks."""
    for part in parts:
        for place in np.flatnonzero(np.diff(part) != 1)[:1].tolist():
            raise InputError(
                f"{readings.sample_place(part.item(place + 1))}: there is a gap in time before it, "
                "as samples were dropped or are in another part. A stream needs a sample for every "
                'tick; task.missing = "hold", "mean" or "zero" fills readings in'
            )


def check_labeled(parts: list[Labels], origin: str) -> list[str]:
    """Raise if a part has no labels or targets at all. Returns a note if some are missing."""
    masks, numbers = [known(labels) for labels in parts], are_numbers(parts[0])
    noun = "target" if numbers else "label"
    for mask, purpose in zip(masks, ("training", "validation", "test"), strict=True):
        if not mask.any():
            raise InputError(f"{origin}: every {noun} of the {purpose} samples is missing")
    if numbers:
        learned = masks[0].reshape(-1, masks[0].shape[-1]).any(axis=0)
        for output in np.flatnonzero(~learned)[:1].tolist():
            raise InputError(f"{origin}: no training sample has a target for output {output}")
    missing = sum(int((~mask).sum()) for mask in masks)
    if not missing:
        return []
    return [f"Left {counted(missing, f'missing {noun}')} out of training and scores."]


class SignalsTask(SignalKeys):
    """Learning classes or numbers from a user's signals."""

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
            if not self.has_answers:
                return self._unlabeled(graph, readings, seed)
            given = answers.in_archive(arrays, readings, graph, self)
            return self._task(graph, readings, given, seed)
        rows = Rows(self.text(data, path, ". Signals are read from CSV or NPZ"), self.path, self)
        table = table_in(rows, graph, self, [*self.answer_columns[1], self.node])
        readings, table = read_table(table, graph, self)
        if not self.has_answers:
            return self._unlabeled(graph, readings, seed)
        if (name := self.labels_path or self.targets_path) is None:
            return self._task(graph, readings, answers.in_columns(table, readings, self), seed)
        rows = Rows(self.text(read_bytes(Path(name)), Path(name)), name, self)
        columns = [readings.names[readings.columns[0]]] if readings.names else []
        second = table_in(rows, graph, self, columns)
        if not clocks_of(second, graph, self.model_copy(update={"time": None})):
            second = second.with_empty_rows()
        given = answers.in_table(second, table, readings, graph, self)
        where = replace(
            readings, origin=name, sample_place=lambda row: f"{name}, {second.line(row)}"
        )
        return self._task(graph, readings, given, seed, where)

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
        self.refuse_table_keys(is_frame(signals))
        if labels is None and targets is None:
            if self.node is None:
                return self._unlabeled(graph, adopt_arrays(signals, graph, self), seed)
            table = frame_as_table(signals, self, {})
            return self._unlabeled(graph, read_table(table, graph, self)[0], seed)
        numbers = targets is not None
        source, origin = (targets, "targets") if numbers else (labels, "signals, the classes")
        own, theirs = index_of(source), index_of(signals)
        # Classes at the sink alone have always gone by position.
        by_index = (
            own is not None
            and theirs is not None
            and (self.is_series or numbers or source.ndim > 1 or self.node is not None)
        )
        if by_index and not own.equals(theirs):
            raise InputError(f"{origin}: their index is not that of the signals; align the rows")
        if self.node is None:
            readings = adopt_arrays(signals, graph, self)
            given = answers.in_array(source, readings, graph, origin, numbers)
            return self._task(graph, readings, given, seed)
        # In long form, the answers are more columns of the table.
        array = np.asarray(plain(source, origin))
        columns = array.reshape(len(array), -1).T if numbers else [array]
        more = {f"{origin} {n}": column for n, column in enumerate(columns)}
        keys = self.model_copy(
            update={"target": [*more]} if numbers else {"label": next(iter(more))}
        )
        readings, table = read_table(frame_as_table(signals, keys, more), graph, keys)
        return self._task(graph, readings, answers.in_columns(table, readings, keys), seed)

    def _unlabeled(self, graph: Graph, readings: Readings, seed: int) -> Task:
        """A task with dummy targets, which an objective replaces."""
        return self._task(graph, readings, np.ones((*readings.values.shape[:2], 1)), seed)

    def _task(
        self,
        graph: Graph,
        readings: Readings,
        given: Answers,
        seed: int,
        where: Readings | None = None,
    ) -> Task:
        """The task from readings and their answers: split, with missing readings filled in.

        `where` locates the answers for messages, if they are not in the readings' table.
        """
        if self.split is None:  # neighbors in time are much alike, and would leak into the test
            settled = self.changed(split="random" if readings.times is None else "chronological")
            return replace(settled._task(graph, readings, given, seed, where), split=settled.split)
        if isinstance(given, np.ndarray):
            given = self._targets(given, where or readings)
        as_given, count = readings, len(readings.values)
        readings, arrange = readings.prepared(self)
        given = given.arranged(arrange) if isinstance(given, Written) else arrange(given)
        where = where if where and len(readings.values) == count else readings
        needed = ~readings.away(graph, self.period if self.is_series else None)
        usable = self._usable(readings, needed, given)
        parts, notes = split(readings, usable, self, seed)
        if self.is_series:
            check_no_gap(readings, parts)
        if dropped := len(needed) - len(usable):
            notes.append(f"Dropped {counted(dropped, 'sample')} with a missing reading or class.")
        needed[np.setdiff1d(range(len(needed)), np.concatenate(parts))] = False
        choices = '"hold", "mean" or "zero"' if self.is_series else '"drop", "mean" or "zero"'
        values, remarks = readings.filled(self, needed, parts[0], choices)
        notes += remarks
        labels: Labels
        if isinstance(given, Written):
            used = ~classless(given, self.missing_label)
            used[np.setdiff1d(range(len(values)), np.concatenate(parts))] = False
            classes, labels = classes_of(given, used, where)
            notes += _on_classes(classes, labels, parts)
        else:
            classes, labels = (), given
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
        when = readings.in_time(parts) | as_given.given_rows(arrange, parts)
        task = Task(classes, train, valid, test, all_notes, readings.meaning, **when)
        names = self.answer_columns[1] if self.target else []
        return replace(
            task,
            unfilled=readings.unfilled(parts),
            in_time_order=is_timed or self.split == "chronological",
            sensing=readings.sensing(
                self, parts[0], names if len(names) == task.sizes.outputs else []
            ),
        )

    def _usable(self, readings: Readings, needed: Mask, given: Answers) -> Ints:
        """The samples to keep. Under "drop", those with a missing reading or class are left out.

        Otherwise a missing class at the sink is refused, except in a stream.
        """
        lacking = np.zeros(len(needed), bool)
        if isinstance(given, Written) and given.places.ndim == 1:
            lacking = classless(given, self.missing_label)
        if self.missing == "drop":
            lacking |= (np.isnan(readings.values).any(axis=2) & needed).any(axis=1)
            if lacking.all():
                raise InputError(f'{readings.origin}: task.missing = "drop" leaves no sample')
            return np.flatnonzero(~lacking)
        if lacking.any() and not self.is_series:
            raise InputError(
                f"{readings.sample_place(int(lacking.argmax()))}: the class is missing; "
                'task.missing = "drop" leaves such samples out'
            )
        return np.arange(len(lacking))

    def _targets(self, targets: Floats, readings: Readings) -> Floats:
        if isinstance(self.missing_label, str):
            raise InputError("task.missing_label: should be a number, as the targets are")
        targets = blanked(targets, listed(self.missing_label))
        for place in np.argwhere(abs(targets) > FLOAT32_MAX)[:1].tolist():
            raise InputError(
                f"{readings.sample_place(place[0])}: the target {targets[tuple(place)]} is too "
                "large to compute with"
            )
        for marker in self.markers if self.missing_label is None else ():
            if np.isnan(blanked(targets, [marker])).sum() > np.isnan(targets).sum():
                raise InputError(
                    f"task.missing_value is for readings, but some targets are {marker:g} too; set "
                    "task.missing_label to that, or to any number that no target has"
                )
        return targets


def _on_classes(classes: tuple[int | str, ...], labels: Ints, parts: list[Ints]) -> list[str]:
    notes = []
    learned = np.unique(labels[parts[0]])
    tested = np.unique(labels[parts[2]])
    if unseen := [name for label, name in enumerate(classes) if label not in learned]:
        notes.append(f"No training sample has the class {some(unseen)}.")
    if np.count_nonzero(tested >= 0) == 1:
        notes.append("All test samples have the same class.")
    if labels.ndim > 1 and -1 in classes:
        notes.append(MINUS_ONE_NOTE)
    return notes
