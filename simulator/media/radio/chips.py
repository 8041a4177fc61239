"""Radio chips: their currents, and the charge that a TSCH slot takes on each."""

from typing import Literal, NamedTuple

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
    transmit_ma: float
    receive_ma: float
    idle_ma: float
    sleep_ma: float


class Slots(NamedTuple):
    """Microcoulombs for each kind of slot. To `answer` is to receive and acknowledge."""

    send: float
    send_acknowledged: float
    receive: float
    answer: float
    listen: float

    @classmethod
    def timed(cls, currents: Currents, frame_bytes: int, rate: float) -> "Slots":
        """From how long the radio transmits, receives and waits in each."""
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
    currents: Currents
    # Where its slots' charges are published: those of an empty frame, and for each byte more.
    measured: tuple[Slots, Slots] | None = None
    # False for charges that stand for a slot whatever happens in it, and so have no timing.
    is_timed: bool = True

    def slots(self, currents: Currents, frame_bytes: int, rate: float) -> Slots:
        """Other currents or another rate change a measured charge as they change the timed one."""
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
