"""The rate of a long run with several workers, as a multiple of its rate with one.

It is the wall-clock time of all that `aggsim.run` does with a trained model, so it needs idle
cores. The CPU time, which counts the workers too, shows what dividing the work costs.
"""

import argparse
import os
import time
from statistics import median
from typing import Any

import aggsim

_BRIEF = {"training.epochs": 1, "task.train": 200, "task.valid": 20}
# The scenario, its changes, and how many inferences or episodes show how long one takes.
CASES: dict[str, tuple[str, dict[str, Any], int]] = {
    "block model": ("sbm-multinode", _BRIEF | {"network.jitter": "1ms"}, 20),
    "CSMA radio": ("radio-csma", _BRIEF | {"training.through_network": False}, 20),
    "flocking": (
        "flocking",
        {"training.epochs": 1, "task.train": 1, "task.valid": 1, "task.ticks": 50},
        1,
    ),
}


def timed(scenario: str, changes: dict[str, Any], **keywords: Any) -> tuple[Any, float, float]:
    """The summary, the seconds, and the CPU seconds."""
    start_s, cpu_s = time.perf_counter(), sum(os.times()[:4])
    summary = aggsim.run(scenario, changes, **keywords).summary
    return summary, time.perf_counter() - start_s, sum(os.times()[:4]) - cpu_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=7, help="of each run with one worker")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    workers = arguments.workers
    for name, (scenario, changes, few) in CASES.items():
        model = aggsim.run(scenario, changes | {"task.test": 1}).model
        short_s, longer_s = (
            timed(scenario, changes | {"task.test": n * few}, model=model)[1] for n in (1, 3)
        )
        each_s = max(longer_s - short_s, longer_s / 3) / (2 * few)
        count = workers * max(1, round(arguments.seconds / each_s / workers))
        turns = [
            [
                timed(scenario, changes | {"task.test": count}, model=model, workers=n)
                for n in (1, workers)
            ]
            for _ in range(arguments.repeats)
        ]
        if any(one[0] != many[0] for one, many in turns):
            raise SystemExit(f"{name}: the results differ")
        print(
            f"{name:12}{count:6,} in {median(one[1] for one, _ in turns):5.1f} s with one worker; "
            f"{workers} give {median(one[1] / many[1] for one, many in turns):.2f} times the rate "
            f"for {median(many[2] / one[2] for one, many in turns):.2f} times the CPU time",
            flush=True,
        )


if __name__ == "__main__":
    main()
