"""The workload of the speed benchmarks, and plain SimPy's way of running it.

The paper's block model, 20 rounds, one float a message, and a random delay on every message.
"""

import gc
import random
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import fmean, median
from typing import Any, NamedTuple

import msgpack
import simpy

from aggsim.agents.setup.deployment import Deployment
from aggsim.scenarios.config.loading import load
from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.measuring import measure
from aggsim.scenarios.runs.problem import Problem, Supplied
from aggsim.scenarios.runs.refusals import Engine
from aggsim.scenarios.runs.trained import Trained

ROUNDS = 20
WORKLOAD = {
    "format": 1,  # fixed timers and no acknowledgments, so that the work stays the same
    "model.stages": [{"nodes": 1, "q": ROUNDS + 1}],
    "network.jitter": "1ms",
    "task.train": 100,
    "task.valid": 10,
    "training.epochs": 1,
}

# Does some work, and returns how many messages it delivered.
Job = Callable[[], int]


def simulation(engine: Engine, inferences: int, changes: dict[str, Any]) -> tuple[Job, Deployment]:
    """The workload on an engine."""
    test, deployment = testing("sbm-multinode", WORKLOAD | {"task.test": inferences} | changes)
    return partial(test, engine), deployment


def testing(name: str, changes: dict[str, Any]) -> tuple[Callable[[Engine], int], Deployment]:
    """A job for any engine: the call that `aggsim run` makes once it has a model."""
    scenario = Scenario.of(load(name).changed(changes).table)
    problem = Problem.of(scenario, Supplied())
    experiment = Experiment.of(scenario, problem)
    model = Trained.fresh(experiment).model

    def test(engine: Engine) -> int:
        measured = measure(experiment, model, problem.task.test, engine)
        return sum(outcome.ledger.delivered for outcome in measured.outcomes)

    return test, experiment.deployment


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


class Speed(NamedTuple):
    """Messages a CPU second, and in each turn how many times the baseline's that was, in order."""

    rate: float
    ratios: list[float]


def speeds(baseline: Job, jobs: dict[str, Job], repeats: int) -> tuple[float, dict[str, Speed]]:
    """The baseline's median rate, and each job's speed.

    A shared machine changes pace within seconds, so each job is set against the baseline's runs
    just before and just after it.
    """
    # Or else plain SimPy's garbage would have the collector walk all of torch's objects.
    gc.collect()
    gc.freeze()
    for job in jobs.values():  # warms caches and compiles kernels
        job()
    plain = [_rate(baseline)]
    turns: dict[str, list[tuple[float, float]]] = {name: [] for name in jobs}
    for _ in range(repeats):
        for name, job in jobs.items():
            rate = _rate(job)
            plain.append(_rate(baseline))
            turns[name].append((rate, rate / fmean(plain[-2:])))
    return median(plain), {
        name: Speed(median(rate for rate, _ in found), sorted(ratio for _, ratio in found))
        for name, found in turns.items()
    }


def _rate(job: Job) -> float:
    start = time.process_time()
    return job() / (time.process_time() - start)
