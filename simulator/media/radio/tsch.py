"""TSCH: slots, usually of 10 ms, that hop over channels. A node is awake only in its own cells.

A slot's frames begin together. They are judged together and delivered at its end.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, field_validator, model_validator

from aggsim.simulator.base.arrays import Ints
from aggsim.simulator.base.errors import InputError, NoRoomError
from aggsim.simulator.base.settings import PositiveDuration, to_ns
from aggsim.simulator.clock import DELIVERY, NEVER, SLOT
from aggsim.simulator.journal import ASLEEP
from aggsim.simulator.links import LinkModel
from aggsim.simulator.media.medium import (
    Demand,
    Medium,
    NetworkView,
    Port,
    Spent,
    TimeTree,
    Upkeep,
)
from aggsim.simulator.media.radio.cells import Cells, cells_for, fitted, two_hop_coloring
from aggsim.simulator.media.radio.energy import (
    ACK_DELAY_S,
    CHIPS,
    ENHANCED_ACK_BYTES,
    GUARD_S,
    STACKS,
    StackUpkeep,
)
from aggsim.simulator.media.radio.radio import (
    Fragmenting,
    Stopwatch,
    Transfer,
    ack_part,
    capture_purpose,
)
from aggsim.simulator.media.radio.settings import ACK_BYTES, RadioSettings, Retries
from aggsim.simulator.media.timetable import Cell, Timetable, slot_number
from aggsim.simulator.topology import Topology
from aggsim.simulator.wire.encoding import Packet


class _Sending(NamedTuple):
    """A frame in the present slot."""

    transfer: Transfer
    channel: int
    # The nodes that were listening as it began.
    audience: list[int]


class SlotCounts(NamedTuple):
    """What the nodes did in their slots. All but the airtime is by node."""

    up_ns: Ints
    # For how long it kept to the timetable, and in how many slots it listened.
    kept_ns: Ints
    listened: Ints
    # For sending and for receiving: how many slots, and their charge in microcoulombs.
    slots: ArrayLike
    charges_uc: ArrayLike
    on_air_ns: int

    def spent(self, settings: "TschSettings", upkeep: Upkeep | None) -> Spent:
        energy, listened, (sent, heard) = settings.energy, self.listened, np.asarray(self.slots)
        sleep_s = (self.kept_ns - (sent + listened) * settings.slot_ns).clip(min=0) / 1e9
        idle_uc = settings.charges(0).listen * (listened - heard).clip(min=0)
        sleep_uc = sleep_s * energy.sleep_ma * 1e3
        charges_uc = np.column_stack([*np.asarray(self.charges_uc), idle_uc, sleep_uc])
        never = np.zeros_like(self.up_ns)  # its stack keeps it in step, whether it sleeps or not
        joules = charges_uc * energy.volts / 1e6, energy.upkeep_j(upkeep, self.up_ns, never, never)
        return Spent(self.on_air_ns / 1e9, np.column_stack(joules))


class Tsch(Fragmenting):
    """The medium of slots that hop over channels."""

    _settings: "TschSettings"

    def __init__(
        self, port: Port, settings: "TschSettings", timetable: Timetable, hopping: list[int]
    ) -> None:
        """`hopping` is the hopping sequence, with each channel as its index in sorted order."""
        super().__init__(port, settings)
        self._timetable, nodes = timetable, port.topology.nodes
        # Imported here because loading Numba takes a second that other media need not wait.
        from aggsim.simulator.media.radio.channel import Levels, odds_in_slot

        self._odds_among = partial(odds_in_slot, Levels.of(self._powers))
        self._first_slot = timetable.first_slot(port.draws)
        self._hopping, self._slot_ns = hopping, timetable.slot_ns
        self._charges_for = cache(settings.charges)
        self._queues: list[list[Transfer]] = [[] for _ in range(nodes)]
        # The nodes that have a wake-up at their next cell, or a frame in this slot.
        self._planned: set[int] = set()
        self._slot: list[_Sending] = []
        self._up = Stopwatch(nodes, range(nodes))
        self._listening = Stopwatch(nodes, range(nodes), timetable.listened)
        self._begin_counting()

    def _begin_counting(self) -> None:
        # [2][nodes] for sending and receiving: slots, and their charge.
        self._slots, self._charges = np.zeros((2, 2, len(self._queues))).tolist()
        self._on_air_ns = 0

    def transmit(self, packet: Packet, links: dict[int, int]) -> None:
        self._queues[packet.sender].append(self._take(packet, links))
        if packet.sender not in self._planned:
            self._plan(packet.sender, self._clock.now_ns)

    def crash(self, node: int) -> None:
        self._flush(node, lambda transfer: "crash")
        self._note_crash(node)
        self.restart(node)

    def restart(self, node: int) -> None:
        self._up.set(node, node not in self._port.down, self._clock.now_ns)
        self.switch(node)

    def switch(self, node: int) -> None:
        listens = node not in self._port.down and node not in self._port.off
        self._listening.set(node, listens, self._clock.now_ns)
        self._note_state(node, ASLEEP, node in self._port.off)

    @property
    def busy(self) -> bool:
        return any(self._queues)

    def spent(self, until_ns: int, up_ns: Ints) -> Spent:
        until_ns = self._timetable.kept_until_ns(until_ns)
        kept_ns, listened = self._up.lap(until_ns), self._listening.lap(until_ns)
        counts = SlotCounts(up_ns, kept_ns, listened, self._slots, self._charges, self._on_air_ns)
        self._begin_counting()
        return counts.spent(self._settings, self._port.upkeep)

    def _plan(self, node: int, from_ns: int) -> None:
        """Schedule a node's next cell if it has packets queued. Drop them if no cell is left."""
        self._planned.discard(node)
        if not self._queues[node]:
            return
        if (found := self._timetable.next_cell(node, from_ns)) is None:
            self._port.note_activity()
            # A packet that used up its cells on failed attempts keeps the cause of the last one.
            self._flush(node, lambda transfer: transfer.cause if transfer.failures else "no-cell")
            return
        self._planned.add(node)
        self._clock.call(found[0] - self._clock.now_ns, SLOT, self._begin, node, found[1])

    def _flush(self, node: int, cause: Callable[[Transfer], str]) -> None:
        transfers, self._queues[node] = self._queues[node], []
        for transfer in transfers:
            self._abandon(transfer, cause(transfer))

    def _begin(self, node: int, cell: Cell) -> None:
        port, now_ns, to = self._port, self._clock.now_ns, cell.receiver
        fitting = (t for t in self._queues[node] if to in (None, t.to))
        if (transfer := next(fitting, None)) is None:
            self._plan(node, now_ns + 1)
            return
        number = self._first_slot + slot_number(self._timetable.slotframe, now_ns) + cell.offset
        hearers = port.topology.outward[node] if to is None else [to]
        listening = self._listening.running
        audience = [other for other in hearers if other in listening]
        if not self._slot:
            self._clock.call(self._slot_ns, DELIVERY, self._end)
        channel = self._hopping[number % len(self._hopping)]
        self._slot.append(_Sending(transfer, channel, audience))
        self._note_frame(transfer, self._slot_ns, channel)
        port.load.count_frame(node, transfer.size)
        self._on_air_ns += self._airtime_ns(transfer.size)
        slots = self._charges_for(transfer.size)
        self._charge(0, node, slots.send if transfer.addressee is None else slots.send_acknowledged)

    def _end(self) -> None:
        """End the slot: decide every frame and acknowledgment, and then deliver the packets.

        Delivery comes last, as it lets protocols send and switch their radios.
        """
        self._port.note_activity()
        slot, self._slot = self._slot, []
        senders = _by_channel([(s.channel, s.transfer.packet.sender) for s in slot])
        live = [sending for sending in slot if not sending.transfer.abandoned]
        # By transfer, the addressee that received its frame and acknowledges it.
        answers = {s.transfer: by for s in live if (by := self._judge(s, senders[s.channel])) >= 0}
        answerers = _by_channel(
            [(s.channel, answers[s.transfer]) for s in live if s.transfer in answers]
        )
        landing = []
        for transfer, channel, _ in live:
            arrived = transfer.addressee is None or transfer in answers
            if arrived and not transfer.rest:
                landing.append((transfer, transfer.links))
                transfer.links = {}
            self._go_on(
                transfer,
                transfer.addressee is None
                or (arrived and self._hears_ack(transfer, answers[transfer], channel, answerers)),
            )
        for sending in slot:
            self._plan(sending.transfer.packet.sender, self._clock.now_ns)
        for transfer, links in landing:
            transfer.links = links
            self._hand_up(transfer)

    def _judge(self, sending: _Sending, senders: set[int]) -> int:
        """Decide who received a frame, and charge them. Returns who acknowledges it, or -1."""
        transfer, channel, audience = sending
        sender, addressee = transfer.packet.sender, transfer.addressee
        port, bits = self._port, 8 * (transfer.size + self._settings.header_bytes)
        links = port.topology.outward[sender]
        by = -1 if addressee is None else addressee[0]
        causes = dict.fromkeys(transfer.links if addressee is None else [by], "asleep")
        slots, part = self._charges_for(transfer.size), transfer.part
        can_fail = port.links.lossy or addressee
        for node in audience:
            why = self._channel_loss(transfer, part, sender, node, senders, bits)
            if not why and can_fail:
                why = self._link_loss(transfer, links[node], part, channel)
            if why:
                causes[node] = why
            else:
                causes.pop(node, None)
                self._charge(1, node, slots.answer if node == by else slots.receive)
        if port.down:
            causes |= dict.fromkeys(port.down.intersection(links), "crash")
        if addressee is None:
            if causes:
                self._miss(transfer, causes)
        elif by in causes:
            transfer.cause = causes[by]
            self._note_loss(sender, by, causes[by])
        return -1 if by in causes else by

    def _hears_ack(
        self, transfer: Transfer, by: int, channel: int, answerers: dict[int, set[int]]
    ) -> bool:
        self._port.count("mac_acks")
        self._on_air_ns += self._settings.ack_ns
        sender = transfer.packet.sender
        if (link := self._port.topology.outward[by].get(sender)) is None:
            return False
        part = ack_part(transfer.part)
        spoiled = self._channel_loss(transfer, part, by, sender, answerers[channel], 8 * ACK_BYTES)
        return not (spoiled or self._link_loss(transfer, link, part, channel))

    def _go_on(self, transfer: Transfer, passed: bool) -> None:
        if passed:
            has_more = transfer.advance()
        else:
            transfer.failures += 1
            has_more = transfer.failures < self._settings.attempts
        if not has_more:
            self._queues[transfer.packet.sender].remove(transfer)
            self._abandon(transfer, transfer.cause)

    def _channel_loss(
        self,
        transfer: Transfer,
        part: int | str,
        sender: int,
        node: int,
        senders: set[int],
        bits: int,
    ) -> str | None:
        """Why a node loses a frame among all the `senders` on its channel; None if it does not."""
        port = self._port
        if self._powers is not None:
            powers = self._powers.between(node, np.array([sender, *senders - {sender}])).tolist()
            chance, cause = self._odds_among(powers[0], sum(powers[1:]), max(powers), bits)
        elif (others := len(senders.intersection(port.topology.inward[node][0])) - 1) > 0:
            chance, cause = self._odds_among(1.0, others, 1.0, bits)
        else:
            return None
        link, tag = port.topology.outward[sender][node], transfer.packet.tag
        draw = port.draws.one(capture_purpose(part), link, tag, transfer.nth)
        return None if draw < chance else cause

    def _charge(self, kind: int, node: int, microcoulombs: float) -> None:
        self._slots[kind][node] += 1
        self._charges[kind][node] += microcoulombs


