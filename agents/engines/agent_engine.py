"""The reference engine: a SimPy process for each node, one inference at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from aggsim.agents.agent import Agent, Observations
from aggsim.agents.engines.outcome import Outcome, node_list, waited_for, wire_for
from aggsim.agents.models.aggregation import Model
from aggsim.agents.models.matrix_form import MatrixForm
from aggsim.agents.samples import Samples
from aggsim.agents.setup.deployment import Deployment
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.draws import Draws
from aggsim.simulator.host import Host, Task
from aggsim.simulator.journal import Journal
from aggsim.simulator.world import Ending, simulate


@dataclass(frozen=True)
class Inference:
    """An outcome, with the detail that only the agents have."""

    outcome: Outcome
    seen: Observations
    ending: Ending


class AgentEngine:
    def __init__(self, deployment: Deployment, model: Model, seed: int) -> None:
        self._deployment = deployment
        self._model = model
        self._seed = seed
        self._wire = wire_for(deployment, model)
        self._places = {node: place for place, node in enumerate(model.selected)}
        self._form = MatrixForm(model, deployment.shift) if deployment.role == "collect" else None
        # Totals over `run`, by node: as `Ending.load` and `Ending.energy_j`.
        self.load = np.zeros((deployment.topology.nodes, 2), np.int64)
        self.energy_j = np.zeros((deployment.topology.nodes, 3))

    def run(self, samples: Samples, first_number: int = 0) -> Iterator[Outcome]:
        for indices, signals in samples.chunks():
            for index, signal in zip(indices.tolist(), signals, strict=True):
                inference = self.infer(signal, first_number + index)
                self.load += inference.ending.load
                if inference.ending.energy_j is not None:
                    self.energy_j += inference.ending.energy_j
                yield inference.outcome

    def infer(self, signal: Floats, number: int, journal: Journal | None = None) -> Inference:
        """Run [nodes, features] through the network. `number` keys the random draws."""
        deployment, seen = self._deployment, Observations()

        def program(host: Host) -> Task:
            agent = Agent(host, deployment, self._model, self._places.get(host.index), seen)
            reading = signal[host.index].copy()
            return agent.collect(reading, self._form) if self._form else agent.aggregate(reading)

        draws, spread_ns = Draws(self._seed, number), to_ns(deployment.stack.spread_s)
        ending = simulate(
            deployment.network,
            self._wire,
            draws,
            program,
            spread_ns,
            journal,
            lambda: seen.logits is not None,
        )
        stall = self._stall(ending) if seen.logits is None else None
        register = seen.registers.get((0, 0))
        complete, ledger = seen.readout_complete, ending.ledger
        hasty = not (stall or complete) and (ending.slow_readout or not ledger.dropped)
        outcome = Outcome(seen.logits, seen.latency_ns, complete, ledger, stall, register, hasty)
        return Inference(outcome, seen, ending)

    def _stall(self, ending: Ending) -> str:
        deployment, stuck = self._deployment, ending.stuck
        if deployment.sink in ending.down or stuck is None:
            return f"the sink, {node_list(deployment, [deployment.sink])}, crashed"
        origins = {tag: origin for origin, tag in deployment.readout_tags.items()}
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
