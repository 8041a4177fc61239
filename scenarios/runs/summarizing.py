"""From the outcomes of inferences to the figures that users publish."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from statistics import fmean, median
from typing import Any

import numpy as np
import torch

from aggsim.agents.episodes import Episodes
from aggsim.agents.models.settings import ModelSettings
from aggsim.agents.objective import Objective, scores_of
from aggsim.agents.samples import Labels, are_numbers, known
from aggsim.scenarios.intervals import (
    mean_interval,
    median_interval,
    rmse_interval,
    share_interval,
    wilson_interval,
)
from aggsim.scenarios.runs.backdrop import backdrop_of
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.measuring import Flight, Measurement
from aggsim.scenarios.runs.results import (
    Causes,
    Current,
    Details,
    Energy,
    EpisodeFigures,
    Errors,
    Film,
    GraphSize,
    Inference,
    Latency,
    Score,
    Series,
    Summary,
)
from aggsim.scenarios.tasks.forecast import persistence
from aggsim.scenarios.tasks.task import Task
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.ledger import Ledger
from aggsim.simulator.media.medium import USES
from aggsim.simulator.media.radio.settings import RadioSettings
from aggsim.simulator.topology import MovingTopology, Topology

# How good a run's outputs are. An output that did not come is never left out.

_ACCURACIES = "accuracy", "accuracy_ci95", "balanced_accuracy", "majority_rate", "central_accuracy"
_NO_CLASSES: dict[str, Any] = dict.fromkeys(_ACCURACIES) | {"classes": [], "confusion": []}


@dataclass(frozen=True)
class Tally:
    """By inference and node: the right classes or summed squared errors, and their counts."""

    sums: Floats
    counts: Floats
    numbers: bool

    @classmethod
    def of(cls, answers: Labels, labels: Labels) -> "Tally":
        given, numbers = known(labels), are_numbers(labels)
        terms = np.where(given, (answers - labels) ** 2 if numbers else answers == labels, 0)
        shape = len(labels), -1, labels.shape[-1] if numbers else 1
        return cls(terms.reshape(shape).sum(axis=2), given.reshape(shape).sum(axis=2), numbers)

    @classmethod
    def on_network(cls, measured: Measurement) -> "Tally":
        numbers = are_numbers(measured.labels)
        return cls.of(measured.estimates if numbers else measured.predictions, measured.labels)

    @classmethod
    def central(cls, measured: Measurement) -> "Tally":
        outputs, labels = measured.central_logits, measured.labels
        return cls.of(outputs if are_numbers(labels) else outputs.argmax(axis=-1), labels)

    def score(self, in_time_order: bool) -> Score:
        sums, counts = self.sums.sum(axis=1), self.counts.sum(axis=1)
        mean = sums.sum() / counts.sum()
        if self.numbers:
            interval = rmse_interval(sums, counts)
            return Score(name="rmse", value=mean**0.5, ci95=interval, higher_is_better=False)
        if in_time_order or self.sums.shape[1] > 1:
            interval = share_interval(sums, counts)
        else:
            interval = wilson_interval(int(sums.sum()), len(sums))
        return Score(name="accuracy", value=mean, ci95=interval, higher_is_better=True)

    def by_inference(self) -> list[float | None]:
        return self._along(1)

    def by_node(self) -> list[float | None]:
        return self._along(0)

    def _along(self, axis: int) -> list[float | None]:
        pairs = zip(self.sums.sum(axis).tolist(), self.counts.sum(axis).tolist(), strict=True)
        return [(sums / n) ** (0.5 if self.numbers else 1) if n else None for sums, n in pairs]


def _median_cost(costs: list[float]) -> Score:
    """The episodes' median cost as a score. Rare runaway episodes would dominate a mean."""
    return Score(
        name="cost", value=median(costs), ci95=median_interval(costs), higher_is_better=False
    )


