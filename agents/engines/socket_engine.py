"""The sockets engine: a process for each node, on loopback.

The launcher hands out readings, names the moment at which each inference begins, and ends it once
the network is quiet. So a stream with a period of minutes need not take minutes a tick.
"""

import copy
import mmap
import socket
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import Any, Self

import numpy as np

from aggsim.agents.engines.outcome import Outcome, outcome_of
from aggsim.agents.engines.processes import Processes
from aggsim.agents.engines.station import Report, Station
from aggsim.agents.fabric import Runnable
from aggsim.agents.observations import Observations
from aggsim.agents.samples import Samples, link_signals_at
from aggsim.agents.setup.briefing import Briefing, Part, parts
from aggsim.agents.setup.deployment import Deployment
from aggsim.protocols.deadline import Deadline
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.ledger import Ledger
from aggsim.simulator.network import Network
from aggsim.simulator.sockets.bus import Book
from aggsim.simulator.sockets.post import KEY_BYTES, Post, Seals, bound_socket, link_keys
from aggsim.simulator.world import Ending

# Once every node has been idle for this long, a datagram that has not come counts as lost.
_PATIENCE_S = 2.0


class Quiet:
    """Shared counters from which the launcher sees that all nodes have fallen quiet."""

    def __init__(self, nodes: int) -> None:
        shape = nodes, 2 * nodes + 1
        self._table = np.frombuffer(mmap.mmap(-1, 4 * shape[0] * shape[1]), np.int32).reshape(shape)
        self._idle_in, self._handed, self._heard = np.split(self._table, [1, nodes + 1], axis=1)
        self._idle_in[:] = -1
        self._before, self._since_s = self._table.copy(), 0.0

    def tell(self, node: int, inference: int, book: Book | None) -> None:
        """Publish a node's message counts if it is idle. `book` is None while it is busy."""
        self._idle_in[node] = -1
        if book is not None:
            for row, counts in (self._handed[node], book.handed), (self._heard[node], book.heard):
                row[:] = 0
                row[[*counts]] = [*counts.values()]
            self._idle_in[node] = inference

    def holds(self, inference: int, nodes: Collection[int]) -> bool:
        """Whether these nodes are all idle, with no datagram still expected between them.

        It takes two calls that see the same counters, as nodes may write while the launcher reads.
        """
        among = np.ix_([*nodes], [*nodes])
        is_idle = (self._idle_in[[*nodes]] == inference).all()
        has_all = np.array_equal(self._handed[among], self._heard[among].T)
        if not np.array_equal(self._table, self._before):
            self._before, self._since_s = self._table.copy(), time.monotonic()
            return False
        return bool(is_idle and (has_all or time.monotonic() > self._since_s + _PATIENCE_S))


# A node's own process.


def loopback_socket() -> socket.socket:
    return bound_socket(socket.AF_INET, ("127.0.0.1", 0))


class Loopback:
    """The sockets and keys that the launcher makes for all nodes. Each process uses its own."""

    def __init__(
        self,
        network: Network,
        sockets: list[socket.socket],
        keys: Callable[[int, int], bytes],
        quiet: Quiet,
    ) -> None:
        self._network, self._sockets, self._keys, self._quiet = network, sockets, keys, quiet
        self._addresses = [own.getsockname() for own in sockets]

    def serve(self, part: Part, told: Briefing, pipe: Connection) -> None:
        """The main loop of one node's process.

        The pipe first brings a reading to warm up on. For each inference it then brings the
        arguments of `Station.infer`, and perhaps a None, which ends that inference early. Each
        inference is answered with a `Report`.
        """
        node, number = part.number, 0

        def tell() -> None:
            self._quiet.tell(node, number, station.book if station.is_idle else None)

        def end() -> None:
            pipe.recv()
            station.skip_the_rest()

        # As it would be exported, but with the scenario's time for computing, and its channel.
        exported = part.briefing(told.program, told.stack)
        briefing = replace(exported, duties=told.duties, channel=told.channel)
        network, post = self._star(part), self._post(part)
        _warm_up(part, briefing, network, *pipe.recv())
        station = Station(part, briefing, network, post, before_waiting=tell)
        post.loop.add_reader(pipe, end)
        pipe.send("ready")
        while True:
            if call := pipe.recv():  # and not the end of an inference that was over already
                number = call[0]
                report = station.infer(*call)
                sys.stdout.flush()
                pipe.send(report)

    def _post(self, part: Part) -> Post:
        own = self._sockets[part.number]
        for other in {*self._sockets} - {own}:
            other.close()
        keys = {other.number: self._keys(part.number, other.number) for other in part.neighbors}
        seals = Seals(keys, [other.number for other in part.heard], start_ns=0)
        return Post(own, seals, {other: self._addresses[other] for other in keys})

    def _star(self, part: Part) -> Network:
        """The network of one node and its neighbors.

        Links keep their numbers, and so their draws.
        """
        network, numbers = copy.copy(self._network), np.array(part.numbers)
        network.topology = star = part.topology()
        ends = numbers[star.senders], numbers[star.receivers]
        star.links = self._network.topology.link_numbers(*ends)
        return network


def _warm_up(
    part: Part, briefing: Briefing, network: Network, reading: Floats, link_signals: Floats | None
) -> None:
    """Run one throwaway inference, so that the first real one is not slowed by page copies.

    A forked process copies each page on first use. This inference waits for nothing, and uses a
    built-in protocol and a socket that reaches no other node.
    """
    own, keys = loopback_socket(), dict.fromkeys(part.numbers, bytes(KEY_BYTES))
    post = Post(own, Seals(keys, [], 0), dict.fromkeys(keys, own.getsockname()))
    stack = replace(briefing.stack, protocol=Deadline, parameters={"timeout": 1e-6, "retries": 0})
    alone = replace(briefing, stack=stack, fill_refusal=None)
    station: Station = Station(
        part, alone, network, post, before_waiting=lambda: station.skip_the_rest()
    )
    with closing(post), closing(station):
        station.infer(0, reading, time.time_ns(), link_signals)


