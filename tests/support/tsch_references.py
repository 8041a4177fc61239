"""aggsim's currents and lifetimes beside those of two other TSCH simulators.

Usage: python tests/support/tsch_references.py [FOLDER/grenoble.k7.gz]
"""

import csv
import sys
from pathlib import Path

import aggsim

FOLDER = Path(__file__).parents[1] / "data" / "tsch"
STACKS = "msf", "orchestra"


def references(topology, stack):
    with (FOLDER / f"{topology}-summary.csv").open() as file:
        return [row for row in csv.DictReader(file) if row["stack"] == stack]


def measure(trace, stack, chip):
    """The radio's mean current, and the lifetime. With no `trace`, on the line of ten motes."""
    graph, loss = {"kind": "line", "nodes": 10}, 0.05
    if trace is not None:
        graph, loss = {"path": str(trace), "min_delivery": 0.5, "two_way": True}, 0
    network = {"medium": "radio", "mac": "tsch", "max_retries": 5, "loss": loss, "upkeep": stack}
    scenario = {
        "role": "collect",
        "graph": graph,
        "task": {"kind": "random", "period": "30s", "train": 4, "valid": 2, "test": 60},
        "model": {"stages": [{"q": 2}], "sink": 0},
        "training": {"epochs": 0},
        "network": network | {"energy": {"chip": chip, "self_discharge": 0}},
        "protocol": {"name": "deadline", "merge": False},
    }
    summary = aggsim.run(scenario).summary
    mean = summary.current_ua.mean
    return mean.data + mean.upkeep, summary.lifetime_days


if __name__ == "__main__":
    print("| Topology | Stack | Chip | Mean current | aggsim's | Days | aggsim's |")
    for topology, trace in zip(["line", "grenoble"], [None, *sys.argv[1:]], strict=False):
        for stack, chip in [*((stack, "6tisch") for stack in STACKS), ("orchestra", "cc2650")]:
            rows, (current_ua, days) = references(topology, stack), measure(trace, stack, chip)
            columns = ["mean_ua", "lifetime_days"] if chip == "6tisch" else ["cc2650_mean_ua"]
            theirs, their_days, *_ = [", ".join(row[c] for row in rows) for c in columns] + [""]
            print(f"| {topology} | {stack} | {chip} | {theirs} | {current_ua:.1f} |", end=" ")
            print(f"{their_days} | {days:,.0f} |")
