"""The experiment behind data/radio/ns3.csv. Run this file to print the comparison as a table."""

import csv
from pathlib import Path

import networkx as nx
from scripts import network_of, play

FOLDER = Path(__file__).parents[1] / "data" / "radio"
ROWS = list(csv.DictReader((FOLDER / "ns3.csv").read_text().splitlines()))
ROUNDS = 20


def measure(row, seeds):
    """The shares of messages delivered and of frames given up, as ns3.csv defines them."""
    graph = nx.read_edgelist(FOLDER / f"{row['graph']}.edges", nodetype=int)
    graph.add_nodes_from(range(max(graph)))
    network, window = network_of(graph, medium="radio"), float(row["window_s"])

    async def script(node):
        for round in range(ROUNDS):
            await node.sleep(round * (window + 0.1) + node.rng.uniform(0, window) - node.now)
            node.broadcast(round, b"6bytes")  # 10 with the tag and framing

    ledgers = [play(network, script, seed=seed)[1].ledger for seed in range(seeds)]
    assert all(
        ledger.payload_bytes + ledger.header_bytes == 27 * ledger.frames for ledger in ledgers
    )
    senders = sum(degree > 0 for _, degree in graph.degree)
    delivered = sum(ledger.delivered for ledger in ledgers) / (
        2 * len(graph.edges) * ROUNDS * seeds
    )
    return delivered, 1 - sum(ledger.frames for ledger in ledgers) / (senders * ROUNDS * seeds)


if __name__ == "__main__":
    for row in ROWS:
        delivered, given_up = measure(row, seeds=5)
        theirs = float(row["delivered"])
        cells = [
            row["graph"],
            f"{float(row['window_s']) * 1e3:g}",
            f"{theirs:.1%}",
            f"{delivered:.1%}",
        ]
        cells += [f"{100 * (delivered - theirs):+.1f}", f"{float(row['access_failures']):.1%}"]
        print("|", " | ".join([*cells, f"{given_up:.1%}"]), "|")
