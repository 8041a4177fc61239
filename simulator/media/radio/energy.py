"""What a radio draws from its battery."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.settings import Settings

Current = Annotated[float, Field(ge=0)]


class EnergySettings(Settings):
    """The defaults are the CC2420's. It draws as much while it listens as while it receives."""

    volts: Annotated[float, Field(gt=0)] = 3.0
    transmit_ma: Current = 17.4
    receive_ma: Current = 18.8
    idle_ma: Current = 18.8
    sleep_ma: Current = 0.02
    # Two AA cells.
    battery_mah: Annotated[float, Field(gt=0)] = 2200.0
    sink_on_mains: bool = True

    def joules(self, up_ns: Ints, transmit_ns: Ints, receive_ns: Ints, sleep_ns: Ints) -> Floats:
        """[nodes, 4]: the energy of transmitting, receiving, listening idly and sleeping."""
        idle_ns = np.maximum(up_ns - transmit_ns - receive_ns - sleep_ns, 0)
        seconds = np.column_stack([transmit_ns, receive_ns, idle_ns, sleep_ns]) / 1e9
        currents_ma = [self.transmit_ma, self.receive_ma, self.idle_ma, self.sleep_ma]
        return seconds * currents_ma * self.volts / 1e3

    def lifetime_days(self, joules: Floats, period_s: float, sinks: Sequence[int]) -> float | None:
        """Until the first battery is empty, from each node's energy in a tick. None is never."""
        on_battery = np.delete(joules, [*sinks] if self.sink_on_mains else [])
        current_ma = 1e3 * on_battery.max(initial=0) / self.volts / period_s
        return self.battery_mah / current_ma / 24 if current_ma else None
