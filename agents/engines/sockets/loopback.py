"""A node's own process under the sockets engine.

Through its pipe come a reading to warm up on, and then for each inference a call and perhaps a
None, which ends that one early. It answers each call with a report.
"""

import copy
import socket
import sys
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from multiprocessing.connection import Connection

import numpy as np

from aggsim.agents.engines.sockets.quiet import Quiet
from aggsim.agents.engines.sockets.station import Station
from aggsim.agents.setup.briefing import Briefing
from aggsim.agents.setup.part import Part
from aggsim.protocols.deadline import Deadline
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.network import Network
from aggsim.simulator.sockets.datagrams import KEY_BYTES, Seals
from aggsim.simulator.sockets.post import Post, bound_socket


def loopback_socket() -> socket.socket:
    return bound_socket(socket.AF_INET, ("127.0.0.1", 0))


class Loopback:
    """What the launcher has made for all nodes, of which each process keeps its own."""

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
        node, number = part.number, 0

        def tell() -> None:
            self._quiet.tell(node, number, station.book if station.is_idle else None)

        def end() -> None:
            pipe.recv()
            station.skip_the_rest()

        # As it would be exported, but with the scenario's time for computing.
        briefing = replace(part.briefing(told.program, told.stack), duties=told.duties)
        network, post = self._star(part), self._post(part)
        _warm_up(part, briefing, network, pipe.recv())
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
        """Its links keep their numbers, and so their draws."""
        network, numbers = copy.copy(self._network), np.array(part.numbers)
        network.topology = star = part.topology()
        ends = numbers[star.senders], numbers[star.receivers]
        star.links = self._network.topology.link_numbers(*ends)
        return network


def _warm_up(part: Part, briefing: Briefing, network: Network, reading: Floats) -> None:
    """A forked process copies each page on first use, which is no part of an inference's latency.

    So it runs one alone, in no time, with a built-in protocol and a socket that leads nowhere.
    """
    own, keys = loopback_socket(), dict.fromkeys(part.numbers, bytes(KEY_BYTES))
    post = Post(own, Seals(keys, [], 0), dict.fromkeys(keys, own.getsockname()))
    stack = replace(briefing.stack, protocol=Deadline, parameters={"timeout": 1e-6, "retries": 0})
    alone = replace(briefing, stack=stack, fill_refusal=None)
    station: Station = Station(
        part, alone, network, post, before_waiting=lambda: station.skip_the_rest()
    )
    with closing(post), closing(station):
        station.infer(0, reading, time.time_ns())
