"""The protocol of docs/guides/write-a-protocol.md: it sends every value several times."""

from aggsim import Duration, Protocol


class Twice(Protocol):
    copies: int = 2
    timeout: Duration = 0.005

    async def exchange(self, round, value):
        node = self.node
        for _ in range(self.copies):
            node.broadcast(round, value)
        heard = await node.gather(round, node.plan.deadline(round, self.timeout) - node.now)
        node.count("missed", len(node.in_neighbors) - len(heard))
        return heard

    def forward(self, tag, features):
        for _ in range(self.copies):
            super().forward(tag, features)
