"""From what a protocol returned to the node's next value: one row of S times x."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from aggsim.agents.setup.deployment import Deployment, Round
from aggsim.simulator.base.arrays import Floats, Mask
from aggsim.simulator.base.errors import ProtocolError
from aggsim.simulator.gathered import Gathered
from aggsim.simulator.ledger import Ledger


class Weigher:
    """One node's row of S and its fill rule, for one stage."""

    __slots__ = ("_deployment", "_held", "_ledger", "_node", "_width")

    def __init__(self, deployment: Deployment, node: int, width: int, ledger: Ledger) -> None:
        self._deployment = deployment
        self._node = node
        self._width = width
        self._ledger = ledger
        # The last value from each of the node's neighbors, if the fill rule wants them.
        self._held: Floats | None = None
        if deployment.stack.fill.holds:
            self._held = np.zeros((len(deployment.topology.inward[node][0]), width))

    def sum(self, round: Round, received: Any) -> Floats:
        senders, _, span = round.wiring.inward[self._node]
        if (
            type(received) is Gathered
            and received.built is None
            and received.senders is senders
            and received.rows.shape[1] == self._width
        ):
            rows, arrived = received.rows, received.arrived
        else:
            rows, arrived = self._stack(senders, received)
        if arrived is None and self._held is None:
            return round.weights[span].dot(rows)
        return self._fill(round, span, rows, arrived)

    def _stack(self, senders: list[int], received: Any) -> tuple[Floats, Mask | None]:
        deployment = self._deployment
        if not isinstance(received, Mapping):
            raise broken(deployment, f"should return a mapping from sender to value: {received!r}")
        labels = deployment.topology.labels
        present = [labels[sender] in received for sender in senders]
        values = [received[labels[s]] for s, came in zip(senders, present, strict=True) if came]
        if len(values) < len(received):
            stranger = next(key for key in received if key not in [labels[s] for s in senders])
            raise broken(deployment, f"returned a value from {stranger!r}, not an in-neighbor")
        stacked = as_rows(deployment, values, self._width)
        if len(values) == len(senders):
            return stacked, None
        rows, arrived = np.zeros((len(senders), self._width)), np.array(present)
        rows[arrived] = stacked
        return rows, arrived

    def _fill(self, round: Round, span: slice, rows: Floats, arrived: Mask | None) -> Floats:
        """The rule sees all of the node's links. One that was pruned counts as a received zero."""
        deployment = self._deployment
        every = deployment.topology.inward[self._node][2]
        weights = deployment.weights[every]
        places = round.wiring.links[span] - every.start
        values, came = np.zeros((len(weights), self._width)), np.ones(len(weights), bool)
        values[places] = rows
        if arrived is not None:
            came[places] = arrived
        if self._held is not None:
            self._held[came] = values[came]
            values = self._held
        missing = len(came) - int(np.count_nonzero(came))
        if missing:
            deployment.allow_filling()
            self._ledger.filled += missing
            weights = deployment.stack.fill.weights(weights.copy(), came)
        return np.dot(weights, values)


def as_rows(
    deployment: Deployment, values: list[Any], width: int, method: str = "exchange"
) -> Floats:
    """Stack what a protocol returned, and refuse anything that NumPy would quietly broadcast."""
    try:
        rows = np.array(values) if values else np.zeros((0, width))
        if rows.shape == (len(values), width) and rows.dtype.kind in "fiu":
            return rows.astype(np.float64, copy=False)
    except ValueError:
        pass
    odd = next((v for v in values if not (isinstance(v, np.ndarray) and v.shape == (width,))), None)
    raise broken(deployment, f"should return arrays of shape ({width},), not {odd!r:.80}", method)


def broken(deployment: Deployment, complaint: str, method: str = "exchange") -> ProtocolError:
    """No line of the protocol is on the stack by now, so name where the method is defined."""
    function = getattr(deployment.stack.protocol, method)
    code = getattr(function, "__code__", None)
    where = f'\n  File "{code.co_filename}", line {code.co_firstlineno}' if code else ""
    return ProtocolError(f"{function.__qualname__} {complaint:.300}{where}")
