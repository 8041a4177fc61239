"""Latency on real sockets against simulated latency, as links get faster; and memory."""

import argparse
import threading
from statistics import median

import psutil

import aggsim

LINKS = "100ms", "30ms", "10ms", "3ms", "1ms", "0.1ms"


def latency_ms(run: aggsim.Run) -> list[float]:
    return [1000 * inference.latency_s for inference in run.inferences]


def peak_mb(changes: dict[str, object]) -> float:
    """Of all processes together, counting each shared page once. Only Linux tells that."""
    sizes, done, launcher = [0], threading.Event(), psutil.Process()

    def watch() -> None:
        while not done.wait(0.5):
            try:
                sizes.append(
                    sum(p.memory_full_info().pss for p in [launcher, *launcher.children()])
                )
            except psutil.NoSuchProcess:
                continue

    threading.Thread(target=watch, daemon=True).start()
    aggsim.run("sbm-multinode", changes, engine="sockets")
    done.set()
    return max(sizes) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=40)
    parser.add_argument("--inferences", type=int, default=10)
    arguments = parser.parse_args()
    quick = {"training.epochs": 1, "task.train": 200, "task.test": arguments.inferences}
    changes = quick | {"graph.nodes": arguments.nodes}
    model = aggsim.run("sbm-multinode", changes).model
    for latency in LINKS:
        simulated, real = (
            aggsim.run(
                "sbm-multinode", changes | {"network.latency": latency}, model=model, engine=e
            )
            for e in ("agents", "sockets")
        )
        expected, measured = median(latency_ms(simulated)), latency_ms(real)
        print(
            f"{latency:>6} links, {real.summary.messages:,.0f} messages: {expected:7.1f} ms "
            f"simulated, {median(measured):7.1f} ms measured ({min(measured):.1f} to "
            f"{max(measured):.1f}), {median(measured) / expected:.2f} times"
        )
    if psutil.LINUX:
        print(f"100 nodes: {peak_mb(quick):,.0f} MB")


if __name__ == "__main__":
    main()
