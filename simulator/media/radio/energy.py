"""A radio's energy: its chip, its battery, and the upkeep of its network."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field, model_validator

from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.settings import Probability, Settings
from aggsim.simulator.media.medium import TimeTree, Upkeep

# The preamble, the start of the frame and its length. Every size here includes them.
PHY_BYTES = 6
# A receiver listens for this long in a cell, as its clock may be off by half of it either way.
GUARD_S = 2.2e-3
# TSCH's enhanced acknowledgment, and how long after the frame it begins.
ENHANCED_ACK_BYTES, ACK_DELAY_S = PHY_BYTES + 15, 1e-3
# The rate at which the chips' charges were measured, in bits a second.
_USUAL_RATE = 250_000.0

ChipName = Literal["cc2420", "cc2650", "6tisch"]


class Currents(NamedTuple):
    """A radio's currents in each state, in milliamperes."""

    transmit_ma: float
    receive_ma: float
    idle_ma: float
    sleep_ma: float


class Slots(NamedTuple):
    """The charge of each kind of TSCH slot, in microcoulombs. `answer`: receive and acknowledge."""

    send: float
    send_acknowledged: float
    receive: float
    answer: float
    listen: float

    @classmethod
    def timed(cls, currents: Currents, frame_bytes: int, rate: float) -> "Slots":
        """The charges computed from how long the radio transmits, receives and waits in a slot."""
        transmit_ua, receive_ua, idle_ua = (1e3 * current_ma for current_ma in currents[:3])
        frame_s, ack_s = 8 * frame_bytes / rate, 8 * ENHANCED_ACK_BYTES / rate
        send = transmit_ua * frame_s
        receive = idle_ua * GUARD_S / 2 + receive_ua * frame_s
        wait = idle_ua * ACK_DELAY_S
        return cls(
            send=send,
            send_acknowledged=send + wait + receive_ua * ack_s,
            receive=receive,
            answer=receive + wait + transmit_ua * ack_s,
            listen=idle_ua * GUARD_S,
        )


class Chip(NamedTuple):
    """A radio chip: its currents, and the charge that a TSCH slot takes on it."""

    currents: Currents
    # The slots' published charges, if there are any: for an empty frame, and for each byte.
    measured: tuple[Slots, Slots] | None = None
    # False for charges that stand for a slot whatever happens in it, and so have no timing.
    is_timed: bool = True

    def slots(self, currents: Currents, frame_bytes: int, rate: float) -> Slots:
        """The slots' charges for a frame, at these currents and this bit rate.

        A measured charge is scaled by the ratio of two computed ones: with these values, and with
        the chip's own.
        """
        own = Slots.timed(currents, frame_bytes, rate if self.is_timed else _USUAL_RATE)
        if self.measured is None:
            return own
        stock = Slots.timed(self.currents, frame_bytes, _USUAL_RATE)
        count = max(0, frame_bytes - PHY_BYTES)
        kinds = zip(*self.measured, own, stock, strict=True)
        return Slots(*((base + count * each) * (now / then) for base, each, now, then in kinds))


CHIPS: dict[ChipName, Chip] = {
    # It draws as much while it listens as while it receives.
    "cc2420": Chip(Currents(17.4, 18.8, 18.8, 0.02)),
    # As TSCH-Sim's authors measured it. It transmits at the current that its 0.399 uC a byte take.
    "cc2650": Chip(
        Currents(12.5, 7.0, 7.0, 0.016),
        (Slots(13.67, 36.55, 21.82, 38.34, 21.82), Slots(0.399, 0.345, 0.259, 0.244, 0)),
    ),
    # The 6TiSCH simulator's charges, with the currents that give them for a full frame.
    "6tisch": Chip(
        Currents(11.6, 4.6, 2.9, 0.02),
        (Slots(49.5, 54.5, 22.6, 32.6, 6.4), Slots(0, 0, 0, 0, 0)),
        is_timed=False,
    ),
}


Current = Annotated[float, Field(ge=0, le=1e6)]

_HOURS_A_YEAR = 365 * 24


