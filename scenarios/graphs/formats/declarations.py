"""What the comments above a SNAP or KONECT edge list say about it."""

import re
from dataclasses import dataclass

from aggsim.scenarios.files.labels import brief
from aggsim.scenarios.graphs.limits import check_size
from aggsim.simulator.base.errors import InputError

_KONECT = re.compile(r"(sym|asym|bip)(?:\s+[a-z]+)?")
_KONECT_SIZES = re.compile(r"(\d{1,30})\s+(\d{1,30})\s+\d{1,30}")
_SNAP_SIZES = re.compile(r"nodes:\s*(\d{1,30})(?:\s+edges:\s*(\d{1,30}))?")
_UNDIRECTED = re.compile(r"\bundirected\b|\bdirected\s*[:=]\s*(?:false|no|0)\b")
_DIRECTED = re.compile(r"directed\b")


@dataclass(frozen=True)
class Declarations:
    origin: str
    comments: tuple[str, ...] = ()
    konect: str | None = None
    nodes: int | None = None
    rows: int | None = None

    @classmethod
    def read(cls, preamble: list[str], origin: str) -> "Declarations":
        comments = tuple(comment.lower() for comment in preamble)
        konect = _KONECT.fullmatch(comments[0]) if comments else None
        if konect and konect[1] == "bip":
            raise InputError(
                f"{origin}: this KONECT graph is bipartite, so the same number in its two columns "
                "is two different nodes; give them different names and remove the first line"
            )
        rows = nodes = None
        for comment in comments:
            if konect and (sizes := _KONECT_SIZES.fullmatch(comment)):
                rows, nodes = int(sizes[1]), int(sizes[2])
            elif sizes := _SNAP_SIZES.match(comment):
                rows, nodes = int(sizes[2] or 0), int(sizes[1])
        check_size(f"{origin}, in its header", nodes or 0, rows or 0)
        return cls(origin, comments, konect[1] if konect else None, nodes, rows)

    @property
    def lists_edges(self) -> bool:
        return bool(self.konect or self.rows)

    def directed(self) -> bool:
        if self.konect:
            return self.konect == "asym"
        # SNAP opens some files with "Directed" and goes on to say that the graph is not.
        if any(map(_UNDIRECTED.search, self.comments)):
            return False
        if any(map(_DIRECTED.match, self.comments)):
            return True
        for comment in filter(_DIRECTED.search, self.comments):
            raise InputError(
                f"{self.origin}: a comment speaks of direction ({brief(comment)}); "
                "set graph.directed to true or false"
            )
        return False

    def check(self, rows: int, nodes: int) -> list[str]:
        """Compare with what was read. Some files count both directions and list one."""
        if self.rows and rows < self.rows != 2 * rows:
            raise InputError(
                f"{self.origin}: the header declares {self.rows:,} edges, but there are {rows:,}; "
                "the file is cut short, or its header is out of date"
            )
        if self.nodes and self.nodes != nodes:
            return [f"The header declares {self.nodes:,} nodes, and the edges name {nodes:,}."]
        return []
