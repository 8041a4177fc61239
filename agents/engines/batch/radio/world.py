"""The compiled world: its tables, its clock, its draws and its counts.

Under `sync` and `deadline`, who hears whom does not depend on what the messages say. So a packet
here has a size and a tag, and no body. Events and draws are the agents' own, in the same order.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import objmode
from numba.extending import register_jitable

from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.compiling import inlined, inner
from aggsim.simulator.base.records import Record, Table
from aggsim.simulator.clock import DELIVERY, NEVER
from aggsim.simulator.draws import digest, mix, uniform
from aggsim.simulator.links import delay_ns, with_part
from aggsim.simulator.media.radio.channel import CAUSES, LOSS, NO_CAUSE, Air
from aggsim.simulator.media.radio.csma import backoff_purpose
from aggsim.simulator.media.radio.radio import ack_part, capture_purpose, part_name
from aggsim.simulator.media.timetable import Slotframe
from aggsim.simulator.wire.encoding import BACK, UP, ack_tag, in_tick

# In place of an index.
NONE = -1

# The kinds of event: of a node's program, of the bus, of CSMA and TDMA, and of TSCH.
BOOT, RESUME, SET_REST, REST, BEGIN_ERRAND, RETRY, CUT_OFF = range(7)
RELEASE, ARRIVE = range(7, 9)
CHECKED, OWN_SLOT, BEGIN, END, BEGIN_ACK, END_ACK, NO_ACK = range(9, 16)
CELL, END_OF_SLOT = range(16, 18)

CSMA, TDMA, TSCH = range(3)
# The kinds of step. All but the last are kinds of tag too.
ROUND, READOUT, RETURN, COMPUTE = range(4)
# The purposes of draws.
FOR_SPREAD, FOR_DELAY, FOR_BACKOFF, FOR_CAPTURE, FOR_LOSS = range(5)
# The columns of `counts`, after one for each cause of a drop.
MESSAGES, DELIVERED, LATE, FILLED, MAC_ACKS, ACKS, RETRIES, COLUMNS = range(
    len(CAUSES), len(CAUSES) + 8
)


class Rules(Record):
    """The settings of the radio and of the protocol."""

    mac: int
    max_payload: int
    header_bytes: int
    turnaround_ns: int
    # The MAC's acknowledgments, and how often it sends a frame that gets none.
    acknowledges: bool
    ack_ns: int
    ack_wait_ns: int
    attempts: int
    # Of CSMA, TDMA and TSCH.
    backoff_unit_ns: int
    check_ns: int
    cycle_ns: int
    channels: int

    is_lossy: bool
    # Whether a frame's receivers have it as it ends.
    is_instant: bool
    jitter_ns: int

    spread_ns: int
    merges: bool
    # How often the protocol repeats a hop, or NONE if it does not acknowledge any.
    retries: int = NONE
    retry_ns: int
    # Whether a node sleeps once it is done, and by when in a tick it does so in any case.
    sleeps: bool
    rest_ns: int = NEVER

    # The most events and packets that one event, or one message's arrival, can make.
    most_events: int
    most_packets: int


class Clock(Record):
    """The time, the present tick, and how full the lists are."""

    now_ns: int
    # When something last happened, and when a message of an earlier tick's readout last came.
    active_ns: int
    unread_ns: int = -NEVER
    rank: int

    tick: int
    # What tags say of the tick, or NONE outside a stream; and how many bytes that takes.
    named_tick: int = NONE
    tick_bytes: int
    first_round: int
    start_ns: int
    limit_ns: int
    # From which all draws of this tick follow.
    root: np.uint64

    # Messages that are neither delivered nor dropped, counted apart from the ledgers.
    under_way: int
    events: int
    # The present event's landings, and how many of them have been delivered.
    landings: int
    landed: int
    spare_packets: int
    # Under TSCH: the number of slot 0, the nodes that send in this slot, and all time on the air.
    first_slot: int
    senders: int
    on_air_ns: int


class Event(Record):
    """Something that is to happen. Its `node` and `subject` mean what its kind makes of them."""

    time_ns: int
    # Its priority and then its rank, in one number.
    order: int
    kind: int
    node: int
    subject: int


class Station(Record):
    """A node: where it is in its program, its queue, and what it has used."""

    step: int
    is_running: bool
    # Counts up whenever it goes on, so that a timer that was set before is ignored.
    timer: int
    has_timer: bool
    # Its first hop toward the sink, and the hops that its children's outputs take.
    hop: int = NONE
    first_return: int
    stop_return: int
    # The hops that came before it was ready, as a linked list. And how many values it has to merge.
    first_mail: int = NONE
    last_mail: int = NONE
    values: int
    # Hops that it is still repeating, and whether it is to sleep after those.
    errands: int
    is_drowsy: bool
    is_off: bool
    off_ns: int

    # Its queue of packets, as a linked list.
    first_packet: int = NONE
    last_packet: int = NONE
    # As `timer`, for the MAC.
    mac_timer: int
    is_contending: bool
    backoffs: int
    # Under CSMA, the node whose frame it is acknowledging.
    answers: int = NONE
    # Where its TDMA slot begins in the cycle.
    offset_ns: int

    # Under TSCH: its cells, and whether it has a wake-up at one or a frame in this slot.
    first_cell: int
    stop_cell: int
    is_planned: bool
    # What it sends in this slot, in which cell and on which channel; and whether that has arrived.
    sending: int
    cell: int
    channel: int
    has_arrived: bool
    answered_by: int = NONE
    # The channel on which it is to be heard at this moment of the slot.
    heard_on: int = NONE
    # When the latest slot began in which a neighbor sent, and in which several did.
    sounded_ns: int = -1
    crowded_ns: int = -1

    frames: int
    payload_bytes: int
    asleep_since_ns: int
    sleep_ns: int
    naps: int
    sent_slots: int
    heard_slots: int
    sent_uc: float
    heard_uc: float


class Step(Record):
    """A step of the program that all nodes follow."""

    kind: int
    # Of a round: its number within a tick, and the bytes of its messages.
    round: int
    size: int


class Turn(Record):
    """One node's step in this tick."""

    # Its deadline from the tick's start. For computing it is how long that takes, or NONE.
    due_ns: int = NEVER
    # How many messages it still waits for.
    lacking: int
    ended_ns: int = NEVER


