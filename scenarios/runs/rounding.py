"""Whether rounding on the wire harms a result, found by a trial with the codec and nothing else."""

from dataclasses import replace

import numpy as np

from aggsim.agents.episodes import Episodes
from aggsim.agents.models.gnn import Gnn
from aggsim.agents.samples import Samples, are_numbers
from aggsim.protocols.settings import ProtocolSettings
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.measuring import Measurement, measure
from aggsim.scenarios.runs.refusals import Engine
from aggsim.scenarios.runs.scoring import Tally
from aggsim.simulator.media.point_to_point import PointToPointSettings
from aggsim.simulator.wire.codecs import CODECS

# A result departs from the central one by this share of the decisions, of the RMSE or of the cost.
_DEPARTURE = 0.05
# The trial takes so many test samples, or episodes.
_SAMPLES, _EPISODES = 100, 3


def departs(measured: Measurement) -> bool:
    """Whether the results on the network differ notably from those of the model run centrally."""
    if flights := measured.flights:
        # A cost that falls is as suspect as one that rises.
        costs = [(sum(flight.costs), sum(flight.central_costs)) for flight in flights]
        return 2 * sum(abs(own - c) > _DEPARTURE * c for own, c in costs) > len(costs)
    if are_numbers(measured.labels):
        own, central = (t(measured).sums.sum() for t in (Tally.on_network, Tally.central))
        return own > central * (1 + _DEPARTURE) ** 2
    differ = measured.predictions != measured.central_logits.argmax(axis=-1)
    return differ.mean() >= _DEPARTURE


def is_harmful(experiment: Experiment, model: Gnn, measured: Measurement, is_whole: bool) -> bool:
    """Whether results depart on a perfect network too. `is_whole` if this one lost nothing."""
    codec, test = experiment.deployment.stack.codec, experiment.problem.task.episodes("test")
    if codec is CODECS["float64"]:
        return False
    # Most lossy runs have this codec, and should not pay for a trial.
    if codec is CODECS["float32"] and not (is_whole or _feels_float32(experiment, model, test)):
        return False
    if isinstance(test, Episodes):
        test = test.first(_EPISODES)
    else:
        test = test.first(_SAMPLES) if experiment.problem.task.period_s else test.spaced(_SAMPLES)
    perfect = _on_a_perfect_network(experiment)
    engine: Engine = "batch" if measured.engine == "batch" else "agents"
    return departs(measure(perfect, model, test, engine, audits=0))


def _feels_float32(experiment: Experiment, model: Gnn, test: Samples | Episodes) -> bool:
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
