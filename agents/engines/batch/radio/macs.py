"""The MACs of the compiled world: the steps of `Radio` and `Tsch`, with no faults and no journal.

The channel, the timetable and the purposes of the draws are the simulator's own.
"""

from aggsim.agents.engines.batch.radio.bus import (
    FOR_BACKOFF,
    FOR_CAPTURE,
    abandon,
    call,
    draw,
    drop,
    hand_up,
    is_due,
    key,
    let_go,
    link_loss,
    note_use,
)
from aggsim.agents.engines.batch.radio.world import (
    BEGIN,
    BEGIN_ACK,
    CELL,
    CHECKED,
    CSMA,
    END,
    END_ACK,
    END_OF_SLOT,
    MAC_ACKS,
    NO_ACK,
    NONE,
    OWN_SLOT,
    TSCH,
    Packet,
    World,
)
from aggsim.simulator.base.compiling import inner
from aggsim.simulator.clock import DELIVERY, NEVER, SLOT, TIMEOUT, WAKE
from aggsim.simulator.media.radio import channel
from aggsim.simulator.media.radio.channel import (
    ASLEEP,
    CHANNEL_ACCESS,
    HALF_DUPLEX,
    LOSS,
    NO_CAUSE,
    NO_CELL,
)
from aggsim.simulator.media.radio.settings import ACK_BYTES
from aggsim.simulator.media.radio.tdma import own_slot_ns
from aggsim.simulator.media.timetable import next_slot, slot_number


@inner
def transmit(world: World, index: int) -> None:
    """Put a packet into its sender's queue."""
    packet, node = world.packets[index], world.packets[index].sender
    station = world.stations[node]
    note_use(world, packet, False)
    packet.rest = max(0, packet.size - world.rules.max_payload)
    packet.size -= packet.rest
    packet.next, packet.cause = NONE, LOSS
    was_idle = station.first_packet == NONE
    if was_idle:
        station.first_packet = index
    else:
        world.packets[station.last_packet].next = index
    station.last_packet = index
    if world.rules.mac == TSCH:
        if not station.is_planned:
            _plan(world, node, world.clock.now_ns)
    elif was_idle:
        _rest_if_free(world, node)
        _contend(world, node, 0)


@inner
def switch(world: World, node: int, is_off: bool) -> None:
    """Switch a node's radio off or on. What it sends still goes out."""
    station = world.stations[node]
    if station.is_off == is_off:
        return
    station.is_off, station.off_ns = is_off, world.clock.now_ns
    station.naps += is_off
    if world.rules.mac != TSCH:
        _rest_if_free(world, node)


@inner
def handle(world: World, kind: int, node: int, subject: int) -> None:
    """Carry out one of the MACs' events."""
    if kind == CELL:
        _cell_begins(world, node, subject)
    elif kind == END_OF_SLOT:
        _end_slot(world)
    elif kind in (BEGIN, OWN_SLOT):
        if kind == OWN_SLOT:
            _turn_to_transmit(world, node, 0)
        _begin(world, node)
    elif kind == END:
        _end(world, node)
    elif kind == BEGIN_ACK:
        _begin_ack(world, node)
    elif kind == END_ACK:
        _end_ack(world, node)
    elif subject == world.stations[node].mac_timer:
        if kind == CHECKED:
            _checked(world, node)
        else:
            _no_ack(world, node)


@inner
def _is_acknowledged(world: World, packet: Packet) -> bool:
    return packet.hop != NONE and world.rules.acknowledges


@inner
def _advance(packet: Packet) -> bool:
    """Move a packet on to its next fragment. Returns False if there is none."""
    packet.fragment, packet.failures = packet.fragment + 1, 0
    packet.size = min(packet.size, packet.rest)
    packet.rest -= packet.size
    return packet.size > 0


@inner
def _dequeue(world: World, index: int, cause: int) -> None:
    """Take a packet off its sender's queue.

    With a `cause`, it is dropped for every receiver that still lacks it.
    """
    packet, station = world.packets[index], world.stations[world.packets[index].sender]
    if cause and packet.is_open:
        abandon(world, packet, cause)
    before = NONE
    if station.first_packet == index:
        station.first_packet = packet.next
    else:
        before = station.first_packet
        while world.packets[before].next != index:
            before = world.packets[before].next
        world.packets[before].next = packet.next
    if station.last_packet == index:
        station.last_packet = before
    let_go(world, index)


# CSMA and TDMA. A node is always at work on the first packet in its queue.


