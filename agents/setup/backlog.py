"""The sizes of an inference's messages, and how long the readout's can wait in queues."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache, cached_property

import numpy as np

from aggsim.agents.fabric import Phase
from aggsim.agents.setup.schedule import Schedule
from aggsim.protocols.settings import Stack
from aggsim.simulator.media.demand import Hop
from aggsim.simulator.network import Network

# Bytes at most, for a tag with its tick and for the framing of a body; and for an acknowledgment.
FRAMING, ACK_BYTES = 24, 16
# What a round's message saves on that, with its number for a tag and up to so many values.
_PLAINER, _SHORT = 11, 125


class Backlog:
    def __init__(self, network: Network, stack: Stack, schedule: Schedule) -> None:
        self._network, self._stack, self._schedule = network, stack, schedule
        self._size = cache(self._size_of)
        # How long one message of so many bytes may hold up the next.
        self.turn_s = cache(
            lambda size: network.settings.turn_s(network.topology, network.links, size)
        )

    def round_size(self, width: int) -> int:
        """The bytes of a round's message, at most."""
        return self._size(width) - _PLAINER * (width <= _SHORT)

    def typical_hop(self) -> list[int]:
        """The sizes of what a node sends toward the sink, at the node with the mean load."""
        loads = [[*hop.up] for hop in self.hops.values()]
        mean = np.mean([*map(sum, loads)]) if loads else 0
        return min(loads, key=lambda sizes: abs(sum(sizes) - mean), default=[])

    @cached_property
    def hops(self) -> dict[int, Hop]:
        """By node, what passes between it and its parent."""
        schedule, tree = self._schedule, self._schedule.tree
        ways: dict[str, Phase] = {phase.kind: phase for phase in schedule.phases}

        def sizes(kind: str, count: int) -> list[int]:
            if (phase := ways.get(kind)) is None:
                return []
            if not schedule.merges:
                return [self._size(phase.width)] * count
            mask = (count + 7) // 8 * (kind == "readout")
            return [self._size(phase.width * (1 if phase.adds else count)) + mask]

        return {
            node: Hop(
                parent,
                int(schedule.routes.distance[node]),
                *(sizes(kind, len(tree.places[node])) for kind in ("readout", "return")),
            )
            for node, parent in tree.parents.items()
        }

    @cached_property
    def queues_s(self) -> tuple[list[float], list[float]]:
        """By depth, the longest that a node there takes to send all that goes up, and all back."""
        turn_s, acknowledged = self.turn_s, self._stack.readout_retries is not None
        up_s, down_s = defaultdict[int, float](float), defaultdict[int, float](float)

        def add(
            times_s: dict[int, float], sender: int, receiver: int, sizes: Iterable[int]
        ) -> None:
            for size in sizes:
                times_s[sender] += turn_s(size)
                times_s[receiver] += acknowledged * turn_s(ACK_BYTES)

        for node, hop in self.hops.items():
            add(up_s, node, hop.parent, hop.up)
            add(down_s, hop.parent, node, hop.down)
        longest = np.zeros((2, self._schedule.readout_hops + 1))
        for row, times_s in zip(longest, (up_s, down_s), strict=True):
            depths = self._schedule.routes.distance[[*times_s]].astype(int)
            np.maximum.at(row, depths, [*times_s.values()])
        return longest[0].tolist(), longest[1].tolist()

    def _size_of(self, values: int) -> int:
        sample = np.random.default_rng(0).uniform(-1, 1, values)
        return len(self._stack.codec.encode(sample, (-1.0, 1.0))) + FRAMING