def _of_flights(flights: Sequence[Flight], gain: float | None) -> dict[str, Any]:
    costs, names = [sum(flight.costs) for flight in flights], flights[0].measures
    if any(flight.measures.keys() != names.keys() for flight in flights):
        raise InputError("task.environment: measures should give the same names in every episode")
    measures = {name: [flight.measures[name] for flight in flights] for name in names}
    return _NO_CLASSES | {
        "score": _median_cost(costs),
        "central_score": _median_cost([sum(flight.central_costs) for flight in flights]),
        "episodes": EpisodeFigures(
            ticks=len(flights[0].costs), costs=costs, measures=measures, gain=gain
        ),
    }


@torch.no_grad()
def objective_scores(objective: Objective, outputs: Floats, measured: Measurement) -> Floats:
    """Each inference's score. It is NaN where all targets are missing."""
    samples, scores = measured.samples, np.full(len(outputs), np.nan)
    scored = np.flatnonzero(measured.wanted.any(axis=1))
    for some in np.array_split(scored, -(-len(scored) // min(250, samples.chunk_size))):
        own = torch.from_numpy(outputs[some])
        came = measured.answered[some] if outputs is measured.estimates else None
        scores[some] = scores_of(objective, own, samples, some + samples.warm_up, came).numpy()
    return scores


def _by_objective(
    objective: Objective, outputs: Floats, measured: Measurement, task: Task
) -> Score:
    scores = objective_scores(objective, outputs, measured)
    scores = scores[~np.isnan(scores)]
    return Score(
        name=objective.name,
        value=scores.mean(),
        ci95=None if task.by_node else mean_interval(scores),
        higher_is_better=objective.higher_is_better,
    )


def quality(measured: Measurement, task: Task) -> dict[str, Any]:
    """The keys of a `Summary` that say how good the outputs are."""
    if measured.flights:
        return _of_flights(measured.flights, measured.gain)
    if (objective := task.objective) is not None:
        return _NO_CLASSES | {
            "score": _by_objective(objective, measured.estimates, measured, task),
            "central_score": _by_objective(objective, measured.central_logits, measured, task),
            "by_objective": True,
        }
    in_time_order = task.period_s is not None or task.in_time_order
    score = Tally.on_network(measured).score(in_time_order)
    central = Tally.central(measured).score(in_time_order)
    if task.by_node:  # repeats have the same nodes, and nodes are not independent
        score, central = (s.model_copy(update={"ci95": None}) for s in (score, central))
    keys: dict[str, Any] = {"score": score, "central_score": central, "classes": [*task.classes]}
    labels, given = measured.labels, known(measured.labels)
    if not task.classes:
        errors = {"rmse": score.value, "mae": np.abs(measured.estimates - labels)[given].mean()}
        if task.forecasts:
            misses = (persistence(measured.samples) - labels)[given]
            errors["persistence_rmse"] = np.sqrt(np.mean(misses**2))
            errors["persistence_mae"] = np.abs(misses).mean()
        return keys | _NO_CLASSES | {"errors": Errors(**errors)}
    confusion = np.zeros((len(task.classes), len(task.classes) + 1), np.int64)
    np.add.at(confusion, (labels[given], measured.predictions[given]), 1)
    right, sizes = np.diagonal(confusion), confusion.sum(axis=1)
    return keys | {
        "accuracy": score.value,
        "accuracy_ci95": score.ci95,
        "balanced_accuracy": np.mean(right[sizes > 0] / sizes[sizes > 0]),
        "majority_rate": sizes.max() / sizes.sum(),
        "central_accuracy": central.value,
        "confusion": confusion.tolist(),
    }


_COUNTS = [field.name for field in fields(Ledger) if field.type is int]
_MOST_STALLS = 5


def summarize(
    measured: Measurement, experiment: Experiment, overlap: float | None, notes: Sequence[str]
) -> Summary:
    deployment, task = experiment.deployment, experiment.problem.task
    outcomes, count = measured.outcomes, len(measured.outcomes)
    ledgers = [outcome.ledger for outcome in outcomes]
    errors = np.abs(measured.outputs - measured.central_logits)[measured.answered]
    on_radio = ledgers[0].airtime_s is not None
    topology = deployment.network.topology
    return Summary(
        inferences=count,
        answered=measured.answered[measured.wanted].mean(),
        **quality(measured, task),
        max_logit_error=errors.max() if errors.size else None,
        overlap=overlap,
        rounds=len(deployment.schedule.rounds),
        widths=[phase.width for phase in deployment.schedule.phases for _ in phase.rounds],
        readout_hops=deployment.schedule.readout_hops * (2 if deployment.schedule.returns else 1),
        **{name: fmean(getattr(ledger, name) for ledger in ledgers) for name in _COUNTS},
        dropped=_means((ledger.dropped for ledger in ledgers), count),
        readout_complete=fmean(outcome.readout_complete for outcome in outcomes),
        latency_s=_latency([o.latency_ns for o in outcomes if o.latency_ns is not None]),
        airtime_s=fmean(ledger.airtime_s or 0 for ledger in ledgers) if on_radio else None,
        energy_j=_energy(measured) if on_radio else None,
        counters=_means((ledger.counters for ledger in ledgers), count),
        engine=measured.engine,
        graph=GraphSize(nodes=topology.nodes, links=round(measured.links)),
        selected=[topology.labels[node] for node in experiment.selected],
        stalls=dict(Counter(o.stall for o in outcomes if o.stall).most_common(_MOST_STALLS)),
        notes=list(notes),
        everywhere=task.sizes.everywhere,
        period_s=task.period_s,
        worst_node_bytes=measured.while_present(measured.load)[:, 1].max(),
        **battery(measured, experiment),
    )


def _means(tallies: Iterable[Mapping[str, float]], count: int) -> dict[str, float]:
    totals: dict[str, float] = {}
    for tally in tallies:
        for name, amount in tally.items():
            totals[name] = totals.get(name, 0) + amount
    return {name: totals[name] / count for name in sorted(totals)}


def _latency(times_ns: list[int]) -> Latency | None:
    if not times_ns:
        return None
    p50, p95, p99 = np.percentile(times_ns, [50, 95, 99]) / 1e9
    return Latency(mean=fmean(times_ns) / 1e9, p50=p50, p95=p95, p99=p99, max=max(times_ns) / 1e9)


def _energy(measured: Measurement) -> Energy:
    by_use = dict(zip(USES, measured.energy_j.sum(axis=0), strict=True))
    worst = measured.while_present(measured.energy_j).sum(axis=1).max()
    return Energy(total=sum(by_use.values()), worst_node=worst, **by_use)


def battery(measured: Measurement, experiment: Experiment) -> dict[str, Any]:
    """The keys of a `Summary` that a stream on a radio has."""
    radio, deployment = experiment.scenario.network, experiment.deployment
    if not (isinstance(radio, RadioSettings) and (ticks := deployment.schedule.ticks)):
        return {}
    energy = radio.energy
    counts = measured.presence > 0
    if energy.sink_on_mains:
        counts[[*deployment.gateways]] = False
    joules = measured.while_present(measured.energy_j)[counts]
    if not len(joules):
        return {}
    by_use = dict(zip(USES, 1e6 * joules.T / energy.volts / ticks.period_s, strict=True))
    by_cause = {
        "data": by_use["transmit"] + by_use["receive"] + by_use["idle"],
        "upkeep": by_use["upkeep"],
        "sleep": by_use["sleep"],
        "self_discharge": np.full(len(joules), energy.self_discharge_ua),
    }
    totals_ua = np.sum([*by_cause.values()], axis=0)
    mean = Causes(**{cause: currents.mean() for cause, currents in by_cause.items()})
    worst = Causes(**{cause: currents[totals_ua.argmax()] for cause, currents in by_cause.items()})
    return {
        "current_ua": Current(mean=mean, worst=worst),
        "lifetime_days": energy.lifetime_days(totals_ua.max()),
    }


def inferences(measured: Measurement, task: Task) -> list[Inference]:
    classes = task.classes
    count = len(measured.outcomes)
    at_sink = measured.answered.ndim == 1
    wanted = measured.wanted.reshape(count, -1)
    came = (wanted & measured.answered.reshape(count, -1)).sum(axis=1)
    costs = [cost for flight in measured.flights for cost in flight.costs]
    scores = costs or Tally.on_network(measured).by_inference()
    if task.objective is not None:
        own = objective_scores(task.objective, measured.estimates, measured)
        scores = np.ma.masked_invalid(own).tolist()

    def decision(number: int) -> dict[str, Any]:
        keys = "label", "prediction", "central_prediction", "correct"
        if not (classes and at_sink):
            return dict.fromkeys(keys)
        label, prediction = measured.labels[number], measured.predictions[number]
        places = label, prediction, measured.central_logits[number].argmax()
        names = [None if place < 0 else classes[place] for place in places]
        is_right = None if label < 0 else bool(prediction == label)
        return dict(zip(keys, [*names, is_right], strict=True))

    return [
        Inference(
            inference=number,
            **decision(number),
            latency_s=None if outcome.latency_ns is None else outcome.latency_ns / 1e9,
            readout_complete=outcome.readout_complete,
            **{name: getattr(outcome.ledger, name) for name in _COUNTS},
            dropped=outcome.ledger.dropped.total(),
            airtime_s=outcome.ledger.airtime_s,
            energy_j=outcome.ledger.energy_j,
            stall=outcome.stall,
            logits=outcome.logits.tolist() if at_sink and outcome.logits is not None else None,
            answered=came[number] / wanted[number].sum() if wanted[number].any() else None,
            score=scores[number],
        )
        for number, outcome in enumerate(measured.outcomes)
    ]


# What a run stores for its report to draw.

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
    sinks = [*experiment.deployment.schedule.routes.sinks]
    register = None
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
        deliveries=_deliveries(topology, measured.on_links),
        register_values=None if register is None else register.values.tolist(),
        register_times_s=None if register is None else [t / 1e9 for t in register.times_ns],
    )
    if task.loop:
        return common.model_copy(update={"film": _film(measured.flights, task.loop.test)})
    if task.objective is not None:  # which has no score for each node
        return common
    node_scores = Tally.on_network(measured).by_node()
    own: dict[str, Any] = {
        "node_scores": node_scores if task.sizes.everywhere else None,
        "series": [] if task.classes else _series(measured, node_scores, sinks),
    }
    if task.forecasts:
        own["horizon"] = task.sizes.outputs // task.sizes.features
        own["persistence"] = Tally.of(persistence(measured.samples), measured.labels).by_inference()
    return common.model_copy(update=own)


def _deliveries(topology: Topology, on_links: Ints | None) -> Any:
    if on_links is None:
        return None
    rows = np.column_stack([topology.senders, topology.receivers, on_links])
    return rows[on_links[:, 0] > 0].tolist()


def _film(flights: Sequence[Flight], episodes: Episodes) -> Film:
    """The film of the median episode. Of two in the middle, it takes the worse."""
    middle = int(np.argsort([sum(flight.costs) for flight in flights])[len(flights) // 2])
    start = episodes.start(middle)
    return Film(
        episode=middle,
        radius=getattr(start.world, "radius", None),
        stills=flights[middle].stills,
        cost_name=str(start.world.cost_name),
        backdrop=backdrop_of(start),
        costs=[flight.costs for flight in flights],
        central_costs=[flight.central_costs for flight in flights],
    )


def _series(measured: Measurement, scores: list[float | None], sinks: list[int]) -> list[Series]:
    """Outputs and targets to plot: the sink's, or those of the median and the worst node."""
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
