"""Cut texts into training, validation and test parts, and only then take excerpts from them."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from aggsim.scenarios.tasks.authorship.words import Passage

Part = Literal["train", "valid", "test"]

# A text is cut into as many blocks as there are cards here, and each block is dealt one.
_CARDS: dict[Part, int] = {"train": 14, "valid": 2, "test": 4}
BLOCKS = sum(_CARDS.values())


def block_count(text: Passage, length: int) -> int:
    """Fewer than `BLOCKS` where a block would otherwise not hold an excerpt of `length` words."""
    return min(BLOCKS, len(text) // length)


def split(
    texts: Sequence[Passage], length: int, rng: np.random.Generator
) -> dict[Part, list[Passage]]:
    """One author's parts, as unbroken passages. Every text has at least `length` words.

    The deal goes on from text to text, so that many short ones are shared out as a long one is.
    """
    parts: dict[Part, list[Passage]] = {part: [] for part in _CARDS}
    cards = _deal(rng)
    for text in texts:
        blocks = block_count(text, length)
        first = 0
        for part, run in itertools.groupby(itertools.islice(cards, blocks)):
            last = first + len(list(run))
            parts[part].append(text[len(text) * first // blocks : len(text) * last // blocks])
            first = last
    return parts


def _deal(rng: np.random.Generator) -> Iterator[Part]:
    deck = [part for part, count in _CARDS.items() for _ in range(count)]
    while True:
        yield from (deck[card] for card in rng.permutation(BLOCKS))


def possible_excerpts(passages: Sequence[Passage], length: int) -> int:
    return sum(len(passage) - length + 1 for passage in passages)


def disjoint_excerpts(passages: Sequence[Passage], length: int) -> int:
    return sum(len(passage) // length for passage in passages)


def draw_excerpts(
    passages: Sequence[Passage], length: int, count: int, rng: np.random.Generator
) -> list[Passage]:
    """`count` different windows of `length` words, each within one passage, in random order."""
    bounds = np.cumsum([0, *(len(passage) - length + 1 for passage in passages)])
    drawn = rng.choice(bounds[-1], count, replace=False)
    owners = np.searchsorted(bounds, drawn, side="right") - 1
    starts = drawn - bounds[owners]
    return [
        passages[owner][start : start + length] for owner, start in zip(owners, starts, strict=True)
    ]
