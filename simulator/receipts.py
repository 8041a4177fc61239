"""Acknowledgments on links whose fates can be foreseen.

All that comes of one is that its receiver knows of it from some time on. So it needs no packet and
no event, only that time.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from aggsim.simulator.clock import DELIVERY, NEVER
from aggsim.simulator.ledger import Ledger
from aggsim.simulator.media.medium import Port
from aggsim.simulator.wire.encoding import bare
from aggsim.simulator.wire.tags import Tag

# When it arrives and its rank then, its sender, its receiver and its tag.
Receipt = tuple[int, int, int, int, Tag]


class Receipts:
    def __init__(self, port: Port) -> None:
        self._port = port
        # By receiver and tag, while they are awaited: when the first from each sender arrives.
        self.expected: dict[tuple[int, Tag], dict[int, int]] = {}
        # By tag, the four numbers of each. One that is lost never arrives.
        self._uncounted: defaultdict[Tag, array[int]] = defaultdict(lambda: array("q"))

    def send(self, sender: int, receiver: int, link: int, tag: Tag) -> None:
        port = self._port
        links, nth = port.links, port.uses.note("link", tag, link)
        if links.lossy and links.loses(link, tag, nth):
            arrival_ns = NEVER
        else:
            arrival_ns = port.clock.now_ns + links.delays_ns(tag, nth)[link]
            known = self.expected.get((receiver, tag))
            if known is not None and (sender not in known or arrival_ns < known[sender]):
                known[sender] = arrival_ns
        self._uncounted[tag].fromlist([arrival_ns, port.clock.new_rank(), sender, receiver])

    def settle(self, ledger: Ledger, until_ns: int) -> Iterator[Receipt]:
        """Count what has happened by then or by now, and give up those that are still under way."""
        while self._uncounted:
            tag, numbers = self._uncounted.popitem()
            sent = np.reshape(numbers, (-1, 4))
            arrivals_ns, _, senders, _ = sent.T
            frames = np.bincount(senders, minlength=self._port.topology.nodes)
            self._port.load.count_frames(frames, np.full_like(frames, len(bare(tag))))
            ledger.messages += len(sent)
            ledger.drop("loss", int(np.count_nonzero(arrivals_ns == NEVER)))
            ledger.delivered += int(np.count_nonzero(arrivals_ns <= until_ns))
            under_way = (until_ns < arrivals_ns) & (arrivals_ns < NEVER)
            for arrival_ns, rank, sender, receiver in sent[under_way].tolist():
                if self._port.clock.is_past(arrival_ns, DELIVERY, rank):
                    ledger.delivered += 1
                    continue
                if (known := self.expected.get((receiver, tag), {})).get(sender) == arrival_ns:
                    del known[sender]
                yield arrival_ns, rank, sender, receiver, tag
