"""Tags, and those that name a tick."""

import re
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import TypeAlias

Tag: TypeAlias = int | str

# What the tags of values on their way to a sink, and of outputs on their way back, begin with.
UP, BACK = "@", "<"
# And what is put before a tag to acknowledge it.
ACK = "!"

_MARK = "/"
_OF_ONE_READOUT = re.compile(rf"[{UP}{BACK}]\d+{_MARK}\d+$")


@lru_cache(maxsize=256)
def ack_tag(tag: Tag) -> str:
    return f"{ACK}{tag}"


def in_tick(tag: str, tick: int) -> str:
    """Without the tick, a message that comes late would be taken for the next tick's."""
    return f"{tag}{_MARK}{tick}"


def stem(tag: Tag) -> str:
    """Without its tick."""
    return str(tag).partition(_MARK)[0]


def tick_of(tag: Tag) -> int:
    """0 if it names none."""
    number = str(tag).partition(_MARK)[2]
    return int(number) if number.isdecimal() else 0


def names_a_readout(tag: Tag) -> bool:
    """Whether it ends in a tag of one tick's readout, as an acknowledgment's may."""
    return isinstance(tag, str) and bool(_OF_ONE_READOUT.search(tag))


class TagFamily(frozenset[Tag]):
    """Stands for more tags than it lists, none of them a number."""


class Prefixes(TagFamily):
    """The tags that begin with one of these."""

    @cached_property
    def _prefixes(self) -> tuple[str, ...]:
        return tuple(map(str, self))

    def __contains__(self, tag: object) -> bool:
        return isinstance(tag, str) and tag.startswith(self._prefixes)


class EveryTick(TagFamily):
    """Some tags, each of which matches whichever tick it names, or none."""

    def __new__(cls, tags: Iterable[str]) -> "EveryTick":
        return super().__new__(cls, map(stem, tags))

    def __contains__(self, tag: object) -> bool:
        return isinstance(tag, str) and super().__contains__(stem(tag))
