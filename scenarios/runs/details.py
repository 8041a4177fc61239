"""What a run stores for its report to draw."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from aggsim.agents.environment import Environment
from aggsim.agents.models.settings import ModelSettings
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.measuring import Flight, Measurement
from aggsim.scenarios.runs.results import Details, Film, Series
from aggsim.scenarios.runs.scoring import Tally
from aggsim.scenarios.tasks.forecast import persistence
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.moving_topology import MovingTopology

_MOST_EDGES = 50_000


def details(measured: Measurement, experiment: Experiment) -> Details:
    graph, task = experiment.problem.graph, experiment.problem.task
    topology, model = experiment.deployment.network.topology, experiment.scenario.model
    positions = graph.positions
    if isinstance(topology, MovingTopology) and measured.samples.positions is not None:
        places = measured.samples.positions[measured.samples.warm_up :]
        topology = topology.at(places[0])
        # Each node where it is first seen, or else where its recording begins.
        first = places[np.isnan(places[..., 0]).argmin(axis=0), np.arange(graph.nodes), :2]
        positions = first if positions is None else np.where(np.isnan(first), positions, first)
    once = (topology.senders < topology.receivers) | (topology.reverse < 0)
    edges = np.column_stack([topology.senders, topology.receivers])[once]
    sinks, register = [*experiment.deployment.schedule.routes.sinks], None
    stages = [sinks] if sinks else []
    if isinstance(model, ModelSettings) and not task.sizes.everywhere:
        stages = [
            experiment.selected[: s.nodes] for s in model.stages if s.nodes != "all"
        ] or stages
        register = next((o.register for o in measured.outcomes if o.register is not None), None)
    load, energy_j = map(measured.while_present, (measured.load, measured.energy_j))
    by_node = partial(np.ma.array, mask=measured.presence == 0)
    common = Details(
        labels=list(graph.labels),
        stages=stages,
        derived=experiment.scenario.derived,
        frames=by_node(load[:, 0]).tolist(),
        bytes=by_node(load[:, 1]).tolist(),
        energy_j=by_node(energy_j.sum(axis=1)).tolist() if energy_j.any() else None,
        positions=None if positions is None else positions.tolist(),
        edges=edges.tolist() if len(edges) <= _MOST_EDGES else None,
        register_values=None if register is None else register.values.tolist(),
        register_times_s=None if register is None else [t / 1e9 for t in register.times_ns],
    )
    if task.loop:
        return common.model_copy(update={"film": _film(measured.flights, task.loop.test.make())})
    node_scores = Tally.on_network(measured).by_node()
    own: dict[str, Any] = {
        "node_scores": node_scores if task.sizes.everywhere else None,
        "series": [] if task.classes else _series(measured, node_scores, sinks),
    }
    if task.forecasts:
        own["horizon"] = task.sizes.outputs // task.sizes.features
        own["persistence"] = Tally.of(persistence(measured.samples), measured.labels).by_inference()
    return common.model_copy(update=own)


def _film(flights: Sequence[Flight], world: Environment) -> Film:
    """Of two in the middle the worse, so that no best case is shown."""
    middle = int(np.argsort([sum(flight.costs) for flight in flights])[len(flights) // 2])
    return Film(
        episode=middle,
        radius=world.radius,
        stills=flights[middle].stills,
        cost_name=str(world.cost_name),
        costs=[flight.costs for flight in flights],
        central_costs=[flight.central_costs for flight in flights],
    )


def _series(measured: Measurement, scores: list[float | None], sinks: list[int]) -> list[Series]:
    """Of the node with the median error and of the worst, so that no best case is shown."""
    targets, outputs = measured.labels[..., -1], measured.outputs[..., -1]
    if targets.ndim == 1:
        return [Series(node=sinks[0], why="the sink", **_pair(targets, outputs))]
    order = [node for _, node in sorted((s, n) for n, s in enumerate(scores) if s is not None)]
    chosen = {order[(len(order) - 1) // 2]: "the median error", order[-1]: "the largest error"}
    return [
        Series(node=node, why=why, **_pair(targets[:, node], outputs[:, node]))
        for node, why in chosen.items()
    ]


def _pair(targets: Floats, outputs: Floats) -> dict[str, list[float | None]]:
    both = {"targets": targets, "outputs": outputs}
    return {name: np.ma.masked_invalid(values).tolist() for name, values in both.items()}
