"""The shared radio channel: locking, interference and bit errors. Compiled, for both engines.

A listening radio locks on a frame that is strong enough as it begins, whoever sent it. Of frames
that begin in the same instant it tries only the strongest, and it misses those that begin later.
The frame's bits fail at the error rate for its signal to interference and noise ratio (SINR), as
that ratio changes. A frame's "damage" is minus the log of its chance to survive.

With path loss, every frame reaches every node, as strongly as distance allows. Without, it reaches
just its sender's neighbors, all with a power of 1, and there is no noise.
"""

import math
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from aggsim.simulator.base import records
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.compiling import compiler, inlined, inner, typed_like
from aggsim.simulator.base.records import Record, Table
from aggsim.simulator.draws import mix, uniform
from aggsim.simulator.media.radio.path_loss import LOCKS_AT, Powers, bit_error_rate, damage_per_bit
from aggsim.simulator.topology import Topology

# Why a message is lost on a radio. Compiled code knows each by its number.
CAUSES = (
    *("", "collision", "weak", "half-duplex", "asleep", "crash"),
    *("loss", "channel-access", "no-cell"),
)
NO_CAUSE, COLLISION, WEAK, HALF_DUPLEX, ASLEEP, CRASH, LOSS, CHANNEL_ACCESS, NO_CELL = range(9)

NOBODY = -1
# Above this ratio to noise and interference, fewer than one bit in 10^18 is wrong.
_FLAWLESS = 4.3
# In place of a sender's power at each node, where there is no path loss.
EQUAL_POWERS = np.zeros(0)

compiled = compiler(mix, uniform, bit_error_rate, damage_per_bit, records)


class Transceiver(Record):
    """One node's radio."""

    is_down: bool
    is_asleep: bool
    # When it can listen again, after transmitting and turning around.
    listening_ns: int

    # The total received power, and the rounding error of that sum. See `_add_power`.
    power: float
    rounding: float
    # Until when its damage is added up, and until when it last found the channel busy.
    assessed_ns: int
    busy_ns: int

    # When it last chose among beginning frames, the strongest one's sender, and that one's power.
    chosen_ns: int = -1
    chosen: int = NOBODY
    signal: float
    # Whether it is locked on that frame, and whether it is among that frame's receptions.
    is_locked: bool
    is_audience: bool
    # That frame's damage so far, and whether interference has outweighed the noise.
    damage: float
    is_disturbed: bool

    # Its own frame: since when it is on the air, and where its receptions stand in their table.
    is_sending: bool
    start_ns: int
    first: int
    stop: int

    transmit_ns: int
    receive_ns: int


class Reception(Record):
    """What becomes of a sender's latest frame at one of its neighbors."""

    node: int
    link: int
    # Once the frame has ended, its chance to be received. And why it is lost, if it is or may be.
    chance: float
    cause: int


class Levels(NamedTuple):
    """The thresholds of a channel, in milliwatts. The defaults are for equal powers."""

    has_path_loss: bool = False
    noise: float = 0.0
    busy: float = 0.5
    # The SINR above which a radio locks on a frame.
    locks_at: float = 0.0

    @classmethod
    def of(cls, powers: Powers | None) -> "Levels":
        return cls() if powers is None else cls(True, powers.noise, powers.busy, LOCKS_AT)


class Air(NamedTuple):
    """The whole state of a channel."""

    radios: Table[Transceiver]
    receptions: Table[Reception]
    levels: Levels
    bandwidth: float

    @classmethod
    def quiet(cls, topology: Topology, powers: Powers | None, bandwidth: float) -> "Air":
        stops, order = np.cumsum(topology.out_degrees), topology.by_sender
        return cls(
            Transceiver.table(topology.nodes, first=stops - topology.out_degrees, stop=stops),
            Reception.table(len(order), node=topology.receivers[order], link=topology.links[order]),
            Levels.of(powers),
            float(bandwidth),
        )

    def lap(self) -> tuple[Ints, Ints]:
        """Each node's time spent transmitting and receiving since the last call."""
        transmit_ns, receive_ns = self.radios["transmit_ns"], self.radios["receive_ns"]
        times_ns = transmit_ns.copy(), receive_ns.copy()
        transmit_ns[:] = receive_ns[:] = 0
        return times_ns


