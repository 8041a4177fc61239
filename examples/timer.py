"""An asynchronous protocol: each node sends on a timer of its own, and waits for nobody.

aggsim run traffic --set protocol.name=examples/timer.py:Timer --set protocol.interval=600s
"""

from aggsim import Duration, Protocol


class Timer(Protocol):
    approximate = True

    interval: Duration = 1.0

    def start(self):
        # For each round of a tick: this node's latest value, and the newest from each neighbor.
        self._own, self._heard = {}, {}
        self.node.listen(self._hear)
        self.node.spawn(self._announce())

    async def exchange(self, round, value):
        node, place = self.node, round % self.node.plan.rounds
        self._own[place], heard = value, self._heard.get(place, {})
        return {sender: heard[sender][1] for sender in node.in_neighbors if sender in heard}

    async def _announce(self):
        node = self.node
        await node.sleep(node.rng.uniform(0, self.interval))
        while True:
            for place, value in self._own.items():
                node.broadcast(place, [int(node.now / self.interval), value])
            await node.sleep(self.interval)

    def _hear(self, message):
        if isinstance(message.tag, int):
            heard = self._heard.setdefault(message.tag, {})
            # Messages can overtake each other.
            if message.body[0] >= heard.get(message.sender, [0])[0]:
                heard[message.sender] = message.body

    def readout_deadline(self):
        return self.node.now + self.interval
