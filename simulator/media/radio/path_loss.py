"""Path loss, and the bit errors that a weak or disturbed signal suffers."""

import math
from functools import lru_cache
from typing import Annotated, Any

import numpy as np
from pydantic import Field
from scipy.special import ndtri

from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.settings import Settings
from aggsim.simulator.draws import lasting

Decibels = Annotated[float, Field(ge=-300, le=300)]

# A receiver locks on a frame that begins with more than this over noise and interference: -5 dB.
LOCKS_AT = 10**-0.5

# The most powers that `Powers.around` caches: 32 MB.
_MOST_KEPT = 4_000_000

_TERMS = tuple((-1) ** k * math.comb(16, k) / 30 for k in range(17))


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
    """The received power between any two nodes, in milliwatts."""

    def __init__(self, settings: PathLoss, meters: Floats, seed: int) -> None:
        self._settings, self._meters, self._seed = settings, meters, seed
        self._around: dict[int, Floats] = {}
        self.noise, self.busy = 10 ** (settings.noise_dbm / 10), 10 ** (settings.busy_dbm / 10)

    @staticmethod
    def at(settings: PathLoss, meters: Floats, seed: int) -> "Powers":
        """The powers for these positions. The latest are cached, for a run's next inference."""
        return _powers(settings, np.asarray(meters, float).tobytes(), len(meters), seed)

    def around(self, node: int) -> Floats:
        """A sender's power at every node, and zero at itself. Do not change the array."""
        if (powers := self._around.get(node)) is None:
            powers = self.between(node, np.arange(len(self._meters)))
            powers[node] = 0
            if len(self._around) * len(powers) < _MOST_KEPT:
                self._around[node] = powers
        return powers

    def between(self, node: int | Ints, others: Ints) -> Floats:
        """The power between `node` and each of `others`: symmetric, and with fixed shadowing."""
        settings, meters = self._settings, self._meters
        distances = np.linalg.norm(meters[others] - meters[node], axis=1).clip(min=1)
        loss_db = settings.reference_db + 10 * settings.exponent * np.log10(distances)
        if settings.shadowing_db:
            pairs = np.minimum(others, node) * len(meters) + np.maximum(others, node)
            loss_db += settings.shadowing_db * ndtri(lasting(self._seed, "shadowing", pairs))
        return 10 ** ((settings.tx_dbm - loss_db) / 10)

    def damage_by_noise(self, senders: Ints, receivers: Ints) -> Floats:
        """Each link's `damage_per_bit` from noise alone. Infinite if it is too weak to lock on."""
        ratios = self.between(senders, receivers) / self.noise
        return np.where(ratios > LOCKS_AT, damage_per_bit(ratios), np.inf)


@lru_cache(maxsize=1)
def _powers(settings: PathLoss, meters: bytes, nodes: int, seed: int) -> Powers:
    return Powers(settings, np.frombuffer(meters).reshape(nodes, -1), seed)


def bit_error_rate(ratio: Any) -> Any:
    """The bit error rate of O-QPSK at a given SINR: IEEE Std 802.15.4-2006, E.4.1.7.

    Runs on scalars, on arrays, and compiled by Numba.
    """
    rate = 0.0
    for k in range(2, 17):
        rate += _TERMS[k] * np.exp(20 * ratio * (1 / k - 1))
    return rate


def damage_per_bit(ratio: Any) -> Any:
    """Minus the log of a bit's chance to survive."""
    return -np.log1p(-bit_error_rate(ratio))
