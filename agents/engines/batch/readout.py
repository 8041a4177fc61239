"""`Protocol.readout`, with `Deadline`'s retries, for many inferences at once."""

from itertools import pairwise

import numpy as np

from aggsim.agents.engines.batch.traffic import Traffic
from aggsim.simulator.base.arrays import Ints, Mask
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.clock import NEVER
from aggsim.simulator.wire.encoding import Wire
from aggsim.simulator.wire.tags import ack_tag


def read_out(traffic: Traffic, wire: Wire, ready_ns: Ints, width: int) -> tuple[Ints, Mask]:
    """When the sink decides (NEVER: it does not), and which origins [inferences, origins] it heard.

    `ready_ns` [inferences, nodes] is when each node begins its readout.
    """
    schedule, parameters = traffic.deployment.schedule, traffic.deployment.stack.parameters
    deadline_ns = NEVER
    if timeout_s := parameters.get("timeout"):
        hop_s = (parameters["retries"] + 1) * timeout_s
        deadline_ns = min(NEVER, to_ns(schedule.plan.readout_deadline(timeout_s, hop_s)))
    attempts = parameters.get("retries", 0) + 1
    read_ns = []
    for origin, stem in schedule.origins.items():
        tag = traffic.readout_tag(stem)
        size = len(wire.encode(tag, np.zeros(width), len(schedule.rounds)))
        ack_size = len(wire.encode(ack_tag(tag), None, 0))
        time_ns = ready_ns[:, origin]
        route = np.array(schedule.routes.path(origin))
        out_ns = traffic.delays_ns(route[:-1], route[1:], tag, attempts)
        # With one attempt nothing is acknowledged, and the way back need not exist.
        back_ns = (
            traffic.delays_ns(route[1:], route[:-1], ack_tag(tag), attempts)
            if attempts > 1
            else out_ns
        )
        for ends, *delays_ns in zip(pairwise(route.tolist()), out_ns, back_ns, strict=True):
            arrival_ns = _hop(traffic, ends, (size, ack_size), time_ns, *delays_ns)
            receiver = ends[1]
            # A relay reads its mail once it is ready, and until the deadline.
            time_ns = np.maximum(arrival_ns, ready_ns[:, receiver])
            given_up_ns = np.minimum(
                np.maximum(deadline_ns, ready_ns[:, receiver]), traffic.limit_ns
            )
            traffic.slow_readout |= (given_up_ns < time_ns) & (time_ns < NEVER)
            time_ns[time_ns > given_up_ns] = NEVER
        read_ns.append(time_ns)
    times_ns = np.column_stack(read_ns)
    given_up_ns = np.maximum(deadline_ns, ready_ns[:, schedule.routes.sinks[0]])
    decided_ns = np.minimum(times_ns.max(axis=1), given_up_ns)
    return np.where(decided_ns > traffic.limit_ns, NEVER, decided_ns), times_ns < NEVER


def _hop(
    traffic: Traffic,
    ends: tuple[int, int],
    sizes: tuple[int, int],
    start_ns: Ints,
    delays_ns: Ints,
    ack_delays_ns: Ints,
) -> Ints:
    """Count one hop that begins at `start_ns`, and return when its first copy arrives.

    `sizes` are those of the message and its acknowledgment. Delays are [inferences, attempts].
    """
    parameters, limit_ns = traffic.deployment.stack.parameters, traffic.horizon_ns
    attempts = delays_ns.shape[1]
    sent_ns = start_ns[:, None] + np.arange(attempts) * to_ns(parameters.get("timeout", 0))
    arrivals_ns = sent_ns + delays_ns
    sent = sent_ns <= limit_ns
    if attempts > 1:
        # The nth acknowledgment answers the nth copy to arrive, whichever attempt that was.
        for made in range(1, attempts + 1):
            so_far = sent & (np.arange(attempts) < made)
            copies_ns = np.sort(np.where(so_far, arrivals_ns, NEVER), axis=1)
            acked_ns = (copies_ns + ack_delays_ns).min(axis=1)
            sent[:, made:] &= sent_ns[:, made:] < acked_ns[:, None]
            if not sent[:, made:].any():
                break
        answered = copies_ns <= limit_ns
        traffic.add_messages(ends[1], answered, copies_ns + ack_delays_ns, sizes[1])
        traffic.counters["acks"] += answered.sum(axis=1)
        traffic.counters["retries"] += sent[:, 1:].sum(axis=1)
    traffic.add_messages(ends[0], sent, arrivals_ns, sizes[0])
    return np.where(sent, arrivals_ns, NEVER).min(axis=1)
