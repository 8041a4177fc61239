"""What a run stores for its report to draw."""

import numpy as np

from aggsim.agents.models.settings import ModelSettings
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.measuring import Measurement
from aggsim.scenarios.runs.results import Details, Series
from aggsim.scenarios.runs.scoring import Tally
from aggsim.scenarios.tasks.forecast import persistence
from aggsim.simulator.base.arrays import Floats

_MOST_EDGES = 50_000


def details(measured: Measurement, experiment: Experiment) -> Details:
    graph, task = experiment.problem.graph, experiment.problem.task
    topology, model = experiment.deployment.network.topology, experiment.scenario.model
    once = (topology.senders < topology.receivers) | (topology.reverse < 0)
    edges = np.column_stack([topology.senders, topology.receivers])[once]
    sinks, register = [*experiment.deployment.schedule.routes.sinks], None
    stages = [sinks] if sinks else []
    if isinstance(model, ModelSettings) and not task.sizes.everywhere:
        stages = [
            experiment.selected[: s.nodes] for s in model.stages if s.nodes != "all"
        ] or stages
        register = next((o.register for o in measured.outcomes if o.register is not None), None)
    node_scores = Tally.on_network(measured).by_node()
    return Details(
        labels=list(graph.labels),
        stages=stages,
        frames=measured.load[:, 0].tolist(),
        bytes=measured.load[:, 1].tolist(),
        energy_j=measured.energy_j.sum(axis=1).tolist() if measured.energy_j.any() else None,
        positions=None if graph.positions is None else graph.positions.tolist(),
        edges=edges.tolist() if len(edges) <= _MOST_EDGES else None,
        register_values=None if register is None else register.values.tolist(),
        register_times_s=None if register is None else [t / 1e9 for t in register.times_ns],
        node_scores=node_scores if task.sizes.everywhere else None,
        series=[] if task.classes else _series(measured, node_scores, sinks),
        horizon=task.sizes.outputs // task.sizes.features if task.forecasts else None,
        persistence=(
            Tally.of(persistence(measured.samples), measured.labels).by_inference()
            if task.forecasts
            else None
        ),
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
