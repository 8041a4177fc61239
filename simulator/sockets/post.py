"""A node's UDP socket, on an asyncio loop of its own."""

import asyncio
import selectors
import socket
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from aggsim.simulator.sockets.datagrams import LARGEST_DATAGRAM, Letter, Seals

# A neighbor whose clock is ahead may be this many inferences further on.
_AHEAD = 1
# So that a flood cannot keep a node from its timers.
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
    """`addresses` are by neighbor. Times are those of `time.time_ns`."""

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
        """The last of these is the present one. Messages of the others are still of use."""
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
        """What has come, but for the messages of an inference that is still to begin."""
        self._read()
        held, now = self._held, self._inferences
        self._held = [letter for letter in held if letter.inference >= now.stop]
        self.rejected.update("untimely" for letter in held if letter.inference < now.start)
        return [letter for letter in held if letter.inference in now]

    def wake(self) -> None:
        self.loop.stop()

    def wait(self, until_ns: int) -> None:
        """Or until a datagram comes."""
        timer = self.loop.call_later((until_ns - time.time_ns()) / 1e9, self.wake)
        self.loop.run_forever()
        timer.cancel()

    def idle_until(self, time_ns: int) -> None:
        """Keep what comes meanwhile, so that junk cannot fill the socket's buffer."""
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
