"""From the outcomes of inferences to the figures that users publish."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from statistics import fmean
from typing import Any

import numpy as np

from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.measuring import Measurement
from aggsim.scenarios.runs.results import (
    Causes,
    Current,
    Energy,
    GraphSize,
    Inference,
    Latency,
    Summary,
)
from aggsim.scenarios.runs.scoring import Tally, quality
from aggsim.simulator.ledger import Ledger
from aggsim.simulator.media.medium import USES
from aggsim.simulator.media.radio.settings import RadioSettings
from aggsim.simulator.topology import Label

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
    worst = fmean(outcome.ledger.worst_node_energy_j or 0 for outcome in measured.outcomes)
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


def inferences(measured: Measurement, classes: Sequence[Label]) -> list[Inference]:
    count, at_sink = len(measured.outcomes), measured.answered.ndim == 1
    wanted = measured.wanted.reshape(count, -1)
    came = (wanted & measured.answered.reshape(count, -1)).sum(axis=1)
    costs = [cost for flight in measured.flights for cost in flight.costs]
    scores = costs or Tally.on_network(measured).by_inference()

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
