"""The routes that a readout uses, as a tree under each sink."""

from collections import defaultdict
from collections.abc import Collection

from aggsim.agents.setup.routes import Routes


class Tree:
    """`places[node]` are those of the origins in its branch, in the `order` of its sink's."""

    def __init__(self, routes: Routes, origins: Collection[int]) -> None:
        self.parents: dict[int, int] = {}
        self.children: defaultdict[int, list[int]] = defaultdict(list)
        for node in origins:
            while node not in self.parents and (parent := routes.next_hop.item(node)) >= 0:
                self.parents[node] = parent
                self.children[parent].append(node)
                node = parent
        self.places: dict[int, range] = {}
        # By sink: its origins, and all the nodes under it. Each comes before its children.
        self.order: dict[int, list[int]] = {}
        self.members: dict[int, list[int]] = {}
        for sink in routes.sinks if origins else ():
            members, waiting = self.members.setdefault(sink, []), [sink]
            while waiting:
                members.append(waiting.pop())
                waiting += self.children[members[-1]]
            self.order[sink] = [node for node in members if node in origins]
            stop = len(self.order[sink])
            for node in reversed(members):
                size = (node in origins) + sum(len(self.places[c]) for c in self.children[node])
                stop -= node in origins
                self.places[node] = range(stop, stop + size)
