"""The test of `traffic` on a CSMA radio, under `auto` against the agents."""

from functools import partial
from statistics import median

from workload import speeds, testing

from aggsim.agents.training.fitting import one_thread


def main() -> None:
    test, _ = testing("traffic", {"network.medium": "radio", "training.epochs": 0})
    with one_thread():
        rate, found = speeds(partial(test, "agents"), {"auto": partial(test, "auto")}, repeats=3)
    ratios = found["auto"].ratios
    print(f"The agents deliver {rate:,.0f} messages a second.")
    print(f"auto is {median(ratios):.1f} times as fast ({ratios[0]:.1f} to {ratios[-1]:.1f}).")


if __name__ == "__main__":
    main()
