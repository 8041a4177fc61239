"""What a graph file says about its links, beyond who is linked to whom."""

from dataclasses import dataclass

from aggsim.simulator.base.arrays import Floats, Ints


@dataclass(frozen=True)
class DeliveryTrace:
    """Measured delivery ratios, a row per measurement. Nodes are given by their index."""

    senders: Ints
    receivers: Ints
    channels: Ints
    times_s: Floats  # since the trace began
    ratios: Floats
    # When the trace says that it ends, if it does.
    stop_s: float = 0.0
