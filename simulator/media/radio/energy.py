"""The `[network.energy]` table: a node's chip and its battery."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field, model_validator

from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.settings import Probability, Settings
from aggsim.simulator.media.radio.chips import CHIPS, ChipName, Currents, Slots

Current = Annotated[float, Field(ge=0, le=1e6)]

_HOURS_A_YEAR = 365 * 24


class EnergySettings(Settings):
    chip: ChipName = "cc2420"
    volts: Annotated[float, Field(gt=0)] = 3.0
    # Those that are left out are the chip's.
    transmit_ma: Current = 0.0
    receive_ma: Current = 0.0
    idle_ma: Current = 0.0
    sleep_ma: Current = 0.0
    # Two AA cells, and the share of that which they lose in a year on their own.
    battery_mah: Annotated[float, Field(gt=0)] = 2200.0
    self_discharge: Probability = 0.025
    sink_on_mains: bool = True

    @model_validator(mode="before")
    @classmethod
    def _with_the_chips_currents(cls, table: Any) -> Any:
        return currents_of(table) | table if isinstance(table, dict) else table

    @property
    def currents(self) -> Currents:
        return Currents(self.transmit_ma, self.receive_ma, self.idle_ma, self.sleep_ma)

    @property
    def self_discharge_ua(self) -> float:
        return 1e3 * self.battery_mah * self.self_discharge / _HOURS_A_YEAR

    def slots(self, frame_bytes: int, rate: float) -> Slots:
        return CHIPS[self.chip].slots(self.currents, frame_bytes, rate)

    def joules(self, up_ns: Ints, transmit_ns: Ints, receive_ns: Ints, sleep_ns: Ints) -> Floats:
        """[nodes, 4]: the energy of transmitting, receiving, listening idly and sleeping."""
        idle_ns = np.maximum(up_ns - transmit_ns - receive_ns - sleep_ns, 0)
        seconds = np.column_stack([transmit_ns, receive_ns, idle_ns, sleep_ns]) / 1e9
        return seconds * self.currents * self.volts / 1e3

    def lifetime_days(self, current_ua: float) -> float | None:
        """How long the battery lasts at a mean current. None is for ever."""
        return 1e3 * self.battery_mah / current_ua / 24 if current_ua else None


def currents_of(table: dict[str, Any]) -> dict[str, float]:
    """Those of the chip that an energy table names, by their keys. None for an unknown chip."""
    name = table.get("chip", EnergySettings.model_fields["chip"].default)
    return CHIPS[name].currents._asdict() if name in [*CHIPS] else {}
