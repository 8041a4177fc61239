"""Running a task's episodes through the network, on any engine and any number of workers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from math import ceil
from statistics import fmean
from typing import Any, NamedTuple, cast

import numpy as np

from aggsim.agents.central import Central
from aggsim.agents.engines.agent_engine import AgentEngine
from aggsim.agents.engines.outcome import Outcome, difference
from aggsim.agents.engines.socket_engine import SocketEngine
from aggsim.agents.engines.workers import Advance, Work, divided
from aggsim.agents.episodes import Episodes, Rollout
from aggsim.agents.models.gnn import Gnn
from aggsim.agents.models.roles import lagged
from aggsim.agents.samples import Labels, Samples, known
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.progress import bar
from aggsim.scenarios.runs.refusals import Engine, uses_batch
from aggsim.scenarios.runs.results import CENTRAL, Still
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.ledger import Ledger, link_totals
from aggsim.simulator.topology import MovingTopology, Topology
from aggsim.simulator.wire.codecs import CODECS

AUDITS = 3
# The batch engine sets itself up for each piece, so it gets few: enough to show some progress.
_BATCH_PIECES_EACH = 4


@dataclass(frozen=True)
class Flight:
    """One episode of a closed loop, as it was measured."""

    # By tick: the expert's actions, and those of the model run centrally in the very same states.
    targets: Floats
    central_outputs: Floats
    links: float
    costs: list[float]
    # The costs of a second episode from the same start, with the model run centrally.
    central_costs: list[float]
    measures: dict[str, float]
    stills: list[Still]


@dataclass(frozen=True)
class Measurement:
    """The results of the inferences after any warm-up. Arrays go by inference, then by node."""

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
    # [links, 2]: all messages sent and dropped on each, with any warm-up. None if not counted.
    on_links: Ints | None = None
    # In a closed loop. The inferences are then all ticks of all of these.
    flights: Sequence[Flight] = ()
    gain: float | None = None
    # The engine's notes for the user.
    notes: Sequence[str] = ()

    @property
    def labels(self) -> Labels:
        return self.samples.labels[self.samples.warm_up :]

    @property
    def targets(self) -> Labels | None:
        """The task's own targets where it has an objective, without the warm-up."""
        samples = self.samples
        return None if samples.targets is None else samples.targets[samples.warm_up : len(samples)]

    @property
    def presence(self) -> Floats:
        """By node, the share of the inferences in which it was on the network."""
        if (positions := self.samples.positions) is None:
            return np.ones(len(self.load))
        return np.asarray((~np.isnan(positions[self.samples.warm_up :, :, 0])).mean(axis=0))

    def while_present(self, costs: Floats) -> Floats:
        """Rescale means by node, [nodes, ...], to the inferences that each node was present in."""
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
        """The class that each output chose, or -1 where the output did not come."""
        return np.where(self.answered, self.outputs.argmax(axis=-1), -1)


def measure(
    experiment: Experiment,
    gnn: Gnn,
    part: Samples | Episodes,
    engine: Engine,
    first_number: int = 0,
    progress: bool = False,
    audits: int = AUDITS,
    workers: int = 1,
) -> Measurement:
    """Run samples or episodes through the network, and collect their outputs and costs.

    The nth tick or sample is inference `first_number + n`, which keys its draws.

    Several `workers` give the same results as one, unless a user's code keeps state between
    inferences. Where a spot check finds that, they raise `UnrepeatableError`.
    """
    bench = _Bench(experiment, gnn, engine, first_number)
    try:
        done = bench.run(part, workers, progress)
        if isinstance(part, Samples) and bench.name == "batch":
            bench.audit(part, _outcomes(done), audits)
    except (InputError, RuntimeError):
        if isinstance(part, Samples):
            _check_locality(gnn, part, bench.reached % len(part))
        raise
    outcomes, flights = _outcomes(done), [piece.flight for piece in done if piece.flight]
    if isinstance(part, Samples):
        samples, central = part, gnn.reference(bench.central, part)
        links = _mean_links(experiment.deployment.network.topology, part)
    else:
        targets = np.concatenate([flight.targets for flight in flights])
        samples = Samples.of(targets[..., :0], targets)
        central = np.concatenate([flight.central_outputs for flight in flights])
        links = fmean(flight.links for flight in flights)
    estimates = outputs = _outputs(outcomes, central)
    if isinstance(part, Samples):
        _check_faithful(experiment, gnn, part, outcomes, outputs, central)
        if gnn.sizes.numbers:
            in_stream = experiment.deployment.schedule.ticks is not None
            estimates = _with_stand_ins(outputs, gnn.mean_target.numpy(), in_stream)
    counted, count = slice(samples.warm_up, None), len(samples) - samples.warm_up
    return Measurement(
        bench.name,
        samples,
        outcomes[counted],
        outputs[counted],
        central[counted],
        estimates[counted],
        bench.load / count,
        bench.energy_j / count,
        links,
        bench.on_links if bench.on_links.any() else None,
        flights,
        gnn.get_buffer("gain").item() if gnn.sizes.controller == "local" else None,
        bench.notes,
    )