class EnergySettings(Settings):
    """The `[network.energy]` table: a node's chip and its battery."""

    chip: ChipName = "cc2420"
    volts: Annotated[float, Field(gt=0)] = 3.0
    # A current that is left out is the chip's.
    transmit_ma: Current = 0.0
    receive_ma: Current = 0.0
    idle_ma: Current = 0.0
    sleep_ma: Current = 0.0
    # Two AA cells, and the share of that which they lose in a year on their own.
    battery_mah: Annotated[float, Field(gt=0)] = 2200.0
    self_discharge: Probability = 0.025
    sink_on_mains: bool = True

    @model_validator(mode="before")
    @classmethod
    def _with_the_chips_currents(cls, table: Any) -> Any:
        return currents_of(table) | table if isinstance(table, dict) else table

    @property
    def currents(self) -> Currents:
        return Currents(self.transmit_ma, self.receive_ma, self.idle_ma, self.sleep_ma)

    @property
    def self_discharge_ua(self) -> float:
        return 1e3 * self.battery_mah * self.self_discharge / _HOURS_A_YEAR

    def slots(self, frame_bytes: int, rate: float) -> Slots:
        return CHIPS[self.chip].slots(self.currents, frame_bytes, rate)

    def joules(self, up_ns: Ints, transmit_ns: Ints, receive_ns: Ints, sleep_ns: Ints) -> Floats:
        """[nodes, 4]: the energy of transmitting, receiving, listening idly and sleeping."""
        idle_ns = np.maximum(up_ns - transmit_ns - receive_ns - sleep_ns, 0)
        seconds = np.column_stack([transmit_ns, receive_ns, idle_ns, sleep_ns]) / 1e9
        return seconds * self.currents * self.volts / 1e3

    def upkeep_j(self, upkeep: Upkeep | None, up_ns: Ints, asleep_ns: Ints, naps: Ints) -> Floats:
        if upkeep is None:
            return np.zeros(len(up_ns))
        return upkeep.charges_uc(up_ns, asleep_ns, naps) * self.volts / 1e6

    def lifetime_days(self, current_ua: float) -> float | None:
        """How long the battery lasts at a mean current. None if the current is zero."""
        return 1e3 * self.battery_mah / current_ua / 24 if current_ua else None


def currents_of(table: dict[str, Any]) -> dict[str, float]:
    """The currents of the chip that an energy table names, by key. Empty for an unknown chip."""
    name = table.get("chip", EnergySettings.model_fields["chip"].default)
    return CHIPS[name].currents._asdict() if name in [*CHIPS] else {}


# The traffic that keeps a network formed and its clocks in step, counted in closed form.
#
# None of it is simulated: it costs charge, but never delays or destroys a message. Each node sets
# its clock by its parent in a tree, and sends it a keep-alive after too long a silence.

# Two clocks that drift by 40 ppm each are half a guard time apart after 13.75 s. So a node that
# sleeps is put back in step this often, as in Contiki-NG.
_LONGEST_SLEEP_S = 12.5
# The payload of a beacon or a route report. A keep-alive has none.
_PAYLOAD_BYTES = 35
# A unicast is repeated until it is acknowledged, but sent no more often than this.
_MOST_ATTEMPTS = 8

# Maps a frame's payload in bytes to the charges of its slots.
Charges = Callable[[int], Slots]


class TschStack(NamedTuple):
    """The upkeep traffic of a TSCH stack at every node, whatever the application sends."""

    # The share of slots that are standing cells to listen in, and more for each child.
    cells: float
    cells_for_a_child: float
    # Beacons and routing broadcasts that a node sends, and hears, in a second.
    sent: float
    heard: float
    # The route reports that it makes in a second, which are relayed up to the root.
    reports: float
    # After this long without word from its parent, it sends a keep-alive.
    silence_s: float


STACKS = {
    # A slotframe of 101 slots, with a shared cell, an autonomous one, and one for each child.
    "msf": TschStack(2 / 101, 1 / 101, sent=0.1, heard=0.2, reports=1 / 60, silence_s=10),
    # Slotframes of 397, 31 and 17 slots, less the cells that fall together.
    "orchestra": TschStack(0.0915, 0, sent=1 / 14, heard=1 / 14, reports=0, silence_s=60),
}


