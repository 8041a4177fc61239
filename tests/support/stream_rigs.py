"""Small streams and tasks with outputs at every node. The models are calibrated, not trained."""

from dataclasses import dataclass, replace

import networkx as nx
import numpy as np
from rigs import PLAIN, pick

from aggsim.agents.engines.agent_engine import AgentEngine
from aggsim.agents.engines.batch.engine import BatchEngine
from aggsim.agents.models.gnn import Gnn
from aggsim.agents.samples import Samples
from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.graphs.settings import PythonGraph
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.problem import Problem
from aggsim.scenarios.runs.trained import Trained
from aggsim.scenarios.tasks.task import Task

STREAMING = {"kind": "streaming", "q": 3, "history": 1, "hidden": [5]}


@dataclass
class StreamRig:
    experiment: Experiment
    model: Gnn
    signals: np.ndarray

    def samples(self, signals=None):
        signals = self.signals if signals is None else signals
        return Samples.of(signals, np.zeros(len(signals), int))

    def engine(self, kind=AgentEngine):
        experiment = self.experiment
        return kind(experiment.deployment, experiment.in_role(self.model), experiment.scenario.seed)

    def agents(self, signals=None):
        return list(self.engine().run(self.samples(signals)))

    def batch(self):
        return list(self.engine(BatchEngine).run(self.samples()))

    def outputs(self, signals=None):
        return np.array([outcome.logits for outcome in self.agents(signals)])

    def central(self):
        return self.model.outputs(self.model.central(), self.samples())


def stream_rig(
    graph,
    model=STREAMING,
    *,
    ticks=6,
    period=1.0,
    features=1,
    everywhere=True,
    seed=0,
    cnn=None,
    signals=None,
    **tables,
):
    """Two numbers are put out. The codec is float64 unless the test says otherwise."""
    tables["protocol"] = {"codec": "float64"} | tables.get("protocol", {})
    tables["training"] = {"epochs": 0} | tables.get("training", {})
    scenario = Scenario.of(PLAIN | {"seed": seed, "model": model} | tables)
    graph, rng = PythonGraph().adopt(graph), np.random.default_rng(seed)
    graph = replace(graph, positions=rng.uniform(0, 30, (graph.nodes, 2)))
    own = rng.normal(size=(max(ticks, 8), graph.nodes, features))
    samples = Samples.of(own, rng.normal(size=(len(own), *[graph.nodes] * everywhere, 2)))
    task = Task((), samples, samples, samples, period_s=period)
    experiment = Experiment.of(scenario, Problem(graph, task, cnn))
    model = Trained.fresh(experiment).model
    return StreamRig(experiment, model, own[:ticks] if signals is None else signals)


def any_graph(rng):
    """Weighted, often in several pieces, and sometimes directed or with self-loops."""
    nodes = int(rng.integers(3, 10))
    graph = nx.gnp_random_graph(
        nodes, rng.uniform(0.1, 0.5), int(rng.integers(1e9)), rng.random() < 0.3
    )
    graph.add_edges_from([(0, 1), (1, 0)])
    graph.add_edges_from((node, node) for node in range(nodes) if rng.random() < 0.1)
    for edge in graph.edges:
        graph.edges[edge]["weight"] = rng.uniform(0.2, 2)
    return graph


def any_model(rng):
    """For a task with outputs at every node."""
    if rng.random() < 0.5:
        return STREAMING | {"q": int(rng.integers(1, 5)), "history": int(rng.integers(3))}
    stages = [
        {"q": int(q), "features": [3], "taps": [2], "shared": pick(rng, True, False)}
        for q in rng.integers(1, 4, rng.integers(1, 3))
    ]
    return {"stages": stages}
