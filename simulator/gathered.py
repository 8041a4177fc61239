"""What a gather returns: a mapping from sender to vector, which is also one array."""

from collections.abc import (
    ItemsView,
    Iterator,
    KeysView,
    Mapping,
    MutableMapping,
    ValuesView,
)
from typing import Any

from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.topology import Label


class Gathered(MutableMapping[Label, Any]):
    """A gather's result: a dict from sender to vector, built only when it is first accessed.

    Most protocols pass it straight on, and the agent then reads `rows`: the receiver's own copy,
    with a row for each of `senders`. `arrived` has a byte for each row, and both are zero where the
    message is missing. `arrived` is None if all came.
    """

    __slots__ = ("arrived", "built", "rows", "senders")

    def __init__(self, senders: tuple[Label, ...], rows: Floats, arrived: bytes | None) -> None:
        self.senders = senders
        self.rows = rows
        self.arrived = arrived
        self.built: dict[Label, Any] | None = None

    def _dict(self) -> dict[Label, Any]:
        if self.built is None:
            self.built = {
                sender: self.rows[place]
                for place, sender in enumerate(self.senders)
                if self.arrived is None or self.arrived[place]
            }
        return self.built

    def __getitem__(self, sender: Label) -> Any:
        return self._dict()[sender]

    def __setitem__(self, sender: Label, body: Any) -> None:
        self._dict()[sender] = body

    def __delitem__(self, sender: Label) -> None:
        del self._dict()[sender]

    def __iter__(self) -> Iterator[Label]:
        return iter(self._dict())

    def __reversed__(self) -> Iterator[Label]:
        return reversed(self._dict())

    def __len__(self) -> int:
        return len(self._dict())

    def __or__(self, other: Mapping[Label, Any]) -> dict[Label, Any]:
        return {**self, **other}

    def __ror__(self, other: Mapping[Label, Any]) -> dict[Label, Any]:
        return {**other, **self}

    def __repr__(self) -> str:
        return repr(self._dict())

    def keys(self) -> KeysView[Label]:
        return self._dict().keys()

    def values(self) -> ValuesView[Any]:
        return self._dict().values()

    def items(self) -> ItemsView[Label, Any]:
        return self._dict().items()

    def popitem(self) -> tuple[Label, Any]:
        return self._dict().popitem()

    def copy(self) -> dict[Label, Any]:
        return dict(self)

    __copy__ = copy
