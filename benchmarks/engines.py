"""Delivered messages per CPU second on each engine, against plain SimPy in the same run."""

import argparse
from collections.abc import Mapping
from functools import partial
from statistics import median
from typing import Any

import numpy as np
from workload import ROUNDS, Job, plain_simpy, simulation, speeds

from aggsim import Protocol
from aggsim.agents.setup.deployment import Deployment
from aggsim.agents.training.fitting import one_thread
from aggsim.scenarios.runs.refusals import Engine

SENSORS = {"graph.kind": "geometric", "graph.nodes": 300}
LOSSY = {"network.loss": 0.1}
RADIO = {"network.medium": "radio", "network.jitter": 0}
CSMA = RADIO | {"protocol": {"name": "deadline", "timeout": "150ms", "spread": "60ms"}}

TDMA, TSCH = RADIO | {"network.mac": "tdma"}, RADIO | {"network.mac": "tsch"}
PATH_LOSS = CSMA | {"network.path_loss.unit_m": 700}
DEADLINE = LOSSY | {"protocol.name": "deadline"}

# Each case's engine, changes and inferences, and the multiple of plain SimPy that it should reach.
SENSOR_CASES: dict[str, tuple[Engine, dict[str, Any], int, float | None]] = {
    "sync, 1 ms jitter": ("agents", {}, 8, 15),
    "deadline, 10% loss": ("agents", DEADLINE, 6, 10),
    "sync, 1 Mbps links": ("agents", {"network.bandwidth": "1Mbps"}, 6, 8),
    "reliable, 10% loss": ("agents", LOSSY | {"protocol.name": "reliable"}, 1, 2),
    "TDMA, sync": ("agents", TDMA, 4, 7),
    "CSMA, deadline": ("agents", CSMA, 3, 5),
    "TSCH, sync": ("agents", TSCH, 3, None),
    "CSMA with path loss": ("agents", PATH_LOSS, 3, 4),
    "a stream, 10% loss": ("agents", DEADLINE | {"task.period": "3s"}, 6, None),
    "batch, CSMA": ("batch", CSMA, 100, 100),
    "batch, TDMA": ("batch", TDMA, 100, 200),
    "batch, TSCH": ("batch", TSCH, 100, 200),
    "batch, CSMA with path loss": ("batch", PATH_LOSS, 20, 15),
}


class OneByOne(Protocol):
    """Waits for every neighbor, using nothing but `send` and `recv`."""

    async def exchange(self, round: int, value: np.ndarray) -> Mapping[int | str, np.ndarray]:
        for neighbor in self.node.out_neighbors:
            self.node.send(neighbor, round, value)
        heard = {}
        for _ in self.node.in_neighbors:
            sender, _, body = await self.node.recv(round)
            heard[sender] = body
        return heard


def bare_products(deployment: Deployment, inferences: int = 200, chunks: int = 100) -> int:
    for _ in range(chunks):
        values = np.ones((deployment.network.topology.nodes, inferences))
        for _ in range(ROUNDS):
            values = deployment.weights.shift @ values
    return chunks * inferences * ROUNDS * len(deployment.network.topology.links)


def on_sensors() -> tuple[Deployment, dict[str, Job]]:
    made = {
        name: simulation(engine, inferences, SENSORS | changes)
        for name, (engine, changes, inferences, _) in SENSOR_CASES.items()
    }
    return next(iter(made.values()))[1], {name: job for name, (job, _) in made.items()}


def on_blocks() -> tuple[Deployment, dict[str, Job]]:
    agents, deployment = simulation("agents", 20, {})
    radio = RADIO | {"protocol": {"name": "deadline", "timeout": "1.1s", "spread": "1s"}}
    return deployment, {
        "sync": agents,
        "send and recv only": simulation("agents", 1, {"protocol.name": OneByOne})[0],
        "CSMA, spread over 1 s": simulation("agents", 3, radio)[0],
        "the batch engine": simulation("batch", 2000, {})[0],
        "bare sparse products": partial(bare_products, deployment),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    for title, make in ("Sensors", on_sensors), ("The block model", on_blocks):
        deployment, jobs = make()
        with one_thread():
            plain, found = speeds(partial(plain_simpy, deployment), jobs, repeats)
        topology = deployment.network.topology
        print(f"{title}: {topology.nodes} nodes, {len(topology.links):,} links, {ROUNDS} rounds")
        print(f"  {'plain SimPy':28}{plain:14,.0f} a second")
        for name, (rate, ratios) in found.items():
            target = SENSOR_CASES[name][3] if name in SENSOR_CASES else None
            print(
                f"  {name:28}{rate:14,.0f} a second{median(ratios):10,.1f} times "
                f"({ratios[0]:,.1f} to {ratios[-1]:,.1f})" + f", target {target}" * bool(target),
                flush=True,
            )


if __name__ == "__main__":
    main()
