"""A radio is a channel and a MAC. It queues each node's packets, and sends them as fragments."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple, Protocol

import numpy as np

from aggsim.simulator.base.arrays import Ints
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.clock import DELIVERY, WAKE
from aggsim.simulator.journal import ASLEEP, Journal, Loss, Transmission
from aggsim.simulator.media.medium import Medium, Port, Spent, Upkeep
from aggsim.simulator.media.radio.settings import RadioSettings
from aggsim.simulator.wire.encoding import Packet


class Stopwatch:
    """A stopwatch for each node. It adds up time, or the increase of a `reading`, while it runs."""

    def __init__(
        self,
        nodes: int,
        running: Iterable[int] = (),
        reading: Callable[[Ints, Ints], Ints] = lambda nodes, times_ns: times_ns,
    ) -> None:
        self._nodes, self._reading = nodes, reading
        self._since_ns = dict.fromkeys(running, 0)
        self.running = self._since_ns.keys()
        # Since the last lap: a node, and when it ran from and until.
        self._spans: list[tuple[int, int, int]] = []

    def set(self, node: int, running: bool, now_ns: int) -> None:
        if running:
            self._since_ns.setdefault(node, now_ns)
        elif (since_ns := self._since_ns.pop(node, None)) is not None:
            self._spans.append((node, since_ns, now_ns))

    def lap(self, end_ns: int) -> Ints:
        """Each node's total from the last lap until `end_ns`. Any time after that is left out."""
        spans = self._spans + [(node, since, end_ns) for node, since in self._since_ns.items()]
        self._spans = []
        self._since_ns.update(dict.fromkeys(self._since_ns, end_ns))
        nodes, *times_ns = np.array(spans, np.int64).reshape(-1, 3).T
        first, last = (self._reading(nodes, np.minimum(at_ns, end_ns)) for at_ns in times_ns)
        totals = np.zeros(self._nodes, np.int64)
        np.add.at(totals, nodes, last - first)
        return totals


@dataclass(slots=True, eq=False)
class Transfer:
    """A packet on its way out, one fragment at a time, and what becomes of its messages."""

    packet: Packet
    # The receivers that have had every fragment so far, and not yet the whole, with their links.
    links: dict[int, int]
    # All that it was sent to, with their links.
    receivers: dict[int, int]
    # How often the sender used this tag before.
    nth: int
    # The one receiver that it was sent to, if it was not broadcast.
    to: int | None
    # That receiver and its link, if it is to be acknowledged.
    addressee: tuple[int, int] | None
    # The bytes of its present fragment, and of those after that.
    size: int
    rest: int
    fragment: int = 0
    # How often this fragment has gone unacknowledged, and why it last did not arrive.
    failures: int = 0
    cause: str = "loss"
    abandoned: bool = False
    # Incremented to cancel the channel check or timeout that is scheduled for it.
    turn: int = 0
    # Whether it is waiting for the MAC to let it send.
    contending: bool = False

    @property
    def part(self) -> int | str:
        """The name that keys the present frame's random draws."""
        return part_name(self.fragment, self.failures)

    def advance(self) -> bool:
        """Move on to the next fragment. False if there is none."""
        self.fragment, self.failures = self.fragment + 1, 0
        if not self.rest:
            return False
        self.size = min(self.size, self.rest)
        self.rest -= self.size
        return True


# The names that key a frame's draws.


def part_name(fragment: int, failures: int) -> int | str:
    return f"{fragment} {failures}" if failures else fragment


def ack_part(part: int | str) -> str:
    return f"ack {part}"


def capture_purpose(part: int | str) -> str:
    return f"capture {part}"


