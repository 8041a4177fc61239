"""What came of one inference, on either engine."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aggsim.agents.fabric import Model
from aggsim.agents.observations import Register
from aggsim.agents.setup.deployment import Deployment
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.ledger import Ledger
from aggsim.simulator.wire.encoding import Wire


@dataclass(frozen=True)
class Outcome:
    """`logits` and `latency_ns` are None if the sink did not decide, and `stall` then says why.

    `register` is the sink's in the first stage, if it filled one.
    """

    logits: Floats | None
    latency_ns: int | None
    readout_complete: bool
    ledger: Ledger
    stall: str | None
    register: Register | None
    # Whether the sink decided without features that were not lost, only slow.
    hasty: bool = False

    def __post_init__(self) -> None:
        if self.logits is not None and not np.isfinite(self.logits).all():
            raise InputError(
                "the sink's logits are not finite, most likely because a value overflowed "
                "protocol.codec; use a wider codec, or the default model.shift"
            )


def wire_for(deployment: Deployment, model: Model) -> Wire:
    spans = [(low, high) for low, high in model.spans.tolist()]
    return Wire(deployment.stack.codec, spans, frozenset(deployment.schedule.origins.values()))


def waited_for(deployment: Deployment, node: int, round: int, what: str) -> str:
    """Say where a node was stuck. Rounds past the last one are the readout."""
    where = f"round {round}" if round < len(deployment.schedule.rounds) else "the readout"
    return f"{node_list(deployment, [node])} waited in {where} for {what}"


def node_list(deployment: Deployment, nodes: Sequence[int]) -> str:
    names = ", ".join(repr(deployment.network.topology.labels[node]) for node in nodes[:5])
    more = f" and {len(nodes) - 5} more" if len(nodes) > 5 else ""
    return f"node{'s' if len(nodes) > 1 else ''} {names}{more}"
