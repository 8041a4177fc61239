"""Delivered messages per CPU second on each engine, against plain SimPy in the same run."""

import argparse
from collections.abc import Mapping
from functools import partial

import numpy as np
from workload import ROUNDS, plain_simpy, rates, simulation

from aggsim import Protocol
from aggsim.agents.setup.deployment import Deployment
from aggsim.agents.training.fitting import one_thread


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    agents, deployment = simulation("agents", 20, {})
    radio = {
        "network.medium": "radio",
        "network.jitter": 0,
        "protocol": {"name": "deadline", "timeout": "1.1s", "spread": "1s"},
    }
    jobs = {
        "plain SimPy": partial(plain_simpy, deployment),
        "agents": agents,
        "agents, send and recv only": simulation("agents", 1, {"protocol.name": OneByOne})[0],
        "agents, CSMA radio": simulation("agents", 3, radio)[0],
        "batch": simulation("batch", 2000, {})[0],
        "bare sparse products": partial(bare_products, deployment),
    }
    with one_thread():
        found = rates(jobs, repeats)
    print(f"{len(deployment.network.topology.links):,} links, {ROUNDS} rounds, median of {repeats}")
    for name, rate in found.items():
        print(f"{name:28} {rate:16,.0f} a second {rate / found['plain SimPy']:10,.1f} times")


if __name__ == "__main__":
    main()
