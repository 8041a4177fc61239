"""A rectangle of text cells that remembers where each one stood in its file."""

from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from aggsim.scenarios.files.archives import plain
from aggsim.scenarios.files.labels import brief, folded, name_of, some
from aggsim.scenarios.files.numbers import MISSING, parse_numbers
from aggsim.scenarios.files.text import decode
from aggsim.scenarios.files.times import DateOrder
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import Settings


class TableKeys(Settings):
    """The keys that settle how a table is read, where the file itself does not."""

    # The scenario table that holds these keys, so that a message can name one in full.
    section: ClassVar[str]

    # " " stands for any run of spaces and tabs.
    delimiter: Literal[",", ";", "\t", "|", " "] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    # Whether a line that begins with # or % is a comment.
    comments: bool | None = None
    skip_lines: Annotated[int, Field(ge=0)] = 0
    # The order of day, month and year in dates such as 01/02/2024.
    date_order: DateOrder | None = None

    def text(self, data: bytes, path: Path, more: str = "") -> str:
        fix = f'set {self.section}.encoding, for example to "cp1252" for Western Windows{more}'
        return decode(data, path, self.encoding, fix)


@dataclass(frozen=True, eq=False)
class Sheet:
    """A table: its header, its columns of text, and the line of each row."""

    origin: str
    keys: TableKeys
    delimiter: str
    header: list[str] | None
    columns: list[list[str]]
    lines: Ints
    notes: tuple[str, ...] = ()
    # The lines below the header that hold no cell with anything in it.
    empty_lines: Sequence[int] = ()
    # What `lines` count.
    noun: str = "line"

    @classmethod
    def of(cls, columns: Mapping[str, Any], origin: str, keys: TableKeys) -> "Sheet":
        """A sheet of a data frame's columns. Numbers keep every digit."""
        cells = [texts_of(column, f"{origin}[{name!r}]") for name, column in columns.items()]
        if len({*map(len, cells)}) != 1 or not cells[0]:
            raise InputError(f"{origin}: the columns should have one length, and not be empty")
        rows = np.arange(len(cells[0]))
        return cls(origin, keys, ",", [*columns], cells, rows, noun="row")

    def __len__(self) -> int:
        return len(self.lines)

    def only(self, rows: Ints, lines: Ints | None = None) -> "Sheet":
        columns = [[cells[row] for row in rows.tolist()] for cells in self.columns]
        return replace(self, columns=columns, lines=self.lines[rows] if lines is None else lines)

    def noting(self, notes: Sequence[str]) -> "Sheet":
        return replace(self, notes=(*self.notes, *notes))

    def columns_but(self, taken: Container[object]) -> list[int]:
        """The numbers of all columns that are not `taken`, in order."""
        return [column for column in range(len(self.columns)) if column not in taken]

    def with_empty_rows(self) -> "Sheet":
        """The sheet with its inner empty rows put back, for when a row's index is its time."""
        inner = [line for line in self.empty_lines if line < self.lines[-1]]
        if not inner:
            return self
        lines = np.concatenate([self.lines, inner])
        rows = np.argsort(lines).clip(max=len(self))
        padded = replace(self, columns=[[*cells, ""] for cells in self.columns])
        return replace(padded.only(rows, np.sort(lines)), empty_lines=())

    def name(self, column: int) -> str:
        """The column's name, or else its number, for a message."""
        named = self.header and self.header[column]
        return brief(named) if named else str(column + 1)

    def line(self, row: int) -> str:
        return f"{self.noun} {self.lines[row]}"

    def place(self, row: int, column: int) -> str:
        return f"{self.origin}, {self.line(row)}, column {self.name(column)}"

    def lacking(self, columns: Sequence[int]) -> Mask:
        """The rows that have nothing in any of these columns."""
        return np.logical_and.reduce(
            [np.array([cell.lower() in MISSING for cell in self.columns[k]]) for k in columns]
        )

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

    def numbers(
        self, columns: Sequence[int], missing: Collection[object] = (), fix: str = ""
    ) -> Floats:
        """These columns as [rows, columns], with NaN where a value is missing.

        `missing` has more words that mark a missing value, and `fix` is advice to end an error
        with.
        """
        cells = list(chain.from_iterable(self.columns[column] for column in columns))
        if words := {word for word in missing if isinstance(word, str)}:
            cells = ["" if cell in words else cell for cell in cells]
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


def texts_of(column: Any, place: str) -> list[str]:
    """A vector's entries as a file would have them."""
    array = np.asarray(plain(column, place))
    if array.ndim != 1:
        raise InputError(f"{place}: expected a vector, not the shape {array.shape}")
    if array.dtype.kind == "M":
        return np.datetime_as_string(array.astype("datetime64[us]")).tolist()
    if array.dtype.kind == "m":
        array = array / np.timedelta64(1, "s")
    entries = (array.astype(int) if array.dtype.kind == "b" else array).tolist()
    return ["" if name in ("nan", "<NA>", "NaT") else name for name in map(name_of, entries)]
