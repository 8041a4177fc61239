"""A controller that was trained on 100 robots flies 1,000: its cost, and the time for a message."""

import argparse
import time
from statistics import median
from tempfile import TemporaryDirectory

import aggsim

TRAINED_ON = 100


def flight(model: str, nodes: int, episodes: int, seed: int) -> tuple[float, aggsim.Summary]:
    """The CPU time of a whole run for each message, the environment's share included."""
    changes = {"graph.nodes": nodes, "task.test": episodes, "seed": seed}
    start = time.process_time()
    summary = aggsim.run("flocking", changes, model=model).summary
    return (time.process_time() - start) / (summary.messages * summary.inferences), summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    sizes = {TRAINED_ON: 5, arguments.nodes: 1}
    with TemporaryDirectory() as model:
        aggsim.run("flocking", {"graph.nodes": TRAINED_ON, "task.test": 1}, out=model)
        turns = [
            [flight(model, *size, seed) for size in sizes.items()]
            for seed in range(arguments.turns)
        ]
    times = []
    for nodes, runs in zip(sizes, zip(*turns, strict=True), strict=True):
        times.append(median(time_s for time_s, _ in runs))
        costs = [cost for _, summary in runs for cost in summary.episodes.costs]
        print(
            f"{nodes:6,} robots: {runs[0][1].messages / nodes:4.1f} neighbors each, "
            f"{times[-1] * 1e6:4.1f} us a message, median cost {median(costs):.1f} "
            f"({min(costs):.1f} to {max(costs):.1f})"
        )
    print(f"The time for a message grows {times[1] / times[0]:.2f} times.")


if __name__ == "__main__":
    main()
