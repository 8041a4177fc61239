"""The nodes of the compiled world: `sync` and `deadline`, with the readout, its retries and sleep.

Each node takes the same steps in turn: rounds, computing, the readout and the return. In all but
computing it sends, and then waits until nothing is lacking or its deadline has come.
"""

from bisect import bisect_left
from typing import Any

import numpy as np
from numba import int64, uint64
from numba.core.types import UniTuple
from numba.extending import overload, register_jitable
from numba.typed import Dict
from simpy.events import URGENT

from aggsim.agents.engines.batch.radio import bus, macs
from aggsim.agents.engines.batch.radio import world as tables
from aggsim.agents.engines.batch.radio.bus import (
    FOR_SPREAD,
    call,
    draw,
    has_room,
    is_due,
    key,
    let_go,
    new_packet,
    next_event,
    note_use,
)
from aggsim.agents.engines.batch.radio.world import (
    ACKS,
    ARRIVE,
    BEGIN_ERRAND,
    BOOT,
    COMPUTE,
    CUT_OFF,
    DELIVERED,
    FILLED,
    LATE,
    MESSAGES,
    NONE,
    READOUT,
    RELEASE,
    REST,
    RESUME,
    RETRIES,
    RETRY,
    RETURN,
    ROUND,
    SET_REST,
    Packet,
    World,
)
from aggsim.simulator import clock as priorities
from aggsim.simulator.base import records
from aggsim.simulator.base.compiling import by_reference, compiler, inner
from aggsim.simulator.clock import NEVER, SLOT, TIMEOUT, WAKE
from aggsim.simulator.draws import mix, uniform
from aggsim.simulator.links import delay_ns
from aggsim.simulator.media.radio import channel, path_loss, settings
from aggsim.simulator.media.radio.tdma import own_slot_ns
from aggsim.simulator.media.timetable import next_slot, slot_from, slot_number

compiled = compiler(
    *(mix, uniform, delay_ns, own_slot_ns, next_slot, slot_from, slot_number),
    *(tables, bus, macs, channel, path_loss, settings, priorities, records),
)


@overload(bisect_left, strict=False)
def _bisect_left(values: Any, value: Any) -> Any:
    return lambda values, value: np.searchsorted(values, value)


_OCCASION, _USE, _ERRAND = UniTuple(int64, 9), UniTuple(int64, 3), UniTuple(int64, 2)


@compiled
def new_dicts() -> tuple[Any, Any, Any]:
    """The world's `digests`, `uses` and `acknowledged`."""
    return Dict.empty(_OCCASION, uint64), Dict.empty(_USE, int64), Dict.empty(_ERRAND, int64)


@compiled
def run(world: World, begins_tick: bool, until_ns: int) -> bool:
    """Run every event up to a time. Returns False if it has paused because its tables are full."""
    if begins_tick:
        world.uses.clear()
        if world.clock.tick:  # the last tick's tags do not come again
            world.digests.clear()
        else:
            world.acknowledged.clear()
    return _run(by_reference(world), begins_tick, until_ns)


@inner
def _begin_tick(world: World) -> None:
    clock = world.clock
    clock.now_ns = clock.start_ns
    for node in range(len(world.stations)):
        call(world, clock.now_ns, URGENT, BOOT, node, 0)
    if clock.named_tick != NONE:
        call(world, clock.limit_ns, SLOT + 1, CUT_OFF, NONE, 0)


@inner
def _run(world: World, begins_tick: bool, until_ns: int) -> bool:
    clock = world.clock
    if begins_tick:
        _begin_tick(world)
    while clock.landings or (clock.events and world.events[0].time_ns <= until_ns):
        if not has_room(world):
            return False
        if clock.landings:
            _land(world)
            continue
        kind, node, subject = next_event(world)
        if kind > ARRIVE:
            macs.handle(world, kind, node, subject)
        elif kind == ARRIVE:
            world.landings[0].packet, world.landings[0].reception = subject, node
            clock.landings = 1
        else:
            _handle(world, kind, node, subject)
    clock.under_way = _under_way(world)
    return True


