"""A channel with path loss. Every frame reaches every node, as strongly as distance allows.

A listening receiver locks on a frame that is strong enough as it begins, whoever sent it. Of frames
that begin in the same instant, it tries only the strongest. The frame survives by the bit error
rate at its ratio to noise and interference, as that ratio changes.
"""

from collections.abc import Collection

import numpy as np

from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.media.radio.channel import Frame
from aggsim.simulator.media.radio.path_loss import LOCKS_AT, Powers, damage_per_bit

_FREE = -1


class RangedChannel:
    def __init__(
        self,
        nodes: int,
        bandwidth: float,
        down: Collection[int],
        asleep: Collection[int],
        powers: Powers,
    ) -> None:
        self._bandwidth, self._powers = bandwidth, powers
        self._down, self._asleep = down, asleep
        # By sender: its frame, and the power of that at each node.
        self._on_air: dict[int, tuple[Frame, Floats]] = {}
        self._assessed_ns = 0
        # Per node: all the power that it gets; the sender that it is locked on, that frame's
        # power, its damage, and whether interference has outweighed the noise; when it last
        # found the channel busy, and when it is listening again.
        self._power, self._signal, self._damage = np.zeros((3, nodes))
        self._locked, self._disturbed = np.full(nodes, _FREE), np.zeros(nodes, bool)
        self._busy_ns, self._listening_ns = np.zeros((2, nodes), np.int64)
        # The same, read and written as plain integers.
        self.listening_ns = self._listening_ns.data
        # When frames last began. Per node, the strongest of those that it was free for: its
        # sender and its power.
        self._begun_ns = -1
        self._candidate, self._candidate_power = np.full(nodes, _FREE), np.zeros(nodes)
        self._transmit_ns, self._receive_ns = np.zeros((2, nodes), np.int64)

    def begin(self, frame: Frame) -> None:
        sender, now_ns, noise = frame.sender, frame.start_ns, self._powers.noise
        self._assess(now_ns)
        arriving = self._powers.around(sender)
        self._on_air[sender] = frame, arriving
        self._power += arriving
        if now_ns > self._begun_ns:
            self._begun_ns = now_ns
            self._candidate_power.fill(0)
        # A node that locked in this very instant is still free to choose.
        free = (self._locked == _FREE) | (self._candidate_power > 0)
        free &= self._listening_ns <= now_ns
        if self._down or self._asleep:
            free[[*self._down, *self._asleep]] = False
        stronger = free & (arriving > self._candidate_power)
        self._candidate[stronger], self._candidate_power[stronger] = sender, arriving[stronger]
        (choosing,) = free.nonzero()
        signals = self._candidate_power[choosing]
        locks = signals > LOCKS_AT * (noise + np.maximum(self._power[choosing] - signals, 0))
        self._locked[choosing] = np.where(locks, self._candidate[choosing], _FREE)
        self._signal[choosing], self._damage[choosing], self._disturbed[choosing] = (
            signals,
            0,
            False,
        )
        for node in frame.audience:
            if node in self._down or node in self._asleep:
                frame.missed[node] = "crash" if node in self._down else "asleep"
            elif now_ns < self.listening_ns[node]:
                frame.missed[node] = "half-duplex"

    def end(self, sender: int, now_ns: int) -> Frame:
        self._assess(now_ns)
        frame, arriving = self._on_air.pop(sender)
        for node in frame.audience:
            if self._locked.item(node) != sender:
                in_range = arriving[node] > LOCKS_AT * self._powers.noise
                frame.missed.setdefault(node, "collision" if in_range else "weak")
            elif damage := self._damage.item(node):
                frame.harms[node] = damage, "collision" if self._disturbed[node] else "weak"
        if frame.start_ns == now_ns:  # it breaks off as it begins, and can be chosen no more
            self._candidate_power[self._candidate == sender] = 0
        # Added up anew, as subtracting a strong frame would leave rounding in place of a weak one.
        self._power.fill(0)
        for _, power in self._on_air.values():
            self._power += power
        (receiving,) = (self._locked == sender).nonzero()
        self._locked[receiving] = _FREE
        self._receive_ns[receiving] += now_ns - frame.start_ns
        self._transmit_ns[sender] += now_ns - frame.start_ns
        return frame

    def break_off(self, sender: int, now_ns: int) -> bool:
        return sender in self._on_air and bool(self.end(sender, now_ns))

    def deafen(self, node: int, now_ns: int, until_ns: int, cause: str) -> None:
        """The node loses the frame that it is locked on, and listens again at `until_ns`."""
        self.listening_ns[node] = until_ns
        if now_ns == self._begun_ns:  # which frame it had locked on by now is a matter of order
            for frame, _ in self._on_air.values():
                if frame.start_ns == now_ns and node in frame.audience:
                    frame.missed.setdefault(node, cause)
        if self._locked[node] != _FREE:
            frame, _ = self._on_air[self._locked.item(node)]
            self._receive_ns[node] += now_ns - frame.start_ns
            frame.missed[node], self._locked[node] = cause, _FREE

    def was_clear(self, node: int, since_ns: int) -> bool:
        """A receiver that is locked on a frame finds the channel busy, however weak that is."""
        is_busy = self._locked[node] != _FREE or self._power[node] >= self._powers.busy
        return not is_busy and self._busy_ns[node] <= since_ns

    def lap(self) -> tuple[Ints, Ints]:
        times_ns = self._transmit_ns, self._receive_ns
        self._transmit_ns, self._receive_ns = np.zeros_like(times_ns)
        return times_ns

    def _assess(self, now_ns: int) -> None:
        """Account for the time since the last change, before the next."""
        if self._on_air and now_ns > self._assessed_ns:
            is_locked, noise = self._locked != _FREE, self._powers.noise
            (held,) = is_locked.nonzero()
            signals = self._signal[held]
            others = np.maximum(self._power[held] - signals, 0)
            bits = (now_ns - self._assessed_ns) * self._bandwidth / 1e9
            self._damage[held] += bits * damage_per_bit(signals / (noise + others))
            self._disturbed[held] |= others > noise
            self._busy_ns[is_locked | (self._power >= self._powers.busy)] = now_ns
        self._assessed_ns = now_ns
