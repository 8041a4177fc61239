"""From the nodes' own reports and books to the outcome and the ledger of each inference."""

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from aggsim.agents.agent import Observations
from aggsim.agents.engines.outcome import Outcome
from aggsim.agents.engines.sockets.station import Report
from aggsim.agents.engines.verdict import outcome_of
from aggsim.agents.setup.deployment import Deployment
from aggsim.simulator.ledger import Ledger
from aggsim.simulator.sockets.books import Book
from aggsim.simulator.world import Ending

_LATE = (
    "Some messages or outputs were late, perhaps only because this machine was busy; compare with "
    "the agents, or lengthen the timers."
)
_LOST = (
    'Some messages were sent but never read, and count as dropped by "socket": a buffer was '
    "full, or they were under way at the end."
)


class Accounts:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._labels = deployment, deployment.network.topology.labels
        # The total, by node, as `Ending.load`.
        self.load = np.zeros((len(self._labels), 2), np.int64)
        self._crashes: list[str] = []
        self._ledgers: list[Ledger] = []
        self._overran = False
        self._down: set[int] = set()
        # By inference, while they can change: the ledger, and each node's latest book.
        self._open: dict[int, tuple[Ledger, dict[int, Book]]] = {}

    @property
    def notes(self) -> list[str]:
        shared = (
            f"Latency is measured, with {len(self._labels)} processes sharing this machine's cores."
        )
        late = any(ledger.late for ledger in self._ledgers) or self._overran
        lost = any(ledger.dropped["socket"] for ledger in self._ledgers)
        return [shared, *[_LATE] * late, *[_LOST] * lost, *self._crashes]

    def add(self, number: int, reports: Mapping[int, Report], counts: bool) -> Outcome:
        """A node that gives no report has crashed. The ledgers of earlier ticks are completed."""
        for node in sorted({*range(len(self._labels))} - self._down - reports.keys()):
            self._down.add(node)
            self._crashes.append(
                f"The process of node {self._labels[node]!r} ended in inference {number}, which "
                "counts as a crash. Of what it sent in that one, only what came is counted."
            )
        seen, load = Observations(), np.zeros_like(self.load)
        for node, report in reports.items():
            load[node] = report.load
            self._overran |= report.overran
            if report.decision is not None:
                seen.decide(node, report.decision)
            if report.register is not None:
                seen.registers[0, node] = report.register
        self.load += load * counts
        stuck = min(
            filter(None, (r.stuck for r in reports.values())), key=lambda s: s[:2], default=None
        )
        ending = Ending(
            self._ledger(number, reports),
            load,
            None,
            stuck,
            frozenset(self._down),
            any(report.cut_short for report in reports.values()),
            any(report.slow_readout for report in reports.values()),
        )
        return outcome_of(
            self._deployment, seen, ending, number if self._deployment.schedule.ticks else 0
        )

    def _ledger(self, number: int, reports: Mapping[int, Report]) -> Ledger:
        still_open = {number}.union(*(report.books for report in reports.values()))
        self._open = {n: self._open.get(n, (Ledger(), {})) for n in still_open}
        for inference, (ledger, books) in self._open.items():
            before = books.copy()
            books.update(
                {n: r.books[inference] for n, r in reports.items() if inference in r.books}
            )
            if books != before:
                vars(ledger).update(vars(_total(books, self._down)))
        self._ledgers.append(self._open[number][0])
        return self._ledgers[-1]


def _total(books: Mapping[int, Book], down: Collection[int]) -> Ledger:
    total, counters = Ledger(), Counter[str]()
    for node, book in books.items():
        for name in "messages", "frames", "payload_bytes", "header_bytes", "filled":
            setattr(total, name, getattr(total, name) + getattr(book.sent, name))
        total.delivered += book.came.delivered
        total.late += book.came.late
        total.dropped += book.sent.dropped + book.came.dropped
        total.in_flight += book.sent.messages - book.sent.delivered - book.sent.dropped.total()
        total.in_flight += book.heard.total() - book.came.delivered - book.came.dropped.total()
        counters.update(book.sent.counters)
        for receiver, handed in book.handed.items():
            heard = books[receiver].heard[node] if receiver in books else 0
            total.drop("crash" if receiver in down else "socket", max(0, handed - heard))
        for sender, heard in book.heard.items():
            # More than its sender lived to report.
            total.messages += max(0, heard - (books[sender].handed[node] if sender in books else 0))
    total.counters = dict(counters)
    total.check_balance()
    return total
