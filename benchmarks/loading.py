"""Time and memory to load edge lists of growing size, against networkx in the same run."""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import networkx as nx
import numpy as np

from aggsim.scenarios.graphs.settings import FileGraph

READERS = {
    "aggsim": lambda path: FileGraph(path=str(path)).build(0),
    "networkx": nx.read_edgelist,
}


def write_edges(path: Path, edges: int) -> None:
    """A random graph of mean degree 10, whose ids have seven digits at every size."""
    ends = np.random.default_rng(0).integers(edges // 5, size=(edges, 2))
    np.savetxt(path, 10**6 + ends, fmt="%d")


def peak_mb() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


def load(reader: str, path: Path) -> tuple[float, float]:
    """CPU seconds, and the megabytes by which the process's peak grew."""
    before, start = peak_mb(), time.process_time()
    READERS[reader](path)
    return time.process_time() - start, peak_mb() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edges", type=int, nargs="+", default=[125_000 << k for k in range(5)])
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    print("| Edges | Seconds | us an edge | MB | Bytes an edge | networkx seconds | networkx MB |")
    print("|---|---|---|---|---|---|---|")
    costs = []
    # A new process for each load, since a process's peak never falls.
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with pool, tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "edges.txt"
        for edges in given.edges:
            pool.submit(write_edges, path, edges).result()
            ours, theirs = (
                np.min([pool.submit(load, name, path).result() for _ in range(given.repeats)], 0)
                for name in READERS
            )
            costs.append(np.append(ours, theirs) / edges * 1e6)
            print(
                f"| {edges:,} | {ours[0]:.2f} | {costs[-1][0]:.2f} | {ours[1]:.0f} "
                f"| {costs[-1][1]:.0f} | {theirs[0]:.2f} | {theirs[1]:.0f} |",
                flush=True,
            )
    for name, (time_ratio, memory_ratio) in zip(
        READERS, (costs[-1] / costs[0]).reshape(2, 2), strict=True
    ):
        print(f"{name}, an edge in the last file over one in the first:", end=" ")
        print(f"time {time_ratio:.2f}, memory {memory_ratio:.2f}")


if __name__ == "__main__":
    main()
