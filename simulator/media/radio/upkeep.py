"""The traffic that keeps a network formed and its clocks in step, counted in closed form.

None of it is simulated, so it takes charge, and never delays or destroys a message. Each node has
its time from its parent in a tree, and sends it a keep-alive after too long a silence.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.media.demand import TimeTree
from aggsim.simulator.media.radio.chips import Slots

# Two clocks that drift by 40 ppm each are half a guard time apart after 13.75 s. So a node that
# sleeps is put back in step this often, as in Contiki-NG.
_LONGEST_SLEEP_S = 12.5
# The payload of a beacon or a route report. A keep-alive has none.
_PAYLOAD_BYTES = 35
# A unicast is repeated until it is acknowledged, but sent no more often than this.
_MOST_ATTEMPTS = 8

# From a frame's payload in bytes to the charges of its slots.
Charges = Callable[[int], Slots]


class Stack(NamedTuple):
    """What a TSCH stack does at every node, whatever the application sends."""

    # The share of slots that are standing cells to listen in, and more for each child.
    cells: float
    cells_for_a_child: float
    # Beacons and routing broadcasts that a node sends, and hears, in a second.
    sent: float
    heard: float
    # The route reports that it makes in a second, which are relayed up to the root.
    reports: float
    # After this long without word from its parent, it sends a keep-alive.
    silence_s: float


STACKS = {
    # A slotframe of 101 slots, with a shared cell, an autonomous one, and one for each child.
    "msf": Stack(2 / 101, 1 / 101, sent=0.1, heard=0.2, reports=1 / 60, silence_s=10),
    # Slotframes of 397, 31 and 17 slots, less the cells that fall together.
    "orchestra": Stack(0.0915, 0, sent=1 / 14, heard=1 / 14, reports=0, silence_s=60),
}


class _Uplinks:
    """The link from each node to its parent. `there` and `back` are its chances to deliver."""

    def __init__(self, tree: TimeTree) -> None:
        self._tree, self.has_parent = tree, tree.parents >= 0
        self.attempts = 1 / np.maximum(tree.there * tree.back, 1 / _MOST_ATTEMPTS)

    def at_parents(self, by_child: Floats | float) -> Floats:
        """For each node, the sum over its children."""
        weights = (by_child * self.has_parent)[self.has_parent]
        sums = np.bincount(self._tree.parents[self.has_parent], weights, len(self.has_parent))
        return sums.astype(float)

    def branches(self) -> Floats:
        """For each node, how many nodes' reports it sends: its own, and its descendants'."""
        sizes, parents = self.has_parent.astype(float), self._tree.parents
        for node in np.argsort(-self._tree.depths).tolist():
            if parents[node] >= 0:
                sizes[parents[node]] += sizes[node]
        return sizes * self.has_parent

    def unicasts(self, counts: Floats) -> tuple[Floats, Floats]:
        """If each sends its parent so many: the frames that each sends, and those it answers."""
        frames = counts * self.attempts * self.has_parent
        return frames, self.at_parents(frames * self._tree.there)


class StackUpkeep:
    """Under TSCH: a steady current at each node, from standing cells and the stack's own frames."""

    def __init__(self, stack: Stack, tree: TimeTree, charges: Charges, slot_s: float) -> None:
        uplinks, full, bare = _Uplinks(tree), charges(_PAYLOAD_BYTES), charges(0)
        children = uplinks.at_parents(1.0)
        heard = stack.heard * (uplinks.has_parent | (children > 0))
        reports = stack.reports * uplinks.branches()
        # Word from its parent comes at random, at this rate. A tick's messages count once.
        word = stack.sent * tree.back + reports + tree.in_touch / tree.period_s
        word = np.maximum(word, 1e-9)
        keep_alives = word * np.exp(-word * stack.silence_s) / -np.expm1(-word * stack.silence_s)
        reports_sent, reports_answered = uplinks.unicasts(reports)
        keep_alives_sent, keep_alives_answered = uplinks.unicasts(keep_alives)
        cells = (stack.cells + stack.cells_for_a_child * children) / slot_s
        used = stack.sent + heard + reports_answered + keep_alives_answered
        self._currents_ua = (
            bare.listen * np.maximum(cells - used, 0)
            + (full.send * stack.sent + full.receive * heard)
            + (full.send_acknowledged * reports_sent + full.answer * reports_answered)
            + (bare.send_acknowledged * keep_alives_sent + bare.answer * keep_alives_answered)
        )

    def charges_uc(self, up_ns: Ints, asleep_ns: Ints, naps: Ints) -> Floats:
        return self._currents_ua * up_ns / 1e9


class SleepUpkeep:
    """Under CSMA and TDMA: a node that sleeps wakes early, and in a long sleep for keep-alives."""

    def __init__(self, tree: TimeTree, charges: Charges) -> None:
        self._tree, self._uplinks, self._bare = tree, _Uplinks(tree), charges(0)

    def charges_uc(self, up_ns: Ints, asleep_ns: Ints, naps: Ints) -> Floats:
        """A node that stays awake pays nothing here, as its listening is counted already."""
        uplinks, bare = self._uplinks, self._bare
        sleeps = np.maximum(naps, 1)  # one may have begun in an earlier tick
        keep_alives = sleeps * np.floor(asleep_ns / 1e9 / sleeps / _LONGEST_SLEEP_S)
        sent, answered = uplinks.unicasts(keep_alives)
        in_vain = uplinks.at_parents(sent) - answered
        as_parent = (bare.answer * answered + bare.listen * in_vain) * (asleep_ns > 0)
        early = naps * bare.listen / 2
        return early + bare.send_acknowledged * sent + as_parent
