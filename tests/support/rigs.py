"""Small deployments with untrained models, for tests of everything below the scenarios' files."""

from dataclasses import dataclass

import networkx as nx
import numpy as np
import tomli_w
from hypothesis import strategies as st

from aggsim.agents.engines.agent_engine import AgentEngine
from aggsim.agents.models.aggregation import Aggregation
from aggsim.agents.samples import Samples
from aggsim.agents.setup.deployment import Deployment
from aggsim.agents.training import calibration
from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.graphs.settings import PythonGraph
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.problem import Problem
from aggsim.scenarios.tasks.task import Task

# Overrides that make `aggsim.run` take a fraction of a second.
# Its defaults are constants, so a test of one mechanism has no other derived for it.
PLAIN = {"format": 1}

TINY = {
    "graph.nodes": 15,
    "task.train": 60,
    "task.valid": 20,
    "task.test": 6,
    "training.epochs": 1,
    "model.stages": [{"nodes": 3, "q": 3, "features": [4]}, {"nodes": 2, "q": 2, "features": [4]}],
}

rngs = st.integers(0, 2**32).map(np.random.default_rng)


def central_outputs(model, signals):
    return model.central().run(model.program(), signals).numpy()


@dataclass
class Rig:
    deployment: Deployment
    model: Aggregation
    samples: Samples
    seed: int
    experiment: Experiment

    def signal(self, number=0):
        return self.samples.signals(np.array([number % len(self.samples)]))[0]

    def infer(self, number=0, signal=None, journal=None):
        engine = AgentEngine(self.deployment, self.experiment.in_role(self.model), self.seed)
        return engine.infer(self.signal(number) if signal is None else signal, number, journal)

    def outcome(self, number=0):
        return self.infer(number).outcome

    def central(self, number=0):
        return central_outputs(self.model, self.signal(number)[None])[0]


def rig(graph, stages=((1, 4),), *, features=1, seed=0, model=None, **tables):
    """`stages` has (nodes, q) pairs. The codec is float64 unless the test says otherwise."""
    stages = [{"nodes": nodes, "q": q, "features": [3], "taps": [2]} for nodes, q in stages]
    tables["protocol"] = {"codec": "float64"} | tables.get("protocol", {})
    scenario = Scenario.of(
        PLAIN | {"seed": seed, "model": {"stages": stages} | (model or {})} | tables
    )
    if isinstance(graph, nx.Graph):
        graph = PythonGraph().adopt(graph)
    signals = np.random.default_rng(seed).normal(size=(8, graph.nodes, features))
    samples = Samples.of(signals, np.arange(8) % 2)
    experiment = Experiment.of(scenario, Problem(graph, Task((0, 1), samples, samples, samples)))
    built = experiment.untrained()
    central = built.central()
    calibration.learn_statistics(built, samples, built.settings.standardize)
    built.mean_features[:] = calibration.read_out(built, [(central, signals)]).mean(dim=0)
    calibration.learn_ranges(built, central, samples)
    return Rig(experiment.deployment, built, samples, seed, experiment)


def random_graph(rng, directed=None):
    """Strongly connected, with random weights, and sometimes self-loops."""
    nodes = int(rng.integers(3, 12))
    directed = rng.random() < 0.4 if directed is None else directed
    graph = nx.gnp_random_graph(nodes, rng.uniform(0, 0.4), int(rng.integers(1e9)), directed)
    nx.add_cycle(graph, rng.permutation(nodes).tolist())
    graph.add_edges_from((node, node) for node in range(nodes) if rng.random() < 0.1)
    for edge in graph.edges:
        graph.edges[edge]["weight"] = rng.uniform(0.2, 2)
    return graph


def random_stages(rng):
    sizes = sorted(rng.integers(1, 4, rng.integers(1, 4)).tolist(), reverse=True)
    return [(nodes, int(rng.integers(1, 6))) for nodes in sizes]


def pick(rng, *options):
    return options[rng.integers(len(options))]


def as_flags(overrides):
    def inline(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key} = {inline(item)}" for key, item in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ", ".join(map(inline, value)) + "]"
        return tomli_w.dumps({"v": value})[4:].strip()

    return [f"--set={key}={inline(value)}" for key, value in overrides.items()]
