"""A rectangle of text cells that remembers where each one stood in its file."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from aggsim.scenarios.files.keys import TableKeys
from aggsim.scenarios.files.labels import brief, folded, some
from aggsim.scenarios.files.numbers import is_number, parse_numbers
from aggsim.scenarios.files.times import moments_s
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError


@dataclass(frozen=True, eq=False)
class Sheet:
    origin: str
    keys: TableKeys
    delimiter: str
    header: list[str] | None
    columns: list[list[str]]
    lines: Ints
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.lines)

    def only(self, rows: Ints) -> "Sheet":
        columns = [[cells[row] for row in rows.tolist()] for cells in self.columns]
        return replace(self, columns=columns, lines=self.lines[rows])

    def name(self, column: int) -> str:
        """The column's name, or else its number, for a message."""
        named = self.header and self.header[column]
        return brief(named) if named else str(column + 1)

    def place(self, row: int, column: int) -> str:
        return f"{self.origin}, line {self.lines[row]}, column {self.name(column)}"

    def find(self, names: Collection[str]) -> int | None:
        """The one column that has one of these names, whatever its case and punctuation."""
        wanted = set(map(folded, names))
        found = [place for place, name in enumerate(self.header or ()) if folded(name) in wanted]
        if len(found) > 1:
            raise InputError(
                f"{self.origin}: the columns {' and '.join(map(self.name, found[:2]))} "
                "name the same thing; rename or remove one"
            )
        return found[0] if found else None

    def chosen(self, choice: str | int, key: str) -> int:
        """The column that the setting `key` gives by name, or by number from 1."""
        if isinstance(choice, int):
            found = choice - 1 if 1 <= choice <= len(self.columns) else None
        elif (self.header or []).count(choice) == 1:
            found = (self.header or []).index(choice)
        else:
            found = self.find([choice])
        if found is None:
            known = some(self.header, 8) if self.header else f"numbered 1 to {len(self.columns)}"
            raise InputError(f"{key}: {self.origin} has no column {choice!r} (they are {known})")
        return found

    def names(self, column: int) -> list[str]:
        """A column of node names, none of them blank."""
        cells = self.columns[column]
        if "" in cells:
            raise InputError(f"{self.place(cells.index(''), column)}: a node's name is missing")
        if "\n" in "".join(cells):
            row = next(row for row, cell in enumerate(cells) if "\n" in cell)
            raise InputError(
                f"{self.place(row, column)}: the name {brief(cells[row])} runs over several "
                "lines; is a quote unclosed?"
            )
        return cells

    def numbers(self, columns: Sequence[int], missing: object = None, fix: str = "") -> Floats:
        """These columns as [rows, columns], with NaN where a value is missing.

        `missing` may be one more word for that, and `fix` ends a refusal.
        """
        cells = list(chain.from_iterable(self.columns[column] for column in columns))
        if isinstance(missing, str):
            cells = ["" if cell == missing else cell for cell in cells]
        values = parse_numbers(
            cells,
            lambda cell: self.place(cell % len(self), columns[cell // len(self)]),
            self.keys.decimal,
            f"{self.keys.section}.decimal",
            # Spreadsheets write semicolons where the comma is the decimal mark.
            point_is_usual=self.delimiter != ";",
            fix=fix,
        )
        return values.reshape(len(columns), len(self)).T

    def finite(self, columns: Sequence[int], noun: str, fix: str = "") -> Floats:
        """Like `numbers`, but every cell must hold one."""
        values = self.numbers(columns)
        for row, place in np.argwhere(~np.isfinite(values))[:1].tolist():
            cell = self.columns[columns[place]][row]
            raise InputError(
                f"{self.place(row, columns[place])}: {noun} must be a finite number, "
                f"not {brief(cell) if cell else 'an empty cell'}{fix}"
            )
        return values

    def times(self, column: int, fix: str = "") -> Floats:
        """A column of numbers, or one of dates as seconds. `fix` ends a refusal."""
        cells = self.columns[column]
        if is_number(cells[0]):
            return self.finite([column], "a time")[:, 0]
        place, key = partial(self.place, column=column), f"{self.keys.section}.date_order"
        return moments_s(cells, place, self.keys.date_order, key, fix)