@inner
def _contend(world: World, node: int, backoffs: int) -> None:
    station, rules = world.stations[node], world.rules
    ready_ns = max(world.clock.now_ns, world.air.radios[node].listening_ns)
    station.is_contending, station.backoffs = True, backoffs
    station.mac_timer += 1
    if rules.mac != CSMA:
        start_ns = own_slot_ns(ready_ns, station.offset_ns, rules.cycle_ns)
        call(world, start_ns, WAKE, OWN_SLOT, node, 0)
        return
    packet = world.packets[station.first_packet]
    share = draw(key(world, packet, FOR_BACKOFF, backoffs, packet.turn), node)
    wait_ns = int(share * world.windows[backoffs]) * rules.backoff_unit_ns + rules.check_ns
    call(world, ready_ns + wait_ns, DELIVERY, CHECKED, node, station.mac_timer)


@inner
def _checked(world: World, node: int) -> None:
    """End a channel check: transmit if it was clear, or else back off again or give up."""
    rules, now_ns, backoffs = world.rules, world.clock.now_ns, world.stations[node].backoffs
    if channel.was_clear(world.air, node, now_ns - rules.check_ns):
        _turn_to_transmit(world, node, rules.turnaround_ns)
        call(world, now_ns + rules.turnaround_ns, WAKE, BEGIN, node, 0)
    elif backoffs + 1 < len(world.windows):
        _contend(world, node, backoffs + 1)
    else:
        _next_packet(world, node, CHANNEL_ACCESS)


@inner
def _turn_to_transmit(world: World, node: int, delay_ns: int) -> None:
    station, now_ns = world.stations[node], world.clock.now_ns
    station.is_contending = False
    airtime_ns = world.frame_costs[world.packets[station.first_packet].size].airtime_ns
    until_ns = now_ns + delay_ns + airtime_ns + world.rules.turnaround_ns
    channel.deafen(world.air, node, now_ns, until_ns, HALF_DUPLEX)


@inner
def _begin(world: World, node: int) -> None:
    station, now_ns = world.stations[node], world.clock.now_ns
    size = world.packets[station.first_packet].size
    station.frames += 1
    station.payload_bytes += size
    channel.begin(world.air, node, now_ns, world.powers[node])
    call(world, now_ns + world.frame_costs[size].airtime_ns, DELIVERY, END, node, 0)


@inner
def _end(world: World, node: int) -> None:
    """End a node's frame: settle who got the fragment, and go on to the next."""
    station, now_ns = world.stations[node], world.clock.now_ns
    packet, world.clock.active_ns = world.packets[station.first_packet], now_ns
    is_harmed = _end_frame(world, packet, node, 0)
    if _is_acknowledged(world, packet):
        _await_ack(world, node)
        return
    if is_harmed or world.rules.is_lossy:
        for at in world.air.receptions[packet.first : packet.stop]:
            if is_due(world, packet, at.link):
                cause = at.cause or link_loss(world, packet, at.link, 0)
                if cause:
                    drop(world, packet, at.link, cause)
    if packet.rest:
        _next_fragment(world, node)
        return
    # Its next contention begins first, and so comes first among simultaneous events.
    index = station.first_packet
    packet.holds += 1
    _next_packet(world, node, NO_CAUSE)
    hand_up(world, index)
    let_go(world, index)


@inner
def _end_frame(world: World, packet: Packet, sender: int, is_ack: int) -> bool:
    """End a packet's frame or its acknowledgment.

    Returns whether the channel may have lost it at any receiver.
    """
    is_harmed = channel.end(world.air, sender, world.clock.now_ns, world.powers[sender])
    if is_harmed:
        channel.settle(world.air, sender, key(world, packet, FOR_CAPTURE, packet.failures, is_ack))
    return is_harmed


@inner
def _next_fragment(world: World, node: int) -> None:
    if _advance(world.packets[world.stations[node].first_packet]):
        _contend(world, node, 0)
    else:
        _next_packet(world, node, NO_CAUSE)


@inner
def _next_packet(world: World, node: int, cause: int) -> None:
    world.clock.active_ns = world.clock.now_ns
    _dequeue(world, world.stations[node].first_packet, cause)
    if world.stations[node].first_packet != NONE:
        _contend(world, node, 0)
    else:
        _rest_if_free(world, node)


@inner
def _rest_if_free(world: World, node: int) -> None:
    """Put a radio to sleep if it is switched off and has nothing to send, or else wake it."""
    station, radio, now_ns = world.stations[node], world.air.radios[node], world.clock.now_ns
    sleeps = station.is_off and station.first_packet == NONE and station.answers == NONE
    if sleeps:
        channel.deafen(world.air, node, now_ns, radio.listening_ns, ASLEEP)
    if radio.is_asleep:
        station.sleep_ns += now_ns - station.asleep_since_ns
    radio.is_asleep, station.asleep_since_ns = sleeps, now_ns


