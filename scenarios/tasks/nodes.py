"""One graph, one reading at each node, and labels that are split by node, as in Cora."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from aggsim.agents.samples import CHUNK_VALUES, Labels, Samples, known
from aggsim.scenarios.files.labels import (
    brief,
    counted,
    folded,
    look_alikes,
    numbered,
    repeated,
    typed,
)
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.sheet import Sheet, TableKeys
from aggsim.scenarios.files.text import read_bytes
from aggsim.scenarios.graphs.adoption import array_of
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.tasks.signals.answers import MAX_CLASSES, Written, classless
from aggsim.scenarios.tasks.signals.readings import match_names
from aggsim.scenarios.tasks.signals.settings import PART_WORDS
from aggsim.scenarios.tasks.task import MINUS_ONE_NOTE, Task, TaskKeys
from aggsim.simulator.base.arrays import Floats, Mask
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.draws import stream

_PARTS = {"train": "train_mask", "valid": "val_mask", "test": "test_mask"}
_WORDS = {word: [*_PARTS][part] for word, part in PART_WORDS.items()}
_WORDS |= dict.fromkeys(["", "none", "na", "unused"], "")
_MOST_VALUES = 100 * CHUNK_VALUES


class NodesTask(TaskKeys, TableKeys):
    """Classifying one graph's nodes, from a table with a row for each or from a `Data`."""

    section: ClassVar[str] = "task"

    kind: Literal["nodes"] = "nodes"
    path: str | None = None
    # Columns. All others are features.
    node: str = "node"
    label: str = "label"
    split: str = "split"
    ignore: list[str] = Field(default_factory=list)
    # One more way to write that a node has no label.
    missing_label: str | int | None = None
    # A column that lists the positions of the ones among binary features.
    ones: str | None = None
    # Whether each node's features are divided by the sum of their sizes.
    normalize: bool = False
    # How often the test runs, each time with other draws of the network.
    repeats: Annotated[int, Field(ge=1, le=10_000)] = 1

    def build(self, graph: Graph, seed: int) -> Task:
        if self.path is None:
            raise InputError("task.path: name a table with a row for each node, or pass a PyG Data")
        rows = Rows(self.text(read_bytes(Path(self.path)), Path(self.path)), self.path, self)
        table = rows.headed(lambda cells: folded(self.label) in map(folded, cells))
        table = table or rows.table(rows.after_title(), header=True)
        node, label = table.chosen(self.node, "task.node"), table.chosen(self.label, "task.label")
        split = (
            table.find([self.split])
            if self.split == "split"
            else table.chosen(self.split, "task.split")
        )
        if (again := repeated(names := table.names(node))) is not None:
            raise InputError(
                f"{table.place(again, node)}: the node {brief(names[again])} is there twice"
            )
        order, notes = match_names(names, graph, self.path)
        taken = {node, label, split, *(table.chosen(name, "task.ignore") for name in self.ignore)}
        classes, labels = _classes(table, label, self.missing_label)
        masks = {} if split is None else {p: m[order] for p, m in _masks(table, split).items()}
        if "-1" in map(str, classes):
            notes.append(MINUS_ONE_NOTE)
        x, columns = self._features(table, taken)
        task = self._task(x[order], classes, labels[order], masks, [*table.notes, *notes])
        return replace(task, meaning=json.dumps(columns))

    def adopt(self, graph: Graph, data: Any, is_trained: bool) -> Task:
        """The task of a PyG `Data`. If `is_trained`, no nodes need be set aside for training."""
        for key in ("path", "node", "label", "split", "ignore", "missing_label", "ones"):
            if getattr(self, key) != getattr(NodesTask(), key):
                raise InputError(f"task.{key} cannot be set when a Data gives the task")
        x, y, nodes = array_of(data, "x"), array_of(data, "y"), [*graph.labels]
        if x is None or y is None or not x.shape[:1] == y.shape[:1] == (data.num_nodes,):
            raise InputError(
                "graph: the Data needs x and y, each with a row for every node. For a label of "
                "the whole graph, pass signals and labels beside it"
            )
        x, y = (array.reshape(len(array), -1)[nodes] for array in (x, y))
        if not np.isfinite(x).all():
            raise InputError("graph: the Data's x has values that are not finite")
        masks, notes = {}, []
        for part, name in _PARTS.items():
            if (mask := array_of(data, name)) is not None:
                if mask.dtype != bool or len(mask) != data.num_nodes:
                    raise InputError(
                        f"graph: the Data's {name} should have a boolean for each node"
                    )
                masks[part] = mask.reshape(len(mask), -1)[nodes, 0]
                if mask.size > len(mask):
                    notes.append(f"Took the first of the splits in {name}.")
        if is_trained:
            everyone = np.ones(len(nodes), bool)
            if "test" not in masks:
                notes.append("The Data has no test_mask, so all nodes are scored.")
            rest = ~masks.setdefault("test", everyone)
            masks = dict.fromkeys(_PARTS, rest if rest.any() else everyone) | masks
        if y.dtype.kind == "f" and y.shape[1] == 1 and {*np.unique(y)} == {0, 1}:
            y = y.astype(np.int64) if is_trained else y
            notes.append(
                "y has only 0 and 1, so it is scored as two classes, with one output as a logit "
                "unless it comes from a sigmoid. For an RMSE, pass signals and targets."
                if is_trained
                else "y has only 0 and 1, but as floats, so the score is an RMSE; see y.long()."
            )
        if y.dtype.kind == "f":
            return self._task(x.astype(float), (), y, masks, notes)
        if y.shape[1] > 1 or y.max() >= MAX_CLASSES:
            raise InputError(
                f"graph: the Data's y should be floats, or one class below {MAX_CLASSES}"
            )
        labels = np.maximum(y[:, 0].astype(np.int64), -1)
        return self._task(x.astype(float), tuple(range(labels.max() + 1)), labels, masks, notes)

    def _features(self, table: Sheet, taken: set[int | None]) -> tuple[Floats, list[str]]:
        """The features as [rows, features], and the names of their columns other than `ones`."""
        parts = []
        if self.ones is not None:
            taken.add(column := table.chosen(self.ones, "task.ones"))
            lists = [cell.split() for cell in table.columns[column]]
            for row in (r for r, some in enumerate(lists) if not all(map(str.isdecimal, some))):
                raise InputError(
                    f"{table.place(row, column)}: list whole numbers, with spaces between"
                )
            places = [[int(place[:18]) for place in some] for some in lists]
            if (width := 1 + max(max(some, default=0) for some in places)) * len(
                table
            ) > _MOST_VALUES:
                raise InputError(f"task.ones: nodes times features can be {_MOST_VALUES:,} at most")
            parts.append(np.zeros((len(table), width)))
            for row, some in enumerate(places):
                parts[0][row, some] = 1
        # pandas and R write their row index under an empty name, which pandas may then rename.
        names = {k: n for k, n in enumerate(table.header or ()) if n not in ("", "Unnamed: 0")}
        others = [column for column in names if column not in taken]
        if not (others or parts):
            raise InputError(f"{table.origin}: there is no column of features")
        parts += [table.finite(others, "a feature")] if others else []
        return np.hstack(parts), [names[column] for column in others]

    def _task(
        self,
        x: Floats,
        classes: tuple[int | str, ...],
        labels: Labels,
        masks: Mapping[str, Mask],
        notes: list[str],
    ) -> Task:
        if self.normalize:
            x = x / np.maximum(np.abs(x).sum(axis=1, keepdims=True), 1e-300)
        given = known(labels).reshape(len(x), -1).any(axis=1)
        if lacking := [part for part in _PARTS if not np.any(masks.get(part, False))]:
            masks = {
                **masks,
                **_dealt(given & ~np.any([given & False, *masks.values()], 0), lacking),
            }
            notes.append(f"The unmarked nodes were dealt at random to {', '.join(lacking)}.")
        for part in (p for p in _PARTS if not (masks.get(p, False) & given).any()):
            raise InputError(
                f"task: no node that has a label is left for {part} (in a Data, {_PARTS[part]})"
            )
        if shared := int((masks["test"] & (masks["train"] | masks["valid"])).sum()):
            notes.append(
                f"Of the test nodes, {counted(shared, 'node')} also serve to train or to choose."
            )

        def masked(name: str, count: int) -> Samples:
            own = labels.copy()
            own[~masks[name]] = -1 if classes else np.nan
            return Samples.of(np.broadcast_to(x, (count, *x.shape)), np.stack([own] * count))

        samples = masked("train", 1), masked("valid", self.repeats), masked("test", self.repeats)
        return Task(classes, *samples, tuple(notes), by_node=True)


