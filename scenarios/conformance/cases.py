"""The scenarios that a protocol is put through. Each is an ordinary one, which `run` can repeat."""

from collections.abc import Iterator
from dataclasses import dataclass

from aggsim.protocols.protocol import Protocol
from aggsim.scenarios.config.scenario import Table

PERFECT, REORDERING, DUPLICATION = "a perfect network", "reordering", "duplication"
MERGING = "a merged readout"

_GRAPHS: dict[str, Table] = {
    "a line": {"kind": "line", "nodes": 5},
    "a ring": {"kind": "ring", "nodes": 6},
    "a star": {"kind": "star", "nodes": 5},
    "a directed ring": {"kind": "ring", "nodes": 4, "directed": True},
    "one node": {"kind": "line", "nodes": 1},
}

# Microseconds, so that no sensible timeout fires: whatever goes wrong on these is a fault.
_TIMELY: dict[str, Table] = {
    PERFECT: {"latency": "1us"},
    "jitter": {"latency": "1us", "jitter": "0.5us"},
    REORDERING: {"latency": "1us", "jitter": "20us"},
    DUPLICATION: {"latency": "1us", "duplicate": 0.5},
    "duplication and reordering": {"latency": "1us", "jitter": "20us", "duplicate": 0.5},
    "slow CNNs": {"latency": "1us", "jitter": "0.5us", "compute": "50us"},
    "pruning": {"latency": "1us", "jitter": "0.5us"},
    MERGING: {"latency": "1us", "jitter": "20us", "duplicate": 0.5},
}
_HARSH: dict[str, Table] = {
    "loss": {"jitter": "1ms", "loss": 0.2, "duplicate": 0.1},
    "late messages": {"jitter": "150ms"},
    f"{MERGING} and loss": {"jitter": "1ms", "loss": 0.2},
}

# On these, each case also runs as a stream, and then with a streaming model's outputs at all nodes.
_STREAMED = PERFECT, "duplication and reordering", "loss"
_PERIOD = "300s"
_STREAMING: Table = {
    "task": {"kind": "field", "period": _PERIOD, "train": 20, "valid": 1, "test": 4, "warm_up": 0},
    "model": {"kind": "streaming", "q": 3, "history": 1, "hidden": [4]},
}


@dataclass(frozen=True)
class Case:
    graph: str
    network: str
    table: Table

    @property
    def in_stream(self) -> bool:
        return "period" in self.table["task"]

    @property
    def merges(self) -> bool:
        return self.network.startswith(MERGING)

    @property
    def timely(self) -> bool:
        """Whether every message comes, and comes soon."""
        return self.network in _TIMELY


def cases(protocol: Protocol, settings: Table, can_merge: bool) -> Iterator[Case]:
    networks = _TIMELY | (_HARSH if protocol.tolerates_loss else {})
    for network, links in networks.items():
        merge = {"merge": True} if network.startswith(MERGING) else {}
        if merge and not can_merge:
            continue
        for graph, shape in _GRAPHS.items():
            one_way = shape.get("directed", False)
            if one_way and protocol.acknowledges == "everything":
                continue
            # The ends are selected, so that the readout has to be relayed.
            selection = [*dict.fromkeys([shape["nodes"] - 1, 0, shape["nodes"] // 2])]
            last = 1 if one_way and protocol.acknowledges == "readout" else len(selection)
            stages = [{"nodes": len(selection), "q": 4}, {"nodes": last, "q": 3}]
            table = {
                "graph": shape,
                "task": {"kind": "random", "features": 2, "test": 4},
                "model": {"selection": selection, "stages": stages},
                "training": {"epochs": 0},
                "network": links,
                "protocol": {"codec": "float64", "prune": network == "pruning"} | settings | merge,
            }
            yield Case(graph, network, table)
            if merge and not one_way:
                yield Case(graph, network, table | _STREAMING | {"role": "collect"})
            if network in _STREAMED:
                yield Case(graph, network, table | {"task": table["task"] | {"period": _PERIOD}})
                yield Case(graph, network, table | _STREAMING)