def _by_channel(uses: list[tuple[int, int]]) -> dict[int, set[int]]:
    nodes: dict[int, set[int]] = {}
    for channel, node in uses:
        nodes.setdefault(channel, set()).add(node)
    return nodes


# The standard's default order of the channels 11 to 26. Adjacent ones tend to fail together.
_FIRST_CHANNEL, _HOPPING = 11, (5, 6, 12, 7, 15, 4, 14, 11, 8, 0, 1, 2, 13, 3, 9, 10)
_MOST_CHANNELS = 1000
# Under path loss, spare cells are given out as if at least this share of frames were lost.
_INTERFERED = 0.05


class TschSettings(RadioSettings):
    """The keys of `[network]` with `mac = "tsch"`, and the timetable that they lead to."""

    mac: Literal["tsch"] = "tsch"
    acks: bool = True
    max_retries: Retries = 3
    # If set, every node's cell repeats for this long from an inference's start, needed or not.
    active: PositiveDuration | None = None
    timeslot: PositiveDuration = 0.01
    # How many to hop over, or their numbers in order. By default 16, or all that a trace has.
    channels: int | list[int] | None = None
    # The chance that the longest route has enough cells for its repeats. `false`: a fixed rule.
    delivery_target: Annotated[float, Field(gt=0, lt=1)] | Literal[False] = 0.99
    upkeep: Literal["msf", "orchestra", "none"] = "msf"

    def open(self, port: Port) -> Medium:
        assert port.timetable is not None
        hopping = self.hopping(port.links.measured_channels)
        return Tsch(port, self, port.timetable, [sorted(hopping).index(c) for c in hopping])

    def hopping(self, measured: list[int] | None) -> list[int]:
        if isinstance(self.channels, list):
            if measured is not None and not {*self.channels} <= {*measured}:
                raise InputError(f"network.channels: the trace has only {measured}")
            return self.channels
        count = max(len(_HOPPING), self.channels or 0)
        channels = measured or [*range(_FIRST_CHANNEL, _FIRST_CHANNEL + count)]
        if (self.channels or 0) > len(channels):
            raise InputError(f"network.channels: the trace has only {len(channels)}")
        ordered = [channels[k] for k in _HOPPING if k < len(channels)] + channels[len(_HOPPING) :]
        return ordered[: self.channels]

    def upkeep_on(self, tree: TimeTree) -> Upkeep:
        return StackUpkeep(STACKS[self.upkeep], tree, self.charges, self.timeslot)

    @property
    def slot_ns(self) -> int:
        return to_ns(self.timeslot)

    @property
    def ack_ns(self) -> int:
        if not CHIPS[self.energy.chip].is_timed:
            return super().ack_ns
        return to_ns(8 * ENHANCED_ACK_BYTES / self.bandwidth)

    @property
    def acknowledges(self) -> bool:
        return self.acks

    @property
    def attempts(self) -> int:
        return 1 + self.max_retries

    def turn_s(self, topology: Topology, links: LinkModel, size: int) -> float:
        tries = self.attempts if self.acks and self._loses(links) else 1
        frame_s = (max(two_hop_coloring(topology)) + 1) * self.slot_ns / 1e9
        return tries * self.fragments(size) * frame_s

    @property
    def plans_readout(self) -> bool:
        return self.active is None

    def round_s(self, site: NetworkView, size: int, messages: int) -> float:
        slots = messages * self.fragments(size) * (max(two_hop_coloring(site.topology)) + 1)
        # After computing, a round may begin within a slot.
        return (slots + bool(self.compute)) * self.timeslot

    def whole_slots(self, time_s: float) -> float:
        return -(-to_ns(time_s) // self.slot_ns) * self.slot_ns / 1e9

    def timetable(self, site: NetworkView, ask: Callable[[], Demand]) -> Timetable:
        topology, links = site.topology, site.links
        if topology.moves:
            raise InputError(
                "network.mac: TSCH's cells are given out to fixed neighbors, and these nodes move; "
                'use "csma" or "tdma"'
            )
        demand = ask()
        channels = len(self.hopping(links.measured_channels))
        cells = Cells(topology, channels, self.slot_ns)
        period_ns = demand.period_ns or NEVER
        delay_ns = int(links.latency_ns.max(initial=0)) + links.jitter_ns
        loss = cache(partial(self.frame_loss, site))
        hops = max((hop.depth * (1 + bool(hop.down)) for hop in demand.hops.values()), default=1)

        def needs(sender: int, receiver: int, sizes: Sequence[int]) -> int:
            """The number of cells for a hop's messages, with spares if frames can be lost."""
            frames, out = sum(map(self.fragments, sizes)), topology.outward
            if not (self.acks and self._loses(links)):
                return frames
            there = float(loss(min(max(sizes), self.max_payload))[out[sender][receiver]])
            back = float(loss(0)[out[receiver][sender]])
            return min(self._cells_for(frames, there, back, hops), frames * self.attempts)

        if demand.rounds is None or self.active is not None:
            cells.for_everyone(0)
            end = min(to_ns(self.active) if self.active else NEVER, period_ns) // self.slot_ns
            self._check_fit("network.active" if self.active else "task.period", end, cells.frame)
            self._check_round(demand.round_ns, cells.frame * self.slot_ns)
            return cells.timetable(cells.frame, end, demand, None)
        for messages, size, _ in demand.rounds:
            slots = messages * self.fragments(size) * cells.frame
            self._check_round(demand.round_ns, slots * self.slot_ns + demand.spread_ns + delay_ns)
        # Jitter with no bound is waited for as long as it takes, if the period has room for that.
        for wait_ns in dict.fromkeys([max(to_ns(links.longest_delay_s), delay_ns), delay_ns]):
            # A round with a deadline ends then, whatever is still to come.
            waits_ns = delay_ns if demand.round_ns else wait_ns, wait_ns
            timetable = fitted(cells, demand, self.fragments, needs, *waits_ns)
            needed = timetable.end if any(timetable.cells) else 0
            if needed <= period_ns // self.slot_ns:
                break
            cells = Cells(topology, channels, self.slot_ns)
        self._check_fit("task.period", period_ns // self.slot_ns, needed)
        return timetable

    def _cells_for(self, frames: int, there: float, back: float, hops: int) -> int:
        """The cells for `frames` on one hop of a route of `hops`, spares included.

        `there` and `back` are the hop's loss rates for frames and for acknowledgments.
        """
        if self.delivery_target is False:
            passes = max((1 - there) * (1 - back), 0.01)
            return frames + self.max_retries + math.floor(2 * frames * (1 / passes - 1))
        # A repeat falls into the same burst, and interference from afar cannot be foreseen.
        least = max(1 - 1 / (self.burst or 1), 0.0 if self.path_loss is None else _INTERFERED)
        chance = self.delivery_target ** (1 / hops)
        return cells_for(frames, max(there, least), max(back, least), chance, self.attempts)

    def _loses(self, links: LinkModel) -> bool:
        return self.drops or bool(links.mean_loss.any())

    def _check_fit(self, key: str, slots: int, needed: int) -> None:
        if slots < needed:
            raise NoRoomError(
                f"{key}: it is shorter than the TSCH schedule, which takes {needed:,} slots, or "
                f"{needed * self.slot_ns / 1e9:g} s"
            )

    @staticmethod
    def _check_round(round_ns: int, needed_ns: int) -> None:
        if 0 < round_ns < needed_ns:
            raise InputError(
                f"protocol.timeout: {round_ns / 1e6:g} ms is shorter than a round's TSCH cells, "
                f"{needed_ns / 1e6:g} ms, so some nodes would never be heard in time"
            )

    @field_validator("channels", mode="before")
    @classmethod
    def _count_or_numbers(cls, channels: object) -> object:
        if isinstance(channels, list):
            is_fine = all(type(c) is int for c in channels) and len({*channels}) == len(channels)
            count = len(channels) if is_fine else 0
        else:
            count = channels if type(channels) is int else 0
        if channels is not None and not 0 < count <= _MOST_CHANNELS:
            raise ValueError(
                f"should be a count from 1 to {_MOST_CHANNELS:,}, or different channels such as "
                f"[15, 25, 26, 20], not {channels!r:.60}"
            )
        return channels

    @model_validator(mode="after")
    def _frames_fit(self) -> Self:
        waits_s = GUARD_S + ACK_DELAY_S if CHIPS[self.energy.chip].is_timed else 0
        needed_ns = self.airtime_ns(self.max_payload) + self.ack_ns + to_ns(waits_s)
        if needed_ns > self.slot_ns:
            raise ValueError(
                f"a full frame and its acknowledgment must fit a slot of {self.timeslot * 1e3:g} "
                f"ms, and take {needed_ns / 1e6:g} ms; lengthen timeslot or lower max_payload"
            )
        return self
