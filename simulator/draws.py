"""Keyed random draws.

A draw is a pure function of (seed, inference, purpose, tag, nth use of the tag, link or node).
No draw depends on what was drawn before it, so results do not depend on the order of events,
two protocols can face the same losses, and the batch engine sees what the agents would see.

`mix` and `uniform` are written so that the same source runs on Python integers, on NumPy
`uint64` arrays, and compiled by Numba.
"""

import hashlib
from functools import lru_cache
from typing import Any

import numpy as np

from aggsim.simulator.base.arrays import Floats, Ints


def mix(z: Any) -> Any:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    z = ((z ^ (z >> 30)) * 0xBF58476D1CE4E5B9) & 0xFFFFFFFFFFFFFFFF
    z = ((z ^ (z >> 27)) * 0x94D049BB133111EB) & 0xFFFFFFFFFFFFFFFF
    return z ^ (z >> 31)


def uniform(key: Any, place: Any) -> Any:
    """The draw in [0, 1) that `key` gives a link or node."""
    return (mix((key + place * 0x9E3779B97F4A7C15) & 0xFFFFFFFFFFFFFFFF) >> 11) * 2.0**-53


@lru_cache(maxsize=256)  # small, as a stream's tags never come again
def digest(*parts: int | str) -> int:
    """64 bits that stand for `parts`, the same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "little")


def stream(seed: int, *purpose: int | str) -> np.random.Generator:
    """A generator for one purpose, independent of those for other purposes."""
    return np.random.default_rng([seed, digest(*purpose)])


def keys(seed: int, inference: Any, purpose: str, tag: int | str = 0, nth: int = 0) -> Any:
    """The key of one inference, or the keys of a `uint64` array of them."""
    return mix(mix(digest(seed) ^ mix(inference)) ^ digest(purpose, tag, nth))


class Draws:
    """The draws of one inference."""

    def __init__(self, seed: int, inference: int) -> None:
        self._seed = seed
        self.inference = inference
        self._keys: dict[tuple[str, int | str, int], int] = {}

    def advance(self) -> None:
        """On to the next inference, as a stream's next tick is."""
        self.inference += 1
        self._keys.clear()

    def one(self, purpose: str, place: int, tag: int | str = 0, nth: int = 0) -> float:
        key = self._keys.get((purpose, tag, nth))
        if key is None:
            key = keys(self._seed, self.inference, purpose, tag, nth)
            self._keys[purpose, tag, nth] = key
        return uniform(key, place)

    def block(self, purpose: str, places: Ints, tag: int | str = 0, nth: int = 0) -> Floats:
        """What `one` would give for each of `places`."""
        key = keys(self._seed, self.inference, purpose, tag, nth)
        return uniform(key, places.view(np.uint64))

    def lasting(self, purpose: str, places: Ints) -> Floats:
        """Like `block`, but the same in every inference."""
        return uniform(keys(self._seed, 0, purpose), places.view(np.uint64))

    def generator(self, node: int, life: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, self.inference, node, life])


class OwnDraws(Draws):
    """For a `node` that runs alone, and whose place among its neighbors is not its number."""

    def __init__(self, seed: int, inference: int, node: int) -> None:
        super().__init__(seed, inference)
        self.node = node

    def one(self, purpose: str, place: int, tag: int | str = 0, nth: int = 0) -> float:
        return super().one(purpose, self.node if purpose == "spread" else place, tag, nth)

    def generator(self, node: int, life: int) -> np.random.Generator:
        return super().generator(self.node, life)
