"""Running the compiled world, and reading from its tables what the agents would have reported."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from aggsim.agents.engines.batch.radio import nodes
from aggsim.agents.engines.batch.radio.script import Script
from aggsim.agents.engines.batch.radio.world import (
    ACKS,
    COLUMNS,
    COMPUTE,
    CSMA,
    DELIVERED,
    FILLED,
    LATE,
    MAC_ACKS,
    MESSAGES,
    NONE,
    RETRIES,
    RETURN,
    ROUND,
    TDMA,
    TSCH,
    Clock,
    Event,
    FrameCost,
    Landing,
    Link,
    Packet,
    Rules,
    World,
)
from aggsim.agents.engines.outcome import Outcome, at_sink, everywhere
from aggsim.agents.observations import Decision, Register
from aggsim.agents.setup.deployment import Deployment
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.compiling import typed_like
from aggsim.simulator.base.records import Table, copied, grown, restore
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.bus import check_backlog
from aggsim.simulator.clock import NEVER
from aggsim.simulator.draws import Draws, root
from aggsim.simulator.ledger import Ledger
from aggsim.simulator.media.medium import Spent
from aggsim.simulator.media.radio.cells import two_hop_coloring
from aggsim.simulator.media.radio.channel import CAUSES, Air
from aggsim.simulator.media.radio.csma import CsmaSettings
from aggsim.simulator.media.radio.radio import RadioTimes
from aggsim.simulator.media.radio.settings import RadioSettings
from aggsim.simulator.media.radio.tdma import TdmaSettings
from aggsim.simulator.media.radio.tsch import SlotCounts, TschSettings
from aggsim.simulator.media.timetable import Slotframe
from aggsim.simulator.wire.encoding import Tag, Wire, in_tick
from aggsim.simulator.world import KEPT_TICKS, Ending, Stuck

_COUNTERS = {"mac_acks": MAC_ACKS, "acks": ACKS, "retries": RETRIES}
# A station's counters of radio use, which are reset in each tick.
_USED = "frames", "payload_bytes", "sleep_ns", "naps"
_USED_IN_SLOTS = "sent_slots", "heard_slots", "sent_uc", "heard_uc"


class Course(NamedTuple):
    """The result of simulating one inference or tick: arrivals, times and costs."""

    tick: int
    ending: Ending
    # [rounds, links]: the messages that came in time. And by hop, whether it was read.
    arrived: Mask
    is_read: Mask
    # [steps, nodes]: when each step ended, from the tick's start, or NEVER.
    ended_ns: Ints


class Radios:
    """A deployment's compiled world. It runs lone inferences, or one stream tick by tick."""

    def __init__(self, deployment: Deployment, wire: Wire, seed: int) -> None:
        self._deployment, self._seed, self.script = deployment, seed, Script(deployment, wire)
        self._settings = cast(RadioSettings, deployment.network.settings)
        self._timetable, ticks = deployment.timing.timetable, deployment.schedule.ticks
        self._period_ns = to_ns(ticks.period_s) if ticks else NEVER
        self._world = world = _built(deployment, self.script, seed)
        self._quiet = copied(world.stations), copied(world.air.radios)
        self._run = typed_like(nodes.run, world, False, 0)
        # By tick, the ledgers whose messages may still be under way.
        self._open: dict[int, Ledger] = {}

    def run(self, number: int, tick: int, ticks: int, on_links: Ints) -> Course:
        """Simulate inference `number`, which is `tick` of a stream of `ticks`.

        Each link's counts are added to `on_links`, if that has rows.
        """
        if not tick:
            self._begin(number, ticks)
        self._begin_tick(number, tick)
        clock, in_stream = self._world.clock, self._period_ns < NEVER
        end_ns = clock.start_ns + self._period_ns if in_stream else clock.limit_ns
        is_done = self._run(self._world, True, end_ns)
        while not is_done:
            self._make_room()
            is_done = self._run(self._world, False, end_ns)
        world, (ledger, load) = self._world, self._settle()
        ended_ns, stuck = world.turns["ended_ns"], self._first_stuck()
        cut_short = bool(stuck) if in_stream else ledger.in_flight > 0 or self._is_busy()
        if not (in_stream or cut_short):
            end_ns = clock.active_ns
        if tick == ticks - 1 and world.air.radios["is_sending"].any():
            nodes.break_off(world, end_ns)
        energy_j = self._spent(end_ns).book(ledger)
        if len(on_links):
            on_links += np.column_stack([world.links["sent"], world.links["dropped"]])
        return Course(
            tick,
            Ending(ledger, load, energy_j, stuck, frozenset(), cut_short, self._was_slow()),
            world.arrived.copy(),
            world.hops["is_read"].copy(),
            np.where(ended_ns < NEVER, ended_ns - clock.start_ns, NEVER),
        )

    def _begin(self, number: int, ticks: int) -> None:
        """Reset the tables for a new inference or stream."""
        old, self._open = self._world, {}
        world = self._world = old._replace(
            clock=Clock.one(spare_packets=len(old.packets)),
            spare_packets=np.arange(len(old.packets)),
            counts=np.zeros((ticks, COLUMNS), np.int64),
        )
        restore(world.stations, self._quiet[0])
        restore(world.air.radios, self._quiet[1])
        world.links["missed"][:], world.packets["holds"][:] = NONE, 0
        if self._timetable is not None:
            world.clock.first_slot = self._timetable.first_slot(Draws(self._seed, number))

    def _begin_tick(self, number: int, tick: int) -> None:
        world, clock, script = self._world, self._world.clock, self.script
        clock.tick, clock.root, clock.on_air_ns = tick, root(self._seed, number), 0
        clock.start_ns, clock.first_round = tick * self._period_ns, tick * len(script.rounds)
        clock.limit_ns = clock.start_ns + min(self._period_ns, to_ns(self._settings.time_limit))
        if self._period_ns < NEVER:
            clock.named_tick, clock.tick_bytes = tick, len(in_tick("", tick))
            world.steps["size"][:] = script.round_sizes(clock.first_round)
        restore(world.turns, script.turns)
        restore(world.hops, script.hops)
        world.arrived.fill(False)
        for name in *_USED, *_USED_IN_SLOTS:
            world.stations[name][:] = 0
        world.links["sent"][:] = world.links["dropped"][:] = 0
        self._make_room()

    def _make_room(self) -> None:
        """Grow the tables until `has_room` holds, with room for an event to start each node."""
        world, clock, rules = self._world, self._world.clock, self._world.rules
        needed = rules.most_events + len(world.stations) + 1
        if len(world.events) - clock.events < needed:
            world = world._replace(events=grown(world.events, 2 * len(world.events) + needed))
        if clock.spare_packets < rules.most_packets:
            old, rows = len(world.packets), 2 * len(world.packets) + rules.most_packets
            spare = [*world.spare_packets[: clock.spare_packets], *range(old, rows)]
            clock.spare_packets = len(spare)
            stack = np.array(spare + [NONE] * (rows - len(spare)))
            world = world._replace(packets=grown(world.packets, rows), spare_packets=stack)
        self._world = world

    def _settle(self) -> tuple[Ledger, Ints]:
        """This tick's ledger, and each node's load. Earlier ledgers are brought up to date."""
        world, header_bytes = self._world, self._settings.header_bytes
        frames, payload_bytes = world.stations["frames"], world.stations["payload_bytes"]
        ledger = Ledger(frames=int(frames.sum()), payload_bytes=int(payload_bytes.sum()))
        ledger.header_bytes = ledger.frames * header_bytes
        self._open[int(world.clock.tick)] = ledger
        for tick, own in self._open.items():
            counts = world.counts[tick].tolist()
            own.messages, own.delivered = counts[MESSAGES], counts[DELIVERED]
            own.late, own.filled = counts[LATE], counts[FILLED]
            own.dropped = +Counter(dict(zip(CAUSES, counts, strict=False)))
            own.counters = {name: float(counts[k]) for name, k in _COUNTERS.items() if counts[k]}
            own.in_flight = own.messages - own.delivered - own.dropped.total()
        self._open = {tick: own for tick, own in self._open.items() if own.in_flight}
        if sum(own.in_flight for own in self._open.values()) != world.clock.under_way:
            raise RuntimeError(f"the ledger does not balance, which is a bug in aggsim: {ledger}")
        check_backlog(world.clock.under_way - ledger.in_flight, self._deployment.network.topology)
        if ledger.filled:
            self._deployment.check_fill()
        return ledger, np.column_stack([frames, payload_bytes + frames * header_bytes])

    def _is_busy(self) -> bool:
        stations = self._world.stations
        is_sending = (stations["first_packet"] != NONE) | (stations["answers"] != NONE)
        return bool((is_sending | stations["has_timer"] | (stations["errands"] > 0)).any())

    def _first_stuck(self) -> Stuck | None:
        """Of the nodes that did not finish, the first in the earliest round."""
        world, script, clock = self._world, self.script, self._world.clock
        if not len(unfinished := np.flatnonzero(world.stations["step"] < len(world.steps))):
            return None
        rounds_before = np.cumsum(np.r_[0, world.steps["kind"] == ROUND])
        node = unfinished.item(rounds_before[world.stations["step"][unfinished]].argmin())
        step, plan = world.stations["step"][node], script.plans[node]
        kind, within = world.steps["kind"][step], rounds_before.item(step)
        round = int(clock.first_round + within)
        if kind == COMPUTE:
            return Stuck(round, node, [], [])
        if kind == ROUND:
            into = slice(*world.starts[node : node + 2])
            lacks = world.in_use[within, into] & ~world.arrived[within, into]
            return Stuck(round, node, world.links["sender"][into][lacks].tolist(), [round])

        def tags(stems: Any) -> list[Tag]:
            return [s if clock.named_tick == NONE else in_tick(s, clock.tick) for s in stems]

        if kind == RETURN:
            return Stuck(round, node, [], tags([plan.return_tag]))
        is_own = world.air.receptions["node"][world.hops["reception"]] == node
        origins = {*world.hops["origin"][is_own & world.hops["is_read"]].tolist()}
        heard = tags(tag for tag, origin in plan.origins.items() if origin in origins)
        return Stuck(round, node, [], tags(plan.origins), frozenset(heard))

    def _was_slow(self) -> bool:
        """Whether a message of the readout lies unread, as it would in the agents' mailboxes."""
        hops, clock = self._world.hops, self._world.clock
        kept_ns = clock.start_ns - KEPT_TICKS * self._period_ns if clock.tick else 0
        is_ignored = (hops["unread_ns"] >= 0) & ~hops["is_read"]
        is_slow = bool(clock.unread_ns >= kept_ns or is_ignored.any())
        clock.unread_ns = hops["unread_ns"].max(initial=clock.unread_ns)
        return is_slow

    def _spent(self, end_ns: int) -> Spent:
        world, stations, start_ns = self._world, self._world.stations, self._world.clock.start_ns
        up_ns, upkeep = np.full(len(stations), end_ns - start_ns), self._deployment.upkeep
        if (timetable := self._timetable) is None:
            is_asleep, since_ns = world.air.radios["is_asleep"], stations["asleep_since_ns"]
            sleep_ns = stations["sleep_ns"] + is_asleep * (end_ns - since_ns).clip(min=0)
            since_ns[:] = end_ns
            times = RadioTimes(up_ns, *world.air.lap(), sleep_ns, stations["naps"])
            return times.spent(self._settings, upkeep)
        end_ns, everyone = timetable.kept_until_ns(end_ns), np.arange(len(stations))
        off_ns = np.where(stations["is_off"], stations["off_ns"], end_ns).clip(max=end_ns)
        listened = timetable.listened(everyone, off_ns)
        if start_ns:
            listened -= timetable.listened(everyone, np.full_like(off_ns, start_ns))
        used = [stations[name] for name in _USED_IN_SLOTS]
        kept_ns, on_air_ns = np.full_like(up_ns, end_ns - start_ns), int(world.clock.on_air_ns)
        counts = SlotCounts(up_ns, kept_ns, listened, used[:2], used[2:], on_air_ns)
        return counts.spent(cast(TschSettings, self._settings), upkeep)