def _dealt(free: Mask, parts: list[str]) -> dict[str, Mask]:
    """Deal the `free` nodes to `parts` at random, with three shares for training.

    The scenario's seed is not used, or a stored model could be tested on nodes it trained on.
    """
    turns = [part for part in parts for _ in range(3 if part == "train" else 1)]
    nodes = stream(0, "split").permutation(np.flatnonzero(free))
    dealt = np.full(len(free), "", object)
    dealt[nodes] = np.resize(turns, len(nodes))
    return {part: dealt == part for part in parts}


def _classes(
    table: Sheet, column: int, missing: float | str | None
) -> tuple[tuple[int | str, ...], Labels]:
    cells = np.array(table.columns[column], object)
    given = ~classless(Written.of(table.columns[column]), missing) & (cells != "?")
    names, places = numbered(cells[given].tolist())
    if alike := look_alikes(names):
        raise InputError(f"{table.origin}: are {brief(alike[0])} and {brief(alike[1])} one class?")
    if not 2 <= len(names) <= MAX_CLASSES:
        raise InputError(
            f"{table.origin}: there should be 2 to {MAX_CLASSES:,} classes, not {len(names):,}"
        )
    labels = np.full(len(cells), -1)
    labels[given] = places
    return typed(names), labels


def _masks(table: Sheet, column: int) -> dict[str, Mask]:
    words = [cell.lower() for cell in table.columns[column]]
    for row, word in enumerate(words):
        if word not in _WORDS:
            raise InputError(f"{table.place(row, column)}: should be train, valid, test or empty")
    return {part: np.array([_WORDS[word] == part for word in words]) for part in _PARTS}
