"""Keyed random draws.

A draw is a pure function of (seed, inference, purpose, tag, nth use of the tag, link or node).
No draw depends on what was drawn before it, so results do not depend on the order of events,
two protocols can face the same losses, and the batch engine sees what the agents would see.

`mix` and `uniform` are written so that the same source runs on Python integers, on NumPy
`uint64` arrays, and compiled by Numba.
"""

import hashlib
from collections.abc import Callable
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
    """A 64-bit hash of `parts` that is the same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "little")


def stream(seed: int, *purpose: int | str) -> np.random.Generator:
    """A generator for one purpose, independent of those for other purposes."""
    return np.random.default_rng([seed, digest(*purpose)])


def keys(seed: int, inference: Any, purpose: str, tag: int | str = 0, nth: int = 0) -> Any:
    """The key of one inference, or the keys of a `uint64` array of them."""
    return mix(root(seed, inference) ^ digest(purpose, tag, nth))


def lasting(seed: int, purpose: str, places: Ints) -> Floats:
    """One uniform draw for each place, the same in every inference."""
    return uniform(keys(seed, 0, purpose), places.view(np.uint64))


def root(seed: int, inference: Any) -> Any:
    """The key from which all other keys of an inference are derived."""
    return mix(digest(seed) ^ mix(inference))


# A purpose, a tag, and how often the tag was used before.
_Occasion = tuple[str, int | str, int]
# Maps a draw and its place to a result, such as a delay. It takes scalars or arrays.
_Outcome = Callable[[Any, Any], Any]


class Draws:
    """The draws of one inference."""

    def __init__(self, seed: int, inference: int) -> None:
        self.seed = seed
        self.inference = inference
        self._root = root(seed, inference)
        self._keys: dict[_Occasion, int] = {}
        self._lots: list[Lots] = []

    def advance(self) -> None:
        """Move on to the next inference, such as a stream's next tick."""
        self.inference += 1
        self._root = root(self.seed, self.inference)
        for known in self._keys, *self._lots:
            known.clear()

    def one(self, purpose: str, place: int, tag: int | str = 0, nth: int = 0) -> float:
        return uniform(self.key(purpose, tag, nth), place)

    def key(self, purpose: str, tag: int | str, nth: int) -> int:
        key = self._keys.get((purpose, tag, nth))
        if key is None:
            key = self._keys[purpose, tag, nth] = mix(self._root ^ digest(purpose, tag, nth))
        return key

    def lots(self, places: int | None, outcome: _Outcome = lambda draw, place: draw) -> "Lots":
        """A cache of draws for places 0 to `places` - 1, each mapped through `outcome`.

        `places` is None if there are too many to draw for all at once.
        """
        self._lots.append(Lots(self, places, outcome))
        return self._lots[-1]

    def block(self, purpose: str, places: Ints, tag: int | str = 0, nth: int = 0) -> Floats:
        """What `one` would give for each of `places`."""
        return uniform(self.key(purpose, tag, nth), places.view(np.uint64))

    def generator(self, node: int, life: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.inference, node, life])


class Lots(dict[_Occasion, Any]):
    """A cache of draws by purpose, tag and use: `lots[purpose, tag, nth][place]`.

    The first draws under a key are made one by one. Once that has cost as much as drawing for every
    place at once, all are drawn, and the rest are looked up.
    """

    def __init__(self, draws: Draws, places: int | None, outcome: _Outcome) -> None:
        self._draws, self._places, self._outcome = draws, places, outcome

    def __missing__(self, occasion: _Occasion) -> "_OneByOne":
        self[occasion] = _OneByOne(self, occasion)
        return self[occasion]

    def draw(self, occasion: _Occasion, place: int, so_far: int) -> Any:
        purpose, tag, nth = occasion
        if self._places is not None and so_far == 6 + self._places // 300:
            every = np.arange(self._places)
            self[occasion] = self._outcome(self._draws.block(purpose, every, tag, nth), every).data
        outcome = self._outcome(self._draws.one(purpose, place, tag, nth), place)
        return outcome if type(outcome) is float else outcome.item()


class _OneByOne:
    """An entry of `Lots` that makes each draw only when it is asked for."""

    __slots__ = ("_lots", "_occasion", "_so_far")

    def __init__(self, lots: Lots, occasion: _Occasion) -> None:
        self._lots, self._occasion, self._so_far = lots, occasion, 0

    def __getitem__(self, place: int) -> Any:
        self._so_far += 1
        return self._lots.draw(self._occasion, place, self._so_far)


class OwnDraws(Draws):
    """The draws of a node that runs alone, equal to those it would get in the whole network.

    Its own topology is only a star of its neighbors, so `node` gives its number in the network.
    """

    def __init__(self, seed: int, inference: int, node: int) -> None:
        super().__init__(seed, inference)
        self.node = node

    def one(self, purpose: str, place: int, tag: int | str = 0, nth: int = 0) -> float:
        return super().one(purpose, self.node if purpose == "spread" else place, tag, nth)

    def lots(self, places: int | None, *outcome: _Outcome) -> Lots:
        return super().lots(None, *outcome)

    def generator(self, node: int, life: int) -> np.random.Generator:
        return super().generator(self.node, life)
