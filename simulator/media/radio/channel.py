"""One shared channel. A node hears its in-neighbors at equal power, and nobody else at all.

A receiver locks on the first frame that begins while it is listening. That frame survives
interference by the bit error rate at a signal-to-interference ratio of 1/k, for as long as k
other frames overlap it. Frames that begin meanwhile are lost to that receiver.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Set
from dataclasses import dataclass
from functools import cache
from itertools import compress

import numpy as np

from aggsim.simulator.base.arrays import Ints


def bit_error_rate(ratio: float) -> float:
    """Of O-QPSK at a signal-to-interference ratio: IEEE Std 802.15.4-2006, E.4.1.7."""
    terms = (
        (-1) ** k * math.comb(16, k) * math.exp(20 * ratio * (1 / k - 1)) for k in range(2, 17)
    )
    return math.fsum(terms) / 30


@cache
def damage_among(interferers: int) -> float:
    """Minus the log of a bit's chance to survive."""
    return -math.log1p(-bit_error_rate(1 / interferers))


Harm = tuple[float, str]
UNHARMED: Harm = 0.0, ""


@dataclass(slots=True, eq=False)
class Frame:
    sender: int
    start_ns: int
    end_ns: int
    # The sender's neighbors as it begins, with their links. They may move before it ends.
    audience: dict[int, int]
    # Why a node that can hear it is not receiving it.
    missed: dict[int, str]
    # Where it has been damaged: minus the log of its chance to survive, and what to call its loss.
    harms: dict[int, Harm]


class Channel:
    """Most receivers hear one frame at a time, and all of it. The others are called troubled."""

    def __init__(self, nodes: int, bandwidth: float, down: Set[int], asleep: Set[int]) -> None:
        self._bandwidth, self._down, self._asleep = bandwidth, down, asleep
        self._on_air: dict[int, Frame] = {}
        # From when on each node is sure to be listening and to hear nothing, if it is up and awake.
        self._free_ns = [0] * nodes
        # The frame that each is locked on, or was until it ended.
        self._locked: list[Frame | None] = [None] * nodes
        # By sender, the troubled nodes that can hear its frame.
        self._troubled: defaultdict[int, list[int]] = defaultdict(list)
        # Per troubled node: how many frames it can hear, when the harm to its own was last added
        # up, and when one last ended.
        self._audible, self._assessed_ns, self._quiet_ns = [0] * nodes, [0] * nodes, [0] * nodes
        self.listening_ns = [0] * nodes
        self._transmit_ns = [0] * nodes
        self._receive_ns = [0] * nodes
        # By sender: its latest audience, and the time that has yet to be added to each of theirs.
        self._audiences: list[Collection[int]] = [()] * nodes
        self._heard_ns = [0] * nodes

    def begin(self, frame: Frame) -> None:
        self._on_air[frame.sender] = frame
        free_ns, locked, now_ns, end_ns = self._free_ns, self._locked, frame.start_ns, frame.end_ns
        if self._down or self._asleep:
            for node in frame.audience:
                if node in self._down or node in self._asleep:
                    free_ns[node] = max(free_ns[node], end_ns)
        for node in frame.audience:
            if free_ns[node] > now_ns:
                self._meet(frame, node)
            else:
                locked[node], free_ns[node] = frame, end_ns

    def _meet(self, frame: Frame, node: int) -> None:
        """A frame begins at a node that may not be free."""
        now_ns = frame.start_ns
        if (locked := self._disturb(node)) is not None:
            self._assess(locked, node, now_ns)
            frame.missed[node] = "collision"
        elif node in self._down:
            frame.missed[node] = "crash"
        elif node in self._asleep:
            frame.missed[node] = "asleep"
        elif now_ns < self.listening_ns[node]:
            frame.missed[node] = "half-duplex"
        else:
            self._locked[node], self._assessed_ns[node] = frame, now_ns
        self._audible[node] += 1
        self._troubled[frame.sender].append(node)
        if self._free_ns[node] < frame.end_ns:
            self._free_ns[node] = frame.end_ns

    def _disturb(self, node: int) -> Frame | None:
        """The frame that the node is receiving, if any. It is then troubled from now on."""
        frame = self._locked[node]
        if frame is None or self._on_air.get(frame.sender) is not frame:
            return None
        if not self._audible[node]:
            self._audible[node] = 1
            self._troubled[frame.sender].append(node)
        return frame

    def end(self, sender: int, now_ns: int) -> Frame:
        frame = self._on_air.pop(sender)
        audience, airtime_ns = frame.audience, now_ns - frame.start_ns
        self._transmit_ns[sender] += airtime_ns
        if self._audiences[sender] is not audience:
            self._book(sender)
            self._audiences[sender] = audience
        self._heard_ns[sender] += airtime_ns
        frame.end_ns = now_ns
        for node in self._troubled.pop(sender, ()):
            if self._locked[node] is frame:
                self._assess(frame, node, now_ns)
            else:
                self._receive_ns[node] -= airtime_ns
                if (locked := self._disturb(node)) is not None:
                    self._assess(locked, node, now_ns)
            self._audible[node] -= 1
            self._quiet_ns[node] = now_ns
        return frame

    def was_clear(self, node: int, since_ns: int) -> bool:
        if self._audible[node] or self._quiet_ns[node] > since_ns:
            return False
        return (last := self._locked[node]) is None or last.end_ns <= since_ns

    def lap(self) -> tuple[Ints, Ints]:
        """For how long each node has transmitted and received, since the last lap."""
        nodes = len(self._heard_ns)
        for sender in compress(range(nodes), self._heard_ns):
            self._book(sender)
        times_ns = np.array(self._transmit_ns), np.array(self._receive_ns)
        self._transmit_ns, self._receive_ns = [0] * nodes, [0] * nodes
        return times_ns

    def _book(self, sender: int) -> None:
        heard_ns, self._heard_ns[sender] = self._heard_ns[sender], 0
        for node in self._audiences[sender]:
            self._receive_ns[node] += heard_ns

    def break_off(self, sender: int, now_ns: int) -> bool:
        """End a node's frame before its time. False if it has none on the air."""
        return sender in self._on_air and bool(self.end(sender, now_ns))

    def deafen(self, node: int, now_ns: int, until_ns: int, cause: str) -> None:
        """The node loses the frame that it is locked on, and listens again at `until_ns`."""
        self.listening_ns[node] = until_ns
        if self._free_ns[node] < until_ns:
            self._free_ns[node] = until_ns
        if (frame := self._disturb(node)) is not None:
            self._receive_ns[node] += now_ns - frame.start_ns
            frame.missed[node], self._locked[node] = cause, None

    def _assess(self, frame: Frame, node: int, now_ns: int) -> None:
        """Add up the harm to a node's frame, before the number of interferers changes."""
        if interferers := self._audible[node] - 1:
            bits = (now_ns - self._assessed_ns[node]) * self._bandwidth / 1e9
            damage = bits * damage_among(interferers)
            frame.harms[node] = frame.harms.get(node, UNHARMED)[0] + damage, "collision"
        self._assessed_ns[node] = now_ns