@inner
def begin(air: Air, sender: int, now_ns: int, powers: Floats) -> None:
    """Put a sender's frame on the air. `powers` is its power at each node, or `EQUAL_POWERS`."""
    own = air.radios[sender]
    own.is_sending, own.start_ns = True, now_ns
    for node, power in enumerate(powers):
        _reach(air, air.radios[node], sender, power, now_ns)
    for reception in air.receptions[own.first : own.stop]:
        radio = air.radios[reception.node]
        if not air.levels.has_path_loss:
            _reach(air, radio, sender, 1.0, now_ns)
        radio.is_audience |= radio.chosen == sender
        reception.cause = _deafness(radio, now_ns)


@inner
def end(air: Air, sender: int, now_ns: int, powers: Floats) -> bool:
    """End a sender's frame, and set each reception's chance. Returns whether any is below 1."""
    own, levels, is_harmed = air.radios[sender], air.levels, False
    own.is_sending = False
    own.transmit_ns += now_ns - own.start_ns
    for reception in air.receptions[own.first : own.stop]:
        radio = air.radios[reception.node]
        power = powers[reception.node] if levels.has_path_loss else 1.0
        _assess(air, radio, now_ns)
        if reception.cause:
            reception.chance = 0.0
        elif radio.is_locked and radio.chosen == sender:
            reception.chance = math.exp(-radio.damage) if radio.damage else 1.0
            if reception.chance < 1:
                reception.cause = COLLISION if radio.is_disturbed else WEAK
        else:
            reception.chance = 0.0
            reception.cause = COLLISION if power > levels.locks_at * levels.noise else WEAK
        is_harmed |= reception.chance < 1
        if not levels.has_path_loss:
            _leave(air, radio, sender, 1.0, now_ns)
    for node, power in enumerate(powers):
        _leave(air, air.radios[node], sender, power, now_ns)
    return is_harmed


@inner
def settle(air: Air, sender: int, key: np.uint64) -> bool:
    """Draw which receptions of a frame that has ended succeed. Returns whether any has failed.

    Only those that fail keep their cause.
    """
    own, has_failed = air.radios[sender], False
    for reception in air.receptions[own.first : own.stop]:
        if uniform(key, np.uint64(reception.link)) < reception.chance:
            reception.cause = NO_CAUSE
        else:
            has_failed = True
    return has_failed


@inner
def deafen(air: Air, node: int, now_ns: int, until_ns: int, cause: int) -> None:
    """Stop a node from listening until `until_ns`. It loses any frame that it is locked on."""
    radio = air.radios[node]
    radio.listening_ns = until_ns
    if air.levels.has_path_loss and radio.assessed_ns == now_ns:
        # Of the frames that begin in this instant, which it has locked on is a matter of order.
        for other in air.radios:
            if other.is_sending and other.start_ns == now_ns:
                _miss(air, other, node, cause)
    if radio.is_locked:
        _miss(air, air.radios[radio.chosen], node, cause)
        _unlock(radio, now_ns)


@inner
def was_clear(air: Air, node: int, since_ns: int) -> bool:
    """The channel check: whether a node has found the channel clear from `since_ns` until now."""
    radio = air.radios[node]
    return radio.busy_ns <= since_ns and not _is_busy(air, radio)


@inner
def overlapped(
    levels: Levels, signal: float, others: float, loudest: float, bits: int
) -> tuple[float, int]:
    """A frame's chance to survive a TSCH slot, and the cause if it does not.

    Other frames overlap it from start to end. `others` is the sum of their powers, and `loudest`
    the greatest.
    """
    cause = COLLISION if others > levels.noise else WEAK
    if signal < loudest or not _locks(levels, signal, others):
        return 0.0, cause
    return math.exp(-_damage(levels, signal, others, bits)), cause


