"""What "cheapest" can mean. The command line reads this as it starts, so it stays light."""

from typing import Literal

Cost = Literal[
    "rounds",
    "messages",
    "frames",
    "bytes",
    "latency",
    "airtime",
    "energy",
    "worst_node_bytes",
    "lifetime",
]

# The figure that each cost stands for.
COSTS: dict[Cost, str] = {
    "rounds": "rounds_with_readout",
    "messages": "messages",
    "frames": "frames",
    "bytes": "bytes",
    "latency": "latency_s.mean",
    "airtime": "airtime_s",
    "energy": "energy_j.total",
    "worst_node_bytes": "worst_node_bytes",
    "lifetime": "lifetime_days",
}


def price(figure: str, value: float) -> float:
    """A cost's value, signed so that lower is cheaper: a lifetime is negated."""
    return -value if figure == COSTS["lifetime"] else value
