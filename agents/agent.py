"""What a node does in an inference: sense, run its part of the model, and emit.

An agent is given its own host, briefing and reading, and nothing else. So whatever it learns of
other nodes has come over the bus.
"""

from aggsim.agents.node_fabric import NodeFabric
from aggsim.agents.observations import Decision, Observations
from aggsim.agents.setup.briefing import Briefing
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.host import Host


async def agent(host: Host, briefing: Briefing, reading: Floats, seen: Observations) -> None:
    fabric = NodeFabric(host, briefing, seen)
    signal: Floats | None = reading[None, None]
    logits = await briefing.program.run(fabric, signal)
    if logits is not None:
        seen.decide(Decision(logits[0], host.now_ns, fabric.heard_all))
