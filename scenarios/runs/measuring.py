"""Running samples through the network, on either engine."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aggsim.agents.engines.agent_engine import AgentEngine
from aggsim.agents.engines.audit import difference
from aggsim.agents.engines.choice import Engine, uses_batch
from aggsim.agents.engines.outcome import Outcome
from aggsim.agents.models.aggregation_gnn import AggregationGnn
from aggsim.agents.samples import Samples
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.progress import bar
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.wire.codecs import CODECS

AUDITS = 3


@dataclass(frozen=True)
class Measurement:
    engine: str
    outcomes: list[Outcome]
    labels: Ints
    central_logits: Floats
    # Means per inference, by node: [nodes, 2] frames and bytes, and [nodes, 3] joules.
    load: Floats
    energy_j: Floats

    @cached_property
    def predictions(self) -> Ints:
        """-1 where the sink did not decide."""
        return np.array([-1 if o.logits is None else o.logits.argmax() for o in self.outcomes])


def measure(
    experiment: Experiment,
    gnn: AggregationGnn,
    samples: Samples,
    engine: Engine,
    first_number: int = 0,
    progress: bool = False,
    audits: int = AUDITS,
) -> Measurement:
    """Sample i is inference `first_number + i`, which keys its random draws."""
    deployment, model, seed = (
        experiment.deployment,
        experiment.in_role(gnn),
        experiment.scenario.seed,
    )
    agents, batched = AgentEngine(deployment, model, seed), uses_batch(engine, deployment)
    if batched:
        # Imported here because loading Numba takes a second that the agents need not wait.
        from aggsim.agents.engines.batch.engine import BatchEngine
    runner = BatchEngine(deployment, model, seed) if batched else agents
    outcomes = []
    with bar("Simulating", len(samples), progress) as advance:
        for outcome in runner.run(samples, first_number):
            outcomes.append(outcome)
            advance()
    if batched and engine == "auto":
        # A sum in another order can round the other way on a narrower wire.
        tolerance = 1e-9 if deployment.stack.codec is CODECS["float64"] else 1e-4
        for index in np.unique(np.linspace(0, len(samples) - 1, audits).astype(int)).tolist():
            again = agents.infer(samples.signals(np.array([index]))[0], first_number + index)
            if found := difference(again.outcome, outcomes[index], tolerance):
                raise RuntimeError(
                    f"the engines disagree on inference {first_number + index}: {found}. This is "
                    "a bug in aggsim; the agents are the reference"
                )
    form = experiment.central(gnn)
    central = np.concatenate([form.logits(signals) for _, signals in samples.chunks(100)])
    return Measurement(
        "batch" if batched else "agents",
        outcomes,
        samples.labels,
        central,
        runner.load / len(samples),
        agents.energy_j / len(samples),
    )
