"""What came of one inference, on either engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aggsim.agents.models.aggregation import Model
from aggsim.agents.setup.deployment import Deployment
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.ledger import Ledger
from aggsim.simulator.wire.encoding import Wire


class Register(NamedTuple):
    """A node's register [width, q], and when each entry came."""

    values: Floats
    times_ns: list[int]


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
    spans = model.input_span[None] if deployment.role == "collect" else model.spans
    tags = frozenset(deployment.readout_tags.values())
    return Wire(deployment.stack.codec, [(low, high) for low, high in spans.tolist()], tags)


def waited_for(deployment: Deployment, node: int, round: int, what: str) -> str:
    """Say where a node was stuck. Rounds past the last one are the readout."""
    where = f"round {round}" if round < len(deployment.rounds) else "the readout"
    return f"node {deployment.topology.labels[node]!r} waited in {where} for {what}"


def node_list(deployment: Deployment, nodes: Sequence[int]) -> str:
    names = ", ".join(repr(deployment.topology.labels[node]) for node in nodes[:5])
    more = f" and {len(nodes) - 5} more" if len(nodes) > 5 else ""
    return f"node{'s' if len(nodes) > 1 else ''} {names}{more}"