@inlined
def _reach(air: Air, radio: Transceiver, sender: int, power: float, now_ns: int) -> None:
    """Add a beginning frame's power at one radio, which may lock on it."""
    _assess(air, radio, now_ns)
    _add_power(radio, power)
    # One that locked in this very instant is still free to choose.
    is_choosing = radio.chosen_ns == now_ns
    if (radio.is_locked and not is_choosing) or _deafness(radio, now_ns):
        return
    if not is_choosing or power > radio.signal:
        radio.chosen_ns, radio.chosen, radio.signal = now_ns, sender, power
        radio.damage, radio.is_disturbed, radio.is_audience = 0.0, False, False
    radio.is_locked = _locks(air.levels, radio.signal, _interference(radio))


@inlined
def _leave(air: Air, radio: Transceiver, sender: int, power: float, now_ns: int) -> None:
    """Remove an ending frame's power at one radio, and release any lock on it."""
    _assess(air, radio, now_ns)
    _add_power(radio, -power)
    if radio.chosen == sender:
        radio.signal = 0.0  # if it broke off as it began, it can be chosen no more
        if radio.is_locked:
            _unlock(radio, now_ns)


@inlined
def _assess(air: Air, radio: Transceiver, now_ns: int) -> None:
    """Update a radio's damage and busy time for the interval since its power last changed."""
    if now_ns > radio.assessed_ns and _is_busy(air, radio):
        radio.busy_ns = now_ns
        if radio.is_locked and radio.is_audience:
            bits, others = (now_ns - radio.assessed_ns) * air.bandwidth / 1e9, _interference(radio)
            radio.damage += _damage(air.levels, radio.signal, others, bits)
            radio.is_disturbed |= others > air.levels.noise
    radio.assessed_ns = now_ns


@inlined
def _add_power(radio: Transceiver, power: float) -> None:
    """Add to a radio's power by Knuth's two-sum, or rounding would drown out weak frames."""
    total = radio.power + power
    added = total - radio.power
    radio.rounding += (radio.power - (total - added)) + (power - added)
    radio.power = total


@inlined
def _interference(radio: Transceiver) -> float:
    return max(radio.power - radio.signal + radio.rounding, 0.0)


@inlined
def _is_busy(air: Air, radio: Transceiver) -> bool:
    """Whether a radio finds the channel busy: by power, or by a lock on any frame, however weak."""
    return radio.is_locked or radio.power + radio.rounding >= air.levels.busy


@inlined
def _locks(levels: Levels, signal: float, others: float) -> bool:
    return signal > levels.locks_at * (levels.noise + others)


@inlined
def _damage(levels: Levels, signal: float, others: float, bits: float) -> float:
    """Minus the log of the chance that all `bits` survive."""
    if signal > _FLAWLESS * (levels.noise + others):
        return 0.0
    return bits * damage_per_bit(signal / (levels.noise + others))


@inlined
def _deafness(radio: Transceiver, now_ns: int) -> int:
    """Why a radio is not listening, or `NO_CAUSE` if it is."""
    if radio.is_down:
        return CRASH
    if radio.is_asleep:
        return ASLEEP
    return HALF_DUPLEX if now_ns < radio.listening_ns else NO_CAUSE


@inlined
def _unlock(radio: Transceiver, now_ns: int) -> None:
    radio.is_locked = False
    radio.receive_ns += now_ns - radio.chosen_ns


@inner
def _miss(air: Air, sender: Transceiver, node: int, cause: int) -> None:
    for reception in air.receptions[sender.first : sender.stop]:
        if reception.node == node and not reception.cause:
            reception.cause = cause


