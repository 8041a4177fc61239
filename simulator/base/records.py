"""Tables of records, which compiled code reads by attribute and Python by column."""

from collections.abc import Iterator
from functools import cache
from typing import Any, Protocol, Self, TypeVar, get_type_hints, overload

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

    def __iter__(self) -> Iterator[R_co]: ...

    def __len__(self) -> int: ...


class Record:
    """The layout of a table's row. A subclass annotates its fields as numbers or booleans."""

    @classmethod
    def table(cls, rows: int, **columns: Any) -> Table[Self]:
        """The fields that are not among the `columns` have their defaults, or else zero."""
        table: Any = _blank(cls).repeat(rows)
        for name, values in columns.items():
            table[name] = values
        return table

    @classmethod
    def one(cls, **fields: Any) -> Self:
        """A single record, whose fields Python too reads and writes by attribute."""
        return np.asarray(cls.table(1, **fields)).view(np.recarray)[0]


@cache
def _blank(record: type) -> NDArray[Any]:
    fields = get_type_hints(record)
    layout = np.dtype([*fields.items()], align=True)
    return np.array([tuple(getattr(record, name, 0) for name in fields)], layout)
