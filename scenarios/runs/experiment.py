"""A scenario set up on its problem: the network, the selected nodes, and their role."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import coo_array

from aggsim.agents.engines.choice import check_lossy_training
from aggsim.agents.fabric import Model
from aggsim.agents.models.aggregation_gnn import AggregationGnn
from aggsim.agents.models.collect import Collect, collect_phases, sink_for_each_piece
from aggsim.agents.models.control_gnn import ControlGnn
from aggsim.agents.models.gnn import Gnn
from aggsim.agents.models.matrix_form import MatrixForm
from aggsim.agents.models.merged import Merged
from aggsim.agents.models.moving_form import central_form
from aggsim.agents.models.settings import StreamingSettings
from aggsim.agents.selection.rules import select
from aggsim.agents.setup.deployment import Deployment, answers_back, routes_for
from aggsim.agents.setup.moving import TAKES_MEAN, check_moving
from aggsim.agents.setup.shift import shift_operator
from aggsim.agents.training.calibration import sent_signals
from aggsim.agents.training.memory import CALIBRATION_BATCH
from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.runs.problem import Problem
from aggsim.scenarios.tasks.control import Mission
from aggsim.simulator.base.arrays import Floats, Sparse
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.clock import NEVER
from aggsim.simulator.moving_topology import MovingTopology
from aggsim.simulator.network import Network
from aggsim.simulator.topology import Topology

# So many training samples give a merged readout's quantizer its span.
_TYPICAL_SAMPLES = 200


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
        graph, sizes, to_be_trained = problem.graph, problem.task.sizes, selected is None
        scenario = scenario.model_copy(update={"model": scenario.model.for_task(sizes)})
        _check_stream(scenario, problem)
        stack, collects = scenario.protocol.stack(), scenario.role == "collect"
        if graph.motion is not None:
            check_moving(
                stack, scenario.model.shift, scenario.model.phases([0, 1], sizes), collects
            )
        shift = shift_operator(graph.adjacency, scenario.model.shift)
        topology, own = _links(graph)
        if sizes.everywhere:
            selected, sinks = [*range(graph.nodes)], []
            if collects:
                sinks = sink_for_each_piece(
                    topology, _ranked(scenario, problem, topology, shift)[0]
                )
        else:
            selected = selected or _ranked(scenario, problem, topology, shift)
            sinks = selected[:1]
        # Nodes that move are placed anew in each tick.
        places = (
            (graph.positions, graph.meters)
            if graph.motion is None
            else [np.zeros((graph.nodes, 2))] * 2
        )
        meters = scenario.network.meters(*places)
        roles = {"sink": sinks[0]} if sinks else {}
        network = Network(topology, scenario.network, own, graph.trace, roles, meters)
        for node in network.faults.slowdown.keys() - set(selected):
            raise InputError(
                f"network.faults.slow: node {graph.labels[node]!r} is not selected, so it computes "
                "nothing"
            )
        phases = scenario.model.phases(selected, sizes)
        two_way = sizes.everywhere or answers_back(stack, network)
        routes = routes_for(stack.instance(), network, sinks, two_way)
        if collects:
            phases = collect_phases(phases, sizes, topology, routes, stack.prune)
        elif (
            stack.options.merge
            and phases[-1].kind == "readout"
            and len(phases[-1].holders or ()) > 1
        ):
            phases[-1] = phases[-1]._replace(width=sizes.outputs, adds=True)
        takes_mean = TAKES_MEAN.get(scenario.model.shift, False)
        deployment = Deployment.of(
            network, stack, shift, phases, routes, problem.task.period_s, takes_mean
        )
        if to_be_trained and scenario.training.through_network:
            streams = isinstance(scenario.model, StreamingSettings)
            check_lossy_training(
                deployment, streams, on_recording=topology.moves and not sizes.controller
            )
        if isinstance(problem.task, Mission):
            problem.task.check_expert(to_be_trained)
        return cls(scenario, problem, selected, deployment)

    def central(self, gnn: Gnn) -> MatrixForm:
        return central_form(gnn, self.deployment.weights)

    def in_role(self, gnn: Gnn) -> Model:
        """What the nodes run."""
        if isinstance(task := self.problem.task, Mission):
            assert isinstance(gnn, ControlGnn)
            return gnn.knowing(task.test.make())
        if isinstance(gnn, AggregationGnn) and self.deployment.schedule.phases[-1].adds:
            typical = task.train.spaced(_TYPICAL_SAMPLES).chunks(CALIBRATION_BATCH)
            form = self.central(gnn)
            return Merged(gnn, torch.cat([sent_signals(form, x)[-1] for _, x in typical]))
        if self.scenario.role != "collect":
            return gnn
        schedule, shift = self.deployment.schedule, self.deployment.weights.shift
        return Collect(gnn, schedule, shift, self.deployment.stack.fill.holds)


def _links(graph: Graph) -> tuple[Topology, dict[str, Floats]]:
    """With what the graph says of each, in the topology's order."""
    if graph.motion is not None:
        return MovingTopology(graph.labels, graph.motion.radius), {}
    entries = coo_array(graph.adjacency)
    between = entries.row != entries.col
    senders, receivers = (end[between].astype(np.int64) for end in entries.coords)
    topology = Topology(graph.labels, senders, receivers)
    order = np.argsort(topology.link_numbers(senders, receivers))
    return topology, {key: values[between][order] for key, values in graph.link_values.items()}


def _ranked(scenario: Scenario, problem: Problem, topology: Topology, shift: Sparse) -> list[int]:
    """The nodes that `model.selection` chooses and then, if all take part, the others."""
    model, adjacency = scenario.model, problem.graph.adjacency
    if isinstance(model.selection, list):
        chosen = [topology.find(label, "model.selection") for label in model.selection]
    else:
        chosen = select(model.selection, shift, adjacency, model.ranked, scenario.seed)
    if model.sink is not None:
        sink = topology.find(model.sink, "model.sink")
        if isinstance(model.selection, list) and sink not in chosen:
            raise InputError(f"model.sink: node {model.sink!r} is not in the list model.selection")
        chosen = [*dict.fromkeys([sink, *chosen])][: len(chosen)]
    return [*dict.fromkeys([*chosen, *range(topology.nodes)])] if model.takes_all else chosen


def _check_stream(scenario: Scenario, problem: Problem) -> None:
    task = problem.task
    if isinstance(scenario.model, StreamingSettings):
        if task.period_s is None:
            raise InputError('model.kind = "streaming" needs a stream; set task.period')
        if getattr(scenario.task, "split", None) == "random":
            raise InputError(
                'task.split: a streaming model needs its samples in order; use "chronological"'
            )
    ticks = task.test.ticks if isinstance(task, Mission) else max(len(task.valid), len(task.test))
    if task.period_s and ticks * to_ns(task.period_s) >= NEVER // 2:
        raise InputError(
            f"task.period: {ticks:,} ticks of {task.period_s:g} s are over the limit of 18 years; "
            "a shorter period will do, if it has room for the rounds"
        )
