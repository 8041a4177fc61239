"""A scenario set up on its problem: the network, the selected nodes, and their role."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array

from aggsim.agents.episodes import Laws
from aggsim.agents.fabric import Runnable
from aggsim.agents.messages import InLinks
from aggsim.agents.models.aggregation import Aggregation
from aggsim.agents.models.gnn import Gnn, Site
from aggsim.agents.models.kinds import untrained
from aggsim.agents.models.roles import (
    Collect,
    Merged,
    WithLags,
    collect_phases,
    sink_for_each_piece,
)
from aggsim.agents.models.settings import PYG
from aggsim.agents.selection import select
from aggsim.agents.setup.deployment import Deployment, answers_back, routes_for, schedule_of
from aggsim.agents.setup.schedule import TAKES_MEAN, LinkWeights, Routes, Schedule
from aggsim.agents.setup.shift import shift_operator
from aggsim.agents.training.calibration import read_out
from aggsim.agents.training.fitting import seeded_torch
from aggsim.agents.training.memory import CALIBRATION_BATCH, check_memory
from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.runs import refusals
from aggsim.scenarios.runs.deriving import time_limit_for, with_choices, with_timers
from aggsim.scenarios.runs.problem import Problem
from aggsim.simulator.base.arrays import Floats, Ints, Sparse
from aggsim.simulator.base.errors import InputError, NoRoomError
from aggsim.simulator.network import Network
from aggsim.simulator.topology import MovingTopology, Topology

# The number of training samples from which a merged readout's quantizer takes its span.
_TYPICAL_SAMPLES = 200


@dataclass(frozen=True, eq=False)
class Experiment:
    """A scenario set up on its graph and task, with all that was derived."""

    # The scenario as the user gave it, and the same with all that aggsim derived.
    asked: Scenario
    scenario: Scenario
    problem: Problem
    selected: list[int]
    deployment: Deployment

    @classmethod
    def of(
        cls,
        scenario: Scenario,
        problem: Problem,
        selected: list[int] | None = None,
        is_trained: bool = False,
        stale: "_Stale | None" = None,
    ) -> "Experiment":
        """Derive a scenario's unset keys, select its nodes, trace its model, and deploy it.

        `selected` is given where a stored model has made the choice already.
        """
        graph, sizes = problem.graph, problem.task.sizes
        asked = scenario.model_copy(update={"model": scenario.model.for_task(sizes)})
        scenario = with_choices(asked, problem)
        refusals.check_settings(scenario, problem)
        model, stack = scenario.model, scenario.protocol.stack()
        collects = scenario.role == "collect"
        shift = shift_operator(graph.adjacency, model.shift, stale and stale.adjacency)
        topology, own = links_of(graph)
        if sizes.everywhere:
            selected, sinks = [*range(graph.nodes)], []
            if collects:
                sinks = sink_for_each_piece(
                    topology, _ranked(scenario, problem, topology, shift)[0]
                )
        else:
            selected = selected or _ranked(scenario, problem, topology, shift)
            sinks = selected[:1]
        network = network_on(scenario, graph, topology, own, sinks)
        for node in network.faults.slowdown.keys() - set(selected):
            raise InputError(
                f"network.faults.slow: node {graph.labels[node]!r} is not selected, so it computes "
                "nothing"
            )
        weights = LinkWeights(shift, topology, TAKES_MEAN.get(model.shift, False))
        gnn = _traced(scenario, _site(scenario, problem, selected, weights), problem, is_trained)
        phases = [*gnn.phases]
        if stale is None:
            two_way = sizes.everywhere or answers_back(stack, network)
            routes = routes_for(stack.instance(), network, sinks, two_way)
        else:
            routes = stale.routes
            network.links.kill(topology.link_numbers(*stale.dead))
        if collects:
            phases = collect_phases(gnn, sizes, topology, routes, stack.prune)
        elif stack.options.merge and isinstance(gnn, Aggregation) and len(gnn.mean_features) > 1:
            phases[-1] = phases[-1]._replace(width=sizes.outputs, adds=True)
        schedule = schedule_of(network, stack, weights, phases, routes, problem.task.period_s)
        scenario, deployment = _deployed(scenario, network, weights, schedule)
        if longer := time_limit_for(scenario, deployment):
            return cls.of(asked.deriving(longer), problem, selected, is_trained, stale)
        deployment = deployment.kept_up(lambda: _ranked(scenario, problem, topology, shift)[0])
        refusals.check_channel(deployment.channel)
        if not is_trained and scenario.training.through_network:
            refusals.check_rehearsal(deployment)
        return cls(asked, scenario, problem, selected, deployment)

    def after_change(self) -> "Experiment":
        """The experiment on the graph as `[change]` leaves it, with the same selected nodes."""
        scenario, problem, change = self.scenario, self.problem, self.scenario.change
        if not change:
            return self
        if not change.aware and (change.add or change.reweight) and scenario.model.kind == PYG:
            raise InputError(
                "change.aware: a PyG layer normalizes by the edges that it is given, so its nodes "
                "can be unaware only of links that are removed"
            )
        graph, dead = change.applied(problem.graph, scenario.seed)
        stale = _Stale(problem.graph.adjacency, self.deployment.schedule.routes, dead)
        changed = replace(problem, graph=graph)
        # The timers that are stored must also suit the graph that the model is trained on.
        asked = self.asked.with_least_timeout(scenario.derived.get("protocol.timeout", 0))
        return Experiment.of(asked, changed, self.selected, True, None if change.aware else stale)

    def untrained(self) -> Gnn:
        """A new model. Its weights come from torch's global generator, as a user's module's do."""
        site = _site(self.scenario, self.problem, self.selected, self.deployment.weights)
        return untrained(self.scenario.model, site)

    def in_role(self, gnn: Gnn) -> Runnable:
        """What the nodes run: `gnn`, wrapped for the collect role, a merged readout or lags."""
        schedule, lags = self.deployment.schedule, gnn.sizes.lags
        if self.scenario.role == "collect":
            return Collect(gnn, schedule, self.deployment.stack.fill.holds)
        model: Gnn | Merged = gnn
        if isinstance(gnn, Aggregation) and schedule.phases[-1].adds:
            typical = self.problem.task.train.lagged(lags).spaced(_TYPICAL_SAMPLES)
            central, chunks = gnn.central(), typical.chunks(CALIBRATION_BATCH)
            model = Merged(gnn, read_out(gnn, ((central, signals) for _, signals in chunks)))
        return model if lags == 1 else WithLags(model, lags)


