"""The time that `collect` takes for each message, on geometric graphs of growing size."""

import time

from workload import simulation

from aggsim.agents.training.fitting import one_thread

COLLECT = {"role": "collect", "graph.kind": "geometric", "task.train": 10, "training.epochs": 0}


def main() -> None:
    first_us = 0.0
    for nodes in 1000, 2000, 4000, 8000:
        job, _ = simulation("agents", 1, COLLECT | {"graph.nodes": nodes})
        with one_thread():
            start = time.process_time()
            messages = job()
            each_us = (time.process_time() - start) / messages * 1e6
        first_us = first_us or each_us
        print(
            f"{nodes:6,} nodes {messages:8,} messages {each_us:5.0f} us each "
            f"{each_us / first_us:5.2f} times the first",
            flush=True,
        )


if __name__ == "__main__":
    main()
