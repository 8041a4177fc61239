"""One shared channel. A node hears its in-neighbors at equal power, and nobody else at all.

A receiver locks on the first frame that begins while it is listening. That frame survives
interference by the bit error rate at a signal-to-interference ratio of 1/k, for as long as k
other frames overlap it. Frames that begin meanwhile are lost to that receiver.
"""

import math
from collections.abc import Container
from dataclasses import dataclass, field
from functools import cache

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


@dataclass(slots=True, eq=False)
class Frame:
    sender: int
    start_ns: int
    end_ns: int
    # The sender's neighbors as it begins, with their links. They may move before it ends.
    audience: dict[int, int]
    # Why a node that can hear it is not receiving it.
    missed: dict[int, str] = field(default_factory=dict)


class Channel:
    def __init__(
        self, nodes: int, bandwidth: float, down: Container[int], asleep: Container[int]
    ) -> None:
        self._bandwidth, self._down, self._asleep = bandwidth, down, asleep
        self._on_air: dict[int, Frame] = {}
        # Per node: how many frames it can hear, the one that it is locked on, the damage done
        # to that frame (minus the log of its chance to survive), and when that was last added up.
        self._audible = [0] * nodes
        self._locked: list[Frame | None] = [None] * nodes
        self._damage = [0.0] * nodes
        self._assessed_ns = [0] * nodes
        # Per node: when the last frame that it can hear ends, and when it is listening again.
        self._quiet_ns = [0] * nodes
        self.listening_ns = [0] * nodes
        self._transmit_ns = [0] * nodes
        self._receive_ns = [0] * nodes

    def begin(self, frame: Frame) -> None:
        self._on_air[frame.sender] = frame
        audible, locked, quiet_ns, down = self._audible, self._locked, self._quiet_ns, self._down
        now_ns, end_ns, missed, asleep = frame.start_ns, frame.end_ns, frame.missed, self._asleep
        for node in frame.audience:
            if locked[node] is not None:
                self._assess(node, now_ns)
                missed[node] = "collision"
            elif node in down:
                missed[node] = "crash"
            elif asleep and node in asleep:
                missed[node] = "asleep"
            elif now_ns < self.listening_ns[node]:
                missed[node] = "half-duplex"
            else:
                locked[node] = frame
                self._damage[node] = 0.0
                self._assessed_ns[node] = now_ns
            audible[node] += 1
            if quiet_ns[node] < end_ns:
                quiet_ns[node] = end_ns

    def end(self, sender: int, now_ns: int) -> Frame:
        frame, audible, locked = self._on_air.pop(sender), self._audible, self._locked
        airtime_ns = now_ns - frame.start_ns
        self._transmit_ns[sender] += airtime_ns
        for node in frame.audience:
            if audible[node] > 1 and locked[node] is not None:
                self._assess(node, now_ns)
            audible[node] -= 1
            if locked[node] is frame:
                locked[node] = None
                self._receive_ns[node] += airtime_ns
        return frame

    def harm(self, node: int) -> tuple[float, str]:
        """The damage to the frame that a node has just received, and what to call its loss."""
        return self._damage[node], "collision"

    def was_clear(self, node: int, since_ns: int) -> bool:
        return self._quiet_ns[node] <= since_ns

    def lap(self) -> tuple[Ints, Ints]:
        """For how long each node has transmitted and received, since the last lap."""
        times_ns = np.array(self._transmit_ns), np.array(self._receive_ns)
        self._transmit_ns, self._receive_ns = [0] * len(self._locked), [0] * len(self._locked)
        return times_ns

    def break_off(self, sender: int, now_ns: int) -> bool:
        """End a node's frame before its time. False if it has none on the air."""
        if sender not in self._on_air:
            return False
        for node in self.end(sender, now_ns).audience:
            others = self._on_air.values() if self._audible[node] else ()
            ends_ns = (frame.end_ns for frame in others if node in frame.audience)
            self._quiet_ns[node] = max(ends_ns, default=now_ns)
        return True

    def deafen(self, node: int, now_ns: int, until_ns: int, cause: str) -> None:
        """The node loses the frame that it is locked on, and listens again at `until_ns`."""
        self.listening_ns[node] = until_ns
        if (frame := self._locked[node]) is not None:
            self._receive_ns[node] += now_ns - frame.start_ns
            frame.missed[node] = cause
            self._locked[node] = None

    def _assess(self, node: int, now_ns: int) -> None:
        """Add up the damage to a node's frame, before the number of interferers changes."""
        if self._audible[node] > 1:
            bits = (now_ns - self._assessed_ns[node]) * self._bandwidth / 1e9
            self._damage[node] += bits * damage_among(self._audible[node] - 1)
        self._assessed_ns[node] = now_ns
