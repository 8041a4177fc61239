"""The keys of `[network]` that every MAC has."""

from typing import Annotated, Literal

from pydantic import Field

from aggsim.simulator.base.settings import Duration, Rate, to_ns
from aggsim.simulator.media.medium import Bytes, MediumSettings
from aggsim.simulator.media.radio.energy import EnergySettings


class RadioSettings(MediumSettings):
    """The defaults are those of IEEE 802.15.4 at 2.4 GHz."""

    has_one_rate = True
    shared_as = "a radio"

    medium: Literal["radio"] = "radio"
    latency: Duration = 0.0
    bandwidth: Rate = 250_000.0
    header_bytes: Bytes = 17
    max_payload: Annotated[int, Field(ge=1, le=10**6)] = 116
    turnaround: Duration = 192e-6
    energy: EnergySettings = EnergySettings()

    def airtime_ns(self, payload_bytes: int) -> int:
        return max(1, to_ns(8 * (payload_bytes + self.header_bytes) / self.bandwidth))