@inner
def _under_way(world: World) -> int:
    """How many messages are neither delivered nor dropped. The ledgers are checked against it."""
    count = 0
    for event in world.events[: world.clock.events]:
        count += event.kind == ARRIVE
    for packet in world.packets:
        for reception in world.air.receptions[packet.first : packet.stop if packet.holds else 0]:
            count += is_due(world, packet, reception.link)
    return count


@inner
def _handle(world: World, kind: int, node: int, subject: int) -> None:
    if kind == RELEASE:
        macs.transmit(world, subject)
    elif kind == BOOT or (kind == RESUME and subject == world.stations[node].timer):
        if kind == BOOT:
            _boot(world, node)
        _go_on(world, node)
    elif kind == SET_REST:
        call(world, world.clock.now_ns + world.rules.rest_ns, WAKE, REST, node, 0)
    elif kind == REST:
        macs.switch(world, node, True)
    elif kind in (BEGIN_ERRAND, RETRY):
        _insist(world, subject, kind == RETRY)
    elif kind == CUT_OFF:
        for each in range(len(world.stations)):
            if world.stations[each].is_running:
                _stop(world, each)


@inner
def _boot(world: World, node: int) -> None:
    station = world.stations[node]
    station.step, station.is_running = NONE, True
    station.first_mail, station.values = NONE, 0
    macs.switch(world, node, False)
    if world.rules.rest_ns < NEVER:
        call(world, world.clock.now_ns, URGENT, SET_REST, node, 0)


@inner
def _go_on(world: World, node: int) -> None:
    """End a node's step, and take its next ones until it has to wait."""
    station = world.stations[node]
    while True:
        if station.step != NONE:
            _end_step(world, node)
        station.step += 1
        if station.step == len(world.steps):
            world.clock.active_ns = world.clock.now_ns
            _stop(world, node)
            return
        if _begin_step(world, node):
            return


@inner
def _begin_step(world: World, node: int) -> bool:
    """Begin a node's current step. Returns whether the node has to wait."""
    station = world.stations[node]
    kind, turn = world.steps[station.step].kind, world.turns[station.step, node]
    if kind == COMPUTE:
        if turn.due_ns != NONE:
            _set_timer(world, node, world.clock.now_ns + turn.due_ns, WAKE)
        return turn.due_ns != NONE
    if kind == ROUND:
        _broadcast(world, node)
    elif kind == READOUT:
        if station.hop != NONE and not world.rules.merges:
            _forward(world, station.hop)
        while station.first_mail != NONE:
            _read(world, node, station.first_mail)
            station.first_mail = world.hops[station.first_mail].next_mail
    if turn.lacking:
        _wait(world, node)
    return turn.lacking > 0


@inner
def _end_step(world: World, node: int) -> None:
    station = world.stations[node]
    kind, turn = world.steps[station.step].kind, world.turns[station.step, node]
    turn.ended_ns, station.has_timer = world.clock.now_ns, False
    station.timer += 1
    if kind == ROUND:
        world.counts[world.clock.tick, FILLED] += turn.lacking
    elif kind == READOUT and world.rules.merges and station.hop != NONE:
        world.hops[station.hop].values += station.values
        _forward(world, station.hop)
    elif kind == RETURN:
        for hop in range(station.first_return, station.stop_return):
            _forward(world, hop)


@inner
def _wait(world: World, node: int) -> None:
    """Set a node's timer to its step's deadline, if the step has one."""
    due_ns, clock = world.turns[world.stations[node].step, node].due_ns, world.clock
    if due_ns < NEVER:
        _set_timer(world, node, max(clock.now_ns, clock.start_ns + due_ns), TIMEOUT)


@inner
def _set_timer(world: World, node: int, time_ns: int, priority: int) -> None:
    station = world.stations[node]
    station.timer, station.has_timer = station.timer + 1, True
    call(world, time_ns, priority, RESUME, node, station.timer)


