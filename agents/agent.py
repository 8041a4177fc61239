"""What a node does in an inference: sense, run its part of the model, and emit.

An agent is given its own host, briefing and reading, and nothing else. So whatever it learns of
other nodes has come over the bus.
"""

from aggsim.agents.node_fabric import NodeFabric
from aggsim.agents.observations import Decision, Observations
from aggsim.agents.setup.briefing import Briefing
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.host import Host


class Agent:
    """One life of a node: one inference, or all the ticks until it crashes."""

    __slots__ = ("_fabric", "_program", "host")

    def __init__(self, host: Host, briefing: Briefing) -> None:
        self.host = host
        self._program = briefing.program.anew()
        self._fabric = NodeFabric(host, briefing)

    async def infer(self, reading: Floats, seen: Observations, tick: int = 0) -> None:
        host, fabric = self.host, self._fabric
        fabric.begin(tick, seen)
        signal: Floats | None = reading[None, None]
        try:
            outputs = await self._program.run(fabric, signal)
        finally:
            fabric.end()
        if outputs is not None:
            seen.decide(host.index, Decision(outputs.ravel(), host.now_ns, fabric.heard_all))
