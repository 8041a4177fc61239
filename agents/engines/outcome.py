"""What came of one inference, on either engine."""

from dataclasses import dataclass

import numpy as np

from aggsim.agents.agent import Register
from aggsim.agents.fabric import Runnable
from aggsim.agents.setup.deployment import Deployment
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.clock import NEVER
from aggsim.simulator.ledger import Ledger
from aggsim.simulator.wire.encoding import Wire
from aggsim.simulator.wire.tags import EveryTick, Tag


@dataclass(frozen=True)
class Outcome:
    """`logits` and `latency_ns` are None if no output came. If one did not, `stall` says why.

    Where every node has an output, `logits` is [nodes, outputs], `answered` says which rows
    count, and the latency is that of the last. `register` is the sink's in the first stage.
    """

    logits: Floats | None
    latency_ns: int | None
    readout_complete: bool
    ledger: Ledger
    stall: str | None
    register: Register | None
    # Whether the sink decided without features that were not lost, only slow.
    hasty: bool = False
    answered: Mask | None = None

    @classmethod
    def everywhere(
        cls, outputs: Floats, times_ns: Ints, ledger: Ledger, stall: str | None
    ) -> "Outcome":
        """From each node's outputs and their time, which is NEVER if they did not come."""
        answered = times_ns < NEVER
        if not answered.any():
            return cls(None, None, True, ledger, stall, None, answered=answered)
        outputs, last_ns = np.where(answered[:, None], outputs, np.nan), times_ns[answered].max()
        return cls(outputs, int(last_ns), True, ledger, stall, None, answered=answered)

    def __post_init__(self) -> None:
        came = ... if self.answered is None else self.answered
        if self.logits is not None and not np.isfinite(self.logits[came]).all():
            whose = "the sink's logits" if self.answered is None else "a node's outputs"
            raise InputError(
                f"{whose} are not finite, most likely because a value overflowed "
                "protocol.codec; use a wider codec, or the default model.shift"
            )


def wire_for(deployment: Deployment, model: Runnable) -> Wire:
    spans = [(low, high) for low, high in model.spans.tolist()]
    schedule = deployment.schedule
    tags = EveryTick if schedule.ticks else frozenset[Tag]
    up, down = tags(schedule.tags.values()), tags(schedule.returns.values())
    return Wire(
        deployment.stack.codec, spans, up, down, bool(schedule.ticks) * len(schedule.rounds)
    )
