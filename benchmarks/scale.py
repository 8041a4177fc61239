"""Time per message and peak memory of a whole run, on geometric graphs of growing size."""

import argparse
import json
import resource
import subprocess
import sys
import time

import aggsim
from aggsim.scenarios.runs import running


def one_run(nodes: int, engine: str, inferences: int) -> dict[str, float]:
    measure, spent = running.measure, []

    def timed(*args, **kwargs):
        start = time.process_time()
        measured = measure(*args, **kwargs)
        spent.append(time.process_time() - start)
        return measured

    running.measure = timed
    # A small run first, so that loading the kernels is not counted as simulating.
    aggsim.run(overrides={"task.train": 10, "task.test": 1, "training.epochs": 0}, engine=engine)
    changes = {"graph.kind": "geometric", "graph.nodes": nodes, "network.jitter": "1ms"}
    changes |= {"task.test": inferences, "training.epochs": 2}
    summary = aggsim.run("sbm-multinode", changes, engine=engine).summary
    return {
        "links": summary.graph.links,
        "ns": spent[-1] / (summary.messages * inferences) * 1e9,
        "set_up_s": time.process_time() - spent[-1],
        "cpu_s": time.process_time(),
        "mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs=2, default=[10_000, 100_000])
    parser.add_argument("--most", type=int, default=1_000_000, help="for the batch engine; or 0")
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one:
        nodes, engine, inferences = arguments.one
        print(json.dumps(one_run(int(nodes), engine, int(inferences))))
        return
    for engine, inferences in (("agents", 2), ("batch", 20)):
        times = []
        for nodes in arguments.nodes + [arguments.most] * (
            engine == "batch" and arguments.most > 0
        ):
            # A process for each, since peak memory never falls.
            command = [sys.executable, __file__, "--one", str(nodes), engine, str(inferences)]
            found = json.loads(subprocess.check_output(command))
            times.append(found["ns"])
            print(
                f"{engine:7}{nodes:8,} nodes {found['links']:10,} links {found['ns']:8,.0f} ns a "
                f"message {found['mb']:6,.0f} MB at peak {found['set_up_s']:5.0f} s for the rest "
                f"{found['cpu_s']:5.0f} s in all",
                flush=True,
            )
        print(f"{engine:7} time per message grows {times[-1] / times[0]:.2f} times", flush=True)


if __name__ == "__main__":
    main()
