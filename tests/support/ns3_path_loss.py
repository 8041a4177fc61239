"""The experiment behind data/radio/ns3-path-loss.csv.

Run this file with the Intel lab's mote_locs.txt to print the comparison as a table.
"""

import csv
import sys
from pathlib import Path

import networkx as nx
import numpy as np
from ns3_experiment import FOLDER, ROUNDS
from scripts import network_of, play

ROWS = list(csv.DictReader((FOLDER / "ns3-path-loss.csv").read_text().splitlines()))


def measure(row, positions, seeds):
    """The share of messages delivered, and the frames for each send, as the file defines them."""
    meters, window = np.loadtxt(positions)[:, 1:], float(row["window_s"])
    graph = nx.random_geometric_graph(
        len(meters), float(row["radius_m"]), pos=dict(enumerate(meters))
    )
    assert 2 * len(graph.edges) == int(row["links"])
    path_loss = {key: float(row[key]) for key in ("tx_dbm", "exponent")}
    network = network_of(graph, meters=meters, medium="radio", acks=True, path_loss=path_loss)

    async def script(node):
        for round in range(ROUNDS):
            await node.sleep(round * (window + 0.25) + node.rng.uniform(0, window) - node.now)
            if row["traffic"] == "broadcast":
                node.broadcast(round, b"6bytes")  # 10 with the tag and framing
            elif node.out_neighbors:
                node.send(min(node.out_neighbors), round, b"6bytes")

    ledgers = [play(network, script, seed=seed)[1].ledger for seed in range(seeds)]
    sends = sum(degree > 0 for _, degree in graph.degree) * ROUNDS * seeds
    delivered, messages, frames = (
        sum(getattr(ledger, name) for ledger in ledgers)
        for name in ("delivered", "messages", "frames")
    )
    return delivered / messages, frames / sends


if __name__ == "__main__":
    files = {"mote_locs": Path(sys.argv[1]), "field60": FOLDER / "field60.txt"}
    for row in ROWS:
        delivered, frames = measure(row, files[row["positions"]], seeds=5)
        theirs = float(row["delivered"])
        cells = [
            row["positions"],
            row["tx_dbm"],
            row["traffic"],
            f"{float(row['window_s']) * 1e3:g}",
        ]
        cells += [f"{theirs:.1%}", f"{delivered:.1%}", f"{100 * (delivered - theirs):+.1f}"]
        print(
            "|",
            " | ".join([*cells, f"{float(row['frames_per_message']):.2f}", f"{frames:.2f}"]),
            "|",
        )
