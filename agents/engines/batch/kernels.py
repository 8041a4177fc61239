"""The inner loops of the batch engine, compiled by Numba.

Arrays have the inference as their first axis. Links are in a wiring's order, so those into node
i are at `starts[i]` up to `starts[i + 1]`. Draws and delays are the simulator's own functions.
"""

import numpy as np
from numpy.typing import NDArray

from aggsim.simulator import clock
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.compiling import compiler
from aggsim.simulator.clock import NEVER
from aggsim.simulator.draws import mix, uniform
from aggsim.simulator.links import delay_ns

Keys = NDArray[np.uint64]

compiled = compiler(mix, uniform, delay_ns, clock)

# The columns of `counts`.
SENT, DELIVERED, LOST, IN_FLIGHT, LATE, FILLED = range(6)

# How many nodes are worked on at a time, so that their links stay in the processor's cache.
_BLOCK = 256


@compiled
def draw_delays(
    links: Keys,
    latency_ns: Ints,
    jitter_ns: int,
    loss: Floats,
    delay_key: np.uint64,
    loss_key: np.uint64,
    delays_ns: Ints,
) -> None:
    """Fill `delays_ns` with one inference's delay on each link, or NEVER for a lost message."""
    for e in range(len(links)):
        multiple = uniform(delay_key, links[e]) if jitter_ns else 0.0
        delays_ns[e] = delay_ns(latency_ns[e], jitter_ns, multiple)
    if loss.any():
        for e in range(len(links)):
            delays_ns[e] = NEVER if uniform(loss_key, links[e]) < loss[e] else delays_ns[e]


@compiled
def time_round(
    starts: Ints,
    senders: Keys,
    links: Keys,
    latency_ns: Ints,
    jitter_ns: int,
    loss: Floats,
    delay_keys: Keys,
    loss_keys: Keys,
    begin_ns: Ints,
    deadline_ns: int,
    limit_ns: int,
    horizon_ns: int,
    on_links: Ints,
) -> tuple[Ints, Mask, Ints]:
    """When each node ends a round that it begins at `begin_ns` (NEVER: it does not get there).

    Also returns which messages came in time, and the counts. Nodes stop at `limit_ns`, and
    messages at `horizon_ns`. Losses are added to the second column of `on_links`, if it has rows.
    """
    end_ns = np.empty_like(begin_ns)
    arrived = np.ones((len(begin_ns), len(links)), np.bool_)
    counts = np.zeros((len(begin_ns), 6), np.int64)
    bounds = np.append(starts[:-1:_BLOCK], len(links))
    # Not rows of one array: Numba would not know those to be contiguous, and run at half speed.
    sent_ns = np.empty(np.diff(bounds).max(), np.int64)
    delays_ns = np.empty_like(sent_ns)
    if not loss.any():  # so that `draw_delays` does not scan it for each inference
        loss = loss[:0]
    for b in range(len(begin_ns)):
        begin = begin_ns[b]
        unsent = delivered = lost = in_flight = late = filled = 0
        for number, first in enumerate(bounds[:-1]):
            block, keys = slice(first, bounds[number + 1]), (delay_keys[b], loss_keys[b])
            draw_delays(links[block], latency_ns[block], jitter_ns, loss[block], *keys, delays_ns)
            came, near = arrived[b, block], senders[block]
            # In a loop of its own, the reads from all over a large graph overlap.
            for e in range(np.uint64(len(near))):
                sent_ns[e] = begin[near[e]]
            for node in range(number * _BLOCK, min((number + 1) * _BLOCK, len(begin))):
                into = range(np.uint64(starts[node] - first), np.uint64(starts[node + 1] - first))
                last = begin[node]
                for e in into:
                    last = max(last, sent_ns[e] + delays_ns[e])
                end = min(last, max(deadline_ns, begin[node]))
                end_ns[b, node] = end if end <= limit_ns else NEVER
                if last <= min(end, limit_ns):
                    delivered += starts[node + 1] - starts[node]
                    continue
                for e in into:
                    arrival = sent_ns[e] + delays_ns[e]
                    sent = sent_ns[e] < NEVER
                    in_time = arrival <= min(end, limit_ns)
                    came[e] = in_time
                    unsent += not sent
                    delivered += arrival <= horizon_ns
                    is_lost = sent & (delays_ns[e] == NEVER)
                    lost += is_lost
                    if len(on_links):
                        on_links[links[np.uint64(first) + e], 1] += is_lost
                    in_flight += (horizon_ns < arrival) & (arrival < NEVER)
                    late += (not in_time) & (arrival <= horizon_ns)
                    filled += (not in_time) & (end <= limit_ns)
        counts[b] = len(links) - unsent, delivered, lost, in_flight, late, filled
    return end_ns, arrived, counts


@compiled
def survive(links: Keys, loss: Floats, factors: Floats, keys: Keys) -> Mask:
    """Which messages get through, where inference b loses `factors[b] * loss` on each link."""
    arrived = np.empty((len(keys), len(links)), np.bool_)
    for b in range(len(keys)):
        key, factor, row = keys[b], factors[b], arrived[b]
        for e in range(len(links)):
            row[e] = uniform(key, links[e]) >= factor * loss[e]
    return arrived


@compiled
def weigh(
    starts: Ints,
    senders: Keys,
    links: Keys,
    weights: Floats,
    values: Floats,
    arrived: Mask,
    held: Floats,
) -> tuple[Floats, Floats, Ints]:
    """Each node's weighted sum of the `values` [inferences, nodes, width] that arrived.

    Also returns the weight and the number of its messages that arrived. `held` is empty, or has
    the last value on every link of the topology, which then stands in for a missing one.
    """
    inferences, nodes, width = values.shape
    sums = np.zeros_like(values)
    received = np.empty((inferences, nodes))
    heard = np.empty((inferences, nodes), np.int64)
    for b in range(inferences):
        came, sent, total = arrived[b], values[b], sums[b]
        firsts = sent[:, 0].copy()
        # Between stages most nodes hold only zero padding. An overflow must not be multiplied
        # by a zero share, where it would spread to nodes that never received it.
        matters = (sent != 0).sum(axis=1) > 0
        simple = width == 1 and not held.size and np.isfinite(firsts).all()
        for node in range(nodes):
            into = range(np.uint64(starts[node]), np.uint64(starts[node + 1]))
            weight, first, count = 0.0, 0.0, 0
            for e in into:  # without branches, which random losses would defeat
                share = weights[e] * came[e]
                weight += share
                count += came[e]
                first += share * firsts[senders[e]]
            received[b, node], heard[b, node] = weight, count
            if simple:
                total[node, 0] = first
            elif held.size:
                for e in into:
                    for f in range(np.uint64(width)):
                        if came[e]:
                            held[b, links[e], f] = sent[senders[e], f]
                        total[node, f] += weights[e] * held[b, links[e], f]
            else:
                row = total[node]
                for e in into:
                    sender, share = senders[e], weights[e]
                    if matters[sender] and came[e]:
                        for f in range(np.uint64(width)):
                            row[f] += share * sent[sender, f]
    return sums, received, heard
