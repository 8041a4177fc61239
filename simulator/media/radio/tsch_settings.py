"""The keys of `[network]` with `mac = "tsch"`, and the timetable that they lead to."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Literal, Self

from pydantic import model_validator

from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import PositiveDuration, to_ns
from aggsim.simulator.clock import NEVER
from aggsim.simulator.links.model import LinkModel
from aggsim.simulator.media.demand import Demand
from aggsim.simulator.media.medium import Medium, Port, Site
from aggsim.simulator.media.radio.cells import SLOT_NS, Cells, fitted
from aggsim.simulator.media.radio.coloring import two_hop_coloring
from aggsim.simulator.media.radio.energy import EnergySettings
from aggsim.simulator.media.radio.settings import RadioSettings, Retries
from aggsim.simulator.media.radio.tsch import Tsch
from aggsim.simulator.media.timetable import Timetable
from aggsim.simulator.topology import Topology

_CHANNELS = 16


class TschSettings(RadioSettings):
    mac: Literal["tsch"] = "tsch"
    acks: bool = True
    max_retries: Retries = 3
    # If set, every node's cell repeats for this long from an inference's start, needed or not.
    active: PositiveDuration | None = None

    def open(self, port: Port) -> Medium:
        assert port.timetable is not None
        return Tsch(port, self, port.timetable)

    @property
    def acknowledges(self) -> bool:
        return self.acks

    @property
    def attempts(self) -> int:
        return 1 + self.max_retries

    def turn_s(self, topology: Topology, links: LinkModel, size: int) -> float:
        tries = self.attempts if self.acks and self._loses(links) else 1
        return tries * self.fragments(size) * _frame_s(topology)

    def timetable(self, site: Site, ask: Callable[[], Demand]) -> Timetable:
        topology, links = site.topology, site.links
        if topology.moves:
            raise InputError(
                "network.mac: TSCH's cells are given out to fixed neighbors, and these nodes move; "
                'use "csma" or "tdma"'
            )
        demand = ask()
        cells = Cells(topology, _CHANNELS if links.replay is None else links.replay.channels)
        period_ns, delay_ns = (
            demand.period_ns or NEVER,
            int(links.latency_ns.max(initial=0)) + links.jitter_ns,
        )

        loss = cache(partial(self.frame_loss, site))

        def needs(sender: int, receiver: int, sizes: Sequence[int]) -> int:
            """Where frames can be lost, with spare cells for twice the repeats to be expected."""
            frames, out = sum(map(self.fragments, sizes)), topology.outward
            if not (self.acks and self._loses(links)):
                return frames
            there = loss(min(max(sizes), self.max_payload))[out[sender][receiver]]
            back = loss(0)[out[receiver][sender]]
            passes = max(float((1 - there) * (1 - back)), 0.01)
            spare = self.max_retries + math.floor(2 * frames * (1 / passes - 1))
            return frames + min(spare, frames * self.max_retries)

        if demand.rounds is None or self.active is not None:
            cells.for_everyone(0)
            end = min(to_ns(self.active) if self.active else NEVER, period_ns) // SLOT_NS
            self._check_fit("network.active" if self.active else "task.period", end, cells.frame)
            self._check_round(demand.round_ns, cells.frame * SLOT_NS)
            return cells.timetable(cells.frame, end, demand, None)
        for messages, size, _ in demand.rounds:
            slots = messages * self.fragments(size) * cells.frame
            self._check_round(demand.round_ns, slots * SLOT_NS + demand.spread_ns + delay_ns)
        timetable = fitted(cells, demand, self.fragments, needs, delay_ns)
        self._check_fit("task.period", period_ns // SLOT_NS, timetable.end * any(timetable.cells))
        return timetable

    def _loses(self, links: LinkModel) -> bool:
        return self.drops or bool(links.mean_loss.any())

    @staticmethod
    def _check_fit(key: str, slots: int, needed: int) -> None:
        if slots < needed:
            raise InputError(
                f"{key}: it is shorter than the TSCH schedule, which takes {needed:,} slots, or "
                f"{needed * SLOT_NS / 1e9:g} s"
            )

    @staticmethod
    def _check_round(round_ns: int, needed_ns: int) -> None:
        if 0 < round_ns < needed_ns:
            raise InputError(
                f"protocol.timeout: {round_ns / 1e6:g} ms is shorter than a round's TSCH cells, "
                f"{needed_ns / 1e6:g} ms, so some nodes would never be heard in time"
            )

    @model_validator(mode="after")
    def _settings_fit_a_slot(self) -> Self:
        if self.airtime_ns(self.max_payload) + 2 * to_ns(self.turnaround) + self.ack_ns > SLOT_NS:
            raise ValueError("a full frame and its acknowledgment must fit a slot of 10 ms")
        for key in ("transmit_ma", "receive_ma", "idle_ma"):
            if getattr(self.energy, key) != getattr(EnergySettings(), key):
                raise ValueError(f"energy.{key} has no effect, as TSCH is charged by the slot")
        return self


def _frame_s(topology: Topology) -> float:
    return (max(two_hop_coloring(topology)) + 1) * SLOT_NS / 1e9
