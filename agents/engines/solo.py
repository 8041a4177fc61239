"""The sink on its own, fed a recording. It shows whether a node depends on more than its mail."""

from aggsim.agents.agent import Agent, Observations
from aggsim.agents.engines.outcome import wire_for
from aggsim.agents.models.aggregation import Model
from aggsim.agents.setup.deployment import Deployment
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.draws import Draws
from aggsim.simulator.host import Host, Task
from aggsim.simulator.journal import Journal
from aggsim.simulator.world import simulate


def sink_alone(
    deployment: Deployment, model: Model, seed: int, signal: Floats, recording: Journal
) -> Floats | None:
    """The logits of inference 0, when no other node runs and the recorded messages come again."""
    seen, sink = Observations(), deployment.sink

    async def idle() -> None:
        pass

    def program(host: Host) -> Task:
        if host.index != sink:
            return idle()
        for packet, receiver, time_ns, cause in recording.fates:
            if receiver == sink and cause is None:
                host.bus.ledger.messages += 1
                host.bus.fly(
                    packet, sink, deployment.topology.outward[packet.sender][sink], time_ns
                )
        return Agent(host, deployment, model, 0, seen).aggregate(signal[sink].copy())

    # A journal keeps the bus off the fast path, which would not see these messages.
    wire = wire_for(deployment, model)
    simulate(deployment.network, wire, Draws(seed, 0), program, journal=Journal())
    return seen.logits
