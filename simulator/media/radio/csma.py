"""Unslotted CSMA/CA, as in IEEE 802.15.4: back off, check the channel, and send if it is clear."""

from typing import TYPE_CHECKING

from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.clock import DELIVERY, WAKE
from aggsim.simulator.media.kinds import CsmaSettings
from aggsim.simulator.media.radio.radio import Radio, Transfer

if TYPE_CHECKING:
    from aggsim.simulator.bus import Bus


class Csma(Radio):
    def __init__(self, bus: "Bus", settings: CsmaSettings) -> None:
        super().__init__(bus, settings)
        self._csma = settings
        self._unit_ns = to_ns(settings.backoff_unit)
        self._check_ns = to_ns(settings.channel_check)

    def _contend(self, transfer: Transfer, backoffs: int = 0) -> None:
        bus, packet = self.bus, transfer.packet
        exponent = min(self._csma.min_exponent + backoffs, self._csma.max_exponent)
        purpose = f"backoff {transfer.fragment} {backoffs}"
        units = int(bus.draws.one(purpose, packet.sender, packet.tag, transfer.nth) * 2**exponent)
        ready_ns = max(0, self._listening_ns[packet.sender] - bus.clock.now_ns)
        delay_ns = ready_ns + units * self._unit_ns + self._check_ns
        # Before any frame that begins just as the check ends, which the check cannot have heard.
        bus.clock.call(delay_ns, DELIVERY, self._checked, transfer, backoffs)

    def _checked(self, transfer: Transfer, backoffs: int) -> None:
        if transfer.abandoned:
            return
        clock = self.bus.clock
        if self._quiet_ns[transfer.packet.sender] <= clock.now_ns - self._check_ns:
            self._turn_to_transmit(transfer, self._turnaround_ns)
            clock.call(self._turnaround_ns, WAKE, self._begin, transfer)
        elif backoffs < self._csma.max_backoffs:
            self._contend(transfer, backoffs + 1)
        else:
            self._give_up(transfer)
