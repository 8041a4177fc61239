"""The keys of `[network]` that every MAC has."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import Duration, Rate, to_ns
from aggsim.simulator.media.medium import Bytes, MediumSettings, NetworkView, TimeTree, Upkeep
from aggsim.simulator.media.radio.energy import EnergySettings, SleepUpkeep, Slots
from aggsim.simulator.media.radio.path_loss import PathLoss, Powers
from aggsim.simulator.topology import Topology

# An acknowledgment's size on the air, with the preamble.
ACK_BYTES = 11
# The most nodes under path loss, where each frame takes work for each node.
MOST_RANGED_NODES = 20_000

Retries = Annotated[int, Field(ge=0, le=100)]


class RadioSettings(MediumSettings):
    """The keys that every MAC has. The defaults are those of IEEE 802.15.4 at 2.4 GHz."""

    is_broadcast = True
    shared_as = "a radio"

    medium: Literal["radio"] = "radio"
    latency: Duration = 0.0
    bandwidth: Rate = 250_000.0
    header_bytes: Bytes = 17
    max_payload: Annotated[int, Field(ge=1, le=10**6)] = 116
    turnaround: Duration = 192e-6
    energy: EnergySettings = EnergySettings()
    path_loss: PathLoss | None = None
    upkeep: str

    @property
    def drops(self) -> bool:
        return self.path_loss is not None

    @property
    def attempts(self) -> int:
        """The most times that a frame is sent while its acknowledgment does not come."""
        return 1

    def meters(self, positions: Floats | None, known: Floats | None) -> Floats | None:
        if self.path_loss is None:
            return None
        if positions is None:
            raise InputError(
                "network.path_loss: it needs positions in meters, and the graph has none"
            )
        if known is None and self.path_loss.unit_m is None:
            raise InputError(
                "network.path_loss: it needs positions in meters, and this graph's have no unit; "
                "set network.path_loss.unit_m to the meters in one of them"
            )
        if len(positions) > MOST_RANGED_NODES:
            raise InputError(f"network.path_loss: it takes at most {MOST_RANGED_NODES:,} nodes")
        return (positions if known is None else known) * (self.path_loss.unit_m or 1)

    def damage(self, topology: Topology, meters: Floats | None, seed: int) -> Floats | None:
        if topology.moves or (powers := self.powers(meters, seed)) is None:
            return None
        return powers.damage_by_noise(topology.senders, topology.receivers)

    def powers(self, meters: Floats | None, seed: int) -> Powers | None:
        """The received powers between nodes at these positions. None without path loss."""
        if self.path_loss is None or meters is None:
            return None
        return Powers.at(self.path_loss, meters, seed)

    def frame_loss(self, site: NetworkView, size: int | None = None) -> Floats:
        if site.damage is None:
            return site.links.mean_loss
        payload = self.max_payload if size is None else min(size, self.max_payload)
        survives = np.exp(-8 * (payload + self.header_bytes) * site.damage)
        return 1 - (1 - site.links.mean_loss) * survives

    def has_queues(self, site: NetworkView) -> bool:
        return True

    def sharing(self, site: NetworkView) -> int:
        return int(site.topology.out_degrees.max(initial=0))

    def upkeep_on(self, tree: TimeTree) -> Upkeep:
        """The upkeep of a network with this tree. Not for use if `upkeep` is "none"."""
        return SleepUpkeep(tree, self.charges)

    def charges(self, payload_bytes: int) -> Slots:
        return self.energy.slots(payload_bytes + self.header_bytes, self.bandwidth)

    def fragments(self, size: int) -> int:
        return -(-size // self.max_payload)

    @property
    def ack_ns(self) -> int:
        return max(1, to_ns(8 * ACK_BYTES / self.bandwidth))

    def airtime_ns(self, payload_bytes: int) -> int:
        return max(1, to_ns(8 * (payload_bytes + self.header_bytes) / self.bandwidth))