_LATE = (
    "Some messages or outputs were late, perhaps only because this machine was busy; compare with "
    "the agents, or lengthen the timers."
)
_LOST = (
    'Some messages were sent but never read, and count as dropped by "socket": a buffer was '
    "full, or they were under way at the end."
)


class Accounts:
    """Adds the nodes' own reports up to the outcome and the ledger of each inference."""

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
        notes = [shared]
        if any(ledger.late for ledger in self._ledgers) or self._overran:
            notes.append(_LATE)
        if any(ledger.dropped["socket"] for ledger in self._ledgers):
            notes.append(_LOST)
        return notes + self._crashes

    def add(self, number: int, reports: Mapping[int, Report], counts: bool) -> Outcome:
        """The outcome of one inference, from the nodes' reports.

        A node that gives no report has crashed. The ledgers of earlier ticks are brought up to
        date. `counts` is false in the warm-up, whose load is left out.
        """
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
        if counts:
            self.load += load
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
    """One inference's ledger, from the nodes' own counts."""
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
            # Messages that arrived, but whose sender crashed before it reported them.
            total.messages += max(0, heard - (books[sender].handed[node] if sender in books else 0))
    total.counters = dict(counters)
    total.check_balance()
    return total


# The time from announcing an inference to its start: a fixed part, and a part for each node.
_LEAD_NS, _LEAD_EACH_NS = 5_000_000, 1_000_000
# A node that has not reported this long after its time limit counts as hung.
_GRACE_NS = 30 * 10**9
_POLL_S = 0.01


class SocketEngine:
    """Runs samples with a process for each node. The processes live within a `with` block."""

    def __init__(self, deployment: Deployment, model: Runnable, seed: int) -> None:
        self._deployment, self._model, self._seed = deployment, model, seed
        self._accounts, self._stack = Accounts(deployment), ExitStack()
        self.load = self._accounts.load
        ticks, limit_s = deployment.schedule.ticks, deployment.network.settings.time_limit
        self._length_ns = to_ns(ticks.period_s if ticks else limit_s)

    def __enter__(self) -> Self:
        topology = self._deployment.network.topology
        self._processes, self._quiet = Processes(), Quiet(topology.nodes)
        with ExitStack() as stack, ExitStack() as until_started:
            stack.callback(self._processes.close)
            try:
                sockets = [until_started.enter_context(loopback_socket()) for _ in topology.labels]
                loopback = Loopback(self._deployment.network, sockets, link_keys(), self._quiet)
                for part, told in parts(self._deployment, self._model, self._seed):
                    self._processes.start(part.number, partial(loopback.serve, part, told))
            except OSError as error:
                raise InputError(
                    f"{topology.nodes} processes cannot be started here ({error.strerror}); "
                    "see ulimit -n and ulimit -u"
                ) from None
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    @property
    def notes(self) -> list[str]:
        return self._accounts.notes

    def run(self, samples: Samples, first_number: int = 0) -> Iterator[Outcome]:
        first, by_link = next(iter(samples)), self._link_signals(samples, 0)
        self._tell_all(lambda node: (first[node], by_link(node)))
        self._from_all(time.time_ns() + _GRACE_NS, lambda: None)
        for number, signal in enumerate(samples):
            reports = self._infer(number, signal, self._link_signals(samples, number))
            yield self._accounts.add(number, reports, counts=number >= samples.warm_up)

    def _link_signals(self, samples: Samples, index: int) -> Callable[[int], Floats | None]:
        """A function that gives each node's link signals in one sample."""
        links = self._deployment.weights.links
        every = samples.link_signals_on(links, np.array([index]))
        return lambda node: link_signals_at(every, links.into(node), node, samples.nodes)

    def _infer(
        self, number: int, signal: Floats, by_link: Callable[[int], Floats | None]
    ) -> dict[int, Report]:
        pipes = self._processes.pipes
        start_ns = time.time_ns() + _LEAD_NS + _LEAD_EACH_NS * len(pipes)
        self._tell_all(lambda node: (number, signal[node], start_ns, by_link(node)))
        is_over = False

        def end_if_quiet() -> None:
            nonlocal is_over
            if not is_over and (is_over := self._quiet.holds(number, pipes)):
                self._tell_all(lambda node: None)

        return self._from_all(start_ns + self._length_ns + _GRACE_NS, end_if_quiet)

    def _tell_all(self, what: Callable[[int], object]) -> None:
        for node, pipe in self._processes.pipes.items():
            with suppress(OSError):  # that it has died shows when its answer is due
                pipe.send(what(node))

    def _from_all(self, until_ns: int, meanwhile: Callable[[], None]) -> dict[int, Any]:
        """Each node's answer, calling `meanwhile` while it waits.

        A node that has not answered by `until_ns` is killed and left out.
        """
        answers = {}
        waiting = {pipe: node for node, pipe in self._processes.pipes.items()}
        while waiting and time.time_ns() < until_ns:
            for pipe in wait([*waiting], _POLL_S):
                assert isinstance(pipe, Connection)
                node = waiting.pop(pipe)
                try:
                    answers[node] = pipe.recv()
                except (EOFError, OSError):
                    self._processes.kill(node)
                if isinstance(answers.get(node), BaseException):
                    raise answers[node]
            if waiting:
                meanwhile()
        for node in waiting.values():
            self._processes.kill(node)
        return answers
