"""The weighted sum: from what a protocol returned to a node's next value, one row of S times x."""

from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from aggsim.agents.setup.briefing import ALL, Briefing
from aggsim.protocols.fill import FILLS, FillRule
from aggsim.protocols.protocol import Protocol
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError, ProtocolError
from aggsim.simulator.gathered import Gathered
from aggsim.simulator.topology import Label

_BUILT_IN = frozenset(map(type, FILLS.values()))


@lru_cache(maxsize=512)
def _gain(fill: FillRule, total: float, received: float) -> Floats:
    return np.array(fill.gain(np.array(total), np.array(received)))


def _filled(fill: FillRule, row: bytes, total: float, arrived: bytes) -> Floats:
    """The weights to use when values are missing: `fill.weights` for a built-in rule.

    `row` and `arrived` are bytes so that calls can be cached. `total` is the sum of the row.
    """
    weights = np.frombuffer(row)
    return weights * _gain(fill, total, weights.dot(np.frombuffer(arrived, bool)))


# Nodes of one degree mostly have the same row, and with few links the same values go missing.
_filled_cached = lru_cache(maxsize=2048)(_filled)
_FEW_LINKS = 24


class Weigher:
    """Computes a node's weighted sums in one stage, from its row of S and its fill rule."""

    __slots__ = ("_briefing", "_fixed_neighbors", "_rounds", "_total", "_width")

    def __init__(self, briefing: Briefing, width: int) -> None:
        self._briefing, self._rounds, self._width = briefing, briefing.rounds, width
        # The neighbors of every round, or None if pruning makes rounds differ.
        self._fixed_neighbors = (
            None if briefing.stack.prune or not self._rounds else self._rounds[0]
        )
        # The sum of its weights, once a value has been missing and if its rule is built in.
        self._total: float | None = None

    def sum(
        self, round: int, received: Any, held: Floats | None, own: Floats | None
    ) -> tuple[Floats, int]:
        """A round's weighted sum, and how many values were missing. Updates `held` in place.

        `held` has the neighbors' last values under the rule `hold`, and `own` the node's value
        under the rule `own`.
        """
        neighbors = self._fixed_neighbors or self._rounds[round % len(self._rounds)]
        if (  # `rows`, inlined for speed
            type(received) is Gathered
            and received.senders is neighbors.labels
            and received.built is None
            and received.rows.shape[1] == self._width
        ):
            rows, arrived = received.rows, received.arrived
        else:
            rows, arrived = self._stack(neighbors.labels, received)
        if arrived is None and held is None:
            return neighbors.weights.dot(rows), 0
        if neighbors.places is not ALL:
            # The rule sees all of the node's links. One that was pruned counts as a received zero.
            rows, arrived = self._unpruned(neighbors.places, rows, arrived)
        if held is not None or own is not None:
            came = np.frombuffer(arrived or b"\1" * len(rows), bool)
            if held is not None:
                held[came] = rows[came]
                rows = held
            if own is not None:
                rows = np.where(came[:, None], rows, own)
        if not (arrived and (missing := arrived.count(0))):
            return self._briefing.weights.dot(rows), 0
        briefing = self._briefing
        weights, fill = briefing.weights, briefing.stack.fill
        if self._total is None:
            if briefing.fill_refusal:
                raise InputError(briefing.fill_refusal)
            if type(fill) not in _BUILT_IN:  # a user's rule may keep state, so is not cached
                came = np.frombuffer(arrived, bool).copy()
                return np.dot(fill.weights(weights.copy(), came), rows), missing
            self._total = float(weights.sum())
        filled = _filled_cached if len(arrived) <= _FEW_LINKS else _filled
        return filled(fill, weights.tobytes(), self._total, arrived).dot(rows), missing

    def rows(self, round: int, received: Any) -> tuple[Floats, bytes | None]:
        """The received values, a row for each neighbor, and a byte for each: 0 if it is missing.

        None in place of the bytes means that all came.
        """
        labels = self._rounds[round % len(self._rounds)].labels
        if _is_untouched(received, self._width) and received.senders is labels:
            return received.rows, received.arrived
        return self._stack(labels, received)

    def _stack(self, senders: tuple[Label, ...], received: Any) -> tuple[Floats, bytes | None]:
        protocol = self._briefing.stack.protocol
        _check_mapping(protocol, received)
        values = [received[sender] for sender in senders if sender in received]
        if len(values) < len(received):
            stranger = next(key for key in received if key not in senders)
            raise broken(protocol, f"returned a value from {stranger!r}, not an in-neighbor")
        stacked = as_rows(protocol, values, self._width)
        if len(values) == len(senders):
            return stacked, None
        rows = np.zeros((len(senders), self._width))
        arrived = np.array([sender in received for sender in senders])
        rows[arrived] = stacked
        return rows, arrived.tobytes()

    def _unpruned(
        self, places: Ints | slice, rows: Floats, arrived: bytes | None
    ) -> tuple[Floats, bytes]:
        links = len(self._briefing.weights)
        values, came = np.zeros((links, self._width)), np.ones(links, bool)
        values[places] = rows
        if arrived is not None:
            came[places] = np.frombuffer(arrived, bool)
        return values, came.tobytes()


class HeardWeigher:
    """The sum or mean of all that a moving node hears. Such a node has no row of S."""

    def __init__(
        self, briefing: Briefing, width: int, note: Callable[[Collection[Label]], None]
    ) -> None:
        self._briefing, self._width, self._note = briefing, width, note

    def sum(self, round: int, received: Any, held: object, own: object) -> tuple[Floats, int]:
        senders, rows = heard_rows(self._briefing.stack.protocol, received, self._width)
        self._note(senders)
        return rows.sum(axis=0) / (max(len(rows), 1) if self._briefing.takes_mean else 1), 0


def heard_rows(
    protocol: type[Protocol], received: Any, width: int
) -> tuple[Collection[Label], Floats]:
    """The senders and stacked values that an exchange returned, neighbors or not."""
    if _is_untouched(received, width) and received.arrived is None:
        return received.senders, received.rows
    _check_mapping(protocol, received)
    return [*received], as_rows(protocol, [*received.values()], width)


def _is_untouched(received: Any, width: int) -> bool:
    return type(received) is Gathered and received.built is None and received.rows.shape[1] == width


def _check_mapping(protocol: type[Protocol], received: Any) -> None:
    if not isinstance(received, Mapping):
        raise broken(protocol, f"should return a mapping from sender to value: {received!r}")


def as_rows(
    protocol: type[Protocol], values: list[Any], width: int, method: str = "exchange"
) -> Floats:
    """Stack what a protocol returned, and refuse anything that NumPy would quietly broadcast."""
    try:
        rows = np.array(values) if values else np.zeros((0, width))
        if rows.shape == (len(values), width) and rows.dtype.kind in "fiu":
            return rows.astype(np.float64, copy=False)
    except ValueError:
        pass
    odd = next((v for v in values if not (isinstance(v, np.ndarray) and v.shape == (width,))), None)
    raise broken(protocol, f"should return arrays of shape ({width},), not {odd!r:.80}", method)


def broken(protocol: type[Protocol], complaint: str, method: str = "exchange") -> ProtocolError:
    """The error for a protocol's method that returned something wrong.

    It names the line that defines the method, as no line of the protocol is on the stack by now.
    """
    function = getattr(protocol, method)
    code = getattr(function, "__code__", None)
    where = f'\n  File "{code.co_filename}", line {code.co_firstlineno}' if code else ""
    return ProtocolError(f"{function.__qualname__} {complaint:.300}{where}")