@inner
def _stop(world: World, node: int) -> None:
    """Stop a node that is done or is cut off."""
    station = world.stations[node]
    station.is_running = station.has_timer = False
    station.timer += 1
    _sleep_if_done(world, node)


@inner
def _sleep_if_done(world: World, node: int) -> None:
    station = world.stations[node]
    if world.rules.sleeps and not (station.is_running or station.errands):
        macs.switch(world, node, True)


# Sending.


@inner
def _broadcast(world: World, node: int) -> None:
    index, step = new_packet(world), world.stations[node].step
    packet, radio = world.packets[index], world.air.radios[node]
    packet.sender, packet.step, packet.hop, packet.size = node, step, NONE, world.steps[step].size
    packet.first, packet.stop = radio.first, radio.stop
    packet.round, packet.named_tick = world.steps[step].round, NONE
    packet.number = world.clock.first_round + packet.round
    _send(world, index)


@inner
def _new_hop(world: World, hop: int, named_tick: int, tick_bytes: int) -> int:
    index, way = new_packet(world), world.hops[hop]
    packet = world.packets[index]
    packet.sender, packet.step, packet.hop, packet.number = way.sender, way.step, hop, way.origin
    packet.first, packet.stop = way.reception, way.reception + 1
    packet.named_tick, packet.tick_bytes = named_tick, tick_bytes
    packet.size = way.size + tick_bytes
    if way.whole:
        packet.size += world.value_bytes[way.values] + way.mask_bytes * (way.values < way.whole)
    return index


@inner
def _forward(world: World, hop: int) -> None:
    """Send a hop. If the protocol acknowledges hops, start an errand that repeats it."""
    index = _new_hop(world, hop, world.clock.named_tick, world.clock.tick_bytes)
    errand = NONE
    if world.rules.retries != NONE:
        errand = new_packet(world)
        world.packets[errand] = world.packets[index]
        copy = world.packets[errand]
        copy.holds, copy.failures, copy.is_open = 1, 0, False
    _send(world, index)
    if errand != NONE:
        world.stations[world.hops[hop].sender].errands += 1
        call(world, world.clock.now_ns, URGENT, BEGIN_ERRAND, NONE, errand)


@inner
def _insist(world: World, index: int, has_waited: bool) -> None:
    """Take one turn of an errand: send its hop again, unless that has been acknowledged.

    An errand is a copy of a hop's packet, whose `failures` count the repeats.
    """
    errand, rules = world.packets[index], world.rules
    name = errand.hop, errand.named_tick
    is_done = _expect(world.acknowledged, name)
    if has_waited and not is_done:
        copy = new_packet(world)
        world.packets[copy] = errand
        _send(world, copy)
        world.counts[world.clock.tick, RETRIES] += 1
        errand.failures += 1
    if not is_done and errand.failures < rules.retries:
        call(world, world.clock.now_ns + rules.retry_ns, WAKE, RETRY, NONE, index)
        return
    _forget(world.acknowledged, name)
    world.stations[errand.sender].errands -= 1
    _sleep_if_done(world, errand.sender)
    let_go(world, index)


# A dict needs reference counting, so these cannot be `inner` functions.


@register_jitable(_nrt=True)
def _expect(errands: Any, name: Any) -> bool:
    """Watch for an errand's acknowledgment from now on. Returns whether it has come."""
    return errands.setdefault(name, 0) > 0


@register_jitable(_nrt=True)
def _acknowledge(errands: Any, name: Any) -> None:
    if name in errands:
        errands[name] = 1


@register_jitable(_nrt=True)
def _forget(errands: Any, name: Any) -> None:
    del errands[name]


