"""Does one road sensor know that the whole network will be congested in 30 minutes?

The folder holds the METR-LA files of the T-GCN authors: `los_adj.csv`, an adjacency matrix, and
`los_speed.csv`, with a column for each sensor in the same order and a row every five minutes.
"""

import argparse
from pathlib import Path

import numpy as np

import aggsim

AHEAD = 6  # rows in 30 minutes
DAY = 288  # rows
CONGESTED_SHARE = 0.25


def congestion(speeds: np.ndarray, train: int) -> tuple[np.ndarray, float]:
    """Whether the mean speed is low in each row, and the speed below which it counts as low.

    That is the lower quartile of the rows that label the training samples.
    """
    mean = speeds.mean(axis=1)
    threshold = float(np.quantile(mean[AHEAD : AHEAD + train], CONGESTED_SHARE))
    return mean < threshold, threshold


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--q", type=int, nargs="+", default=[1, 2, 3, 5, 9, 17])
    parser.add_argument("--selection", default="degree", help="the rule that picks the sensor")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--valid", type=int, default=DAY, help="samples")
    parser.add_argument("--test", type=int, default=2 * DAY, help="samples")
    given = parser.parse_args(arguments)

    speeds = np.loadtxt(given.folder / "los_speed.csv", delimiter=",", skiprows=1)
    # A sample is the speeds of one row, and its class is the state of the row 30 minutes on.
    signals = speeds[:-AHEAD]
    # The gaps keep the rows that label one part out of the next part.
    train = len(signals) - given.valid - given.test - 2 * AHEAD
    congested, threshold = congestion(speeds, train)
    labels = np.where(congested[AHEAD:], "congested", "free")
    scenario = {
        "graph": {"path": str(given.folder / "los_adj.csv"), "largest_component": True},
        "task": {"split": "chronological", "gap": AHEAD, "valid": given.valid, "test": given.test},
        "training": {"epochs": given.epochs},
    }

    truth, now = congested[-given.test :], congested[-given.test - AHEAD : -AHEAD]
    print(f"Congested: a mean speed below {threshold:.1f}, in {truth.mean():.1%} of test samples.")
    print("| Predictor | Messages | Accuracy | Lowest to highest | Balanced accuracy |")
    print("|---|---|---|---|---|")
    print(f"| Majority class | 0 | {max(truth.mean(), 1 - truth.mean()):.1%} | | 50.0% |")
    for q in given.q:
        model = {"selection": given.selection, "stages": [{"nodes": 1, "q": q}]}
        runs = [
            aggsim.run(
                scenario | {"model": model, "seed": seed},
                signals=signals,
                labels=labels,
                engine="auto",
            ).summary
            for seed in range(given.seeds)
        ]
        accuracies = [run.accuracy for run in runs]
        print(
            f"| One sensor, q = {q} | {runs[0].messages:,.0f} | {np.mean(accuracies):.1%} "
            f"| {min(accuracies):.1%} to {max(accuracies):.1%} "
            f"| {np.mean([run.balanced_accuracy for run in runs]):.1%} |",
            flush=True,
        )
    right = now == truth
    balanced = np.mean([right[truth == state].mean() for state in np.unique(truth)])
    print(f"| The state now, from all sensors | | {right.mean():.1%} | | {balanced:.1%} |")


if __name__ == "__main__":
    main()
