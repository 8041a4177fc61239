"""Recording a replay: some inferences run again on the agents, with a journal.

Draws are keyed, so they repeat what was measured. The run's own results never pass through here.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import count, islice
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order

from aggsim.agents.engines.agent_engine import AgentEngine
from aggsim.agents.engines.outcome import Outcome
from aggsim.agents.episodes import Rollout
from aggsim.agents.models.gnn import Gnn
from aggsim.agents.observations import Exchange, Observations
from aggsim.agents.samples import Samples
from aggsim.scenarios.runs import replay
from aggsim.scenarios.runs.backdrop import backdrop_of
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.measuring import Measurement
from aggsim.scenarios.runs.replay import Cells, Replay, Scene
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError, ProtocolError
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.clock import NEVER
from aggsim.simulator.journal import ASLEEP, Activity, Fate, Journal, Loss, Transmission
from aggsim.simulator.topology import MovingTopology, Topology, Wiring
from aggsim.simulator.wire.encoding import Packet

_TICKS = 3
# With more nodes or messages, a replay shows only a neighborhood of at most this many nodes.
_MOST_NODES, _MOST_MESSAGES, _NEIGHBORHOOD = 400, 150_000, 150
# Unless it is asked for, no replay is worth simulating more messages than this.
_MOST_SIMULATED = 3_000_000
# How many numbers are kept of a message, a register's entry or an output.
_MOST_VALUES = 4


@dataclass(frozen=True, eq=False)
class Recorder:
    """Records any of an experiment's test inferences. With `is_whole`, it leaves no node out."""

    experiment: Experiment
    gnn: Gnn
    is_whole: bool = False

    def of_run(self, measured: Measurement, first: int | None) -> Replay:
        """A run's replay, from inference `first`. By default from 0, plus the first stall."""
        outcomes = measured.outcomes
        if measured.engine not in ("agents", "batch"):
            why = (
                "real processes ran" if measured.engine == "sockets" else "the expert sends nothing"
            )
            return Replay(notes=[f"There is no replay, as {why}."])
        messages = fmean(outcome.ledger.messages for outcome in outcomes)
        start = first or 0
        stretches = [range(start, start + self._length(messages))]
        notes = []
        if first is None and not self.is_whole and messages * self._steps_to(0) > _MOST_SIMULATED:
            why = "There is no replay, as one would take long on a network of this size."
            return Replay(notes=[f"{why} --replay-from 0 records it all the same."])
        stalled = next((n for n, outcome in enumerate(outcomes) if outcome.stall), 0)
        if first is None and not self.is_whole and stalled not in stretches[0]:
            if self._steps_to(stalled) - self._steps_to(0) <= len(outcomes) / 10:
                stretches.append(range(stalled, stalled + 1))
            else:
                notes.append(f"Tick {stalled} was the first to stall: see --replay-from {stalled}.")
        try:
            return self._record(stretches, messages, notes, outcomes)
        except InputError as error:  # from a user's code, and no reason to fail a finished run
            return Replay(notes=[f"There is no replay, as running it again failed. {error}"])

    def up_to_error(self, error: ProtocolError) -> Replay:
        """A replay of the inference in which the protocol raised, and any ticks just before."""
        return self.up_to(error.inference - self._warm_up)

    def up_to(self, inference: int) -> Replay:
        deployment = self.experiment.deployment
        messages = len(deployment.schedule.rounds) * deployment.network.degree * self._nodes
        earlier = min(self._length(messages), self._steps_to(inference)) - 1
        return self._record([range(inference - earlier, inference + 1)], messages, [], [])

    @property
    def _nodes(self) -> int:
        return self.experiment.problem.graph.nodes

    @property
    def _is_stream(self) -> bool:
        return self.experiment.deployment.schedule.ticks is not None

    @property
    def _warm_up(self) -> int:
        task = self.experiment.problem.task
        return 0 if task.loop else task.test.warm_up

    def _length(self, messages: float) -> int:
        fits = self.is_whole or _TICKS * messages <= _MOST_MESSAGES
        return _TICKS if self._is_stream and fits else 1

    def _steps_to(self, inference: int) -> int:
        """How many inferences must run to reach this one, itself included.

        A stream can only run from its start.
        """
        if (loop := self.experiment.problem.task.loop) is not None:
            return inference % loop.test.ticks + 1
        return self._warm_up + inference + 1 if self._is_stream else 1

    def _record(
        self, stretches: list[range], messages: float, notes: list[str], measured: Sequence[Outcome]
    ) -> Replay:
        experiment, first = self.experiment, stretches[0].start
        deployment, graph = experiment.deployment, experiment.problem.graph
        shown = self._shown(first, messages * sum(map(len, stretches)), notes)
        places = defaultdict(count(len(shown)).__next__, {node: k for k, node in enumerate(shown)})
        scenes: list[Scene] = []
        for stretch in stretches:
            watched = None if len(shown) == graph.nodes else frozenset(shown)
            journal = Journal(watched, self._steps_to(stretch.start) - 1)
            before, takes = self._run(stretch, journal)
            scenes += _SceneBuilder(experiment, journal, before, takes, places).scenes()
            if measured and not all(_repeats(t.outcome, measured[t.inference]) for t in takes):
                notes.append(
                    "This is not what was measured: your code keeps something from one inference "
                    "to the next, or draws from a generator of its own."
                )
        for scene in scenes if measured else ():
            if (
                scene.ledger
                and scene.ledger["in_flight"] > measured[scene.inference].ledger.in_flight
            ):
                notes.append("Messages that land after the last tick here are left in flight.")
        edges = _edges(deployment.network.topology, shown, places)
        nodes, loop = [*places], experiment.problem.task.loop
        selected = [] if experiment.problem.task.sizes.everywhere else experiment.selected
        stages = [phase for phase in deployment.schedule.phases if phase.kind == "diffusion"]
        return Replay.model_construct(
            notes=[*dict.fromkeys(notes)],
            scenes=scenes,
            labels=[graph.labels[node] for node in nodes],
            shown=len(shown),
            sinks=[places[n] for n in deployment.schedule.routes.sinks if n in places],
            selected=[
                places[n]
                for n in selected
                if n in shown and (not stages or n in stages[0].receivers)
            ],
            positions=None if graph.positions is None else graph.positions[nodes].tolist(),
            edges=edges,
            is_stream=self._is_stream,
            cells=_cells(experiment, shown),
            backdrop=backdrop_of(loop.test.start(first // loop.test.ticks)) if loop else None,
        )

    def _episode(self, inference: int) -> Samples | Rollout:
        task = self.experiment.problem.task
        return task.loop.test.start(inference // task.loop.test.ticks) if task.loop else task.test

    def _shown(self, inference: int, messages: float, notes: list[str]) -> list[int]:
        """The nodes to show: all, or if too many, those nearest the sink or best-linked node."""
        nodes, deployment = self._nodes, self.experiment.deployment
        if self.is_whole or (nodes <= _MOST_NODES and messages <= _MOST_MESSAGES):
            return [*range(nodes)]
        positions = _positions(self._episode(inference), self._steps_to(inference) - 1)
        topology = _topology(deployment.network.topology, positions)
        center = next(iter(deployment.schedule.routes.sinks), int(topology.out_degrees.argmax()))
        ends = topology.senders, topology.receivers
        links = csr_array((np.ones(len(topology.links)), ends), (nodes, nodes))
        # A node's messages come in and go out.
        most = max(1, min(_NEIGHBORHOOD, int(nodes * _MOST_MESSAGES / max(2 * messages, 1))))
        nearest = breadth_first_order(links, center, False, return_predecessors=False)[:most]
        notes.append(
            f"Of {nodes:,} nodes, this shows the {len(nearest):,} that are fewest hops from node "
            f"{topology.labels[center]}, with all that they send and receive."
        )
        return sorted(nearest.tolist())

    def _run(self, stretch: range, journal: Journal) -> tuple[Observations, list["_Take"]]:
        """Rerun some inferences. Returns what the tick before them saw, and a take for each."""
        experiment, episode = self.experiment, self._episode(stretch.start)
        deployment = experiment.deployment
        takes = list[_Take]()
        engine = AgentEngine(deployment, experiment.in_role(self.gnn), experiment.scenario.seed)
        number, first = self._warm_up + stretch.start, journal.first_tick
        period_ns = to_ns(deployment.schedule.ticks.period_s) if deployment.schedule.ticks else 0

        def take(outcome: Outcome | None, trouble: str | None) -> None:
            tick, inference = first + len(takes), stretch[len(takes)]
            positions = _positions(episode, tick)
            window = tick * period_ns, (tick + 1) * period_ns or NEVER
            takes.append(_Take(inference, tick, *window, engine.seen, positions, outcome, trouble))

        before = Observations()
        try:
            if isinstance(episode, Samples) and not self._is_stream:
                outcome = engine.sample(episode, number, 0, journal).outcome
                take(outcome, outcome.stall)
                return before, takes
            with closing(engine.each(episode, number - first, journal)) as ticks:
                for tick in islice(ticks, first):
                    before = tick.seen
                for tick in islice(ticks, len(stretch)):
                    take(tick.outcome, tick.outcome.stall)
        except ProtocolError as error:
            take(None, str(error))
        return before, takes


class _Take(NamedTuple):
    """One inference, as it ran again. It has no outcome if the protocol raised."""

    inference: int
    tick: int
    start_ns: int
    stop_ns: int
    seen: Observations
    positions: Floats | None
    outcome: Outcome | None
    trouble: str | None


def _repeats(again: Outcome | None, measured: Outcome) -> bool:
    if again is None or again.ledger.frames != measured.ledger.frames:
        return False
    if again.logits is None or measured.logits is None:
        return again.logits is measured.logits
    scale = max(1, np.nanmax(np.abs(measured.logits)))
    return np.allclose(again.logits, measured.logits, 0, 1e-4 * scale, equal_nan=True)


def _positions(episode: Samples | Rollout, tick: int) -> Floats | None:
    """The positions in a tick, or in the last that a rollout reached. None if nothing moves."""
    if isinstance(episode, Samples):
        return None if episode.positions is None else episode.positions[tick]
    return episode.states[tick][1] if tick < len(episode.states) else episode.positions


def _topology(topology: Topology, positions: Floats | None) -> Topology:
    if isinstance(topology, MovingTopology) and positions is not None:
        return topology.at(positions)
    return topology


def _edges(topology: Wiring, shown: Iterable[int], places: dict[int, int]) -> list[tuple[int, int]]:
    """Each pair of linked nodes once, if one of them is shown."""
    ends = np.column_stack([topology.senders, topology.receivers])
    ends = np.unique(np.sort(ends[np.isin(ends, [*shown]).any(axis=1)], axis=1), axis=0)
    return [(places[one], places[other]) for one, other in ends.tolist()]


def _cells(experiment: Experiment, shown: list[int]) -> Cells | None:
    if (timetable := experiment.deployment.timing.timetable) is None:
        return None
    return Cells(
        slot_ns=timetable.slot_ns,
        length=timetable.length,
        end=timetable.end,
        sends=[[cell.slot for cell in timetable.cells[node]] for node in shown],
        listens=[[*timetable.listens[node]] for node in shown],
    )


def _kept(values: Floats) -> replay.Values:
    return [float(f"{x:.4g}") if abs(x) < 1e300 else None for x in values[:_MOST_VALUES].tolist()]


@dataclass
class _SceneBuilder:
    """Cuts a journal into a scene for each of its takes. `places` numbers nodes as they are met."""

    experiment: Experiment
    journal: Journal
    before: Observations
    takes: list[_Take]
    places: dict[int, int]
    # By packet: its messages' fates, and its frames.
    _fates: defaultdict[Packet, list[Fate]] = field(default_factory=lambda: defaultdict(list))
    _frames: defaultdict[Packet | None, list[Transmission]] = field(
        default_factory=lambda: defaultdict(list)
    )

    def scenes(self) -> Iterator[Scene]:
        for fate in self.journal.fates:
            self._fates[fate.packet].append(fate)
        for frame in self.journal.transmissions:
            self._frames[frame.packet].append(frame)
        return map(self._scene, self.takes)

    def _scene(self, take: _Take) -> Scene:
        journal, topology = self.journal, self.experiment.deployment.network.topology
        topology = _topology(topology, take.positions)
        sendings, messages = self._messages(take)
        frames, outputs = [*self._on_the_air(take)], [*self._outputs(take)]
        activities = self._within(take, journal.activities)
        radio = self._within(take, journal.radio_activities())
        lasting = "stuck", "crashed", "away", ASLEEP
        ends_ns = [a.start_ns if a.name in lasting else a.end_ns for a in activities + radio]
        ends_ns += [m.end_ns or sendings[m.sending].sent_ns for m in messages]
        ends_ns += [frame.end_ns for frame in frames] + [output.time_ns for output in outputs]
        duration_ns = max(ends_ns, default=0)
        shown = filter(journal.watches, range(topology.nodes))
        return Scene.model_construct(
            inference=take.inference,
            start_ns=take.start_ns,
            duration_ns=duration_ns,
            edges=_edges(topology, shown, self.places) if topology.moves else None,
            activities=activities,
            radio=radio,
            sendings=sendings,
            messages=messages,
            frames=frames,
            rounds=[*self._rounds(take, topology)],
            registers=[*self._registers(take)],
            outputs=outputs,
            ledger=_counts(take.outcome) if take.outcome else None,
            trouble=take.trouble,
            # Last, once all its nodes have been met.
            positions=self._positions(take.positions),
        )

    def _positions(self, positions: Floats | None) -> list[Any] | None:
        # A world on a fixed graph need have none, and then all are zero.
        if positions is None or not np.nan_to_num(positions).any():
            return None
        rows = positions[[*self.places], :2]
        return [None if np.isnan(row[0]) else row.tolist() for row in rows]

    def _all(self, nodes: Iterable[int]) -> list[int]:
        return [self.places[node] for node in nodes]

    def _within(self, take: _Take, activities: Iterable[Activity]) -> list[Activity]:
        """The activities clipped to a take. One of no duration goes to the tick it begins in."""
        start_ns, stop_ns = take.start_ns, take.stop_ns
        return [
            Activity(self.places[node], name, max(a - start_ns, 0), min(b, stop_ns) - start_ns)
            for node, name, a, b in activities
            if a < stop_ns and (b > start_ns or a == start_ns)
        ]

    def _messages(self, take: _Take) -> tuple[list[replay.Sending], list[replay.Message]]:
        receivers: defaultdict[Packet, Counter[int]] = defaultdict(Counter)
        for packet, nodes in self.journal.sent:
            # The ledger decides at the very instant between two ticks.
            if (
                packet.ledger is take.outcome.ledger
                if take.outcome
                else packet.sent_ns >= take.start_ns
            ):
                receivers[packet].update(nodes)
        sendings = []
        messages = []
        start_ns = take.start_ns
        for number, (packet, waiting) in enumerate(receivers.items()):
            frames = self._frames[packet]
            sent_ns = packet.sent_ns - start_ns
            left_ns = frames[0].start_ns - start_ns if frames else sent_ns
            sender, size = self.places[packet.sender], len(packet.payload)
            sendings.append(
                replay.Sending(sender, packet.tag, size, packet.round, sent_ns, left_ns)
            )
            blamed = {loss.node: loss.interferers for frame in frames for loss in frame.losses}
            for _, node, time_ns, cause in self._fates[packet]:
                waiting[node] -= 1
                is_late = (node, packet.tag, packet.round, time_ns) in self.journal.late
                fate = cause or (replay.LATE if is_late else replay.DELIVERED)
                others = self._all(blamed.get(node, ())) if cause == "collision" else []
                messages.append(
                    replay.Message(number, self.places[node], fate, time_ns - start_ns, others)
                )
            messages += [
                replay.Message(number, self.places[node], replay.IN_FLIGHT, None, [])
                for node in waiting.elements()
            ]
        return sendings, messages

    def _on_the_air(self, take: _Take) -> Iterator[replay.Frame]:
        for frame in self.journal.transmissions:
            if take.start_ns <= frame.start_ns < take.stop_ns:
                lost = {loss.node for loss in frame.losses}
                is_over = frame.end_ns <= self.journal.end_ns
                heard = [node for node in frame.receivers if is_over and node not in lost]
                yield replay.Frame(
                    self.places[frame.sender],
                    frame.packet.tag if frame.packet else None,
                    frame.start_ns - take.start_ns,
                    frame.end_ns - take.start_ns,
                    frame.channel,
                    self._all(heard),
                    [Loss(self.places[n], why, self._all(by)) for n, why, by in frame.losses],
                )

    def _rounds(self, take: _Take, topology: Topology) -> Iterator[replay.Round]:
        rounds = self.experiment.deployment.schedule.rounds
        # By node, the rounds that were recorded, with what it sent in each.
        sent: defaultdict[int, dict[int, Floats]] = defaultdict(dict)
        ticks = [self.before, *(other.seen for other in self.takes)]
        for tick, seen in enumerate(ticks, self.takes[0].tick - 1):
            for (within, node), exchange in (seen.exchanges or {}).items():
                sent[node][tick * len(rounds) + within] = exchange.sent
        for (within, node), exchange in sorted((take.seen.exchanges or {}).items()):
            if self.journal.watches(node):
                round = take.tick * len(rounds) + within
                heard = [topology.index[s] for s in exchange.senders if s in topology.index]
                wiring = topology if topology.moves else rounds[within].wiring
                missed = sorted({*wiring.inward[node][0]}.difference(heard))
                stale = [(self.places[s], k) for s, k in _stale(heard, exchange, round, sent)]
                kept = _kept(exchange.sent), self._all(heard), self._all(missed)
                yield replay.Round(self.places[node], round, *kept, stale)

    def _registers(self, take: _Take) -> Iterator[replay.Register]:
        for (stage, node), (values, times_ns) in (take.seen.begun | take.seen.registers).items():
            if self.journal.watches(node):
                times = [None if t == NEVER else t - take.start_ns for t in times_ns]
                yield replay.Register(self.places[node], stage, times, [*map(_kept, values.T)])

    def _outputs(self, take: _Take) -> Iterator[replay.Output]:
        task = self.experiment.problem.task
        for node, (values, time_ns, _) in take.seen.decisions.items():
            if self.journal.watches(node):
                choice = truth = None
                if task.classes and task.objective is None:
                    labels = task.test.labels[task.test.warm_up + take.inference]
                    label = labels[node] if np.ndim(labels) else labels
                    choice = task.classes[values.argmax()]
                    truth = task.classes[label] if label >= 0 else None
                time_ns -= take.start_ns
                yield replay.Output(self.places[node], time_ns, _kept(values), choice, truth)


def _stale(
    heard: list[int], exchange: Exchange, round: int, sent: dict[int, dict[int, Floats]]
) -> Iterator[tuple[int, int]]:
    """The senders whose row is not their value of this round, but that of an earlier one."""
    now = np.array([sent[s].get(round, row) for s, row in zip(heard, exchange.rows, strict=False)])
    if now.shape != exchange.rows.shape:
        return
    for k in np.flatnonzero(~_same(exchange.rows, now)).tolist():
        row = exchange.rows[k]
        for earlier in sorted(sent[heard[k]], reverse=True):
            value = sent[heard[k]][earlier]
            if earlier < round and value.shape == row.shape and _same(row, value):
                yield heard[k], earlier
                break


def _same(rows: Floats, values: Floats) -> Any:
    """Whether each row equals `values`, but for float32's rounding."""
    return (np.abs(rows - values) <= 1e-6 * np.abs(values)).all(axis=-1)


def _counts(outcome: Outcome) -> dict[str, Any]:
    names = "messages", "frames", "delivered", "late", "dropped", "in_flight"
    return {name: getattr(outcome.ledger, name) for name in names}
