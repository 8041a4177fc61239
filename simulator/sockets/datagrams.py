"""Messages as authenticated datagrams. docs/export.md has the layout. There is no I/O here."""

import hmac
import secrets
import struct
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from aggsim.simulator.base.errors import InputError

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
    """`keys` has the key that it shares with each neighbor, of which it hears the `senders`.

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
        """From now on, only datagrams of these. So it need remember no others."""
        self._window = inferences
        for memory in self._sent, self._pieces:
            for old in [number for number in memory if number < inferences.start]:
                del memory[old]

    def seal(self, letter: Letter, receiver: int) -> list[bytes]:
        check_size(len(payload := letter.payload))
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
        """The message that it completes, if it does."""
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
    """A new key for each pair of nodes, so that none can speak for another."""
    secret = secrets.token_bytes(KEY_BYTES)
    return lambda *ends: hmac.digest(secret, struct.pack(">II", *sorted(ends)), "sha256")


def check_size(payload_bytes: int) -> None:
    if payload_bytes > LARGEST_MESSAGE:
        raise InputError(
            f"a message of {payload_bytes:,} bytes is too large for sockets, which carry "
            f"{LARGEST_MESSAGE:,}; use a narrower model or protocol.codec"
        )
