"""What a radio draws from its battery."""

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

    def joules(self, up_ns: Ints, transmit_ns: Ints, receive_ns: Ints) -> Floats:
        """[nodes, 3]: the energy of transmitting, receiving and listening idly."""
        idle_ns = np.maximum(up_ns - transmit_ns - receive_ns, 0)
        seconds = np.column_stack([transmit_ns, receive_ns, idle_ns]) / 1e9
        return seconds * [self.transmit_ma, self.receive_ma, self.idle_ma] * self.volts / 1e3