class _Uplinks:
    """The link from each node to its parent, with the mean `attempts` that a frame takes on it."""

    def __init__(self, tree: TimeTree) -> None:
        self._tree, self.has_parent = tree, tree.parents >= 0
        self.attempts = 1 / np.maximum(tree.there * tree.back, 1 / _MOST_ATTEMPTS)

    def at_parents(self, by_child: Floats | float) -> Floats:
        """For each node, the sum over its children."""
        weights = (by_child * self.has_parent)[self.has_parent]
        sums = np.bincount(self._tree.parents[self.has_parent], weights, len(self.has_parent))
        return sums.astype(float)

    def branches(self) -> Floats:
        """For each node, how many nodes' reports it sends: its own, and its descendants'."""
        sizes, parents = self.has_parent.astype(float), self._tree.parents
        for node in np.argsort(-self._tree.depths).tolist():
            if parents[node] >= 0:
                sizes[parents[node]] += sizes[node]
        return sizes * self.has_parent

    def unicasts(self, counts: Floats) -> tuple[Floats, Floats]:
        """By node, the frames sent and those acknowledged, if each sends its parent `counts`."""
        frames = counts * self.attempts * self.has_parent
        return frames, self.at_parents(frames * self._tree.there)


class StackUpkeep:
    """Upkeep under TSCH: a steady current, from standing cells and the stack's own frames."""

    def __init__(self, stack: TschStack, tree: TimeTree, charges: Charges, slot_s: float) -> None:
        uplinks, full, bare = _Uplinks(tree), charges(_PAYLOAD_BYTES), charges(0)
        children = uplinks.at_parents(1.0)
        heard = stack.heard * (uplinks.has_parent | (children > 0))
        reports = stack.reports * uplinks.branches()
        # The rate at which a node hears from its parent, at random. A tick's messages count once.
        word = stack.sent * tree.back + reports + tree.in_touch / tree.period_s
        word = np.maximum(word, 1e-9)
        keep_alives = word * np.exp(-word * stack.silence_s) / -np.expm1(-word * stack.silence_s)
        reports_sent, reports_answered = uplinks.unicasts(reports)
        keep_alives_sent, keep_alives_answered = uplinks.unicasts(keep_alives)
        cells = (stack.cells + stack.cells_for_a_child * children) / slot_s
        used = stack.sent + heard + reports_answered + keep_alives_answered
        self._currents_ua = (
            bare.listen * np.maximum(cells - used, 0)
            + (full.send * stack.sent + full.receive * heard)
            + (full.send_acknowledged * reports_sent + full.answer * reports_answered)
            + (bare.send_acknowledged * keep_alives_sent + bare.answer * keep_alives_answered)
        )

    def charges_uc(self, up_ns: Ints, asleep_ns: Ints, naps: Ints) -> Floats:
        return self._currents_ua * up_ns / 1e9


class SleepUpkeep:
    """Upkeep under CSMA and TDMA: a sleeping node wakes early, and exchanges keep-alives."""

    def __init__(self, tree: TimeTree, charges: Charges) -> None:
        self._tree, self._uplinks, self._bare = tree, _Uplinks(tree), charges(0)

    def charges_uc(self, up_ns: Ints, asleep_ns: Ints, naps: Ints) -> Floats:
        """Each node's charge. One that stays awake pays none: its listening is counted already."""
        uplinks, bare = self._uplinks, self._bare
        sleeps = np.maximum(naps, 1)  # one may have begun in an earlier tick
        keep_alives = sleeps * np.floor(asleep_ns / 1e9 / sleeps / _LONGEST_SLEEP_S)
        sent, answered = uplinks.unicasts(keep_alives)
        in_vain = uplinks.at_parents(sent) - answered
        as_parent = (bare.answer * answered + bare.listen * in_vain) * (asleep_ns > 0)
        early = naps * bare.listen / 2
        return early + bare.send_acknowledged * sent + as_parent