def _built(deployment: Deployment, script: Script, seed: int) -> World:
    """The compiled world of a deployment, with no room yet for events and packets."""
    network, timetable = deployment.network, deployment.timing.timetable
    topology, settings = network.topology, cast(RadioSettings, network.settings)
    stations, powers = script.stations, settings.powers(network.meters, seed)
    matrix = np.zeros((topology.nodes, 0))
    if powers is not None:
        matrix = np.array([powers.around(node) for node in range(topology.nodes)])
    if isinstance(settings, TdmaSettings):
        stations["offset_ns"][:] = np.multiply(two_hop_coloring(topology), settings.slot_ns)
    own_cells = timetable.cells if timetable else [()] * topology.nodes
    counts = np.array([*map(len, own_cells)])
    stations["first_cell"][:], stations["stop_cell"][:] = counts.cumsum() - counts, counts.cumsum()
    cells = [(s, o, NONE if to is None else to) for own in own_cells for s, o, to in own]
    script.steps["size"][:] = script.round_sizes(0)
    links = network.links
    return World(
        _rules(deployment, script),
        Clock.one(),
        Event.table(0),
        Packet.table(0),
        np.zeros(0, np.int64),
        Landing.table(len(topology.links) + 1),
        stations,
        script.steps,
        copied(script.turns),
        copied(script.hops),
        script.value_bytes,
        Air.quiet(topology, powers, settings.bandwidth),
        matrix,
        Link.table(
            len(topology.links),
            sender=topology.senders,
            loss=links.loss,
            latency_ns=links.latency_ns,
        ),
        topology.starts,
        script.in_use,
        np.zeros_like(script.in_use),
        _frame_costs(settings, script),
        np.array(settings.windows if isinstance(settings, CsmaSettings) else [], np.int64),
        timetable.slotframe if timetable else Slotframe(1, 1, 1, NEVER, False),
        np.array(cells, np.int64).reshape(-1, 3).T.copy(),
        np.zeros(topology.nodes, np.int64),
        np.zeros((0, COLUMNS), np.int64),
        *nodes.new_dicts(),
    )


