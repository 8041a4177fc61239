"""A scenario set up on its problem: the network, the selected nodes, and their role."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array

from aggsim.agents.engines.choice import check_lossy_training
from aggsim.agents.fabric import Model
from aggsim.agents.models.aggregation_gnn import AggregationGnn
from aggsim.agents.models.collect import Collect, collect_phase
from aggsim.agents.models.matrix_form import MatrixForm
from aggsim.agents.selection.rules import select
from aggsim.agents.setup.deployment import Deployment, routes_for
from aggsim.agents.setup.shift import shift_operator
from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.runs.problem import Problem
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.network import Network
from aggsim.simulator.topology import Topology


@dataclass(frozen=True, eq=False)
class Experiment:
    scenario: Scenario
    problem: Problem
    selected: list[int]
    deployment: Deployment

    @classmethod
    def of(
        cls, scenario: Scenario, problem: Problem, selected: list[int] | None = None
    ) -> "Experiment":
        """`selected` is given where a stored model has made the choice already."""
        graph, task, architecture = problem.graph, problem.task, scenario.model
        to_be_trained, shift = selected is None, shift_operator(graph.adjacency, architecture.shift)
        entries = coo_array(graph.adjacency)
        between = entries.row != entries.col
        senders, receivers = (end[between].astype(np.int64) for end in entries.coords)
        topology, rule = Topology(graph.labels, senders, receivers), architecture.selection
        if isinstance(rule, list):
            selected = selected or [topology.find(label, "model.selection") for label in rule]
        else:
            count = architecture.stages[0].nodes
            selected = selected or select(rule, shift, graph.adjacency, count, scenario.seed)
        order = np.argsort(topology.link_numbers(senders, receivers))
        own = {key: values[between][order] for key, values in graph.link_values.items()}
        network = Network(topology, scenario.network, own, graph.trace, {"sink": selected[0]})
        for node in network.faults.slowdown.keys() - set(selected):
            raise InputError(
                f"network.faults.slow: node {graph.labels[node]!r} is not selected, so it computes "
                "nothing"
            )
        stack = scenario.protocol.stack()
        phases = architecture.phases(selected, task.test.features, len(task.classes))
        routes = routes_for(stack.instance(), network, selected[0])
        if scenario.role == "collect":
            phases = [collect_phase(phases, topology, routes, stack.prune)]
        deployment = Deployment.of(network, stack, shift, phases, routes)
        if to_be_trained and scenario.training.through_network:
            check_lossy_training(deployment)
        return cls(scenario, problem, selected, deployment)

    def central(self, gnn: AggregationGnn) -> MatrixForm:
        return MatrixForm(gnn, self.deployment.weights.shift)

    def in_role(self, gnn: AggregationGnn) -> Model:
        """What the nodes run."""
        if self.scenario.role == "collect":
            return Collect(self.central(gnn), self.deployment.schedule.phases[0])
        return gnn