class Hop(Record):
    """A message to one neighbor: of the readout, of the return, or an acknowledgment of those."""

    # Its step, and the node that its tag names.
    step: int
    origin: int
    is_ack: bool
    sender: int
    # The receptions of its link and of the link back.
    reception: int
    back: int = NONE
    # Its bytes. A merged one has more: for its values, and for a mask if it has fewer than `whole`.
    size: int
    whole: int
    mask_bytes: int
    # The hop that passes it on. And the hop that acknowledges it, or that it acknowledges.
    onward: int = NONE
    answer: int = NONE

    # In this tick.
    values: int
    has_come: bool
    is_read: bool
    unread_ns: int = -NEVER
    next_mail: int = NONE


class Packet(Record):
    """A broadcast or a hop, from its sending until its last arrival."""

    sender: int
    step: int
    round: int
    # NONE for a broadcast. Its receptions are all of its sender's, or else just the hop's.
    hop: int
    first: int
    stop: int
    # Its tag: a round's number or a hop's origin, the tick that it names, and its use so far.
    number: int
    named_tick: int
    tick_bytes: int
    nth: int
    # The tick in whose ledger it counts, and a number that no other packet has.
    tick: int
    serial: int

    # As a `Transfer` has them.
    size: int
    rest: int
    fragment: int
    failures: int
    cause: int
    turn: int
    # Whether any receiver can still get it.
    is_open: bool

    next: int
    # How many queues, errands and arrivals refer to it.
    holds: int


class Landing(Record):
    """A message that arrives within the present event."""

    packet: int
    reception: int


class Link(Record):
    """A link, with the messages that were sent and dropped on it in this tick."""

    sender: int
    loss: float
    latency_ns: int
    # The last broadcast that its receiver has missed a fragment of.
    missed: int = NONE
    sent: int
    dropped: int


class FrameCost(Record):
    """What a frame of some size takes: its airtime, and its slots' microcoulombs under TSCH."""

    airtime_ns: int
    send: float
    send_acknowledged: float
    receive: float
    answer: float


