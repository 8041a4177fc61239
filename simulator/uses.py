"""How often each tag has been used at a node or on a link. That `nth` keys the use's draws."""

from collections import defaultdict
from collections.abc import Container

from aggsim.simulator.wire.tags import Tag


class Uses:
    def __init__(self) -> None:
        self._counts: defaultdict[tuple[str, Tag], dict[int, int]] = defaultdict(dict)
        # By tag and sender, the links whose first use was a broadcast. The counts leave that out.
        self._firsts: dict[Tag, dict[int, dict[int, int]]] = {}

    def note(self, scope: str, tag: Tag, place: int) -> int:
        """A use on a link or at a node. Returns its `nth`."""
        counts = self._counts[scope, tag]
        nth = counts.get(place, 0)
        counts[place] = nth + 1
        return nth

    def note_links(self, tag: Tag, sender: int, links: dict[int, int]) -> int | None:
        """The same on some of a sender's links. None, and nothing noted, if `nth` may differ."""
        firsts = self._firsts.get(tag)
        if len(links) == 1:
            ((receiver, link),) = links.items()
            nth = self.note("link", tag, link)
            return nth + (receiver in firsts.get(sender, ())) if firsts else nth
        if firsts is None:
            firsts = self._firsts[tag] = {}
        others = self._counts.get(("link", tag))
        if sender in firsts or (others and not others.keys().isdisjoint(links.values())):
            return None
        firsts[sender] = links
        return 0

    def places(self, tags: Container[Tag]) -> int:
        """At how many nodes and single links these have been used."""
        return sum(len(counts) for (_, tag), counts in self._counts.items() if tag in tags)

    def clear(self) -> None:
        self._counts.clear()
        self._firsts.clear()
