"""TDMA: a node sends one frame in each cycle, at the start of its own slot."""

from typing import Literal, Self

from pydantic import model_validator

from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import PositiveDuration, to_ns
from aggsim.simulator.clock import WAKE
from aggsim.simulator.links import LinkModel
from aggsim.simulator.media.medium import Medium, NetworkView, Port
from aggsim.simulator.media.radio.cells import two_hop_coloring
from aggsim.simulator.media.radio.radio import Radio, Transfer
from aggsim.simulator.media.radio.settings import RadioSettings
from aggsim.simulator.topology import Topology


class TdmaSettings(RadioSettings):
    """The keys of `mac = "tdma"`."""

    mac: Literal["tdma"] = "tdma"
    slot: PositiveDuration | None = None
    upkeep: Literal["keep-alives", "none"] = "keep-alives"

    def open(self, port: Port) -> Medium:
        return Radio(port, self, Tdma(port, self))

    def check_round(self, topology: Topology, duration_s: float, key: str) -> None:
        if duration_s < (cycle_s := self.cycle_ns(topology) / 1e9) - 0.5e-9:
            raise InputError(
                f"{key}: {duration_s * 1e3:g} ms is shorter than one cycle of TDMA slots, "
                f"{cycle_s * 1e3:g} ms, so some nodes would never be heard in time"
            )

    def turn_s(self, topology: Topology, links: LinkModel, size: int) -> float:
        return self.fragments(size) * self.cycle_ns(topology) / 1e9

    def round_s(self, site: NetworkView, size: int, messages: int) -> float:
        """A cycle for each frame, as a node may just have missed its slot, and then one slot."""
        return messages * self.turn_s(site.topology, site.links, size) + self.slot_ns / 1e9

    def cycle_ns(self, topology: Topology) -> int:
        return (max(two_hop_coloring(topology)) + 1) * self.slot_ns

    @property
    def slot_ns(self) -> int:
        return self._shortest_slot_ns if self.slot is None else to_ns(self.slot)

    @property
    def _shortest_slot_ns(self) -> int:
        return self.airtime_ns(self.max_payload) + to_ns(self.turnaround)

    @model_validator(mode="after")
    def _frames_fit(self) -> Self:
        if self.slot_ns < self._shortest_slot_ns:
            raise ValueError(
                f"a slot must hold a full frame and a turnaround, {self._shortest_slot_ns / 1e6:g} "
                "ms; lengthen slot or lower max_payload"
            )
        return self


class Tdma:
    """The MAC that waits for its own slot."""

    waiting = "waiting for its slot"

    def __init__(self, port: Port, settings: TdmaSettings) -> None:
        self._clock, self._slots = port.clock, two_hop_coloring(port.topology)
        self._slot_ns, self._cycle_ns = settings.slot_ns, settings.cycle_ns(port.topology)

    def contend(self, radio: Radio, transfer: Transfer) -> None:
        sender, now_ns = transfer.packet.sender, self._clock.now_ns
        ready_ns = max(now_ns, radio.listening_ns[sender])
        start_ns = own_slot_ns(ready_ns, self._slots[sender] * self._slot_ns, self._cycle_ns)
        self._clock.call(start_ns - now_ns, WAKE, _slot_begins, radio, transfer)


def own_slot_ns(ready_ns: int, offset_ns: int, cycle_ns: int) -> int:
    """When a node's next slot begins, which is `offset_ns` into each cycle."""
    return ready_ns + (offset_ns - ready_ns) % cycle_ns


def _slot_begins(radio: Radio, transfer: Transfer) -> None:
    if not transfer.abandoned:
        radio.turn_to_transmit(transfer, 0)
        radio.begin(transfer)
