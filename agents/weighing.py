"""From what a protocol returned to the node's next value: one row of S times x."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from aggsim.agents.setup.briefing import Briefing, Neighbors
from aggsim.protocols.protocol import Protocol
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.errors import InputError, ProtocolError
from aggsim.simulator.gathered import Gathered
from aggsim.simulator.topology import Label


class Weigher:
    """One node's row of S and its fill rule, for one stage."""

    __slots__ = ("_briefing", "_width")

    def __init__(self, briefing: Briefing, width: int) -> None:
        self._briefing, self._width = briefing, width

    def sum(
        self, round: int, received: Any, held: Floats | None, own: Floats | None
    ) -> tuple[Floats, int]:
        """The weighted sum, and how many of its values were missing. It updates what is `held`."""
        neighbors, rows, arrived = self.rows(round, received)
        if arrived is None and held is None:
            return neighbors.weights.dot(rows), 0
        return self._fill(neighbors.places, rows, arrived, held, own)

    def rows(self, round: int, received: Any) -> tuple[Neighbors, Floats, Mask | None]:
        """A row for each of the round's neighbors, and which of them came if not all did."""
        rounds = self._briefing.rounds
        neighbors = rounds[round % len(rounds)]
        if (
            type(received) is Gathered
            and received.built is None
            and received.senders is neighbors.labels
            and received.rows.shape[1] == self._width
        ):
            return neighbors, received.rows, received.arrived
        return neighbors, *self._stack(neighbors.labels, received)

    def _stack(self, senders: tuple[Label, ...], received: Any) -> tuple[Floats, Mask | None]:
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
        return rows, arrived

    def _fill(
        self,
        places: Ints | slice,
        rows: Floats,
        arrived: Mask | None,
        held: Floats | None,
        own: Floats | None,
    ) -> tuple[Floats, int]:
        """The rule sees all of the node's links. One that was pruned counts as a received zero."""
        briefing, weights = self._briefing, self._briefing.weights
        values, came = np.zeros((len(weights), self._width)), np.ones(len(weights), bool)
        values[places] = rows
        if arrived is not None:
            came[places] = arrived
        if held is not None:
            held[came] = values[came]
            values = held
        if own is not None:
            values[~came] = own
        missing = len(came) - int(np.count_nonzero(came))
        if missing:
            if briefing.fill_refusal:
                raise InputError(briefing.fill_refusal)
            weights = briefing.stack.fill.weights(weights.copy(), came)
        return np.dot(weights, values), missing


class HeardWeigher:
    """The same for a node that moves. It has no row of S, and weighs alike all that it hears."""

    def __init__(self, briefing: Briefing, width: int) -> None:
        self._protocol, self._width, self._takes_mean = (
            briefing.stack.protocol,
            width,
            briefing.takes_mean,
        )

    def sum(self, round: int, received: Any, held: object, own: object) -> tuple[Floats, int]:
        rows = heard_rows(self._protocol, received, self._width)[1]
        return rows.sum(axis=0) / (max(len(rows), 1) if self._takes_mean else 1), 0


def heard_rows(
    protocol: type[Protocol], received: Any, width: int
) -> tuple[Collection[Label], Floats]:
    """The senders that an exchange returned, whoever they are, and their values."""
    is_untouched = type(received) is Gathered and received.built is None
    if is_untouched and received.arrived is None and received.rows.shape[1] == width:
        return received.senders, received.rows
    _check_mapping(protocol, received)
    return [*received], as_rows(protocol, [*received.values()], width)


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
    """No line of the protocol is on the stack by now, so name where the method is defined."""
    function = getattr(protocol, method)
    code = getattr(function, "__code__", None)
    where = f'\n  File "{code.co_filename}", line {code.co_firstlineno}' if code else ""
    return ProtocolError(f"{function.__qualname__} {complaint:.300}{where}")