class Fragmenting(Medium):
    """The base of the radio media: fragments, link losses and journal entries, under any MAC."""

    def __init__(self, port: Port, settings: RadioSettings) -> None:
        self._port, self._clock, self._settings = port, port.clock, settings
        self._max_payload, self._airtime_ns = settings.max_payload, cache(settings.airtime_ns)
        self._powers = settings.powers(port.meters, port.draws.seed)

    def move(self) -> None:
        self._powers = self._settings.powers(self._port.meters, self._port.draws.seed)

    def _take(self, packet: Packet, links: dict[int, int]) -> Transfer:
        self.held += len(links)
        to = addressee = None
        if packet.addressed:
            (to,) = links
            addressee = (to, links[to]) if self._settings.acknowledges else None
        nth = self._port.uses.note("node", packet.tag, packet.sender)
        size = len(packet.payload)
        rest = size - self._max_payload if size > self._max_payload else 0
        return Transfer(packet, links, links, nth, to, addressee, size - rest, rest)

    def _link_loss(
        self, transfer: Transfer, link: int, part: int | str, channel: int | None = None
    ) -> str | None:
        """Why the link loses a frame that survived the channel: "loss", "cut", or None."""
        port, tag = self._port, transfer.packet.tag
        if port.links.lossy and port.links.loses(link, tag, transfer.nth, part, channel):
            return "loss"
        return "cut" if transfer.addressee and link in port.cut else None

    def _miss(self, transfer: Transfer, causes: dict[int, str]) -> None:
        """Drop the packet for each of its remaining receivers that is in `causes`."""
        port, packet = self._port, transfer.packet
        links = transfer.links = transfer.links.copy()  # it began as the topology's own
        for node, cause in causes.items():
            if links.pop(node, None) is not None:
                self.held -= 1
                port.drop(packet, node, cause)
                if port.journal is not None:
                    self._note_loss(packet.sender, node, cause)

    def _hand_up(self, transfer: Transfer) -> None:
        """Deliver the packet to its remaining receivers: once, even if the last frame repeats."""
        links, transfer.links = transfer.links, {}
        self.held -= len(links)
        if links:
            self._port.land(transfer.packet, links, transfer.nth)

    def _abandon(self, transfer: Transfer, cause: str) -> None:
        transfer.abandoned = True
        links, transfer.links = transfer.links, {}
        self.held -= len(links)
        for node in links:
            self._port.drop(transfer.packet, node, cause)

    # What a journal is told.

    def _note_state(self, node: int, name: str, holds: bool) -> None:
        if (journal := self._port.journal) is not None:
            journal.note_state(node, name, holds, self._clock.now_ns)

    def _note_frame(self, transfer: Transfer, lasts_ns: int, channel: int | None = None) -> None:
        if (journal := self._port.journal) is not None:
            packet, now_ns = transfer.packet, self._clock.now_ns
            meant = transfer.links if transfer.addressee is None else transfer.addressee[:1]
            frame = Transmission(packet.sender, packet, now_ns, now_ns + lasts_ns, meant, channel)
            journal.note_transmission(frame)

    def _note_loss(self, sender: int, node: int, cause: str) -> None:
        """Record that a node missed the frame that a sender has just ended."""
        journal = self._port.journal
        if journal is not None and sender in journal.latest and journal.watches(sender, node):
            frame = journal.latest[sender]
            others = self._interferers(journal, frame, node) if cause == "collision" else []
            frame.losses.append(Loss(node, cause, others))

    def _note_crash(self, node: int) -> None:
        """Record that a crash has broken off the frame that a node was sending, if any."""
        journal, now_ns = self._port.journal, self._clock.now_ns
        frame = journal and journal.latest.get(node)
        if frame and frame.end_ns >= now_ns:
            frame.end_ns = now_ns
            frame.losses = [Loss(receiver, "crash", []) for receiver in frame.receivers]

    def _interferers(self, journal: Journal, frame: Transmission, node: int) -> list[int]:
        """The other senders that a node heard during a frame.

        With path loss, only the strongest one and those within 10 dB of it.
        """
        heard = self._port.topology.inward[node][0] if self._powers is None else journal.latest
        others = [
            other.sender
            for other in filter(None, map(journal.latest.get, heard))
            if other.end_ns > frame.start_ns
            and other.channel == frame.channel
            and other.sender not in (frame.sender, node)
        ]
        if self._powers is None or not others:
            return others
        powers = self._powers.between(node, np.array(others))
        return [others[k] for k in np.argsort(-powers) if powers[k] >= powers.max() / 10]


