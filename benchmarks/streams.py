"""How a stream's time and memory grow with its ticks, and the memory of a large `field`."""

import argparse
import json
import resource
import subprocess
import sys
import time
import tracemalloc
from collections import deque
from itertools import islice

import aggsim
from aggsim.agents.engines.agent_engine import AgentEngine
from aggsim.agents.training.fitting import one_thread
from aggsim.scenarios.config.loading import load
from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.problem import Problem, Supplied
from aggsim.scenarios.runs.trained import Trained

# Each leaves something else behind: boards, late mail, acknowledgments, hosts, readout tags.
FAULTS = {"crash_probability": 0.02, "downtime": "3s"}
CASES = {
    "deadline": {},
    "late messages": {"network.jitter": "80ms", "network.loss": 0.1, "protocol.timeout": "50ms"},
    "sync under loss": {"protocol.name": "sync", "network.loss": 0.1},
    "reliable": {"protocol.name": "reliable", "network.loss": 0.1},
    "radio with crashes": {"network.medium": "radio", "network.faults": FAULTS},
    "collect": {
        "role": "collect",
        "protocol.merge": False,
        "protocol.retries": 1,
        "network.loss": 0.1,
    },
}


def stream(changes: dict[str, object], ticks: int) -> tuple[AgentEngine, object]:
    small = {"graph.nodes": 30, "task.train": 20, "task.test": ticks, "task.warm_up": 0}
    small |= {"training.epochs": 0, "protocol.name": "deadline"}
    scenario = Scenario.of(load("field").changed(small | changes).table)
    experiment = Experiment.of(scenario, Problem.of(scenario, Supplied()))
    model = experiment.in_role(Trained.fresh(experiment).model)
    return AgentEngine(experiment.deployment, model, 0), experiment.problem.task.test


def growth(changes: dict[str, object], ticks: int) -> tuple[float, float, float]:
    """Ten times the ticks over `ticks`: time and peak memory. Also the shorter one's bytes."""
    engine, samples = stream(changes, 10 * ticks)
    deque(islice(engine.run(samples), 5), maxlen=0)  # so that nothing is loaded on the clock
    seconds, peaks = [], []
    for count in (ticks, 10 * ticks):
        start = time.process_time()
        deque(engine.run(samples.first(count)), maxlen=0)  # the results are not kept
        seconds.append(time.process_time() - start)
    for number, count in enumerate((ticks, 10 * ticks), 1):
        tracemalloc.start()
        deque(engine.run(samples.first(count), number << 32), maxlen=0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    return seconds[1] / seconds[0], peaks[1] / peaks[0], peaks[0]


def large(nodes: int) -> dict[str, float]:
    summary = aggsim.run("field", {"graph.nodes": nodes}).summary
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"nodes": summary.graph.nodes, "rmse": summary.score.value, "mb": peak_mb}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ticks", type=int, default=100)
    parser.add_argument("--nodes", type=int, default=10_000, help="0 leaves the large run out")
    parser.add_argument("--large", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.large:
        print(json.dumps(large(arguments.nodes)))
        return
    print(f"{10 * arguments.ticks:,} ticks over {arguments.ticks:,}, on the agents:")
    with one_thread():
        for name, changes in CASES.items():
            slower, larger, peak = growth(changes, arguments.ticks)
            print(f"  {name:20}time x {slower:4.1f}, memory x {larger:.2f} of {peak / 1e3:,.0f} kB")
    if arguments.nodes:
        # A process of its own, since peak memory never falls.
        command = [sys.executable, __file__, "--large", "--nodes", str(arguments.nodes)]
        found = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        print("field, {nodes:,} nodes: RMSE {rmse:.3f}, {mb:,.0f} MB at the peak".format(**found))


if __name__ == "__main__":
    main()
