"""The workload of the speed benchmarks, and plain SimPy's way of running it.

The paper's block model, 20 rounds, one float a message, and a random delay on every message.
"""

import gc
import random
import time
from collections.abc import Callable, Iterator
from typing import Any

import msgpack
import simpy

from aggsim.agents.engines.choice import Engine
from aggsim.agents.setup.deployment import Deployment
from aggsim.scenarios.config.loading import load
from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.measuring import measure
from aggsim.scenarios.runs.problem import Problem, Supplied
from aggsim.scenarios.runs.trained import Trained

ROUNDS = 20
WORKLOAD = {
    "model.stages": [{"nodes": 1, "q": ROUNDS + 1}],
    "network.jitter": "1ms",
    "task.train": 100,
    "task.valid": 10,
    "training.epochs": 1,
}

# Does some work, and returns how many messages it delivered.
Job = Callable[[], int]


def simulation(engine: Engine, inferences: int, changes: dict[str, Any]) -> tuple[Job, Deployment]:
    """The job is the call that `aggsim run` makes once it has a model."""
    draft = load("sbm-multinode").changed(WORKLOAD | {"task.test": inferences} | changes)
    scenario = Scenario.of(draft.table)
    problem = Problem.of(scenario, Supplied())
    experiment = Experiment.of(scenario, problem)
    model = Trained.fresh(experiment).model

    def job() -> int:
        measured = measure(experiment, model, problem.task.test, engine)
        return sum(outcome.ledger.delivered for outcome in measured.outcomes)

    return job, experiment.deployment


def plain_simpy(deployment: Deployment) -> int:
    """A process for each message, a Store for each node, and msgpack for each message."""
    topology, weights = deployment.network.topology, deployment.weights.by_link.tolist()
    env, rng = simpy.Environment(), random.Random(0)
    stores = [simpy.Store(env) for _ in range(topology.nodes)]

    def carry(receiver: int, payload: bytes) -> Iterator[simpy.Event]:
        yield env.timeout(0.001 + 0.001 * rng.random())
        stores[receiver].put(payload)

    def node(index: int) -> Any:
        senders, _, span = topology.inward[index]
        row = dict(zip(senders, weights[span], strict=True))
        value, heard = rng.random(), [dict[int, float]() for _ in range(ROUNDS)]
        for round in range(ROUNDS):
            for receiver in topology.outward[index]:
                env.process(carry(receiver, msgpack.packb([round, index, value])))
            while len(heard[round]) < len(row):
                tag, sender, theirs = msgpack.unpackb((yield stores[index].get()))
                heard[tag][sender] = theirs
            value = sum(row[sender] * theirs for sender, theirs in heard[round].items())

    for index in range(topology.nodes):
        env.process(node(index))
    env.run()
    return ROUNDS * len(topology.links)


def rates(jobs: dict[str, Job], repeats: int) -> dict[str, float]:
    """The median rate of each job per CPU second. They take turns, so that load hits all alike."""
    measured: dict[str, list[float]] = {name: [] for name in jobs}
    # Or else plain SimPy's garbage would have the collector walk all of torch's objects.
    gc.collect()
    gc.freeze()
    for _ in range(repeats + 1):
        for name, job in jobs.items():
            start = time.process_time()
            done = job()
            measured[name].append(done / (time.process_time() - start))
    # The first turn warms caches and compiles kernels.
    return {name: sorted(found[1:])[repeats // 2] for name, found in measured.items()}