class _Piece(NamedTuple):
    """What one episode gave. The costs are totals by node, and by link."""

    outcomes: list[Outcome]
    load: Any
    energy_j: Any
    on_links: Any
    flight: Flight | None


class _Bench:
    """An engine with a model on it, and the totals of all that it has run."""

    def __init__(self, experiment: Experiment, gnn: Gnn, engine: Engine, first_number: int) -> None:
        self._experiment, self._gnn, self._first_number = experiment, gnn, first_number
        self._is_auto = engine == "auto"
        deployment = experiment.deployment
        given = deployment, experiment.in_role(gnn), experiment.scenario.seed
        self.central, self._agents = gnn.central(deployment.weights), AgentEngine(*given)
        self.name, self._engine = "agents", cast(Any, self._agents)
        if gnn.sizes.controller == "expert":
            self.name, self._engine = CENTRAL, _Expert(self._agents.load)
        elif uses_batch(engine, deployment, experiment.problem.task):
            # Imported here because loading Numba takes a second that the agents need not wait.
            from aggsim.agents.engines.batch.engine import BatchEngine

            self.name, self._engine = "batch", BatchEngine(*given)
        elif engine == "sockets":
            self.name, self._engine = "sockets", SocketEngine(*given)
        self.load, self.energy_j = self._agents.load.copy(), self._agents.energy_j.copy()
        self.on_links = link_totals(deployment.network.topology)
        # The tick or sample that this process has got to.
        self.reached = 0

    @property
    def notes(self) -> Sequence[str]:
        return getattr(self._engine, "notes", ())

    def run(self, part: Samples | Episodes, workers: int, progress: bool) -> list[_Piece]:
        size = self._piece_size(part, workers)

        def pieces() -> Iterator[Callable[[Advance], _Piece]]:
            return (partial(self._run, n * size, make) for n, make in enumerate(part.pieces(size)))

        is_audited = workers > 1 and _has_users_code(self._experiment, self._gnn)
        work = Work(pieces, ceil(part.inferences / size), _same if is_audited else None)
        done = []
        # Processes are forked before the bar has a thread.
        with (
            self._engine if self.name == "sockets" else nullcontext(),
            divided(work, workers) as collect,
            bar("Simulating", part.inferences, progress) as advance,
        ):
            for piece in collect(advance):
                self.load, self.energy_j = self.load + piece.load, self.energy_j + piece.energy_j
                self.on_links += piece.on_links
                done.append(piece._replace(load=None, energy_j=None, on_links=None))
        return done

    def _piece_size(self, part: Samples | Episodes, workers: int) -> int:
        """How many inferences make one piece of work. The choice must not change any result."""
        if isinstance(part, Episodes):
            return part.ticks
        deployment = self._experiment.deployment
        # Joules are added up one piece at a time, so a radio's pieces are the same for any workers.
        adds_joules = deployment.network.settings.shared_as and not deployment.schedule.ticks
        if self.name == "batch" and adds_joules:
            return min(part.chunk_size, self._engine.chunk_size)
        if workers == 1:
            return len(part)
        if self.name == "agents":  # joules are added up one inference at a time
            return 1
        # A product of matrices may depend on their size, so a piece is made of whole chunks.
        chunk = min(part.chunk_size, self._engine.chunk_size)
        return chunk * ceil(len(part) / (chunk * workers * _BATCH_PIECES_EACH))

    def _run(self, start: int, make: Callable[[], Any], advance: Advance) -> _Piece:
        episode = make()
        outcomes = []
        self.reached = start
        self._engine.load.fill(0)
        # Real processes do not tell on which links their messages were lost, and have no radio.
        counting = self._engine if self.name == "batch" else self._agents
        counting.energy_j.fill(0)
        counting.on_links.fill(0)
        for outcome in self._engine.run(episode, self._first_number + start):
            outcomes.append(outcome)
            self.reached += 1
            advance()
        flight = self._flight(episode, make()) if isinstance(episode, Rollout) else None
        costs = self._engine.load.copy(), counting.energy_j.copy(), counting.on_links.copy()
        return _Piece(outcomes, *costs, flight)

    def _flight(self, flown: Rollout, again: Rollout) -> Flight:
        """An episode's results, beside those of the model run centrally.

        That model is run in the states of `flown`, and also steers `again` from the same start.
        """
        shadow, pilot = (lagged(self._gnn.program(), self._gnn.sizes.lags) for _ in range(2))
        outputs, links, stills = [], [], []
        topology = self._experiment.deployment.network.topology
        for tick, (readings, positions, targets) in enumerate(flown.states):
            central = self.central.at(positions[None])
            outputs.append(self._steer(central, shadow, readings, targets))
            now = central.graphs[0] if topology.moves else topology
            links.append(len(now.links))
            if tick in flown.heard:
                stills.append(_still(tick, positions, now, flown.heard[tick]))
        for readings, positions in again.observe():
            again.act(self._steer(self.central.at(positions[None]), pilot, readings, again.targets))
        targets = np.array([state[2] for state in flown.states])
        costs = flown.costs, again.costs
        return Flight(targets, np.array(outputs), fmean(links), *costs, flown.measures(), stills)

    def _steer(self, central: Central, program: Any, readings: Floats, experts: Floats) -> Floats:
        return experts if self.name == CENTRAL else central.run(program, readings[None])[0].numpy()

    def audit(self, samples: Samples, outcomes: list[Outcome], audits: int) -> None:
        """Run some of the batch engine's inferences again on the agents."""
        # On the whole graph, a model proves nothing about its locality. So it is always audited.
        if not (self._is_auto or self._gnn.gathers):
            return
        audits = min(audits, 1) if self._gnn.gathers and not self._gnn.remembers else audits
        deployment, agents, first = self._experiment.deployment, self._agents, self._first_number
        if deployment.schedule.ticks is None:
            some = np.unique(np.linspace(0, len(samples) - 1, audits).astype(int))
            again = {n: agents.sample(samples, n, first).outcome for n in some.tolist()}
        else:
            # A stream can only run from its start, and a tick counts once its messages have landed.
            ticks = [tick.outcome for tick in islice(agents.each(samples, first), audits)]
            again = {index: tick for index, tick in enumerate(ticks) if not tick.ledger.in_flight}
        # A sum in another order can round the other way on a narrower wire.
        tolerance = 1e-9 if deployment.stack.codec is CODECS["float64"] else 1e-4
        for index, outcome in again.items():
            if found := difference(outcome, outcomes[index], tolerance):
                raise RuntimeError(
                    f"the engines disagree on inference {first + index}: {found}. This is "
                    "a bug in aggsim; the agents are the reference"
                )


