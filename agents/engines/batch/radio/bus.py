"""The bus of the compiled world: its events, its draws, and the fates of its messages.

Events and draws are the agents' own, in the same order.
"""

from typing import Any

import numpy as np
from numba import objmode
from numba.extending import register_jitable

from aggsim.agents.engines.batch.radio.world import (
    ARRIVE,
    NONE,
    READOUT,
    ROUND,
    Event,
    Packet,
    World,
)
from aggsim.simulator.base.compiling import inlined, inner
from aggsim.simulator.clock import DELIVERY
from aggsim.simulator.draws import digest, mix, uniform
from aggsim.simulator.links import delay_ns, with_part
from aggsim.simulator.media.radio.channel import LOSS, NO_CAUSE
from aggsim.simulator.media.radio.csma import backoff_purpose
from aggsim.simulator.media.radio.radio import ack_part, capture_purpose, part_name
from aggsim.simulator.wire.encoding import BACK, UP, ack_tag, in_tick

# The purposes of draws.
FOR_SPREAD, FOR_DELAY, FOR_BACKOFF, FOR_CAPTURE, FOR_LOSS = range(5)


@inlined
def has_room(world: World) -> bool:
    """Whether the tables have room for all that one more event or arrival may add."""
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
    """The digest of a draw's purpose and tag, cached in `digests`."""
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
    """Set a packet's `nth`: how often its tag was used before on its hop.

    The wait before the queue (`is_spread`) is counted apart from all later draws.
    """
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
    """Whether a packet is still to reach a link's receiver, which has missed no fragment so far."""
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
    """Drop a packet for every receiver that could still get it."""
    for reception in world.air.receptions[packet.first : packet.stop]:
        if is_due(world, packet, reception.link):
            drop(world, packet, reception.link, cause)
    packet.is_open = False


@inner
def hand_up(world: World, index: int) -> None:
    """Schedule the arrivals of a packet that has crossed the channel, after each link's delay."""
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
    """Release one reference to a packet, and free its row if that was the last."""
    world.packets[index].holds -= 1
    if not world.packets[index].holds:
        world.spare_packets[world.clock.spare_packets] = index
        world.clock.spare_packets += 1