class _Stale(NamedTuple):
    """What nodes still go by if they are unaware of a change, and the links that are gone."""

    adjacency: Sparse
    routes: Routes
    dead: Ints


def _deployed(
    scenario: Scenario, network: Network, weights: LinkWeights, schedule: Schedule
) -> tuple[Scenario, Deployment]:
    """The scenario and its deployment, with the best timers that the period has room for."""
    refusal: InputError | None = None
    for timed in with_timers(scenario, network, schedule):
        try:
            deployment = Deployment.of(network, timed.protocol.stack(), weights, schedule)
            if not (deployment.timing.is_crowded and "protocol.spread" in timed.derived):
                return timed, deployment
        except NoRoomError as error:
            refusal = error
        except InputError as error:  # as for a timeout that is too short for the medium's slots
            refusal = refusal or error
            break
    raise InputError(str(refusal))


def _site(scenario: Scenario, problem: Problem, selected: list[int], weights: LinkWeights) -> Site:
    task, links, nodes = problem.task, weights.links, np.arange(problem.graph.nodes)
    if weights.topology.moves:  # no link is known beforehand, so it is tried on a line
        links = InLinks.heard([(nodes[:-1], nodes[1:])], len(nodes), weights.takes_mean)
    laws = Laws(task.loop.test.make()) if task.loop else None
    passed = problem.cnn, problem.gnn, problem.attributes
    site = Site(task.sizes, selected, links, problem.probes, scenario.seed, *passed, laws)
    return replace(
        site,
        link_probe=task.train.link_signals_on(links, np.array([0])),
        is_stream=task.period_s is not None,
        moves=weights.topology.moves,
    )


def _traced(scenario: Scenario, site: Site, problem: Problem, is_trained: bool) -> Gnn:
    """An untrained model, for its schedule and its needs."""
    only_built = scenario.training.changed(epochs=0)
    check_memory(scenario.model, only_built, 0, site.sizes, site.cnn is not None)
    with seeded_torch(scenario.seed):
        gnn = untrained(scenario.model, site)
    refusals.check_needs(gnn, scenario, problem)
    if not is_trained:
        gnn.check()
    return gnn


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


# From a graph to the simulator's topology and network.


def links_of(graph: Graph) -> tuple[Topology, dict[str, Floats]]:
    """A graph's topology, and its link values such as latency, in the topology's order."""
    if graph.motion is not None:
        return MovingTopology(graph.labels, graph.motion.radius), {}
    entries = coo_array(graph.adjacency)
    between = entries.row != entries.col
    senders, receivers = (end[between].astype(np.int64) for end in entries.coords)
    topology = Topology(graph.labels, senders, receivers)
    if not graph.link_values:  # sorting a million nodes' links takes seconds, and much memory
        return topology, {}
    order = np.argsort(topology.link_numbers(senders, receivers))
    return topology, {key: values[between][order] for key, values in graph.link_values.items()}


def network_on(
    scenario: Scenario, graph: Graph, topology: Topology, own: dict[str, Floats], sinks: list[int]
) -> Network:
    # Nodes that move are placed anew in each tick.
    places = [np.zeros((graph.nodes, 2))] * 2 if topology.moves else [graph.positions, graph.meters]
    roles = {"sink": sinks[0]} if sinks else {}
    meters = scenario.network.meters(*places)
    return Network(topology, scenario.network, own, graph.trace, roles, meters, scenario.seed)
