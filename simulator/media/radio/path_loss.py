"""How much of one node's power reaches another."""

from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.special import comb, ndtri

from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.settings import Settings
from aggsim.simulator.draws import Draws

Decibels = Annotated[float, Field(ge=-300, le=300)]

# A receiver locks on a frame that begins with more than this over noise and interference: -5 dB.
LOCKS_AT = 10**-0.5

# So many powers are kept for a sender's next frame: 32 MB.
_MOST_KEPT = 4_000_000

_K = np.arange(2, 17)
_EXPONENTS = 1 / _K - 1
_TERMS = (-1.0) ** _K * comb(16, _K) / 30


class PathLoss(Settings):
    """The `[network.path_loss]` table. The defaults are ns-3's."""

    tx_dbm: Decibels = 0.0
    exponent: Annotated[float, Field(ge=0, le=10)] = 3.0
    reference_db: Decibels = 46.6777
    shadowing_db: Annotated[float, Field(ge=0, le=50)] = 0.0
    noise_dbm: Decibels = -106.99
    busy_dbm: Decibels = -96.58
    # The meters in one unit of the graph's positions, where its file does not say.
    unit_m: Annotated[float, Field(gt=0, le=1e9)] | None = None


class Powers:
    """In milliwatts."""

    def __init__(self, settings: PathLoss, meters: Floats, draws: Draws) -> None:
        self._settings, self._draws = settings, draws
        self.move_to(meters)
        self.noise, self.busy = 10 ** (settings.noise_dbm / 10), 10 ** (settings.busy_dbm / 10)

    def move_to(self, meters: Floats) -> None:
        self._meters = meters
        self._around: dict[int, Floats] = {}

    def around(self, node: int) -> Floats:
        """At each other node. It must not be changed."""
        if (powers := self._around.get(node)) is None:
            powers = self.between(node, np.arange(len(self._meters)))
            powers[node] = 0
            if len(self._around) * len(powers) < _MOST_KEPT:
                self._around[node] = powers
        return powers

    def between(self, node: int | Ints, others: Ints) -> Floats:
        """The same either way. A pair's shadowing never changes."""
        settings, meters = self._settings, self._meters
        distances = np.linalg.norm(meters[others] - meters[node], axis=1).clip(min=1)
        loss_db = settings.reference_db + 10 * settings.exponent * np.log10(distances)
        if settings.shadowing_db:
            pairs = np.minimum(others, node) * len(meters) + np.maximum(others, node)
            loss_db += settings.shadowing_db * ndtri(self._draws.lasting("shadowing", pairs))
        return 10 ** ((settings.tx_dbm - loss_db) / 10)

    def damage_by_noise(self, senders: Ints, receivers: Ints) -> Floats:
        """On each link, `damage_per_bit` of a frame that meets no other. Infinite if none locks."""
        ratios = self.between(senders, receivers) / self.noise
        return np.where(ratios > LOCKS_AT, damage_per_bit(ratios), np.inf)


def damage_per_bit(ratios: Floats) -> Floats:
    """Minus the log of a bit's chance to survive, as `bit_error_rate` has it, for many at once."""
    rates = np.exp(20 * np.multiply.outer(ratios, _EXPONENTS)) @ _TERMS
    return -np.log1p(-rates.clip(0, 0.5))