def _rules(deployment: Deployment, script: Script) -> Rules:
    network, ticks = deployment.network, deployment.schedule.ticks
    topology = network.topology
    settings, relaying = cast(RadioSettings, network.settings), script.plans[0].relaying
    rules = Rules.one()
    rules.max_payload, rules.header_bytes = settings.max_payload, settings.header_bytes
    rules.turnaround_ns, rules.ack_ns = to_ns(settings.turnaround), settings.ack_ns
    rules.acknowledges, rules.attempts = settings.acknowledges, settings.attempts
    if isinstance(settings, CsmaSettings):
        rules.mac, rules.ack_wait_ns = CSMA, settings.ack_wait_ns
        rules.backoff_unit_ns = to_ns(settings.backoff_unit)
        rules.check_ns = to_ns(settings.channel_check)
    elif isinstance(settings, TdmaSettings):
        rules.mac, rules.cycle_ns = TDMA, settings.cycle_ns(topology)
    else:
        assert deployment.timing.timetable is not None
        rules.mac, rules.channels = TSCH, deployment.timing.timetable.channels
    rules.is_lossy, rules.is_instant = network.links.lossy, network.links.instant
    rules.jitter_ns, rules.spread_ns = network.links.jitter_ns, to_ns(deployment.stack.spread_s)
    rules.merges, rules.sleeps = deployment.schedule.merges, relaying.rest_s is not None
    if relaying.retries is not None:
        rules.retries, rules.retry_ns = relaying.retries, to_ns(relaying.retry_s)
    if ticks and relaying.rest_s is not None and relaying.rest_s < ticks.period_s:
        rules.rest_ns = to_ns(relaying.rest_s)
    # One node may take all its steps at once, and send every hop with a copy to repeat. A slot of
    # TSCH may end with an event for each link and for each node.
    rules.most_packets = len(script.steps) + 2 * len(script.hops) + 2
    rules.most_events = 2 * rules.most_packets + len(topology.links) + topology.nodes
    return rules