@inner
def _send(world: World, index: int) -> None:
    """Count a packet's messages, and have the MAC take it after its random wait."""
    packet, clock, messages = world.packets[index], world.clock, 0
    clock.rank += 1
    packet.tick, packet.serial, packet.holds, packet.is_open = clock.tick, clock.rank, 1, True
    packet.fragment = packet.failures = packet.turn = packet.nth = 0
    for reception in world.air.receptions[packet.first : packet.stop]:
        if is_due(world, packet, reception.link):
            world.links[reception.link].sent += 1
            messages += 1
    world.counts[clock.tick, MESSAGES] += messages
    if not messages:
        let_go(world, index)
    elif world.rules.spread_ns:
        note_use(world, packet, True)
        share = draw(key(world, packet, FOR_SPREAD, 0, 0), packet.sender)
        wait_ns = int(share * world.rules.spread_ns)
        call(world, clock.now_ns + wait_ns, WAKE, RELEASE, NONE, index)
    else:
        macs.transmit(world, index)


# Receiving.


@inner
def _land(world: World) -> None:
    """Deliver the present event's messages. A node goes on as soon as it has all."""
    clock, receptions = world.clock, world.air.receptions
    clock.active_ns = clock.now_ns
    while clock.landed < clock.landings:
        if not has_room(world):
            return
        landing = world.landings[clock.landed]
        clock.landed += 1
        packet, at = world.packets[landing.packet], receptions[landing.reception]
        world.counts[packet.tick, DELIVERED] += 1
        station, turn = world.stations[at.node], world.turns[packet.step, at.node]
        if packet.hop != NONE:
            is_waiting = _hear_hop(world, packet, at.node)
            if is_waiting and turn.lacking:
                _wait(world, at.node)  # each `recv` has a timer of its own
            elif is_waiting:
                _go_on(world, at.node)
        elif packet.tick == clock.tick and station.is_running and turn.ended_ns == NEVER:
            world.arrived[packet.round, at.link] = True
            turn.lacking -= 1
            if not turn.lacking and station.step == packet.step:
                _go_on(world, at.node)
        elif packet.tick < clock.tick or min(turn.ended_ns, clock.limit_ns) < clock.now_ns:
            world.counts[packet.tick, LATE] += 1
        let_go(world, landing.packet)
    clock.landed = clock.landings = 0


@inner
def _hear_hop(world: World, packet: Packet, node: int) -> bool:
    """Handle a hop's arrival. Returns whether the node is waiting in the hop's step.

    If so, it reads the hop at once. One that comes too early waits in its mail. One that comes too
    late is only noted, so that a run can tell a slow readout from a lossy one. A copy that comes
    again is acknowledged again, but not read.
    """
    way, station, clock = world.hops[packet.hop], world.stations[node], world.clock
    if way.is_ack:
        _acknowledge(world.acknowledged, (way.answer, packet.named_tick))
        return False
    if world.rules.retries != NONE:
        _send(world, _new_hop(world, way.answer, packet.named_tick, packet.tick_bytes))
        world.counts[clock.tick, ACKS] += 1
    is_readout = world.steps[way.step].kind == READOUT
    if packet.named_tick != clock.named_tick:
        clock.unread_ns = clock.now_ns if is_readout else clock.unread_ns
        return False
    is_first, way.has_come = not way.has_come, True
    is_waiting = station.is_running and station.step == way.step
    if is_first and (is_waiting or not is_readout):
        _read(world, node, packet.hop)
    elif is_readout and not is_waiting:
        way.unread_ns = clock.now_ns
        if is_first:
            _put_in_mail(world, node, packet.hop)
    return is_waiting


@inner
def _put_in_mail(world: World, node: int, hop: int) -> None:
    station = world.stations[node]
    if station.first_mail == NONE:
        station.first_mail = hop
    else:
        world.hops[station.last_mail].next_mail = hop
    station.last_mail = hop


@inner
def _read(world: World, node: int, hop: int) -> None:
    """Take in a hop's values at a node, and pass them on if they have further to go."""
    way = world.hops[hop]
    way.is_read, way.unread_ns = True, -NEVER
    world.turns[way.step, node].lacking -= 1
    world.stations[node].values += way.values
    if way.onward != NONE:
        _forward(world, way.onward)


@compiled
def break_off(world: World, end_ns: int) -> None:
    """End the frames that are still on the air."""
    for node, radio in enumerate(world.air.radios):
        if radio.is_sending:
            channel.end(world.air, node, end_ns, world.powers[node])
