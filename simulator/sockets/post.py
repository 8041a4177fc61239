"""A node's UDP socket, and messages as authenticated datagrams."""

import asyncio
import hmac
import secrets
import selectors
import socket
import struct
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from aggsim.simulator.base.errors import InputError

# Messages as authenticated datagrams. docs/export.md has the layout. There is no I/O here.

VERSION = 1
KEY_BYTES = 32
# Version, sender, inference, round, counter, piece, pieces.
_HEADER, _MAC_BYTES = struct.Struct(">BIQQIHH"), 16
# What every IPv6 path carries without fragmenting it.
LARGEST_DATAGRAM = 1232
_ROOM = LARGEST_DATAGRAM - _HEADER.size - _MAC_BYTES
# A message's pieces leave at once, and must fit in the receiver's socket buffer.
_MOST_PIECES = 64
LARGEST_MESSAGE = _MOST_PIECES * _ROOM


class Letter(NamedTuple):
    """A message, with its sender's number and the inference and round that it was sent in."""

    sender: int
    inference: int
    round: int
    payload: bytes


class Seals:
    """Authenticates datagrams, by the `keys` that a node shares with its neighbors.

    The agreed start is part of what is signed, so nothing from an earlier run can be replayed.
    """

    def __init__(self, keys: Mapping[int, bytes], senders: Collection[int], start_ns: int) -> None:
        self._keys, self._senders = keys, frozenset(senders)
        self._start = (start_ns // 1000).to_bytes(8, "big")
        self._window = range(0)
        # By inference: how many messages went to each receiver, and the pieces that have come.
        self._sent = defaultdict[int, Counter[int]](Counter)
        self._pieces = defaultdict[int, dict[tuple[int, int], dict[int, bytes]]](dict)
        # By cause.
        self.rejected: Counter[str] = Counter()

    def accept(self, inferences: range) -> None:
        """Accept only datagrams of these inferences from now on, and forget earlier ones."""
        self._window = inferences
        for memory in self._sent, self._pieces:
            for old in [number for number in memory if number < inferences.start]:
                del memory[old]

    def seal(self, letter: Letter, receiver: int) -> list[bytes]:
        """The signed datagrams that carry a message to one receiver."""
        payload = letter.payload
        check_size(len(payload))
        sent = self._sent[letter.inference]
        counter, starts = sent[receiver], range(0, len(payload), _ROOM)
        sent[receiver] += 1
        bodies = [
            _HEADER.pack(VERSION, *letter[:3], counter, piece, len(starts))
            + payload[start : start + _ROOM]
            for piece, start in enumerate(starts)
        ]
        return [body + self._mac(receiver, body) for body in bodies]

    def open(self, datagram: bytes) -> Letter | None:
        """Check a datagram. Returns the message that it completes, or else None."""
        if cause := self._fault(datagram):
            self.rejected[cause] += 1
            return None
        _, sender, inference, round, counter, piece, pieces = _HEADER.unpack_from(datagram)
        known = self._pieces[inference].setdefault((sender, counter), {})
        if piece in known:
            self.rejected["replayed"] += 1
            return None
        known[piece] = datagram[_HEADER.size : -_MAC_BYTES]
        if len(known) != pieces:
            return None
        payload = b"".join(known[piece] for piece in sorted(known))
        known.update(dict.fromkeys(known, b""))
        return Letter(sender, inference, round, payload)

    def _fault(self, datagram: bytes) -> str | None:
        """Why a datagram is rejected, or None if it is not."""
        if len(datagram) > LARGEST_DATAGRAM:
            return "oversized"
        if len(datagram) <= _HEADER.size + _MAC_BYTES:
            return "malformed"
        version, sender, inference, _, _, piece, pieces = _HEADER.unpack_from(datagram)
        if version != VERSION or not piece < pieces <= _MOST_PIECES:
            return "malformed"
        if sender not in self._senders:
            return "stranger"
        body, mac = datagram[:-_MAC_BYTES], datagram[-_MAC_BYTES:]
        if not hmac.compare_digest(mac, self._mac(sender, body)):
            return "forged"
        return None if inference in self._window else "untimely"

    def _mac(self, neighbor: int, body: bytes) -> bytes:
        return hmac.digest(self._keys[neighbor], self._start + body, "sha256")[:_MAC_BYTES]


def link_keys() -> Callable[[int, int], bytes]:
    """A function that gives each pair of nodes a new key, so that none can speak for another."""
    secret = secrets.token_bytes(KEY_BYTES)
    return lambda *ends: hmac.digest(secret, struct.pack(">II", *sorted(ends)), "sha256")


def check_size(payload_bytes: int) -> None:
    if payload_bytes > LARGEST_MESSAGE:
        raise InputError(
            f"a message of {payload_bytes:,} bytes is too large for sockets, which carry "
            f"{LARGEST_MESSAGE:,}; use a narrower model or protocol.codec"
        )


# A neighbor whose clock is ahead may be this many inferences further on.
_AHEAD = 1
# The most datagrams that are read in a row, so that a flood cannot keep a node from its timers.
_MOST_AT_ONCE = 2000
_BUFFER_BYTES = 1 << 22


def bound_socket(family: socket.AddressFamily, address: Any) -> socket.socket:
    own = socket.socket(family, socket.SOCK_DGRAM)
    try:
        own.bind(address)
    except OSError:
        own.close()
        raise
    with suppress(OSError):  # some systems refuse where others give what they can
        own.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
    own.setblocking(False)
    return own


class Post:
    """A node's UDP socket. `addresses` are by neighbor, and times those of `time.time_ns`."""

    def __init__(self, own: socket.socket, seals: Seals, addresses: Mapping[int, Any]) -> None:
        self._socket, self._seals, self._addresses = own, seals, addresses
        # epoll rounds every timeout up to a millisecond, and select does not.
        self.loop = asyncio.SelectorEventLoop(selectors.SelectSelector())
        self.loop.add_reader(own, self.wake)
        self._inferences, self._held = range(0), list[Letter]()
        self.rejected = seals.rejected
        # Datagrams and their bytes, and those that the system would not take.
        self.traffic: Counter[str] = Counter()

    def close(self) -> None:
        self.loop.close()
        self._socket.close()

    def turn_to(self, inferences: range) -> None:
        """Set the inferences whose messages are wanted. The last of them is the current one."""
        self._inferences = inferences
        self._seals.accept(range(inferences.start, inferences.stop + _AHEAD))

    def send(self, letter: Letter, receiver: int) -> None:
        for datagram in self._seals.seal(letter, receiver):
            try:
                self._socket.sendto(datagram, self._addresses[receiver])
            except OSError:  # such as no route, which for a protocol is one more loss
                self.traffic["unsent"] += 1
            else:
                self.traffic["datagrams"] += 1
                self.traffic["bytes"] += len(datagram)

    def take(self) -> list[Letter]:
        """The messages that have come.

        Those of an inference that has not begun are kept for later.
        """
        self._read()
        held, now = self._held, self._inferences
        self._held = [letter for letter in held if letter.inference >= now.stop]
        self.rejected.update("untimely" for letter in held if letter.inference < now.start)
        return [letter for letter in held if letter.inference in now]

    def wake(self) -> None:
        self.loop.stop()

    def wait(self, until_ns: int) -> None:
        """Wait until that time, or until a datagram comes."""
        timer = self.loop.call_later((until_ns - time.time_ns()) / 1e9, self.wake)
        self.loop.run_forever()
        timer.cancel()

    def idle_until(self, time_ns: int) -> None:
        """Wait until that time, reading what comes so that junk cannot fill the socket's buffer."""
        while time.time_ns() < time_ns:
            self._read()
            self.wait(time_ns)

    def _read(self) -> None:
        for _ in range(_MOST_AT_ONCE):
            try:
                datagram = self._socket.recv(LARGEST_DATAGRAM + 1)
            except OSError:  # nothing is left
                return
            if letter := self._seals.open(datagram):
                self._held.append(letter)