def _frame_costs(settings: RadioSettings, script: Script) -> Table[FrameCost]:
    """A frame's cost for each payload size up to the largest, allowing for a tick in its tag."""
    merged = script.value_bytes.max() + script.hops["mask_bytes"].max(initial=0)
    largest = max(script.steps["size"].max(), script.hops["size"].max(initial=0) + merged) + 24
    sizes = range(1 + min(settings.max_payload, largest))
    costs = FrameCost.table(len(sizes), airtime_ns=[*map(settings.airtime_ns, sizes)])
    if isinstance(settings, TschSettings):
        charges = [*map(settings.charges, sizes)]
        for name in "send", "send_acknowledged", "receive", "answer":
            costs[name][:] = [getattr(slots, name) for slots in charges]
    return costs


class RadioTraffic:
    """The `Traffic` of a chunk on radios, which has been simulated before the model runs."""

    def __init__(self, deployment: Deployment, script: Script, courses: Sequence[Course]) -> None:
        self._deployment, self._script, self._courses = deployment, script, courses
        self._arrived = np.array([course.arrived for course in courses])
        # [inferences, steps, nodes].
        self._ended_ns = np.array([course.ended_ns for course in courses])
        self._heard = script.heard(np.array([course.is_read for course in courses]))

    def arrivals(self, round: int, width: int) -> Mask:
        wiring, arrived = self._deployment.schedule.rounds[round].wiring, self._arrived[:, round]
        if wiring is not self._deployment.network.topology:
            arrived = arrived[:, wiring.links]
        # A node that is cut off takes in nothing, so what it holds stays as it was.
        has_ended = self._ended_ns[:, self._script.rounds[round][0]] < NEVER
        if not has_ended.all():
            arrived = arrived & has_ended[:, wiring.receivers]
        return np.ascontiguousarray(arrived)

    def read_out(self, width: int) -> Mask:
        return self._heard

    def spend(self, phase: int) -> None:
        """Do nothing, as the simulation has already included the compute time."""

    @property
    def is_stuck(self) -> Mask:
        return self._ended_ns[:, (self._script.readout or 0) - 1] >= NEVER

    def reached(self, sink: int) -> tuple[bool, bool]:
        """Whether a sink finishes its readout in any inference, and likewise its computing."""
        step = self._script.readout or 0
        read_ns, computed_ns = self._ended_ns[:, step : step + 2, sink].min(axis=0)
        return read_ns < NEVER, computed_ns < NEVER

    def sink_times_ns(self, rounds: int) -> Ints:
        steps = [step for step, _ in self._script.rounds[:rounds]]
        ends_ns = self._ended_ns[:, :, self._deployment.schedule.routes.sinks[0]][:, steps]
        return np.column_stack([np.zeros(len(ends_ns), np.int64), ends_ns])

    def outcomes(self, outputs: Floats, registers: Sequence[Register | None]) -> Iterator[Outcome]:
        deployment, sink = self._deployment, self._deployment.schedule.sink
        for b, (tick, ending, *_) in enumerate(self._courses):
            times_ns = self._ended_ns[b, -1]
            # A sink that never decides has no readout to be incomplete.
            is_complete = bool((self._heard[b] | (times_ns[self._script.sinks] >= NEVER)).all())
            if sink is None:
                yield everywhere(deployment, outputs[b], times_ns, is_complete, ending, tick)
            elif times_ns[sink] < NEVER:
                decision = Decision(outputs[b], times_ns.item(sink), is_complete)
                yield at_sink(deployment, decision, registers[b], ending, tick)
            else:
                yield at_sink(deployment, None, registers[b], ending, tick)
