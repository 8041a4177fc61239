"""A network: what stays the same from one inference to the next."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.faults import FaultModel
from aggsim.simulator.links.delivery_trace import DeliveryTrace
from aggsim.simulator.links.model import LinkModel
from aggsim.simulator.media.kinds import NetworkSettings, RadioSettings, TdmaSettings
from aggsim.simulator.media.radio.coloring import two_hop_coloring
from aggsim.simulator.topology import Topology


class Network:
    """`link_values` and `trace` are what the graph says of its own links, in topology order."""

    def __init__(
        self,
        topology: Topology,
        settings: NetworkSettings,
        link_values: Mapping[str, Floats] | None = None,
        trace: DeliveryTrace | None = None,
        roles: dict[str, int] | None = None,
    ) -> None:
        self.topology = topology
        self.settings = settings
        self.links = LinkModel(settings, topology, link_values or {}, trace)
        self.faults = FaultModel(settings.faults, topology, roles or {})

    @cached_property
    def complication(self) -> str | None:
        """Why a message's fate does not follow from its link and tag alone; None if it does."""
        settings = self.settings
        reasons = {
            "a radio": isinstance(settings, RadioSettings),
            "bandwidth queues": bool(np.isfinite(self.links.bandwidth).any()),
            "duplicates": settings.duplicate > 0,
            "burst loss": settings.burst is not None,
            "a replayed trace": self.links.replay is not None,
            "crashes and cuts": settings.faults.breaks_things,
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    @property
    def can_drop(self) -> bool:
        settings = self.settings
        contended = isinstance(settings, RadioSettings) and not isinstance(settings, TdmaSettings)
        replayed = self.links.replay is not None
        return self.links.lossy or contended or replayed or settings.faults.breaks_things

    @cached_property
    def slots(self) -> list[int]:
        """Each node's slot under TDMA."""
        return two_hop_coloring(self.topology)

    @cached_property
    def cycle_ns(self) -> int | None:
        """How long all TDMA slots take; None on other media."""
        if not isinstance(self.settings, TdmaSettings):
            return None
        return (max(self.slots) + 1) * self.settings.slot_ns
