"""The paper's Facebook graph: two communities of SNAP's ego networks (McAuley and Leskovec)."""

from pathlib import Path
from typing import Literal

import numpy as np

from aggsim.scenarios.datasets.download import PublishedFile
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.graphs.source import GraphSource
from aggsim.simulator.base.arrays import Ints

FRIENDSHIPS = PublishedFile(
    "facebook/facebook_combined.txt",
    "https://snap.stanford.edu/data/facebook_combined.txt.gz",
    "f41c026ed8af3cc3359f1ca5573d0605fb09ae0eefa34544b820fd8c6e2ef296",
)

# For each community: its first and last id, and the least degree in the full graph.
_COMMUNITIES = ((1275, 1723, 44), (2475, 2521, 43))


class FacebookGraph(GraphSource):
    kind: Literal["facebook"] = "facebook"
    # A data folder that has SNAP's file. None downloads it.
    path: str | None = None

    def files(self) -> list[Path]:
        return [FRIENDSHIPS.fetch() if self.path is None else FRIENDSHIPS.within(Path(self.path))]

    def _whole(self, seed: int) -> Graph:
        return two_communities(np.loadtxt(self.files()[0], dtype=np.int64))


def two_communities(friendships: Ints) -> Graph:
    """The subgraph on the communities' members, who are numbered from 0 in order of their ids.

    `friendships` [edges, 2] lists each edge once.
    """
    ids, degrees = np.unique(friendships, return_counts=True)
    groups = [
        ids[(first <= ids) & (ids <= last) & (degrees >= least)]
        for first, last, least in _COMMUNITIES
    ]
    members = np.concatenate(groups)
    ends = np.searchsorted(members, friendships[np.isin(friendships, members).all(axis=1)])
    return Edges(
        FRIENDSHIPS.name,
        tuple(range(len(members))),
        ends[:, 0],
        ends[:, 1],
        communities=np.repeat(np.arange(len(groups)), [len(group) for group in groups]),
    ).graph()
