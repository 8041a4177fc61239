"""A controller that was trained on 100 robots flies 1,000: its cost, and the time for a message."""

import argparse
import time
from statistics import median
from tempfile import TemporaryDirectory

import aggsim

TRAINED_ON = 100


def flight(model: str, changes: dict[str, float]) -> tuple[float, aggsim.Summary]:
    """The CPU time of a whole run for each message, the environment's share included."""
    start = time.process_time()
    summary = aggsim.run("flocking", changes, model=model).summary
    return (time.process_time() - start) / (summary.messages * summary.inferences), summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    large = {"graph.nodes": arguments.nodes, "task.test": 1}
    # A node's own work is spread over its messages, so only an equal density compares fairly.
    disc = TRAINED_ON**0.25 * (arguments.nodes / TRAINED_ON) ** 0.5
    cases = {
        "as trained": {"graph.nodes": TRAINED_ON, "task.test": 5},
        "as dense": large | {"task.disc": disc},
        "default disc": large,
    }
    with TemporaryDirectory() as model:
        aggsim.run("flocking", {"graph.nodes": TRAINED_ON, "task.test": 1}, out=model)
        turns = [
            [flight(model, changes | {"seed": seed}) for changes in cases.values()]
            for seed in range(arguments.turns)
        ]
    first = median(turn[0][0] for turn in turns)
    for (name, changes), runs in zip(cases.items(), zip(*turns, strict=True), strict=True):
        nodes, time_s = changes["graph.nodes"], median(time_s for time_s, _ in runs)
        costs = [cost for _, summary in runs for cost in summary.episodes.costs]
        print(
            f"{nodes:6,} robots, {name:12}: {runs[0][1].messages / nodes:4.1f} neighbors each, "
            f"{time_s * 1e6:4.1f} us a message ({time_s / first:.2f} times), "
            f"median cost {median(costs):.1f} ({min(costs):.1f} to {max(costs):.1f})"
        )


if __name__ == "__main__":
    main()
