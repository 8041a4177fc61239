"""The shared channel, on which frames meet: with equal powers, or with path loss."""

import math
from collections import defaultdict
from collections.abc import Collection, Set
from dataclasses import dataclass
from functools import cache
from itertools import compress
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.special import comb, ndtri

from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.settings import Settings
from aggsim.simulator.draws import Draws

Decibels = Annotated[float, Field(ge=-300, le=300)]

# A receiver locks on a frame that begins with more than this over noise and interference: -5 dB.
LOCKS_AT = 10**-0.5

# So many powers are kept for a sender's next frame: 32 MB.
_MOST_KEPT = 4_000_000

_K = np.arange(2, 17)
_EXPONENTS = 1 / _K - 1
_TERMS = (-1.0) ** _K * comb(16, _K) / 30


class PathLoss(Settings):
    """The `[network.path_loss]` table. The defaults are ns-3's."""

    tx_dbm: Decibels = 0.0
    exponent: Annotated[float, Field(ge=0, le=10)] = 3.0
    reference_db: Decibels = 46.6777
    shadowing_db: Annotated[float, Field(ge=0, le=50)] = 0.0
    noise_dbm: Decibels = -106.99
    busy_dbm: Decibels = -96.58
    # The meters in one unit of the graph's positions, where its file does not say.
    unit_m: Annotated[float, Field(gt=0, le=1e9)] | None = None


class Powers:
    """The power of each node at each other, in milliwatts."""

    def __init__(self, settings: PathLoss, meters: Floats, draws: Draws) -> None:
        self._settings, self._draws = settings, draws
        self.move_to(meters)
        self.noise, self.busy = 10 ** (settings.noise_dbm / 10), 10 ** (settings.busy_dbm / 10)

    def move_to(self, meters: Floats) -> None:
        self._meters = meters
        self._around: dict[int, Floats] = {}

    def around(self, node: int) -> Floats:
        """At each other node. It must not be changed."""
        if (powers := self._around.get(node)) is None:
            powers = self.between(node, np.arange(len(self._meters)))
            powers[node] = 0
            if len(self._around) * len(powers) < _MOST_KEPT:
                self._around[node] = powers
        return powers

    def between(self, node: int | Ints, others: Ints) -> Floats:
        """The same either way. A pair's shadowing never changes."""
        settings, meters = self._settings, self._meters
        distances = np.linalg.norm(meters[others] - meters[node], axis=1).clip(min=1)
        loss_db = settings.reference_db + 10 * settings.exponent * np.log10(distances)
        if settings.shadowing_db:
            pairs = np.minimum(others, node) * len(meters) + np.maximum(others, node)
            loss_db += settings.shadowing_db * ndtri(self._draws.lasting("shadowing", pairs))
        return 10 ** ((settings.tx_dbm - loss_db) / 10)

    def damage_by_noise(self, senders: Ints, receivers: Ints) -> Floats:
        """On each link, `damage_per_bit` of a frame that meets no other. Infinite if none locks."""
        ratios = self.between(senders, receivers) / self.noise
        return np.where(ratios > LOCKS_AT, damage_per_bit(ratios), np.inf)


def damage_per_bit(ratios: Floats) -> Floats:
    """Minus the log of a bit's chance to survive, as `bit_error_rate` has it, for many at once."""
    rates = np.exp(20 * np.multiply.outer(ratios, _EXPONENTS)) @ _TERMS
    return -np.log1p(-rates.clip(0, 0.5))


# One shared channel. A node hears its in-neighbors at equal power, and nobody else at all.
#
# A receiver locks on the first frame that begins while it is listening. That frame survives
# interference by the bit error rate at a signal-to-interference ratio of 1/k, for as long as k
# other frames overlap it. Frames that begin meanwhile are lost to that receiver.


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
    """One transmission on the air."""

    sender: int
    start_ns: int
    end_ns: int
    # The sender's neighbors as it begins, with their links. They may move before it ends.
    audience: dict[int, int]
    # Why a node that can hear it is not receiving it.
    missed: dict[int, str]
    # Where it has been damaged: minus the log of its chance to survive, and what to call its loss.
    harms: dict[int, Harm]


class SharedChannel:
    """A channel on which a node hears its in-neighbors at equal power, and nobody else.

    Most receivers hear one frame at a time, and all of it. The others are called troubled.
    """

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


# A channel with path loss. Every frame reaches every node, as strongly as distance allows.
#
# A listening receiver locks on a frame that is strong enough as it begins, whoever sent it. Of
# frames that begin in the same instant, it tries only the strongest. The frame survives by the bit
# error rate at its ratio to noise and interference, as that ratio changes.

_FREE = -1


class RangedChannel:
    """A channel with path loss, on which every frame reaches every node."""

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
