"""The tables of the compiled world, which hold all its state.

Under `sync` and `deadline`, who hears whom does not depend on what the messages say. So a packet
here has a size and a tag, and no body.
"""

from typing import Any, NamedTuple

import numpy as np

from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.records import Record, Table
from aggsim.simulator.clock import NEVER
from aggsim.simulator.media.radio.channel import CAUSES, Air
from aggsim.simulator.media.timetable import Slotframe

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
    # The key from which all draws of this tick follow.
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
    """A scheduled event. What its `node` and `subject` mean depends on its kind."""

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
    # Hops that it is still repeating, for which its radio stays on.
    errands: int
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

    # The progress of its fragments, as in `Transfer` of simulator/media/radio/radio.py.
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
    # As in the topology: the links into node i are from `starts[i]` to `starts[i + 1]`.
    links: Table[Link]
    starts: Ints
    # [rounds, links]: which links a round uses, and which of their messages came in time.
    in_use: Mask
    arrived: Mask
    frame_costs: Table[FrameCost]

    # CSMA's backoff windows, by the number of backoffs so far.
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
