"""From the outcomes of inferences to the figures that users publish."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from statistics import NormalDist, fmean

import numpy as np

from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.measuring import Measurement
from aggsim.scenarios.runs.results import Details, Energy, GraphSize, Inference, Latency, Summary
from aggsim.simulator.ledger import Ledger
from aggsim.simulator.topology import Label

_COUNTS = [field.name for field in fields(Ledger) if field.type is int]
_MOST_STALLS = 5
_MOST_EDGES = 50_000


def wilson_interval(right: int, total: int) -> tuple[float, float]:
    """SciPy's differs in the last digit, which would change stored results."""
    z = NormalDist().inv_cdf(0.975)
    middle, spread = right + z * z / 2, z * math.sqrt(right * (total - right) / total + z * z / 4)
    low, high = ((middle + sign * spread) / (total + z * z) for sign in (-1, 1))
    return 0.0 if right == 0 else low, 1.0 if right == total else high


def summarize(
    measured: Measurement, experiment: Experiment, overlap: float | None, notes: Sequence[str]
) -> Summary:
    deployment, classes = experiment.deployment, experiment.problem.task.classes
    outcomes, labels, count = measured.outcomes, measured.labels, len(measured.outcomes)
    ledgers = [outcome.ledger for outcome in outcomes]
    confusion = np.zeros((len(classes), len(classes) + 1), np.int64)
    np.add.at(confusion, (labels, measured.predictions), 1)
    right, sizes = np.diagonal(confusion), confusion.sum(axis=1)
    errors = [
        float(np.abs(outcome.logits - central).max())
        for outcome, central in zip(outcomes, measured.central_logits, strict=True)
        if outcome.logits is not None
    ]
    on_radio = ledgers[0].airtime_s is not None
    topology = deployment.network.topology
    return Summary(
        inferences=count,
        answered=len(errors) / count,
        accuracy=right.sum() / count,
        accuracy_ci95=wilson_interval(int(right.sum()), count),
        balanced_accuracy=np.mean(right[sizes > 0] / sizes[sizes > 0]),
        majority_rate=sizes.max() / count,
        central_accuracy=np.mean(measured.central_logits.argmax(axis=1) == labels),
        max_logit_error=max(errors, default=None),
        overlap=overlap,
        rounds=len(deployment.schedule.rounds),
        readout_hops=deployment.schedule.readout_hops,
        **{name: fmean(getattr(ledger, name) for ledger in ledgers) for name in _COUNTS},
        dropped=_means((ledger.dropped for ledger in ledgers), count),
        readout_complete=fmean(outcome.readout_complete for outcome in outcomes),
        latency_s=_latency([o.latency_ns for o in outcomes if o.latency_ns is not None]),
        airtime_s=fmean(ledger.airtime_s or 0 for ledger in ledgers) if on_radio else None,
        energy_j=_energy(measured) if on_radio else None,
        counters=_means((ledger.counters for ledger in ledgers), count),
        engine=measured.engine,
        graph=GraphSize(nodes=topology.nodes, links=len(topology.links)),
        selected=[topology.labels[node] for node in experiment.selected],
        classes=list(classes),
        confusion=confusion.tolist(),
        stalls=dict(Counter(o.stall for o in outcomes if o.stall).most_common(_MOST_STALLS)),
        notes=list(notes),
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
    transmit, receive, idle = measured.energy_j.sum(axis=0)
    worst = fmean(outcome.ledger.worst_node_energy_j or 0 for outcome in measured.outcomes)
    total = transmit + receive + idle
    return Energy(total=total, transmit=transmit, receive=receive, idle=idle, worst_node=worst)


def inferences(measured: Measurement, classes: Sequence[Label]) -> list[Inference]:
    labels, central = measured.labels, measured.central_logits.argmax(axis=1)
    return [
        Inference(
            inference=number,
            label=classes[labels[number]],
            prediction=None if outcome.logits is None else classes[prediction],
            correct=bool(prediction == labels[number]),
            latency_s=None if outcome.latency_ns is None else outcome.latency_ns / 1e9,
            central_prediction=classes[central[number]],
            readout_complete=outcome.readout_complete,
            **{name: getattr(outcome.ledger, name) for name in _COUNTS},
            dropped=outcome.ledger.dropped.total(),
            airtime_s=outcome.ledger.airtime_s,
            energy_j=outcome.ledger.energy_j,
            stall=outcome.stall,
            logits=None if outcome.logits is None else outcome.logits.tolist(),
        )
        for number, (outcome, prediction) in enumerate(
            zip(measured.outcomes, measured.predictions, strict=True)
        )
    ]


def details(measured: Measurement, experiment: Experiment) -> Details:
    graph, topology = experiment.problem.graph, experiment.deployment.network.topology
    once = (topology.senders < topology.receivers) | (topology.reverse < 0)
    edges = np.column_stack([topology.senders, topology.receivers])[once]
    register = next((o.register for o in measured.outcomes if o.register is not None), None)
    return Details(
        labels=list(graph.labels),
        stages=[experiment.selected[: stage.nodes] for stage in experiment.scenario.model.stages],
        frames=measured.load[:, 0].tolist(),
        bytes=measured.load[:, 1].tolist(),
        energy_j=measured.energy_j.sum(axis=1).tolist() if measured.energy_j.any() else None,
        positions=None if graph.positions is None else graph.positions.tolist(),
        edges=edges.tolist() if len(edges) <= _MOST_EDGES else None,
        register_values=None if register is None else register.values.tolist(),
        register_times_s=None if register is None else [t / 1e9 for t in register.times_ns],
    )
