"""The keys of `[network]` with `mac = "tsch"`, and the timetable that they lead to."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from aggsim.simulator.base.errors import InputError, NoRoomError
from aggsim.simulator.base.settings import PositiveDuration, to_ns
from aggsim.simulator.clock import NEVER
from aggsim.simulator.links.model import LinkModel
from aggsim.simulator.media.demand import Demand, TimeTree
from aggsim.simulator.media.medium import Medium, Port, Site, Upkeep
from aggsim.simulator.media.radio.cells import Cells, cells_for, fitted
from aggsim.simulator.media.radio.chips import ACK_DELAY_S, CHIPS, ENHANCED_ACK_BYTES, GUARD_S
from aggsim.simulator.media.radio.coloring import two_hop_coloring
from aggsim.simulator.media.radio.settings import RadioSettings, Retries
from aggsim.simulator.media.radio.tsch import Tsch
from aggsim.simulator.media.radio.upkeep import STACKS, StackUpkeep
from aggsim.simulator.media.timetable import Timetable
from aggsim.simulator.topology import Topology

# The standard's default order of the channels 11 to 26. Adjacent ones tend to fail together.
_FIRST_CHANNEL, _HOPPING = 11, (5, 6, 12, 7, 15, 4, 14, 11, 8, 0, 1, 2, 13, 3, 9, 10)
_MOST_CHANNELS = 1000
# Under path loss, spare cells are given out as if at least this share of frames were lost.
_INTERFERED = 0.05


class TschSettings(RadioSettings):
    mac: Literal["tsch"] = "tsch"
    acks: bool = True
    max_retries: Retries = 3
    # If set, every node's cell repeats for this long from an inference's start, needed or not.
    active: PositiveDuration | None = None
    timeslot: PositiveDuration = 0.01
    # How many to hop over, or their numbers in order. By default 16, or all that a trace has.
    channels: int | list[int] | None = None
    # The chance that the longest route has cells enough for its repeats. Or `false`.
    delivery_target: Annotated[float, Field(gt=0, lt=1)] | Literal[False] = 0.99
    upkeep: Literal["msf", "orchestra", "none"] = "msf"

    def open(self, port: Port) -> Medium:
        assert port.timetable is not None
        hopping = self.hopping(port.links.measured_channels)
        return Tsch(port, self, port.timetable, [sorted(hopping).index(c) for c in hopping])

    def hopping(self, measured: list[int] | None) -> list[int]:
        if isinstance(self.channels, list):
            if measured is not None and not {*self.channels} <= {*measured}:
                raise InputError(f"network.channels: the trace has only {measured}")
            return self.channels
        count = max(len(_HOPPING), self.channels or 0)
        channels = measured or [*range(_FIRST_CHANNEL, _FIRST_CHANNEL + count)]
        if (self.channels or 0) > len(channels):
            raise InputError(f"network.channels: the trace has only {len(channels)}")
        ordered = [channels[k] for k in _HOPPING if k < len(channels)] + channels[len(_HOPPING) :]
        return ordered[: self.channels]

    def upkeep_on(self, tree: TimeTree) -> Upkeep:
        return StackUpkeep(STACKS[self.upkeep], tree, self.charges, self.timeslot)

    @property
    def slot_ns(self) -> int:
        return to_ns(self.timeslot)

    @property
    def ack_ns(self) -> int:
        if not CHIPS[self.energy.chip].is_timed:
            return super().ack_ns
        return to_ns(8 * ENHANCED_ACK_BYTES / self.bandwidth)

    @property
    def acknowledges(self) -> bool:
        return self.acks

    @property
    def attempts(self) -> int:
        return 1 + self.max_retries

    def turn_s(self, topology: Topology, links: LinkModel, size: int) -> float:
        tries = self.attempts if self.acks and self._loses(links) else 1
        frame_s = (max(two_hop_coloring(topology)) + 1) * self.slot_ns / 1e9
        return tries * self.fragments(size) * frame_s

    @property
    def plans_readout(self) -> bool:
        return self.active is None

    def round_s(self, site: Site, size: int, messages: int) -> float:
        slots = messages * self.fragments(size) * (max(two_hop_coloring(site.topology)) + 1)
        # After computing, a round may begin within a slot.
        return (slots + bool(self.compute)) * self.timeslot

    def whole_slots(self, time_s: float) -> float:
        return -(-to_ns(time_s) // self.slot_ns) * self.slot_ns / 1e9

    def timetable(self, site: Site, ask: Callable[[], Demand]) -> Timetable:
        topology, links = site.topology, site.links
        if topology.moves:
            raise InputError(
                "network.mac: TSCH's cells are given out to fixed neighbors, and these nodes move; "
                'use "csma" or "tdma"'
            )
        demand = ask()
        cells = Cells(topology, len(self.hopping(links.measured_channels)), self.slot_ns)
        period_ns, delay_ns = (
            demand.period_ns or NEVER,
            int(links.latency_ns.max(initial=0)) + links.jitter_ns,
        )

        loss = cache(partial(self.frame_loss, site))

        hops = max((hop.depth * (1 + bool(hop.down)) for hop in demand.hops.values()), default=1)

        def needs(sender: int, receiver: int, sizes: Sequence[int]) -> int:
            """Where frames can be lost, with spare cells for the repeats."""
            frames, out = sum(map(self.fragments, sizes)), topology.outward
            if not (self.acks and self._loses(links)):
                return frames
            there = float(loss(min(max(sizes), self.max_payload))[out[sender][receiver]])
            back = float(loss(0)[out[receiver][sender]])
            return min(self._cells_for(frames, there, back, hops), frames * self.attempts)

        if demand.rounds is None or self.active is not None:
            cells.for_everyone(0)
            end = min(to_ns(self.active) if self.active else NEVER, period_ns) // self.slot_ns
            self._check_fit("network.active" if self.active else "task.period", end, cells.frame)
            self._check_round(demand.round_ns, cells.frame * self.slot_ns)
            return cells.timetable(cells.frame, end, demand, None)
        for messages, size, _ in demand.rounds:
            slots = messages * self.fragments(size) * cells.frame
            self._check_round(demand.round_ns, slots * self.slot_ns + demand.spread_ns + delay_ns)
        timetable = fitted(cells, demand, self.fragments, needs, delay_ns)
        self._check_fit(
            "task.period", period_ns // self.slot_ns, timetable.end * any(timetable.cells)
        )
        return timetable

    def _cells_for(self, frames: int, there: float, back: float, hops: int) -> int:
        """On one of so many hops, which loses these shares of frames and of acknowledgments."""
        if self.delivery_target is False:
            passes = max((1 - there) * (1 - back), 0.01)
            return frames + self.max_retries + math.floor(2 * frames * (1 / passes - 1))
        # A repeat falls into the same burst, and interference from afar cannot be foreseen.
        least = max(1 - 1 / (self.burst or 1), _INTERFERED * (self.path_loss is not None))
        chance = self.delivery_target ** (1 / hops)
        return cells_for(frames, max(there, least), max(back, least), chance, self.attempts)

    def _loses(self, links: LinkModel) -> bool:
        return self.drops or bool(links.mean_loss.any())

    def _check_fit(self, key: str, slots: int, needed: int) -> None:
        if slots < needed:
            raise NoRoomError(
                f"{key}: it is shorter than the TSCH schedule, which takes {needed:,} slots, or "
                f"{needed * self.slot_ns / 1e9:g} s"
            )

    @staticmethod
    def _check_round(round_ns: int, needed_ns: int) -> None:
        if 0 < round_ns < needed_ns:
            raise InputError(
                f"protocol.timeout: {round_ns / 1e6:g} ms is shorter than a round's TSCH cells, "
                f"{needed_ns / 1e6:g} ms, so some nodes would never be heard in time"
            )

    @field_validator("channels", mode="before")
    @classmethod
    def _count_or_numbers(cls, channels: object) -> object:
        if isinstance(channels, list):
            is_fine = all(type(c) is int for c in channels) and len({*channels}) == len(channels)
            count = len(channels) * is_fine
        else:
            count = channels if type(channels) is int else 0
        if channels is not None and not 0 < count <= _MOST_CHANNELS:
            raise ValueError(
                f"should be a count from 1 to {_MOST_CHANNELS:,}, or different channels such as "
                f"[15, 25, 26, 20], not {channels!r:.60}"
            )
        return channels

    @model_validator(mode="after")
    def _frames_fit(self) -> Self:
        waits_s = GUARD_S + ACK_DELAY_S if CHIPS[self.energy.chip].is_timed else 0
        needed_ns = self.airtime_ns(self.max_payload) + self.ack_ns + to_ns(waits_s)
        if needed_ns > self.slot_ns:
            raise ValueError(
                f"a full frame and its acknowledgment must fit a slot of {self.timeslot * 1e3:g} "
                f"ms, and take {needed_ns / 1e6:g} ms; lengthen timeslot or lower max_payload"
            )
        return self
