"""A built-in protocol's timers, worked out from the medium, the graph and the messages' sizes."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from aggsim.agents.setup.backlog import ACK_BYTES, Backlog
from aggsim.agents.setup.schedule import Schedule
from aggsim.protocols.reliable import Reliable
from aggsim.protocols.settings import Stack
from aggsim.simulator.network import Network

# Sends are spread so that this share of the frames collide. A readout's hops are acknowledged and
# repeated, so where there is no round more of them may.
_COLLIDING, _COLLIDING_IN_A_READOUT = 0.02, 0.08
# A period that is too short halves the timers to these shares, and then cuts the timeout so often.
_SHARES, _CUTS = [*(2.0**-halvings for halvings in range(7)), 0.0], 50


class Timers:
    """`given` has the timers that the user has set, which the others make room for."""

    def __init__(
        self, network: Network, stack: Stack, schedule: Schedule, given: Mapping[str, Any]
    ) -> None:
        self._network, self._stack, self._schedule, self._given = network, stack, schedule, given
        self._medium, self._backlog = network.settings, Backlog(network, stack, schedule)
        self._messages = stack.instance().messages_per_round or 1
        self._is_reliable = stack.protocol is Reliable
        widths = [phase.width for phase in schedule.phases if phase.rounds]
        self._size = self._backlog.round_size(max(widths)) if widths else ACK_BYTES

    def choices(self, least_timeout_s: float) -> Iterator[dict[str, Any]]:
        """By their keys in `[protocol]`: the best ones, and then ever shorter ones."""
        for share, retries, retry_share in self._concessions():
            timers = self._timers(share, retries, retry_share, share * least_timeout_s)
            yield timers
        # The network is slower than the period, and some messages will have to come late.
        for cuts in range(1, _CUTS):
            timeout_s = _rounded_up(timers["timeout"] * 0.8**cuts)
            yield timers | {key: timeout_s for key in ("timeout", "retry_after") if key in timers}

    def _concessions(self) -> list[tuple[float, int, float]]:
        """Shares of the spread and of the retry timer, with the number of retries between them."""
        most = self._stack.parameters.get("retries", 0)
        # Retries that come too soon only add traffic, so their timer is the last to give way.
        if self._given.get("retries") or self._stack.options.readout_retries:
            return [(share, most, min(1.0, 16 * share)) for share in _SHARES]
        fewer = [(share, max(1, int(most * share)), 1.0) for share in _SHARES[:4] if most]
        # With no retry, the spread alone keeps frames from colliding.
        hasty = [(1.0, 0, share) for share in _SHARES if self._stack.readout_retries is not None]
        return fewer + hasty + [(share, 0, 0.0) for share in _SHARES]

    def _timers(
        self, spread_share: float, retries: int, retry_share: float, least_s: float
    ) -> dict[str, Any]:
        round_s = self._round_s
        spread_s = _rounded_up(spread_share * self._spread_s)
        if (timeout_s := self._given.get("timeout")) is not None:
            # A frame and its acknowledgment each wait, within a timeout that must stay.
            room_s = max(0.0, timeout_s - round_s) / (2 if self._is_reliable else 1)
            spread_s = min(spread_s, round(0.9 * room_s, 6))
        spread_s = self._given.get("spread", spread_s)
        round_s = self._medium.whole_slots(_rounded_up(max(round_s + spread_s, least_s, 1e-6), 3))
        retry_s = max(round_s, _rounded_up(retry_share * self._round_trip_s(spread_s)))
        timers = {"spread": spread_s, "retries": retries, "timeout": round_s}
        if self._stack.readout_retries is not None:
            # Where nothing queues, one timer serves for both, as the batch engine needs.
            shares_one = self._is_reliable or not self._medium.has_queues(self._network)
            timers["timeout" if shares_one else "retry_after"] = retry_s
        return timers

    @cached_property
    def _round_s(self) -> float:
        """From when all nodes send until the last message of theirs has come.

        A hop of the readout gets as long as a round, unless the medium sets its deadlines.
        """
        sending_s = self._medium.round_s(self._network, self._size, self._messages)
        has_own_deadlines = self._medium.plans_readout or self._stack.readout_retries is not None
        if not (has_own_deadlines or self._schedule.merges):
            size = max((max(hop.up) for hop in self._backlog.hops.values()), default=0)
            sending_s = max(sending_s, self._medium.round_s(self._network, size, 1))
        return self._medium.whole_slots(sending_s) + self._medium.whole_slots(self._delay_s)

    @property
    def _delay_s(self) -> float:
        return _rounded_up(self._network.links.longest_delay_s)

    @cached_property
    def _spread_s(self) -> float:
        if self._schedule.rounds:
            answers = self._is_reliable * self._network.degree
            sizes = [self._size] * self._messages + [ACK_BYTES] * math.ceil(answers)
            share = _COLLIDING_IN_A_READOUT if self._is_reliable else _COLLIDING
            return self._medium.spread_s(self._network, sizes, share)
        sizes = self._backlog.typical_hop()
        return self._medium.spread_s(self._network, sizes, _COLLIDING_IN_A_READOUT)

    def _round_trip_s(self, spread_s: float) -> float:
        """The longest that a message and its acknowledgment take, each behind a full queue."""
        turn_s = self._backlog.turn_s
        queue_s = max(map(max, self._backlog.queues_s)) + turn_s(ACK_BYTES)
        if self._schedule.rounds:
            # A neighbor can be one round ahead, so a queue holds the messages of two.
            answers = self._is_reliable * self._medium.sharing(self._network)
            queue_s += 2 * (self._messages * turn_s(self._size) + answers * turn_s(ACK_BYTES))
        return 2 * (queue_s + spread_s + self._delay_s)


def _rounded_up(time_s: float, digits: int = 2) -> float:
    """To a few digits, as a person would write it."""
    if time_s <= 0:
        return 0.0
    unit = 10.0 ** (math.floor(math.log10(time_s)) + 1 - digits)
    return round(math.ceil(time_s / unit - 1e-9) * unit, 9)
