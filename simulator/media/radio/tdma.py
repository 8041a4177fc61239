"""TDMA: a node sends one frame in each cycle, at the start of its own slot."""

from typing import TYPE_CHECKING

from aggsim.simulator.clock import WAKE
from aggsim.simulator.media.kinds import TdmaSettings
from aggsim.simulator.media.radio.radio import Radio, Transfer

if TYPE_CHECKING:
    from aggsim.simulator.bus import Bus


class Tdma(Radio):
    def __init__(self, bus: "Bus", settings: TdmaSettings, cycle_ns: int) -> None:
        super().__init__(bus, settings)
        self._slot_ns = settings.slot_ns
        self._cycle_ns = cycle_ns

    def _contend(self, transfer: Transfer) -> None:
        sender, clock = transfer.packet.sender, self.bus.clock
        ready_ns = max(clock.now_ns, self._listening_ns[sender])
        wait_ns = (self.bus.network.slots[sender] * self._slot_ns - ready_ns) % self._cycle_ns
        clock.call(ready_ns + wait_ns - clock.now_ns, WAKE, self._slot_begins, transfer)

    def _slot_begins(self, transfer: Transfer) -> None:
        if not transfer.abandoned:
            self._turn_to_transmit(transfer, 0)
            self._begin(transfer)
