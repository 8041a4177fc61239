"""What a user must know before trusting a result. Runs and the trials of sweeps say the same."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from aggsim.agents.episodes import Episodes
from aggsim.agents.models.aggregation import Aggregation
from aggsim.agents.models.gnn import Gnn
from aggsim.agents.samples import Samples, are_numbers
from aggsim.agents.setup.deployment import Deployment
from aggsim.protocols.settings import ProtocolSettings
from aggsim.scenarios import migration
from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.runs.deriving import is_kept_awake
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.measuring import Measurement, measure
from aggsim.scenarios.runs.problem import Problem
from aggsim.scenarios.runs.refusals import Engine
from aggsim.scenarios.runs.sleeping import verdict_on
from aggsim.scenarios.runs.summarizing import Tally, objective_scores
from aggsim.scenarios.tasks.task import Task
from aggsim.simulator.media.point_to_point import PointToPointSettings
from aggsim.simulator.wire.codecs import CODECS


def notes(experiment: Experiment, model: Gnn, measured: Measurement) -> list[str]:
    """All notes on a result. They quote none of its figures, so a sweep can group equal ones."""
    problem, deployment = experiment.problem, experiment.deployment
    return [
        *problem.graph.notes,
        *problem.task.notes,
        *_on_links(experiment.scenario, problem, deployment),
        *_on_streams(experiment, model, measured),
        *getattr(getattr(model, "local", None), "remarks", ()),
        *_on_objective(problem.task, measured),
        *_on_standardizing(model),
        *_on_timing(deployment, measured),
        *_on_rounding(experiment, model, measured),
        *measured.notes,
    ]


def _on_objective(task: Task, measured: Measurement) -> list[str]:
    if task.objective is None or measured.answered[measured.wanted].all():
        return []
    return [
        "Some outputs did not come, and the objective was given stand-ins for them. If such a "
        "node does nothing, let it go by samples.answered."
    ]


def _on_standardizing(model: Gnn) -> list[str]:
    if not isinstance(model, Aggregation) or model.settings.takes_all:
        return []
    return migration.notes_on_standardizing(model.center.numpy(), model.scale.numpy())


def _on_links(scenario: Scenario, problem: Problem, deployment: Deployment) -> Iterator[str]:
    if problem.task.by_node:
        yield "One graph's nodes are not independent, so there is no interval; sweep over seeds."
    if (
        scenario.model.kind == "pyg"
        and deployment.network.can_drop
        and scenario.protocol.fill == "renormalize"
    ):
        yield 'A PyG layer goes without a message that did not come, as under the fill "zero".'
    if scenario.network.from_graph:
        for key in problem.graph.link_values:
            yield f"Links take their {key} from the graph where it has one."
        if problem.graph.trace is not None:
            yield "Links replay the graph's measured trace."
    if scenario.model.shift == "neighbor-mean" and problem.graph.adjacency.diagonal().any():
        yield 'model.shift = "neighbor-mean" leaves the self-loops out.'
    links = deployment.network.links
    due_s = deployment.stack.instance().round_duration or math.inf
    late = scenario.network.latency + scenario.network.jitter > due_s
    rehearses = links.mean_loss.any() or (late and problem.task.sizes.controller)
    if scenario.training.through_network == "link-loss" and not rehearses:
        yield (
            'training.through_network = "link-loss" has no loss to rehearse here, as these links '
            "lose nothing of their own; give a range such as [0, 0.2]."
        )
    if scenario.network.channel is not None and deployment.schedule.readout_hops:
        yield (
            "network.channel alters the messages of rounds. What travels to a sink or back is "
            "taken to be sent in packets, and comes unaltered."
        )


def _on_streams(experiment: Experiment, model: Gnn, measured: Measurement) -> Iterator[str]:
    schedule, faults = experiment.deployment.schedule, experiment.scenario.network.faults
    if len(schedule.routes.sinks) > 1:
        yield "Each piece of the graph collects its readings at a sink of its own."
    scenario = experiment.scenario
    if is_kept_awake(scenario):
        reason = verdict_on(scenario, experiment.problem).value
        yield (
            "The radios are not put to sleep between ticks, as they are under a built-in protocol, "
            f"since this one {reason}. To let them sleep anyway, set protocol.sleep."
        )
    timetable = experiment.deployment.timing.timetable
    if timetable is not None and not timetable.is_fitted:
        yield (
            "TSCH's cells repeat here, needed or not, so listening costs more than it must. They "
            "are cut to measure for a protocol that declares messages_per_round, if it leaves "
            "acknowledgments to the MAC and network.active is not set. "
            "Otherwise protocol.sleep helps."
        )
    causes = {cause for outcome in measured.outcomes for cause in outcome.ledger.dropped}
    if "no-cell" in causes:
        yield (
            "Some messages found no TSCH cell left. Repeats of lost frames can use up a hop's "
            "spare cells; a higher network.delivery_target gives more, but costs latency and "
            "energy. "
            "Only a protocol that sends more than its messages_per_round, or a second copy in the "
            "readout, needs the repeating cells of network.active."
        )
    if "weak" in causes:
        yield (
            "Some links are too weak for network.path_loss. Routes avoid them where they can, but "
            "a round uses every link; shorten the graph's links or raise tx_dbm."
        )
    if schedule.ticks:
        last_s = len(measured.samples) / max(1, len(measured.flights)) * schedule.ticks.period_s
        if any(
            at >= last_s for at in [*(c.at for c in faults.crashes), *(c.at for c in faults.cuts)]
        ):
            yield "A planned fault comes only after the stream has ended."
    if experiment.problem.task.forecasts and not (model.remembers or model.sizes.lags > 1):
        yield (
            "This model sees no earlier readings, so it may well lose to persistence; task.lags "
            "gives it some."
        )
    random = faults.crash_probability or faults.cut_probability
    if schedule.ticks and random and faults.downtime is None:
        yield (
            "Random faults are drawn anew in each tick, and with no network.faults.downtime they "
            "last, so they pile up over the stream."
        )


def _on_timing(deployment: Deployment, measured: Measurement) -> Iterator[str]:
    outcomes = measured.outcomes
    ledgers = [outcome.ledger for outcome in outcomes]
    starved = any("waited" in (o.stall or "") and o.ledger.dropped for o in outcomes)
    if starved and not deployment.stack.instance().tolerates_loss:
        long = "until the tick ends" if deployment.schedule.ticks else "for ever"
        yield f'This protocol waits {long} for a lost message; "deadline" does not.'
    hasty = any(outcome.hasty for outcome in outcomes)
    if hasty and (deployment.stack.options.queues or deployment.timing.is_fitted):
        yield (
            "The sink decided without features that were not lost, only slow to come, though "
            "its deadline allows for queues; lengthen protocol.timeout, or any network.active."
        )
    elif hasty:
        yield (
            "The sink decided without features that were not lost, only slow to come. The "
            "readout's deadline allows a fixed time for each hop and none for queues, so this "
            "result may say more about the timeout than about the method; see protocol.queues."
        )
    values = sum(ledger.delivered - ledger.counters.get("acks", 0) for ledger in ledgers)
    late = sum(ledger.late - ledger.counters.get("used_late", 0) for ledger in ledgers)
    if 2 * late > values > 0:
        yield (
            "Most messages came after their round had ended; the timeout is too short for them. "
            "Lengthen protocol.timeout."
        )
    # Each retry that was needed answers a drop of its own.
    if sum(ledger.counters.get("retries", 0) - ledger.dropped.total() for ledger in ledgers) > 0:
        yield (
            "Retries fired for messages that were not lost, which adds to every cost; the timeout "
            "is shorter than a message and its acknowledgment take; see protocol.retry_after."
        )


def _on_rounding(experiment: Experiment, model: Gnn, measured: Measurement) -> Iterator[str]:
    if not departs(measured, experiment.problem.task):
        return
    is_whole = _is_whole(experiment.deployment, measured)
    if is_harmful(experiment, model, measured, is_whole):
        yield (
            "protocol.codec is too coarse for these readings: even on a perfect network, it "
            "changes the results of the model run centrally."
        )
    elif is_whole and not experiment.deployment.stack.instance().approximate:
        yield (
            "No value went missing, yet results differ from those of the model run centrally, and "
            "not for the codec alone. aggsim check-protocol tests a protocol of your own."
        )


def _is_whole(deployment: Deployment, measured: Measurement) -> bool:
    """Whether every value came in time, and every output."""
    outcomes = measured.outcomes
    if deployment.channel is not None:
        return False
    if deployment.network.topology.moves or deployment.stack.options.use_late:  # none is filled in
        ledgers = (outcome.ledger for outcome in outcomes)
        if any(ledger.dropped or ledger.late or ledger.in_flight for ledger in ledgers):
            return False
    all_came = all(outcome.readout_complete and not outcome.ledger.filled for outcome in outcomes)
    return all_came and bool(measured.answered.all())


# Whether rounding on the wire harms a result, found by a trial with the codec and nothing else.

# A result departs from the central one if this share of the decisions, RMSE or cost differs.
_DEPARTURE = 0.05
# The number of test samples, or episodes, in that trial.
_SAMPLES, _EPISODES = 100, 3
# Where every node has an output, a large graph gives this many in fewer samples.
_OUTPUTS = 10_000


def departs(measured: Measurement, task: Task) -> bool:
    """Whether the results on the network differ notably from those of the model run centrally."""
    if flights := measured.flights:
        # A cost that falls is as suspect as one that rises.
        costs = [(sum(flight.costs), sum(flight.central_costs)) for flight in flights]
        return 2 * sum(abs(own - c) > _DEPARTURE * c for own, c in costs) > len(costs)
    if task.objective is not None:
        own, central = (
            np.nanmean(objective_scores(task.objective, outputs, measured))
            for outputs in (measured.estimates, measured.central_logits)
        )
        return abs(own - central) > _DEPARTURE * abs(central)
    if are_numbers(measured.labels):
        own, central = (t(measured).sums.sum() for t in (Tally.on_network, Tally.central))
        return own > central * (1 + _DEPARTURE) ** 2
    differ = measured.predictions != measured.central_logits.argmax(axis=-1)
    return differ.mean() >= _DEPARTURE


def is_harmful(experiment: Experiment, model: Gnn, measured: Measurement, is_whole: bool) -> bool:
    """Whether the codec alone changes the results, found by a trial on a perfect network.

    `is_whole` says that the measured run lost nothing.
    """
    codec, test = experiment.deployment.stack.codec, experiment.problem.task.episodes("test")
    if codec is CODECS["float64"]:
        return False
    # Most lossy runs have this codec, and should not pay for a trial.
    if codec is CODECS["float32"] and not (
        is_whole or _is_sensitive_to_float32(experiment, model, test)
    ):
        return False
    if isinstance(test, Episodes):
        test = test.first(_EPISODES)
    else:
        count = min(_SAMPLES, math.ceil(_OUTPUTS / measured.answered[0].size))
        test = test.first(count) if experiment.problem.task.period_s else test.spaced(count)
    perfect = _on_a_perfect_network(experiment)
    engine: Engine = "auto" if measured.engine == "batch" else "agents"
    return departs(measure(perfect, model, test, engine, audits=0), experiment.problem.task)


def _is_sensitive_to_float32(experiment: Experiment, model: Gnn, test: Samples | Episodes) -> bool:
    """Whether rounding the readings to float32 moves the outputs, as with a large offset."""
    if isinstance(test, Episodes):
        return False
    some, central = test.first(10), model.central(experiment.deployment.weights)
    rounded = replace(some, signals=lambda i: some.signals(i).astype(np.float32).astype(float))
    exact, moved = (model.outputs(central, s) for s in (some, rounded))
    return np.abs(moved - exact).max() > 1e-3 * exact.std(axis=0).mean()


def _on_a_perfect_network(experiment: Experiment) -> Experiment:
    scenario, stack = experiment.scenario, experiment.deployment.stack
    kept = {"codec": scenario.protocol.codec, "prune": stack.prune, "merge": stack.options.merge}
    changes = {
        "network": PointToPointSettings(latency=0.0, from_graph=False),
        "protocol": ProtocolSettings.of({"name": "deadline", "timeout": 1e-9} | kept),
    }
    perfect = scenario.settled().model_copy(update=changes)
    return Experiment.of(perfect, experiment.problem, experiment.selected, is_trained=True)
