"""Tables of records, which compiled code reads by attribute and Python by column."""

from collections.abc import Iterator
from functools import cache
from typing import Any, Protocol, Self, TypeVar, cast, get_type_hints, overload

import numpy as np
from numpy.typing import NDArray

R_co = TypeVar("R_co", covariant=True)


class Table(Protocol[R_co]):
    """A structured array. `table[3]` is a record, and `table["name"]` a column."""

    @overload
    def __getitem__(self, index: int) -> R_co: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    @overload
    def __getitem__(self, index: str) -> NDArray[Any]: ...

    def __setitem__(self, index: int, record: Any) -> None: ...

    def __iter__(self) -> Iterator[R_co]: ...

    def __len__(self) -> int: ...


class Record:
    """The layout of a table's row. A subclass annotates its fields as numbers or booleans."""

    @classmethod
    def table(cls, rows: int, **columns: Any) -> Table[Self]:
        """A new table of these records. Fields not in `columns` have their defaults, or zero."""
        table: Any = _blank(cast(type, cls)).repeat(rows)
        for name, values in columns.items():
            table[name] = values
        return table

    @classmethod
    def one(cls, **fields: Any) -> Self:
        """A single record, whose fields Python too reads and writes by attribute."""
        return np.asarray(cls.table(1, **fields)).view(np.recarray)[0]


def copied(table: Table[R_co]) -> Table[R_co]:
    return cast(Any, table).copy()


def grown(table: Table[R_co], rows: int) -> Table[R_co]:
    """A copy of a table, padded with zeros to `rows` rows."""
    larger: Any = np.zeros(rows, np.asarray(table).dtype)
    restore(larger[: len(table)], table)
    return larger


def restore(table: Table[R_co], saved: Table[R_co]) -> None:
    """Overwrite `table` with `saved`. Copying bytes is ten times as fast as copying fields."""
    np.asarray(table).view(np.uint8)[...] = np.asarray(saved).view(np.uint8)


@cache
def _blank(record: type) -> NDArray[Any]:
    fields = get_type_hints(record)
    layout = np.dtype([*fields.items()], align=True)
    return np.array([tuple(getattr(record, name, 0) for name in fields)], layout)
