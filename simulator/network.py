"""A network: what stays the same from one inference to the next."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.faults import FaultModel
from aggsim.simulator.links import DeliveryTrace, LinkModel
from aggsim.simulator.media.medium import MediumSettings
from aggsim.simulator.topology import Topology

# The degree that timers assume where nodes move, as their neighbors are not known beforehand.
_MOVING_DEGREE = 10


class Network:
    """A topology with its medium and faults. `link_values` and `trace` come from the graph.

    The `seed` is that of the inferences, which also draws the shadowing.
    """

    def __init__(
        self,
        topology: Topology,
        settings: MediumSettings,
        link_values: Mapping[str, Floats] | None = None,
        trace: DeliveryTrace | None = None,
        roles: dict[str, int] | None = None,
        meters: Floats | None = None,
        seed: int = 0,
    ) -> None:
        self.topology = topology
        self.settings = settings
        self.meters = meters
        self.links = LinkModel(settings, topology, link_values or {}, trace)
        self.damage = settings.damage(topology, meters, seed)
        self.faults = FaultModel(settings.faults, topology, roles or {})

    @cached_property
    def complication(self) -> str | None:
        """Why a message's fate does not follow from its link and tag alone; None if it does."""
        has_queues = bool(np.isfinite(self.links.bandwidth).any())
        return self.settings.shared_as or ("bandwidth queues" if has_queues else self.irregularity)

    @property
    def irregularity(self) -> str | None:
        """The first effect in use beyond the medium, delay and independent loss, or None."""
        settings = self.settings
        reasons = {
            "duplicates": settings.duplicate > 0,
            "burst loss": settings.burst is not None,
            "a replayed trace": self.links.replay is not None,
            "crashes and cuts": settings.faults.breaks_things,
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    @property
    def degree(self) -> float:
        """How many neighbors the receiver of a message has, on average."""
        if self.topology.moves:
            return min(_MOVING_DEGREE, self.topology.nodes - 1)
        degrees = np.diff(self.topology.starts)
        return float(np.average(degrees, weights=degrees)) if degrees.any() else 0.0

    @property
    def can_drop(self) -> bool:
        settings, replayed = self.settings, self.links.replay is not None
        return self.links.lossy or settings.drops or replayed or settings.faults.breaks_things
