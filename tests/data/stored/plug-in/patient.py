from aggsim import Duration, Protocol

COPIES = {"even": 1, "odd": 2}


class Patient(Protocol):
    timeout: Duration = 0.005

    async def exchange(self, round, value):
        node = self.node
        for _ in range(COPIES["odd" if round % 2 else "even"]):
            node.broadcast(round, value)
        return await node.gather(round, node.plan.deadline(round, self.timeout) - node.now)
