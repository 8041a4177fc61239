"""`aggsim node`: one exported node, over UDP, by the clock."""

import socket
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import numpy as np
from pydantic import AwareDatetime, BeforeValidator

from aggsim.agents.engines.station import Report, Station
from aggsim.agents.observations import Decision
from aggsim.agents.training.fitting import one_thread
from aggsim.protocols.protocol import last_deadline
from aggsim.scenarios.config.loading import read_toml
from aggsim.scenarios.export.node_folder import NodeFolder
from aggsim.scenarios.export.readings import Playback, ReadingKeys, Sensor
from aggsim.scenarios.migration import FORMAT, format_of
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import PositiveDuration, Settings, to_ns, validate
from aggsim.simulator.media.point_to_point import PointToPointSettings
from aggsim.simulator.network import Network
from aggsim.simulator.sockets.bus import Book
from aggsim.simulator.sockets.post import Post, Seals, bound_socket
from aggsim.simulator.topology import Label

_EPOCH = datetime.fromtimestamp(0, UTC)


def _moment(given: object) -> object:
    """Parse a start time, given as seconds since 1970 or as an ISO date and time."""
    with suppress(ValueError, OverflowError):
        return _EPOCH + timedelta(seconds=float(str(given)))
    return datetime.fromisoformat(given) if isinstance(given, str) else given


class Peers(Settings):
    """The peers file: where each node is, and when inferences begin."""

    format: int = FORMAT
    start: Annotated[AwareDatetime, BeforeValidator(_moment)]
    # From one inference to the next, unless they are the ticks of a stream.
    interval: PositiveDuration | None = None
    # By label: "host:port", or a port on loopback.
    nodes: dict[str, str | int]
    readings: ReadingKeys = ReadingKeys()

    @classmethod
    def read(cls, path: Path, start: str | None = None) -> "Peers":
        table = read_toml(path) | ({} if start is None else {"start": start})
        format_of(table, path)
        try:
            return validate(cls, table)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @property
    def start_ns(self) -> int:
        return (self.start - _EPOCH) // timedelta(microseconds=1) * 1000

    def address(self, label: Label, family: int = socket.AF_UNSPEC) -> tuple[Any, Any]:
        """The family of a node's address, and that address as a socket takes it."""
        if (given := self.nodes.get(str(label))) is None:
            raise InputError(f"the peers file has no address for node {label!r} under [nodes]")
        try:
            url = urlsplit(f"//:{given}" if str(given).isdecimal() else f"//{given}")
            if not url.port:
                raise ValueError("it has no port")
            host = url.hostname or "127.0.0.1"
            found = socket.getaddrinfo(host, url.port, family, socket.SOCK_DGRAM)[0]
        except (ValueError, OSError) as error:
            raise InputError(
                f"the peers file gives node {label!r} the address {given!r}, which cannot be used "
                f'({error}); write "host:port" or "[::1]:port", all IPv4 or all IPv6'
            ) from None
        return found[0], found[4]


Line = dict[str, Any]

# Beyond this, a protocol's seconds as floats are off by more than a tenth of a microsecond.
_MOST_YEARS = 10
_TOTALS = (
    "inferences",
    "left_out",
    "outputs",
    "messages",
    "payload_bytes",
    "received",
    "late",
    "filled",
)


class TooLateError(InputError):
    """A node's readings ended before the first inference that it could have joined."""


