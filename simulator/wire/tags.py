"""Tags, and those that name a tick."""

from collections.abc import Iterable
from typing import TypeAlias

Tag: TypeAlias = int | str

_MARK = "/"


def in_tick(tag: str, tick: int) -> str:
    """Without the tick, a message that comes late would be taken for the next tick's."""
    return f"{tag}{_MARK}{tick}"


class EveryTick(frozenset[Tag]):
    """Some tags, each of which matches whichever tick it names, or none."""

    def __new__(cls, tags: Iterable[str]) -> "EveryTick":
        return super().__new__(cls, (tag.partition(_MARK)[0] for tag in tags))

    def __contains__(self, tag: object) -> bool:
        return isinstance(tag, str) and super().__contains__(tag.partition(_MARK)[0])
