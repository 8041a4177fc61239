"""Running samples through the network, on any engine."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from statistics import fmean
from typing import Any

import numpy as np

from aggsim.agents.engines.agent_engine import AgentEngine
from aggsim.agents.engines.audit import difference
from aggsim.agents.engines.choice import Engine, uses_batch
from aggsim.agents.engines.outcome import Outcome
from aggsim.agents.engines.sockets.engine import SocketEngine
from aggsim.agents.episodes import Episodes
from aggsim.agents.models.control_gnn import ControlGnn, gain_of
from aggsim.agents.models.gnn import Gnn
from aggsim.agents.models.local.gnn import LocalGnn
from aggsim.agents.samples import Labels, Samples, known
from aggsim.scenarios.runs import dividing
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.flying import Airfield, Flight
from aggsim.scenarios.runs.progress import bar
from aggsim.scenarios.runs.results import CENTRAL
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.media.medium import USES
from aggsim.simulator.moving_topology import MovingTopology
from aggsim.simulator.topology import Topology
from aggsim.simulator.wire.codecs import CODECS

AUDITS = 3


@dataclass(frozen=True)
class Measurement:
    """Of the inferences that count. Arrays have those first, then the nodes if all have outputs."""

    engine: str
    samples: Samples
    outcomes: list[Outcome]
    # With the outputs last: NaN where they did not come, and those of the model run centrally.
    outputs: Floats
    central_logits: Floats
    # For numbers, what is scored: in place of a missed output, the last one or the training mean.
    estimates: Floats
    # Means per inference, by node: [nodes, 2] frames and bytes, and joules for each of `USES`.
    load: Floats
    energy_j: Floats
    links: float
    # In a closed loop. The inferences are then all ticks of all of these.
    flights: Sequence[Flight] = ()
    gain: float | None = None
    # What the engine has to say.
    notes: Sequence[str] = ()

    @property
    def labels(self) -> Labels:
        return self.samples.labels[self.samples.warm_up :]

    @property
    def presence(self) -> Floats:
        """By node, the share of the inferences in which it was on the network."""
        if (positions := self.samples.positions) is None:
            return np.ones(len(self.load))
        return np.asarray((~np.isnan(positions[self.samples.warm_up :, :, 0])).mean(axis=0))

    def while_present(self, costs: Floats) -> Floats:
        """[nodes, ...] of means over all inferences, as means over those that the node was in."""
        return costs / np.where(self.presence > 0, self.presence, 1)[:, None]

    @cached_property
    def answered(self) -> Mask:
        return ~np.isnan(self.outputs[..., 0])

    @cached_property
    def wanted(self) -> Mask:
        """The outputs that have a label to be scored against."""
        return np.asarray(known(self.labels).reshape(*self.answered.shape, -1).any(axis=-1))

    @cached_property
    def predictions(self) -> Ints:
        """For classes; -1 where the output did not come."""
        return np.where(self.answered, self.outputs.argmax(axis=-1), -1)


def measure(
    experiment: Experiment,
    gnn: Gnn,
    samples: Samples | Episodes,
    engine: Engine,
    first_number: int = 0,
    progress: bool = False,
    audits: int = AUDITS,
    workers: int = 1,
) -> Measurement:
    """Sample i is inference `first_number + i`, which keys its random draws.

    Several `workers` give the same results as one, unless a user's code keeps state between
    inferences. Where a spot check finds that, they raise `UnrepeatableError`.
    """
    audited = workers > 1 and dividing.has_users_code(experiment, gnn)
    if isinstance(samples, Episodes):
        return _in_flight(experiment, gnn, samples, first_number, progress, workers, audited)
    deployment, model, seed = (
        experiment.deployment,
        experiment.in_role(gnn),
        experiment.scenario.seed,
    )
    agents, batched = AgentEngine(deployment, model, seed), uses_batch(engine, deployment)
    opened: AbstractContextManager[Any] = nullcontext(agents)
    if batched:
        # Imported here because loading Numba takes a second that the agents need not wait.
        from aggsim.agents.engines.batch.engine import BatchEngine

        opened = nullcontext(BatchEngine(deployment, model, seed))
    elif engine == "sockets":
        opened = SocketEngine(deployment, model, seed)
    outcomes = []
    try:
        # Processes are forked before the bar has a thread.
        with (
            opened as runner,
            dividing.inferences(runner, samples, first_number, workers, audited) as coming,
            bar("Simulating", len(samples), progress) as advance,
        ):
            for outcome in coming:
                outcomes.append(outcome)
                advance()
        # On the whole graph, a local model proves nothing about locality. So it is always audited.
        if batched and (engine == "auto" or isinstance(gnn, LocalGnn)):
            if isinstance(gnn, LocalGnn) and not gnn.remembers:
                audits = min(audits, 1)
            _audit(experiment, agents, samples, outcomes, first_number, audits)
    except (InputError, RuntimeError):
        _suspect(gnn, samples, len(outcomes) % len(samples))
        raise
    central = experiment.central(gnn).all_logits(samples)
    if isinstance(gnn, LocalGnn) and gnn.is_users:
        central = gnn.own_outputs(samples, central)
    outputs = _outputs(outcomes, central)
    if deployment.stack.codec in (CODECS["float32"], CODECS["float64"]):
        whole = [
            n
            for n, o in enumerate(outcomes)
            if o.readout_complete and not (o.ledger.filled or o.stall)
        ]
        errors = np.abs(outputs - central).reshape(len(central), -1).max(axis=1)[whole]
        if errors.max(initial=0) > 1e-5 * max(1, np.abs(central).max()):
            _suspect(gnn, samples, whole[errors.argmax()])
    estimates, counted = outputs, slice(samples.warm_up, None)
    if gnn.sizes.numbers:
        estimates = _stood_in(
            outputs, gnn.mean_target.numpy(), deployment.schedule.ticks is not None
        )
    count = len(samples) - samples.warm_up
    return Measurement(
        "batch" if batched else "agents" if engine == "auto" else engine,
        samples,
        outcomes[counted],
        outputs[counted],
        central[counted],
        estimates[counted],
        runner.load / count,
        agents.energy_j / count,
        _mean_links(deployment.network.topology, samples),
        notes=getattr(runner, "notes", ()),
    )


def _suspect(gnn: Gnn, samples: Samples, index: int) -> None:
    """Something is amiss. A model that is not local at only some nodes would explain it."""
    if isinstance(gnn, LocalGnn):
        ticks = np.arange(0 if gnn.remembers else index, index + 1)
        gnn.check_local(samples.signals(ticks), on_all=True)


def _in_flight(
    experiment: Experiment,
    gnn: Gnn,
    episodes: Episodes,
    first_number: int,
    progress: bool,
    workers: int,
    audited: bool,
) -> Measurement:
    assert isinstance(gnn, ControlGnn)
    airfield, count = (
        Airfield(experiment, gnn, episodes, first_number),
        len(episodes) * episodes.ticks,
    )
    nodes, flights = experiment.deployment.network.topology.nodes, []
    load, energy_j = np.zeros((nodes, 2), np.int64), np.zeros((nodes, len(USES)))
    with (
        dividing.flights(airfield, len(episodes), workers, audited) as collect,
        bar("Flying", count, progress) as advance,
    ):
        for flight in collect(advance):
            load, energy_j = load + flight.load, sum(flight.energies_j, energy_j)
            flights.append(replace(flight, energies_j=[]))
    outcomes = [outcome for flight in flights for outcome in flight.outcomes]
    targets = np.concatenate([flight.targets for flight in flights])
    outputs = _outputs(outcomes, targets)
    return Measurement(
        CENTRAL if airfield.is_central else "agents",
        Samples.of(targets[..., :0], targets),
        outcomes,
        outputs,
        np.concatenate([flight.central_outputs for flight in flights]),
        outputs,
        load / count,
        energy_j / count,
        float(np.mean([flight.links for flight in flights])),
        flights,
        gain_of(gnn),
    )


def _outputs(outcomes: list[Outcome], like: Floats) -> Floats:
    outputs = np.full_like(like, np.nan)
    for row, outcome in zip(outputs, outcomes, strict=True):
        if outcome.logits is not None:
            row[:] = outcome.logits
    return outputs


def _mean_links(topology: Topology, samples: Samples) -> float:
    if not isinstance(topology, MovingTopology) or samples.positions is None:
        return len(topology.links)
    return fmean(len(topology.at(p).links) for p in samples.positions[samples.warm_up :])


def _stood_in(outputs: Floats, mean: Floats, in_stream: bool) -> Floats:
    estimates, last = outputs.copy(), mean
    for row in estimates:
        np.copyto(row, last, where=np.isnan(row))
        last = row if in_stream else mean
    return estimates


def _audit(
    experiment: Experiment,
    agents: AgentEngine,
    samples: Samples,
    outcomes: list[Outcome],
    first_number: int,
    audits: int,
) -> None:
    deployment = experiment.deployment
    if deployment.schedule.ticks is None:
        indices = np.unique(np.linspace(0, len(samples) - 1, audits).astype(int)).tolist()
        signals = zip(indices, samples.signals(np.array(indices)) if audits else (), strict=True)
        again = {index: agents.infer(x, first_number + index).outcome for index, x in signals}
    else:
        # A stream can only be run from its start, and a tick counts once its messages have landed.
        ticks = [tick.outcome for tick in islice(agents.each(samples, first_number), audits)]
        again = {index: tick for index, tick in enumerate(ticks) if not tick.ledger.in_flight}
    # A sum in another order can round the other way on a narrower wire.
    tolerance = 1e-9 if deployment.stack.codec is CODECS["float64"] else 1e-4
    for index, outcome in again.items():
        if found := difference(outcome, outcomes[index], tolerance):
            raise RuntimeError(
                f"the engines disagree on inference {first_number + index}: {found}. This is "
                "a bug in aggsim; the agents are the reference"
            )