class _Expert(NamedTuple):
    """The engine of a controller that sees everything, and uses no network."""

    load: Ints

    def run(self, rollout: Rollout, first_number: int) -> Iterator[Outcome]:
        for _ in rollout.observe():
            rollout.act(actions := rollout.targets)
            yield Outcome(actions, None, True, Ledger(), None, None)


def _outcomes(pieces: list[_Piece]) -> list[Outcome]:
    return [outcome for piece in pieces for outcome in piece.outcomes]


def _has_users_code(experiment: Experiment, gnn: Gnn) -> bool:
    """Whether a user's code takes part. Unlike ours, it may keep state between inferences."""
    stack, loop = experiment.deployment.stack, experiment.problem.task.loop
    channel = experiment.deployment.channel
    things = [
        stack.codec,
        stack.fill,
        *filter(None, [channel]),
        *gnn.modules(),
        *([loop.test.make()] if loop else []),
    ]
    classes = [stack.protocol, *map(type, things)]
    return any(cls.__module__.partition(".")[0] not in ("aggsim", "torch") for cls in classes)


def _same(one: _Piece, other: _Piece) -> bool:
    if one.flight and other.flight and one.flight.costs != other.flight.costs:
        return False
    pairs = zip(one.outcomes, other.outcomes, strict=True)
    return not any(difference(first, second, tolerance=0) for first, second in pairs)


def _check_faithful(
    experiment: Experiment,
    gnn: Gnn,
    samples: Samples,
    outcomes: list[Outcome],
    outputs: Floats,
    central: Floats,
) -> None:
    """Check the model's locality if a lossless inference differs from the central one."""
    stack, topology = experiment.deployment.stack, experiment.deployment.network.topology
    if stack.codec not in (CODECS["float32"], CODECS["float64"]) or topology.moves:
        return
    if experiment.deployment.channel is not None:
        return
    is_whole = [o.readout_complete and not (o.ledger.filled or o.stall) for o in outcomes]
    errors = np.abs(outputs - central).reshape(len(central), -1).max(axis=1)
    errors = np.where(is_whole, errors, 0)
    if errors.max() > 1e-5 * max(1, np.abs(central).max()):
        _check_locality(gnn, samples, int(errors.argmax()))


def _check_locality(gnn: Gnn, samples: Samples, index: int) -> None:
    """Check that a user's or gathering model is local on the sample where a run went wrong.

    A model that is not local at only some nodes can pass the earlier checks.
    """
    if gnn.gathers or getattr(gnn, "is_users", False):
        ticks = np.arange(0 if gnn.remembers else index, index + 1)
        gnn.check(samples.lagged(gnn.sizes.lags).signals(ticks))


def _still(tick: int, positions: Floats, links: Topology, heard: Any) -> Still:
    pairs = zip(links.senders.tolist(), links.receivers.tolist(), strict=True)
    is_known = heard is not None and links.moves
    missed = [] if not is_known else [(s, r) for s, r in pairs if s not in heard.get(r, ())]
    return Still.model_construct(tick=tick, positions=positions.round(4).tolist(), missed=missed)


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


def _with_stand_ins(outputs: Floats, mean: Floats, in_stream: bool) -> Floats:
    """The outputs with each missed one replaced: by the last in a stream, or else by `mean`."""
    estimates, last = outputs.copy(), mean
    for row in estimates:
        np.copyto(row, last, where=np.isnan(row))
        last = row if in_stream else mean
    return estimates