@inner
def _await_ack(world: World, node: int) -> None:
    station, rules, now_ns = world.stations[node], world.rules, world.clock.now_ns
    packet = world.packets[station.first_packet]
    call(world, now_ns + rules.ack_wait_ns, TIMEOUT, NO_ACK, node, station.mac_timer)
    at = world.air.receptions[packet.first]
    cause = at.cause or link_loss(world, packet, at.link, 0)
    if cause:
        packet.cause = cause
        return
    # The receiver answers after a turnaround, with no channel check, and contends afresh.
    answerer = world.stations[at.node]
    answerer.answers = node
    until_ns = now_ns + rules.ack_ns + 2 * rules.turnaround_ns
    channel.deafen(world.air, at.node, now_ns, until_ns, HALF_DUPLEX)
    call(world, now_ns + rules.turnaround_ns, WAKE, BEGIN_ACK, at.node, 0)
    if answerer.first_packet != NONE and answerer.is_contending:
        world.packets[answerer.first_packet].turn += 1
        _contend(world, at.node, 0)
    if not packet.rest:
        hand_up(world, station.first_packet)


@inner
def _begin_ack(world: World, node: int) -> None:
    world.counts[world.clock.tick, MAC_ACKS] += 1
    channel.begin(world.air, node, world.clock.now_ns, world.powers[node])
    call(world, world.clock.now_ns + world.rules.ack_ns, DELIVERY, END_ACK, node, 0)


@inner
def _end_ack(world: World, node: int) -> None:
    asker, world.stations[node].answers = world.stations[node].answers, NONE
    world.clock.active_ns = world.clock.now_ns
    packet = world.packets[world.stations[asker].first_packet]
    _end_frame(world, packet, node, 1)
    _rest_if_free(world, node)
    at = world.air.receptions[world.hops[packet.hop].back]
    if not (at.cause or link_loss(world, packet, at.link, 1)):
        packet.turn += 1
        world.stations[asker].mac_timer += 1
        _next_fragment(world, asker)


@inner
def _no_ack(world: World, node: int) -> None:
    packet = world.packets[world.stations[node].first_packet]
    packet.turn, packet.failures = packet.turn + 1, packet.failures + 1
    if packet.failures < world.rules.attempts:
        _contend(world, node, 0)
    else:
        _next_packet(world, node, packet.cause)


# TSCH.

# The rows of `world.cells`.
_SLOTS, _OFFSETS, _RECEIVERS = range(3)


@inner
def _plan(world: World, node: int, from_ns: int) -> None:
    """Schedule a node's next cell, if it has anything to send.

    If it has no cell left, its packets are dropped.
    """
    station = world.stations[node]
    station.is_planned = False
    if station.first_packet == NONE:
        return
    slots = world.cells[_SLOTS, station.first_cell : station.stop_cell]
    start_ns, place = next_slot(world.slotframe, slots, from_ns)
    if start_ns < NEVER:
        station.is_planned = True
        call(world, start_ns, SLOT, CELL, node, station.first_cell + place)
        return
    world.clock.active_ns = world.clock.now_ns
    while station.first_packet != NONE:
        packet = world.packets[station.first_packet]
        _dequeue(world, station.first_packet, packet.cause if packet.failures else NO_CELL)


@inner
def _cell_begins(world: World, node: int, cell: int) -> None:
    station, clock, index = world.stations[node], world.clock, world.stations[node].first_packet
    while index != NONE and not _fits(world, world.packets[index], cell):
        index = world.packets[index].next
    if index == NONE:
        _plan(world, node, clock.now_ns + 1)
        return
    if not clock.senders:
        call(world, clock.now_ns + world.slotframe.slot_ns, DELIVERY, END_OF_SLOT, NONE, 0)
    world.senders[clock.senders] = node
    clock.senders += 1
    number = clock.first_slot + slot_number(world.slotframe, clock.now_ns)
    station.sending, station.cell = index, cell
    station.channel = (number + world.cells[_OFFSETS, cell]) % world.rules.channels
    station.heard_on = station.channel
    radio = world.air.radios[node]
    for reception in world.air.receptions[radio.first : radio.stop]:
        hearer = world.stations[reception.node]
        reception.cause = ASLEEP if hearer.is_off else NO_CAUSE
        if hearer.sounded_ns == clock.now_ns:
            hearer.crowded_ns = clock.now_ns
        hearer.sounded_ns = clock.now_ns
    packet = world.packets[index]
    cost = world.frame_costs[packet.size]
    station.frames += 1
    station.payload_bytes += packet.size
    station.sent_slots += 1
    station.sent_uc += cost.send_acknowledged if _is_acknowledged(world, packet) else cost.send
    clock.on_air_ns += cost.airtime_ns


