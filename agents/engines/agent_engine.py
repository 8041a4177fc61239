"""The reference engine: a SimPy process for each node, one inference at a time."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aggsim.agents.agent import agent
from aggsim.agents.engines.outcome import Outcome, node_list, waited_for, wire_for
from aggsim.agents.fabric import Model
from aggsim.agents.observations import Observations
from aggsim.agents.samples import Samples
from aggsim.agents.setup.briefing import Briefing, briefings
from aggsim.agents.setup.deployment import Deployment
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.bus import Bus
from aggsim.simulator.draws import Draws
from aggsim.simulator.host import Host, Routine
from aggsim.simulator.journal import Journal
from aggsim.simulator.world import Ending, simulate


@dataclass(frozen=True)
class DetailedOutcome:
    outcome: Outcome
    seen: Observations
    ending: Ending


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Python's cycle collector would walk every live node again and again, to free nothing.

    It must come back only once nothing holds the bus, or the bus would outlive the next inference.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class AgentEngine:
    def __init__(self, deployment: Deployment, model: Model, seed: int) -> None:
        self._deployment, self._model, self._seed = deployment, model, seed
        self._sink, self._wire = deployment.schedule.sink, wire_for(deployment, model)
        # Totals over `run`, by node: as `Ending.load` and `Ending.energy_j`.
        self.load = np.zeros((deployment.network.topology.nodes, 2), np.int64)
        self.energy_j = np.zeros((deployment.network.topology.nodes, 3))

    @cached_property
    def _briefings(self) -> list[Briefing]:
        return briefings(self._deployment, self._model)

    def run(self, samples: Samples, first_number: int = 0) -> Iterator[Outcome]:
        for indices, signals in samples.chunks():
            for index, signal in zip(indices.tolist(), signals, strict=True):
                inference = self.infer(signal, first_number + index)
                self.load += inference.ending.load
                if inference.ending.energy_j is not None:
                    self.energy_j += inference.ending.energy_j
                yield inference.outcome

    @_collector_paused()
    def infer(self, signal: Floats, number: int, journal: Journal | None = None) -> DetailedOutcome:
        """Run [nodes, features] through the network. `number` keys the random draws."""
        seen = Observations()
        ending = simulate(
            self._bus(number, journal),
            lambda host: self._agent(host, signal, seen),
            lambda: seen.decision is not None,
        )
        logits, latency_ns, complete = seen.decision or (None, None, False)
        stall = None if seen.decision else self._stall(ending)
        hasty = not (stall or complete) and (ending.slow_readout or not ending.ledger.dropped)
        register = seen.registers.get((0, self._sink))
        outcome = Outcome(logits, latency_ns, complete, ending.ledger, stall, register, hasty)
        return DetailedOutcome(outcome, seen, ending)

    def sink_alone(self, signal: Floats, number: int, recording: Journal) -> Floats | None:
        """The logits, when no other node runs and the sink's recorded messages come again."""
        seen, bus, sink = Observations(), self._bus(number, None), self._sink
        bus.replay(fate for fate in recording.fates if fate.receiver == sink and not fate.cause)
        simulate(
            bus, lambda host: self._agent(host, signal, seen) if host.index == sink else _idle()
        )
        return seen.decision.logits if seen.decision else None

    def _bus(self, number: int, journal: Journal | None) -> Bus:
        deployment, draws = self._deployment, Draws(self._seed, number)
        wirings = [round.wiring for round in deployment.schedule.rounds]
        spread_ns = to_ns(deployment.stack.spread_s)
        return Bus(deployment.network, self._wire, draws, wirings, spread_ns, journal)

    def _agent(self, host: Host, signal: Floats, seen: Observations) -> Routine:
        return agent(host, self._briefings[host.index], signal[host.index].copy(), seen)

    def _stall(self, ending: Ending) -> str:
        deployment, stuck = self._deployment, ending.stuck
        if self._sink in ending.down or stuck is None:
            return f"the sink, {node_list(deployment, [self._sink])}, crashed"
        origins = {tag: origin for origin, tag in deployment.schedule.origins.items()}
        if stuck.senders:
            what = node_list(deployment, stuck.senders)
        elif stuck.tags is None:
            what = "any message"
        elif not stuck.tags:
            what = "the end of a sleep or computation"
        elif all(tag in origins for tag in stuck.tags):
            missing = [origins[str(tag)] for tag in stuck.tags if tag not in stuck.heard]
            what = f"the values of {node_list(deployment, missing)}"
        else:
            what = f"a message tagged {' or '.join(map(repr, stuck.tags[:5]))}"
        stall = waited_for(deployment, stuck.node, stuck.round, what)
        return stall + (" when network.time_limit was reached" if ending.cut_short else "")


async def _idle() -> None:
    pass