class World(NamedTuple):
    """All the state of one inference or stream."""

    rules: Rules
    clock: Clock
    # A binary heap.
    events: Table[Event]
    packets: Table[Packet]
    spare_packets: Ints
    landings: Table[Landing]

    stations: Table[Station]
    steps: Table[Step]
    # [steps, nodes] of `Turn`.
    turns: Any
    hops: Table[Hop]
    # By the number of values in a merged message, the bytes that they take.
    value_bytes: Ints

    air: Air
    # [nodes, nodes], or [nodes, 0] without path loss.
    powers: Floats
    # As in the topology: those into node i are from `starts[i]` to `starts[i + 1]`.
    links: Table[Link]
    starts: Ints
    # [rounds, links]: which links a round uses, and which of their messages came in time.
    in_use: Mask
    arrived: Mask
    frame_costs: Table[FrameCost]

    # CSMA's, by the backoffs so far.
    windows: Ints
    # TSCH's: [3, cells] of slots, offsets and receivers; and the nodes that send in this slot.
    slotframe: Slotframe
    cells: Ints
    senders: Ints

    # [ticks, COLUMNS].
    counts: Ints
    # Dicts: the draws' digests, how often each tag was used, and which errands were acknowledged.
    digests: Any
    uses: Any
    acknowledged: Any


@inlined
def has_room(world: World) -> bool:
    """Whether the tables can take all that one more event or arrival may add to them."""
    clock, rules = world.clock, world.rules
    spare_events = len(world.events) - clock.events
    return spare_events >= rules.most_events and clock.spare_packets >= rules.most_packets


# The clock.


