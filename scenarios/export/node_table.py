"""A table of a real node's readings: which columns are its features, and which rows are its own."""

from collections.abc import Collection
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from pydantic import BeforeValidator, Field

from aggsim.scenarios.export.node_folder import Exported
from aggsim.scenarios.files.clock import Times, clock_columns, read_times
from aggsim.scenarios.files.grid import GridKeys
from aggsim.scenarios.files.labels import caseless, counted, folded, numbered, some
from aggsim.scenarios.files.log import find_table, has_index
from aggsim.scenarios.files.numbers import is_number
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.sheet import Sheet
from aggsim.scenarios.graphs.formats.positions import IDS
from aggsim.scenarios.tasks.signals.missing import IF_A_WORD, Markers, Rule, listed, without
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import validate


def _as_text(given: object) -> object:
    """TOML has a type of its own for dates."""
    return given if isinstance(given, int | float | None) else str(given)


class ReadingKeys(GridKeys):
    """The `[readings]` table of the peers file. What it leaves out is as it was in training."""

    section: ClassVar[str] = "readings"

    # The features' columns in the order of training, where their names do not tell.
    columns: list[str | int] | None = None
    # In a table with rows of several nodes, the column that names the node.
    node: str | int | None = None
    missing: Rule = "refuse"
    missing_value: Markers = None
    # Columns that are neither features nor the time. A table need not have them.
    ignore: list[str] = Field(default_factory=list)
    # The time, as the rows give it, of the reading for inference 0. By default the earliest.
    first: Annotated[str | float | None, BeforeValidator(_as_text)] = None


class Logged(NamedTuple):
    table: Sheet
    # [rows, features], with NaN where a reading is missing.
    values: Floats
    # Only a stream goes by times.
    times: Times | None
    # Each row's node by a number, and the rows that are this node's.
    nodes: Ints
    own: Ints


class NodeTable:
    def __init__(self, part: Exported, given: ReadingKeys) -> None:
        self._given, self._trained, self._names = given, part.sensing.keys, part.sensing.features
        self.keys = validate(
            ReadingKeys, part.sensing.keys | given.model_dump(exclude_unset=True), "readings"
        )
        self.markers = listed(self.keys.missing_value)
        self._count, self._is_stream = part.model.sizes.features, part.plan.ticks is not None
        # A bare matrix's nodes count from 0, and the table of training may have counted from 1.
        self._own = caseless(part.sensing.name or str(part.label))
        self._others: set[str] = set()
        if self._own == caseless(str(part.label)):
            self._others = {caseless(str(neighbor.label)) for neighbor in part.neighbors}

    def find(self, rows: Rows) -> Sheet:
        # A row of readings that happen to be labels has no more cells than the model has features.
        may_name = rows.width > self._count or rows.width == 1

        def is_known(cell: str) -> bool:
            is_own = caseless(cell) == self._own
            return may_name and (is_own or (rows.width > 1 and caseless(cell) in self._others))

        named = [*(self.keys.columns or ()), self._given.node]
        first = rows[rows.after_title()]
        by_ids = may_name and self._own in map(caseless, first) and "columns" not in self._trained
        return find_table(rows, self.keys, named, is_known, self.markers, by_ids)

    def without_markers(self, values: Floats) -> Floats:
        return without(values, self.keys.missing_value, self._names)

    def read(self, table: Sheet) -> Logged:
        keys, header = self._keys_for(table), table.header or []
        node = self._node_column(table, keys)
        wanted = {folded(self._own), *map(folded, self._names)}
        features = [k for k, name in enumerate(header) if folded(name) in wanted]
        ignored = [k for k, name in enumerate(header) if name in keys.ignore]
        clocks = clock_columns(table, keys, {node, *features, *ignored})
        others = {node, *clocks, *ignored, 0 if has_index(table) else None}
        columns = self._columns(table, keys, others)
        if not clocks and node is None:
            table = table.with_empty_rows()
        nodes, own = np.zeros(len(table), np.int64), np.arange(len(table))
        if node is not None:
            nodes = numbered(table.columns[node])[1]
            own = np.flatnonzero([caseless(cell) == self._own for cell in table.columns[node]])
        values = table.numbers(columns, self.markers, IF_A_WORD.format("readings"))
        times = read_times(table, clocks, keys, nodes) if clocks and self._is_stream else None
        return Logged(table, self.without_markers(values), times, nodes, own)

    def _keys_for(self, table: Sheet) -> ReadingKeys:
        """Without those of training that are for columns which this table does not have."""
        keys, names = self.keys, {*map(folded, table.header or ())}

        def is_there(column: object) -> bool:
            if isinstance(column, int):  # then only a table in long form is like that of training
                return not table.header and len(table.columns) >= max(column, self._count + 2)
            return folded(str(column)) in names

        gone = [] if is_there(keys.node) else ["node", "columns"]
        if not all(map(is_there, keys.time_columns)):
            gone += ["time", "time_unit"]
        return keys.model_copy(update={key: getattr(self._given, key) for key in gone})

    def _node_column(self, table: Sheet, keys: ReadingKeys) -> int | None:
        if keys.node is not None:
            return table.chosen(keys.node, "readings.node")
        labels = {self._own, *self._others}
        for column, name in enumerate(table.header or ()):
            if folded(name) in IDS and not labels.isdisjoint(map(caseless, table.columns[column])):
                return column
        return None

    def _columns(
        self, table: Sheet, keys: ReadingKeys, others: Collection[int | None]
    ) -> list[int]:
        """Those of the features, in the order of training."""
        columns = [column for column in range(len(table.columns)) if column not in others]
        if keys.columns:
            columns = [table.chosen(choice, "readings.columns") for choice in keys.columns]
        elif table.header:
            columns = self._by_name(table, table.header, columns)
        if len(columns) != self._count:
            raise InputError(
                f"{table.origin}: the model takes {counted(self._count, 'number')} a reading, and "
                f"a row here has {len(columns)} ({', '.join(map(table.name, columns[:8]))}); "
                "choose them by readings.columns in the peers file, or see readings.delimiter"
            )
        return columns

    def _by_name(self, table: Sheet, header: list[str], spare: list[int]) -> list[int]:
        own = [k for k in spare if caseless(header[k]) == self._own]
        if own and self._count == 1:
            return own
        if self._names:
            found = {name: table.find([name]) for name in self._names}
            if lacking := [name for name, column in found.items() if column is None]:
                raise InputError(
                    f"{table.origin}: there is no column {some(lacking)}, which the model was "
                    f"trained on (it has {some(header, 8)}); list the columns that stand for "
                    f"{some(self._names, 8)} in readings.columns of the peers file"
                )
            return [column for column in found.values() if column is not None]
        if len(spare) > self._count:
            spare = [k for k in spare if any(map(is_number, table.columns[k]))] or spare
        if len(spare) == 1 and caseless(header[spare[0]]) in self._others - {"0"}:
            raise InputError(
                f"{table.origin}: the column {table.name(spare[0])} is another node's; if it is "
                "this one's all the same, name it in readings.columns of the peers file"
            )
        return spare