class Channel:
    """The channel as the agents' radios call it, from Python."""

    def __init__(self, topology: Topology, powers: Powers | None, bandwidth: float) -> None:
        self._air, self.powers = Air.quiet(topology, powers, bandwidth), powers
        self._begin, self._end, self._settle, self._deafen, self._was_clear = _kernels()
        # By sender, for the frames on the air. Their nodes may move before they end.
        self._on_air: dict[int, Floats] = {}
        # By node, read and written as plain values.
        self.listening_ns, self.is_down, self.is_asleep, self._first, self._stop = (
            self._air.radios[name].data
            for name in ("listening_ns", "is_down", "is_asleep", "first", "stop")
        )
        self._causes, self.lap = self._air.receptions["cause"].data, self._air.lap

    def aim(self, sender: int, audience: dict[int, int]) -> None:
        """Set the neighbors that a sender's next frame reaches, where nodes move."""
        radios = self._air.radios
        if len(audience) * len(radios) > len(self._air.receptions):
            self._widen(2 * len(audience))
        first = self._first[sender]
        self._stop[sender] = first + len(audience)
        own = self._air.receptions[first : first + len(audience)]
        own["node"][:], own["link"][:] = [*audience], [*audience.values()]

    def _widen(self, width: int) -> None:
        """Make room for `width` receptions for each sender."""
        radios, old = self._air.radios, np.asarray(self._air.receptions)
        receptions = Reception.table(len(radios) * width)
        rows = np.asarray(receptions).reshape(len(radios), width)
        rows[:, : len(old) // len(radios)] = old.reshape(len(radios), -1)
        firsts = np.arange(len(radios)) * width
        radios["stop"][:] += firsts - radios["first"]
        radios["first"][:] = firsts
        self._air = self._air._replace(receptions=receptions)
        self._causes = receptions["cause"].data

    def begin(self, sender: int, now_ns: int) -> None:
        powers = EQUAL_POWERS if self.powers is None else self.powers.around(sender)
        self._on_air[sender] = powers
        self._begin(self._air, sender, now_ns, powers)

    def end(self, sender: int, now_ns: int) -> bool:
        """End a sender's frame. Returns whether any neighbor may have missed it."""
        return self._end(self._air, sender, now_ns, self._on_air.pop(sender))

    def losses(self, sender: int, audience: Iterable[int], key: int) -> dict[int, str]:
        """Draw which neighbors missed a sender's last frame. Returns the cause by node."""
        if not self._settle(self._air, sender, key):
            return {}
        causes = self._causes[self._first[sender] : self._stop[sender]]
        return {node: CAUSES[cause] for node, cause in zip(audience, causes, strict=True) if cause}

    def break_off(self, sender: int, now_ns: int) -> bool:
        """End a node's frame before its time. False if it has none on the air."""
        if was_sending := sender in self._on_air:
            self.end(sender, now_ns)
        return was_sending

    def deafen(self, node: int, now_ns: int, until_ns: int, cause: str) -> None:
        self._deafen(self._air, node, now_ns, until_ns, CAUSES.index(cause))

    def was_clear(self, node: int, since_ns: int) -> bool:
        return self._was_clear(self._air, node, since_ns)


def odds_in_slot(
    levels: Levels, signal: float, others: float, loudest: float, bits: int
) -> tuple[float, str]:
    """`overlapped` for calls from Python: a frame's chance, and the cause of a loss by name."""
    chance, cause = _overlapped()(levels, signal, others, loudest, bits)
    return chance, CAUSES[cause]


@cache
def _overlapped() -> Any:
    return typed_like(compiled(overlapped), Levels(), 0.0, 0.0, 0.0, 0)


@cache
def _kernels() -> tuple[Any, ...]:
    air = Air(Transceiver.table(0), Reception.table(0), Levels(), 1.0)
    return (
        typed_like(compiled(begin), air, 0, 0, EQUAL_POWERS),
        typed_like(compiled(end), air, 0, 0, EQUAL_POWERS),
        typed_like(compiled(settle), air, 0, np.uint64(0)),
        typed_like(compiled(deafen), air, 0, 0, 0, 0),
        typed_like(compiled(was_clear), air, 0, 0),
    )