@inner
def _fits(world: World, packet: Packet, cell: int) -> bool:
    to = world.cells[_RECEIVERS, cell]
    return to == NONE or (packet.hop != NONE and world.air.receptions[packet.first].node == to)


@inner
def _hearers(world: World, node: int) -> range:
    """The receptions of a node's frame in this slot. In a shared cell, all its neighbors listen."""
    station, radio = world.stations[node], world.air.radios[node]
    if world.cells[_RECEIVERS, station.cell] == NONE:
        return range(radio.first, radio.stop)
    return range(world.packets[station.sending].first, world.packets[station.sending].stop)


@inner
def _end_slot(world: World) -> None:
    """End a TSCH slot: settle all its frames, and then all their acknowledgments."""
    stations, senders = world.stations, world.senders[: world.clock.senders]
    world.clock.active_ns, world.clock.senders = world.clock.now_ns, 0
    for node in senders:
        _judge(world, node)
    # The senders fall silent, and those that answer are heard in their place.
    for node in senders:
        station, packet = stations[node], world.packets[stations[node].sending]
        station.heard_on, station.answered_by = NONE, NONE
        if station.has_arrived and _is_acknowledged(world, packet):
            station.answered_by = world.air.receptions[packet.first].node
            stations[station.answered_by].heard_on = station.channel
    for node in senders:
        _go_on(world, node)
    for node in senders:
        if stations[node].answered_by != NONE:
            stations[stations[node].answered_by].heard_on = NONE
        _plan(world, node, world.clock.now_ns)


@inner
def _judge(world: World, node: int) -> None:
    """Settle who got a node's frame."""
    station, packet = world.stations[node], world.packets[world.stations[node].sending]
    cost, bits = world.frame_costs[packet.size], 8 * (packet.size + world.rules.header_bytes)
    station.has_arrived, can_fail = True, world.rules.is_lossy or world.air.levels.has_path_loss
    for place in _hearers(world, node):
        at = world.air.receptions[place]
        hearer, cause = world.stations[at.node], at.cause
        if not cause and (can_fail or hearer.crowded_ns == hearer.sounded_ns):
            cause = _fate_in_slot(world, packet, node, place, bits, 0)
        is_meant = packet.first <= place < packet.stop
        answers = is_meant and _is_acknowledged(world, packet)
        if not cause:
            hearer.heard_slots += 1
            hearer.heard_uc += cost.answer if answers else cost.receive
        elif answers:
            packet.cause, station.has_arrived = cause, False
        elif is_meant and is_due(world, packet, at.link):
            drop(world, packet, at.link, cause)


@inner
def _fate_in_slot(
    world: World, packet: Packet, sender: int, place: int, bits: int, is_ack: int
) -> int:
    """Why a frame is lost at one receiver, given the others on its channel; or `NO_CAUSE`."""
    at, shared = world.air.receptions[place], world.stations[sender].heard_on
    signal, others, loudest = 1.0, 0.0, 1.0
    if world.air.levels.has_path_loss:
        signal, loudest = world.powers[at.node, sender], 0.0
        for other, power in enumerate(world.powers[at.node]):
            if world.stations[other].heard_on == shared and other != sender:
                others, loudest = others + power, max(loudest, power)
    else:
        for link in world.links[world.starts[at.node] : world.starts[at.node + 1]]:
            others += world.stations[link.sender].heard_on == shared and link.sender != sender
    chance, cause = channel.overlapped(world.air.levels, signal, others, loudest, bits)
    if chance < 1:
        captures = key(world, packet, FOR_CAPTURE, packet.failures, is_ack)
        if draw(captures, at.link) >= chance:
            return cause
    return link_loss(world, packet, at.link, is_ack)


@inner
def _go_on(world: World, node: int) -> None:
    """After a slot, move a sender on to its next fragment, another attempt, or its next packet."""
    station, packet = world.stations[node], world.packets[world.stations[node].sending]
    has_passed = station.has_arrived
    if has_passed and not packet.rest:
        hand_up(world, station.sending)
    if station.answered_by != NONE:
        world.counts[world.clock.tick, MAC_ACKS] += 1
        world.clock.on_air_ns += world.rules.ack_ns
        back = world.hops[packet.hop].back
        has_passed = not _fate_in_slot(world, packet, station.answered_by, back, 8 * ACK_BYTES, 1)
    packet.failures += not has_passed
    if not (_advance(packet) if has_passed else packet.failures < world.rules.attempts):
        _dequeue(world, station.sending, packet.cause)