class Mac(Protocol):
    """What decides when a radio sends."""

    # What to call the time until a radio may send.
    waiting: str

    def contend(self, radio: "Radio", transfer: Transfer) -> None:
        """Arrange for the radio to `begin` the next fragment later, or else to `give_up`."""


class _Ack(NamedTuple):
    """The acknowledgment of a transfer's present fragment, with its sender's links."""

    sender: int
    transfer: Transfer
    audience: dict[int, int]


class RadioTimes(NamedTuple):
    """By node, how long its radio was up and in each state, and how often it fell asleep."""

    up_ns: Ints
    transmit_ns: Ints
    receive_ns: Ints
    sleep_ns: Ints
    naps: Ints

    def spent(self, settings: RadioSettings, upkeep: Upkeep | None) -> Spent:
        up_ns, sleep_ns = self.up_ns, self.sleep_ns.clip(max=self.up_ns)
        joules = settings.energy.joules(up_ns, self.transmit_ns, self.receive_ns, sleep_ns)
        upkeep_j = settings.energy.upkeep_j(upkeep, up_ns, sleep_ns, self.naps)
        return Spent(int(self.transmit_ns.sum()) / 1e9, np.column_stack([joules, upkeep_j]))


class Radio(Fragmenting):
    """A shared channel with a MAC. A sender waits `ack_wait_ns` for any acknowledgment."""

    def __init__(self, port: Port, settings: RadioSettings, mac: Mac, ack_wait_ns: int = 0) -> None:
        super().__init__(port, settings)
        self._mac, self._ack_wait_ns, nodes = mac, ack_wait_ns, port.topology.nodes
        self._asleep, self._naps = Stopwatch(nodes), np.zeros(nodes, np.int64)
        # Imported here because loading Numba takes a second that other media need not wait.
        from aggsim.simulator.media.radio.channel import Channel

        self._channel = Channel(port.topology, self._powers, settings.bandwidth)
        self._queues: list[deque[Transfer]] = [deque() for _ in range(nodes)]
        # The acknowledgment that each node is about to send, or is sending.
        self._acks: dict[int, _Ack] = {}
        # By sender, who was in range as its latest frame began.
        self._audiences = [*port.topology.outward]
        self._moves = port.topology.moves
        # For the MAC: the turnaround, when each node can listen again, and the channel check.
        self.turnaround_ns = to_ns(settings.turnaround)
        self.listening_ns, self.was_clear = self._channel.listening_ns, self._channel.was_clear

    def transmit(self, packet: Packet, links: dict[int, int]) -> None:
        queue, transfer = self._queues[packet.sender], self._take(packet, links)
        queue.append(transfer)
        if len(queue) == 1:
            if self._asleep.running:
                self._rest_if_free(packet.sender)
            self._contend(transfer)

    def crash(self, node: int) -> None:
        now_ns = self._clock.now_ns
        if self._channel.break_off(node, now_ns):
            self._port.note_activity()
        while self._queues[node]:
            self._abandon(self._queues[node].popleft(), "crash")
        self._acks.pop(node, None)
        self._note_crash(node)
        self._note_state(node, self._mac.waiting, False)
        self._asleep.set(node, False, now_ns)
        self._channel.is_down[node], self._channel.is_asleep[node] = True, False
        self._channel.deafen(node, now_ns, now_ns, "crash")

    def restart(self, node: int) -> None:
        self._channel.is_down[node] = False

    def move(self) -> None:
        super().move()
        self._channel.powers = self._powers

    def switch(self, node: int) -> None:
        if node in self._port.off:
            self._naps[node] += 1
        self._rest_if_free(node)

    def _rest_if_free(self, node: int) -> None:
        """Put a radio to sleep if it is switched off and has nothing to send. Otherwise wake it."""
        sleeps = node in self._port.off and not (self._queues[node] or node in self._acks)
        if sleeps:
            self._channel.deafen(node, self._clock.now_ns, self.listening_ns[node], "asleep")
        if sleeps or self._asleep.running:
            self._channel.is_asleep[node] = sleeps
            self._asleep.set(node, sleeps, self._clock.now_ns)
            self._note_state(node, ASLEEP, sleeps)

    @property
    def busy(self) -> bool:
        return any(self._queues) or bool(self._acks)

    def close(self, end_ns: int) -> None:
        for node in range(len(self._queues)):
            self._channel.break_off(node, end_ns)

    def spent(self, until_ns: int, up_ns: Ints) -> Spent:
        naps, self._naps = self._naps, np.zeros_like(self._naps)
        times = RadioTimes(up_ns, *self._channel.lap(), self._asleep.lap(until_ns), naps)
        return times.spent(self._settings, self._port.upkeep)

    # What a MAC calls.

    def turn_to_transmit(self, transfer: Transfer, delay_ns: int) -> None:
        """Stop the sender from listening until it has sent its fragment and turned around again.

        The fragment is to begin after `delay_ns`.
        """
        transfer.contending = False
        now_ns = self._clock.now_ns
        until_ns = now_ns + delay_ns + self._airtime_ns(transfer.size) + self.turnaround_ns
        self._channel.deafen(transfer.packet.sender, now_ns, until_ns, "half-duplex")

    def begin(self, transfer: Transfer) -> None:
        if transfer.abandoned:
            return
        port, clock, sender, size = self._port, self._clock, transfer.packet.sender, transfer.size
        airtime_ns, now_ns = self._airtime_ns(size), clock.now_ns
        port.load.count_frame(sender, size)
        if self._moves:
            self._audiences[sender] = port.topology.outward[sender]
            self._channel.aim(sender, self._audiences[sender])
        self._channel.begin(sender, now_ns)
        if port.journal is not None:
            self._note_state(sender, self._mac.waiting, False)
            self._note_frame(transfer, airtime_ns)
        clock.call(airtime_ns, DELIVERY, self._end, transfer)

    def give_up(self, transfer: Transfer, cause: str = "channel-access") -> None:
        self._port.note_activity()
        self._note_state(transfer.packet.sender, self._mac.waiting, False)
        self._abandon(transfer, cause)
        self._next(transfer.packet.sender)

    def _contend(self, transfer: Transfer) -> None:
        transfer.contending = True
        self._note_state(transfer.packet.sender, self._mac.waiting, True)
        self._mac.contend(self, transfer)

    def _end(self, transfer: Transfer) -> None:
        """End a fragment's frame: decide who received it, and go on or await its acknowledgment."""
        if transfer.abandoned:
            return
        self._port.note_activity()
        sender = transfer.packet.sender
        audience = self._audiences[sender]
        is_harmed = self._channel.end(sender, self._clock.now_ns)
        causes = self._losses(transfer, sender, audience, transfer.part) if is_harmed else {}
        if self._moves:
            meant = transfer.links if transfer.to is None else [transfer.to]
            causes |= {node: "out-of-range" for node in meant if node not in audience}
        if transfer.addressee is not None:
            self._await_ack(transfer, causes, *transfer.addressee)
            return
        if self._port.links.lossy:
            causes = self._with_link_losses(transfer, causes)
        if causes:
            self._miss(transfer, causes)
        # The sender cannot know that nobody is left, so it sends on regardless.
        if transfer.rest:
            self._go_on(transfer)
        else:
            self._next(sender)
            self._hand_up(transfer)

    def _losses(
        self, transfer: Transfer, sender: int, audience: dict[int, int], part: int | str
    ) -> dict[int, str]:
        """The neighbors that lost the frame just ended on the channel, each with the cause."""
        key = self._port.draws.key(capture_purpose(part), transfer.packet.tag, transfer.nth)
        return self._channel.losses(sender, audience, key)

    def _with_link_losses(self, transfer: Transfer, causes: dict[int, str]) -> dict[int, str]:
        """A fragment also crosses the links that lost an earlier one, and steps their bursts."""
        part = transfer.part
        return {
            node: cause
            for node, link in transfer.receivers.items()
            if (cause := causes.get(node) or self._link_loss(transfer, link, part))
        }

    def _go_on(self, transfer: Transfer) -> None:
        """Contend for the next fragment or, if there is none, for the sender's next packet."""
        if transfer.advance():
            self._contend(transfer)
        else:
            self._next(transfer.packet.sender)

    def _next(self, sender: int) -> None:
        queue = self._queues[sender]
        queue.popleft()
        if queue:
            self._contend(queue[0])
        elif self._port.off:
            self._rest_if_free(sender)

    # Acknowledgments.

    def _await_ack(self, transfer: Transfer, causes: dict[int, str], node: int, link: int) -> None:
        due_ns = self._clock.now_ns + self._ack_wait_ns
        self._clock.time_out(due_ns, partial(self._no_ack, transfer, transfer.turn))
        if cause := causes.get(node) or self._link_loss(transfer, link, transfer.part):
            transfer.cause = cause
            self._note_loss(transfer.packet.sender, node, cause)
            return
        if transfer.packet.sender in self._port.topology.outward[node]:
            self._answer(transfer, node)
        if not transfer.rest:
            self._hand_up(transfer)

    def _answer(self, transfer: Transfer, node: int) -> None:
        """Have `node` acknowledge a frame, after a turnaround and with no channel check.

        If the node was contending for a frame of its own, it starts that again.
        """
        ack = self._acks[node] = _Ack(node, transfer, self._port.topology.outward[node])
        now_ns = self._clock.now_ns
        until_ns = now_ns + self._settings.ack_ns + 2 * self.turnaround_ns
        self._channel.deafen(node, now_ns, until_ns, "half-duplex")
        self._clock.call(self.turnaround_ns, WAKE, self._begin_ack, ack)
        if (queue := self._queues[node]) and queue[0].contending:
            queue[0].turn += 1
            self._contend(queue[0])

    def _begin_ack(self, ack: _Ack) -> None:
        if self._acks.get(ack.sender) is not ack:
            return
        now_ns, ack_ns = self._clock.now_ns, self._settings.ack_ns
        self._port.count("mac_acks")
        if self._moves:
            self._channel.aim(ack.sender, ack.audience)
        self._channel.begin(ack.sender, now_ns)
        if (journal := self._port.journal) is not None:
            to = [ack.transfer.packet.sender]
            journal.note_transmission(Transmission(ack.sender, None, now_ns, now_ns + ack_ns, to))
        self._clock.call(ack_ns, DELIVERY, self._end_ack, ack)

    def _end_ack(self, ack: _Ack) -> None:
        if self._acks.get(ack.sender) is not ack:
            return
        del self._acks[ack.sender]
        self._port.note_activity()
        transfer = ack.transfer
        node, part = transfer.packet.sender, ack_part(transfer.part)
        is_harmed = self._channel.end(ack.sender, self._clock.now_ns)
        causes = self._losses(transfer, ack.sender, ack.audience, part) if is_harmed else {}
        self._rest_if_free(ack.sender)
        if transfer.abandoned:
            self._note_loss(ack.sender, node, "crash")
        elif cause := causes.get(node) or self._link_loss(transfer, ack.audience[node], part):
            self._note_loss(ack.sender, node, cause)
        else:
            transfer.turn += 1
            self._go_on(transfer)

    def _no_ack(self, transfer: Transfer, turn: int) -> None:
        if transfer.abandoned or transfer.turn != turn:
            return
        transfer.turn, transfer.failures = turn + 1, transfer.failures + 1
        if transfer.failures < self._settings.attempts:
            self._contend(transfer)
        else:
            self.give_up(transfer, transfer.cause)
