"""The settings of each medium: the `[network]` table of a scenario."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import (
    Duration,
    PositiveDuration,
    Probability,
    Rate,
    Settings,
    seconds,
    to_ns,
)
from aggsim.simulator.faults import FaultSettings
from aggsim.simulator.media.radio.energy import EnergySettings

Bytes = Annotated[int, Field(ge=0, le=10**6)]


class ReplaySettings(Settings):
    """Which part of a measured trace to replay. By default all channels, at random moments."""

    channel: int | None = None
    at: Annotated[float, Field(ge=0), BeforeValidator(seconds)] | None = None


class _Links(Settings):
    """What every medium has."""

    latency: Duration = 0.001
    jitter: Duration = 0.0
    jitter_distribution: Literal["uniform", "exponential", "normal", "lognormal", "pareto"] = (
        "uniform"
    )
    jitter_shape: Annotated[float, Field(ge=0.1, le=20)] | None = None
    loss: Probability = 0.0
    burst: Annotated[float, Field(ge=1)] | None = None
    duplicate: Probability = 0.0
    from_graph: bool = True
    replay: ReplaySettings = ReplaySettings()
    compute: Duration = 0.0
    time_limit: PositiveDuration = 300.0
    faults: FaultSettings = FaultSettings()

    @model_validator(mode="after")
    def _settings_apply(self) -> Self:
        shaped = self.jitter_distribution in ("lognormal", "pareto")
        if shaped != (self.jitter_shape is not None):
            raise ValueError("jitter_shape goes with, and only with, lognormal and pareto jitter")
        # An explicit zero is allowed, so that a sweep can start from it.
        if self.jitter_distribution != "uniform" and "jitter" not in self.model_fields_set:
            raise ValueError("jitter_distribution has no effect without jitter")
        if self.faults.slows_things and not self.compute:
            raise ValueError("slow nodes change nothing while compute is 0; set network.compute")
        return self


class PointToPointSettings(_Links):
    medium: Literal["point-to-point"] = "point-to-point"
    bandwidth: Rate | None = None
    header_bytes: Bytes = 0


class RadioSettings(_Links):
    """The defaults are those of IEEE 802.15.4 at 2.4 GHz."""

    medium: Literal["radio"] = "radio"
    latency: Duration = 0.0
    bandwidth: Rate = 250_000.0
    header_bytes: Bytes = 17
    max_payload: Annotated[int, Field(ge=1, le=10**6)] = 116
    turnaround: Duration = 192e-6
    energy: EnergySettings = EnergySettings()

    def airtime_ns(self, payload_bytes: int) -> int:
        return max(1, to_ns(8 * (payload_bytes + self.header_bytes) / self.bandwidth))


class CsmaSettings(RadioSettings):
    mac: Literal["csma"] = "csma"
    backoff_unit: PositiveDuration = 320e-6
    min_exponent: Annotated[int, Field(ge=0, le=16)] = 3
    max_exponent: Annotated[int, Field(ge=0, le=16)] = 5
    max_backoffs: Annotated[int, Field(ge=0, le=1000)] = 4
    channel_check: PositiveDuration = 128e-6

    @model_validator(mode="after")
    def _exponents_rise(self) -> Self:
        if self.min_exponent > self.max_exponent:
            raise ValueError("min_exponent cannot exceed max_exponent")
        return self


class TdmaSettings(RadioSettings):
    mac: Literal["tdma"] = "tdma"
    slot: PositiveDuration | None = None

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


NetworkSettings = PointToPointSettings | CsmaSettings | TdmaSettings


def medium_settings(table: Mapping[str, Any]) -> type[NetworkSettings]:
    """The record that a `[network]` table asks for."""
    medium, mac = table.get("medium", "point-to-point"), table.get("mac", "csma")
    if medium == "point-to-point":
        return PointToPointSettings
    if medium != "radio":
        raise InputError(f"network.medium: should be 'point-to-point' or 'radio', not {medium!r}")
    if mac not in ("csma", "tdma"):
        raise InputError(f"network.mac: should be 'csma' or 'tdma', not {mac!r}")
    return CsmaSettings if mac == "csma" else TdmaSettings