class RealNode:
    """One exported node on its socket. `emit` gets a line for each inference with an output."""

    def __init__(self, folder: NodeFolder, peers: Peers, emit: Callable[[Line], None]) -> None:
        self._part = part = folder.part
        self._emit, self._start_ns = emit, peers.start_ns
        if abs(time.time_ns() - self._start_ns) > _MOST_YEARS * 365 * 86400e9:
            raise InputError(f"start: {peers.start} is over {_MOST_YEARS} years from now")
        if (part.plan.ticks is None) == (peers.interval is None):
            raise InputError(
                "the peers file needs an interval, unless the node runs a stream, which has its "
                "own period"
            )
        interval_s = part.plan.ticks.period_s if part.plan.ticks else peers.interval or 0
        needed_s = last_deadline(part.plan, folder.briefing.stack.instance())
        if part.plan.ticks is None and to_ns(interval_s) < to_ns(needed_s):
            raise InputError(
                f"interval: {interval_s:g} s is too short, as the last deadline of an inference "
                f"comes after {needed_s:g} s, and one that is cut off has no output"
            )
        self._interval_ns = to_ns(interval_s)
        family, own = peers.address(part.label)
        addresses = {n.number: peers.address(n.label, family)[1] for n in part.neighbors}
        seals = Seals(folder.keys, [n.number for n in part.heard], self._start_ns)
        try:
            self._post = Post(bound_socket(family, own), seals, addresses)
        except OSError as error:
            raise InputError(f"cannot listen at {own[0]}:{own[1]} ({error.strerror})") from None
        settings = PointToPointSettings(latency=0.0, time_limit=min(part.time_limit_s, interval_s))
        network = Network(part.topology(), settings)
        self._station = Station(part, folder.briefing, network, self._post, self._put_out)
        self._has_output = part.plan.is_sink or all(p.kind != "readout" for p in part.phases)
        self._has_output |= part.plan.return_tag is not None
        self._totals, self._books = Counter[tuple[str, ...]](), dict[int, Book]()

    @property
    def next_number(self) -> int:
        """The first inference that has not yet begun."""
        return max(0, -((self._start_ns - time.time_ns()) // self._interval_ns))

    def run(self, sensor: Sensor, announce: Callable[[int], None] = lambda first: None) -> None:
        """Run inferences until the readings end, skipping any that is over before its reading."""
        first = number = self.next_number
        self._post.turn_to(range(number, number))
        with one_thread(), closing(self._post), closing(self._station):
            if first and isinstance(sensor, Playback) and first >= len(sensor.rows):
                raise self._too_late(first)
            announce(first)
            while True:
                start_ns = self._start_ns + number * self._interval_ns
                self._post.idle_until(start_ns)
                if (reading := sensor(number)) is None:
                    if first and number == first:
                        raise self._too_late(first)
                    return
                if np.isnan(reading).any():  # training dropped such samples too
                    self._count(number, None)
                    number += 1
                    self._post.turn_to(range(number, number))
                    continue
                if time.time_ns() < start_ns + self._interval_ns:
                    self._count(number, self._station.infer(number, reading, start_ns))
                    number += 1
                    continue
                for missed in range(number, number := self.next_number):
                    self._count(missed, None)
                self._post.turn_to(range(number, number))

    @property
    def ledger(self) -> Line:
        totals = self._totals.copy()
        for book in self._books.values():
            totals.update(self._counts(book))
        ledger: Line = {"format": FORMAT, "node": self._part.label}
        ledger |= {name: totals[name,] for name in _TOTALS}
        ledger |= {name: self._post.traffic[name] for name in ("datagrams", "bytes", "unsent")}
        for group in "sent_to", "received_from", "dropped", "counters":
            ledger[group] = {key[1]: n for key, n in sorted(totals.items()) if key[0] == group}
        return ledger | {"rejected": dict(self._post.rejected)}

    def _too_late(self, first: int) -> TooLateError:
        ago_s = (time.time_ns() - self._start_ns) / 1e9
        return TooLateError(
            f"the start passed {ago_s:,.1f} s ago, and the readings end before inference {first}, "
            "the next that this node could join; give all nodes one --start that is still to come"
        )

    def _put_out(self, number: int, decision: Decision | None) -> None:
        model, began_ns = self._part.model, self._start_ns + number * self._interval_ns
        names = model.classes or self._part.sensing.outputs
        line: Line = {
            "node": self._part.label,
            "inference": number,
            "time": datetime.fromtimestamp(began_ns / 1e9, UTC).isoformat(timespec="milliseconds"),
            "output": None,
            "names": names or [f"output {n}" for n in range(model.sizes.outputs)],
            "heard": self._station.heard_in(number),
        }
        if decision is not None and np.isfinite(decision.logits).all():
            line |= {"output": decision.logits.tolist(), "latency_s": decision.time_ns / 1e9}
            if classes := model.classes:
                line["class"] = classes[decision.logits.argmax()]
            self._totals["outputs",] += 1
        self._emit(line)

    def _count(self, number: int, report: Report | None) -> None:
        self._totals["inferences" if report else "left_out",] += 1
        if self._has_output and not (report and report.decision):
            self._put_out(number, None)
        if report is not None:
            for old in self._books.keys() - report.books.keys():
                self._totals.update(self._counts(self._books[old]))
            self._books = report.books.copy()

    def _counts(self, book: Book) -> Counter[tuple[str, ...]]:
        labels = {neighbor.number: str(neighbor.label) for neighbor in self._part.neighbors}
        counts: dict[tuple[str, ...], Any] = {
            ("messages",): book.sent.messages,
            ("payload_bytes",): book.sent.payload_bytes,
            ("filled",): book.sent.filled,
            ("received",): book.came.delivered,
            ("late",): book.came.late,
        }
        counts |= {("sent_to", labels[n]): count for n, count in book.handed.items()}
        counts |= {("received_from", labels[n]): count for n, count in book.heard.items()}
        counts |= {("dropped", cause): count for cause, count in book.came.dropped.items()}
        counts |= {("counters", name): amount for name, amount in book.sent.counters.items()}
        return Counter(counts)
