"""Quantization with error feedback: what the codec rounds away is sent in the next tick.

    aggsim run traffic --set protocol.name=examples/error_feedback.py:ErrorFeedback \\
        --set protocol.codec=int4
"""

from aggsim import Duration, Protocol


class ErrorFeedback(Protocol):
    approximate = True
    messages_per_round = 1

    timeout: Duration = 0.05

    def start(self):
        # For each round of a tick, what the neighbors are still owed.
        self._owed = {}

    async def exchange(self, round, value):
        node, place = self.node, round % self.node.plan.rounds
        wanted = value + self._owed.get(place, 0)
        self._owed[place] = wanted - node.as_received(wanted)
        node.broadcast(round, wanted)
        return await node.gather(round, node.plan.deadline(round, self.timeout) - node.now)