@inner
def call(world: World, time_ns: int, priority: int, kind: int, node: int, subject: int) -> None:
    """Schedule an event."""
    events, clock = world.events, world.clock
    if clock.events == len(events):
        raise RuntimeError("the table of events is full, which is a bug in aggsim")
    clock.rank += 1
    order, place = priority << 56 | clock.rank, clock.events
    clock.events += 1
    while place and _precedes(time_ns, order, events[(place - 1) // 2]):
        events[place] = events[(place - 1) // 2]
        place = (place - 1) // 2
    event = events[place]
    event.time_ns, event.order = time_ns, order
    event.kind, event.node, event.subject = kind, node, subject


@inner
def next_event(world: World) -> tuple[int, int, int]:
    """Advance to the first event, and take it off the heap. Returns its kind, node and subject."""
    events, clock = world.events, world.clock
    clock.now_ns, found = events[0].time_ns, (events[0].kind, events[0].node, events[0].subject)
    clock.events -= 1
    last, place = events[clock.events], 0
    while 2 * place + 1 < clock.events:
        child = 2 * place + 1
        child += _precedes(events[child + 1].time_ns, events[child + 1].order, events[child])
        if child == clock.events or _precedes(last.time_ns, last.order, events[child]):
            break
        events[place], place = events[child], child
    events[place] = last
    return found


@inlined
def _precedes(time_ns: int, order: int, other: Event) -> bool:
    return (time_ns < other.time_ns) | ((time_ns == other.time_ns) & (order < other.order))


# Draws.


@inner
def key(world: World, packet: Packet, purpose: int, count: int, detail: int) -> np.uint64:
    """The key of a packet's draws for some purpose.

    For a backoff, `count` is the backoffs so far and `detail` the packet's turn. For a frame's fate
    they are its failures, and whether the frame is an acknowledgment.
    """
    is_ack = packet.hop != NONE and world.hops[packet.hop].is_ack
    tag = world.steps[packet.step].kind, np.int64(is_ack), packet.number, packet.named_tick
    fragment = packet.fragment if purpose >= FOR_BACKOFF else 0
    occasion = (purpose, fragment, count, detail, *tag, packet.nth)
    return mix(world.clock.root ^ _known_digest(world.digests, occasion))


@register_jitable(_nrt=True)
def _known_digest(digests: Any, occasion: Any) -> Any:
    if occasion not in digests:
        with objmode(found="uint64"):  # a digest is that of strings, which Python makes
            found = _digest(*occasion)
        digests[occasion] = found
    return digests[occasion]


def _digest(
    purpose: int,
    fragment: int,
    count: int,
    detail: int,
    kind: int,
    is_ack: int,
    number: int,
    tick: int,
    nth: int,
) -> int:
    tag: int | str = number
    if kind != ROUND:
        tag = f"{UP if kind == READOUT else BACK}{number}"
        tag = tag if tick == NONE else in_tick(tag, tick)
        tag = ack_tag(tag) if is_ack else tag
    if purpose == FOR_BACKOFF:
        return digest(backoff_purpose(fragment, count, detail), tag, nth)
    part = ack_part(part_name(fragment, count)) if detail else part_name(fragment, count)
    name = ("spread", "delay", "", capture_purpose(part), with_part("loss", part))[purpose]
    return digest(name, tag, nth)


@inner
def draw(key: np.uint64, place: int) -> float:
    return uniform(key, np.uint64(place))


@inner
def note_use(world: World, packet: Packet, is_spread: bool) -> None:
    """Give a packet its `nth`, for its wait before the queue or for all that comes after."""
    if packet.hop != NONE and world.rules.retries != NONE:  # no other tag is used twice
        packet.nth = _counted(world.uses, (packet.hop, packet.named_tick, np.int64(is_spread)))


@register_jitable(_nrt=True)
def _counted(uses: Any, use: Any) -> int:
    nth = uses.get(use, 0)
    uses[use] = nth + 1
    return nth


# What becomes of a packet's messages.


@inlined
def is_due(world: World, packet: Packet, link: int) -> bool:
    """Whether the receiver on one of a packet's links has had every fragment, and not the whole."""
    if packet.hop != NONE:
        return packet.is_open
    is_used = world.in_use[packet.round, link]
    return packet.is_open & is_used & (world.links[link].missed != packet.serial)


@inner
def link_loss(world: World, packet: Packet, link: int, is_ack: int) -> int:
    """`LOSS` if a link loses a frame that the channel has spared, and else `NO_CAUSE`."""
    loss = world.links[link].loss
    if loss and draw(key(world, packet, FOR_LOSS, packet.failures, is_ack), link) < loss:
        return LOSS
    return NO_CAUSE


@inner
def drop(world: World, packet: Packet, link: int, cause: int) -> None:
    world.counts[packet.tick, cause] += 1
    world.links[link].dropped += 1
    if packet.hop == NONE:
        world.links[link].missed = packet.serial
    else:
        packet.is_open = False


@inner
def abandon(world: World, packet: Packet, cause: int) -> None:
    for reception in world.air.receptions[packet.first : packet.stop]:
        if is_due(world, packet, reception.link):
            drop(world, packet, reception.link, cause)
    packet.is_open = False


@inner
def hand_up(world: World, index: int) -> None:
    """A packet has crossed the channel, and has its links' latency ahead."""
    packet, rules, clock = world.packets[index], world.rules, world.clock
    jitters = packet.is_open and rules.jitter_ns > 0
    delays = key(world, packet, FOR_DELAY, 0, 0) if jitters else np.uint64(0)
    count = 0
    for place in range(packet.first, packet.stop):
        link = world.air.receptions[place].link
        if not is_due(world, packet, link):
            continue
        if rules.is_instant:
            landing = world.landings[clock.landings + count]
            landing.packet, landing.reception = index, place
        else:
            way_ns = delay_ns(world.links[link].latency_ns, rules.jitter_ns, draw(delays, link))
            call(world, clock.now_ns + way_ns, DELIVERY, ARRIVE, place, index)
        count += 1
    packet.holds += count
    clock.landings += count if rules.is_instant else 0
    packet.is_open = False


@inner
def new_packet(world: World) -> int:
    if not world.clock.spare_packets:
        raise RuntimeError("the table of packets is full, which is a bug in aggsim")
    world.clock.spare_packets -= 1
    return world.spare_packets[world.clock.spare_packets]


@inlined
def let_go(world: World, index: int) -> None:
    world.packets[index].holds -= 1
    if not world.packets[index].holds:
        world.spare_packets[world.clock.spare_packets] = index
        world.clock.spare_packets += 1
