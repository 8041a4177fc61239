"""One agent in real time. The simulator runs its star: the node, and neighbors that do nothing."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

from aggsim.agents.agent import Agent
from aggsim.agents.observations import Decision, Observations, Register
from aggsim.agents.setup.briefing import Briefing, Part
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.draws import OwnDraws
from aggsim.simulator.host import Host, Routine
from aggsim.simulator.network import Network
from aggsim.simulator.sockets.bus import Book, SocketBus
from aggsim.simulator.sockets.post import Post
from aggsim.simulator.world import Stream, Stuck, idle, simulate


@dataclass(frozen=True)
class Report:
    """One node's view of one inference. Times count from its start, and nodes are numbers."""

    # The node's output. None unless it came within the time limit, in real time.
    decision: Decision | None
    # Whether there was an output, but only after the time limit.
    overran: bool
    # Its register in the first stage.
    register: Register | None
    # Frames and bytes sent.
    load: tuple[int, int]
    stuck: Stuck | None
    cut_short: bool
    slow_readout: bool
    # Its message counts, by inference. In a stream, those of earlier ticks may have grown.
    books: dict[int, Book]


class Station:
    """One agent in real time, on a socket.

    `network` is that of its star, and delays or loses what it sends as the scenario may ask.

    `emit` gets each output as soon as there is one. `before_waiting` is called before each wait.
    """

    def __init__(
        self,
        part: Part,
        briefing: Briefing,
        network: Network,
        post: Post,
        emit: Callable[[int, Decision], None] = lambda number, decision: None,
        before_waiting: Callable[[], None] = lambda: None,
    ) -> None:
        self._part, self._briefing, self._network, self._post = part, briefing, network, post
        self._emit, self._before_waiting = emit, before_waiting
        self._wire, self._wirings = part.wire(briefing.stack.codec), part.wirings(network.topology)
        self._period_ns = part.plan.ticks and to_ns(part.plan.ticks.period_s)
        self._limit_ns = min(to_ns(network.settings.time_limit), self._period_ns or sys.maxsize)
        self._stream: Stream | None = None
        self._agent: Agent | None = None

    def infer(
        self, number: int, reading: Floats, start_ns: int, link_signals: Floats | None = None
    ) -> Report:
        """Run one inference, which starts at the real time `start_ns`.

        In a stream, a node that has skipped a tick restarts.
        """
        self._reading, self._link_signals, self._seen = reading, link_signals, Observations()
        self._decision: Decision | None = None
        if self._stream is None or self._stream.tick != number - 1:
            self._restart(number)
        bus = self._bus
        bus.clock.begin(start_ns)
        self._began_ns = began_ns = bus.clock.now_ns
        ending = simulate(bus, self._boot) if self._stream is None else self._stream.advance()
        if register := self._seen.registers.get((0, bus.own)):
            register = register._replace(times_ns=[t - began_ns for t in register.times_ns])
        if stuck := ending.stuck:
            numbers = self._part.numbers
            stuck = stuck._replace(
                node=self._part.number, senders=[numbers[n] for n in stuck.senders]
            )
        load, slow = ending.load[bus.own].tolist(), ending.slow_readout
        return Report(
            self._decision,
            self._decision is None and bool(self._seen.decisions),
            register,
            tuple(load),
            stuck,
            ending.cut_short,
            slow,
            bus.books,
        )

    @property
    def book(self) -> Book:
        """The message counts of the current inference."""
        return self._bus.books[self._bus.draws.inference]

    def heard_in(self, number: int) -> int:
        """From how many neighbors a message of this inference has come so far."""
        book = self._bus.books.get(number) if self._agent else None
        return len(book.heard) if book else 0

    @property
    def is_idle(self) -> bool:
        """Whether it will do nothing more unless a message comes."""
        return not (self._bus.busy or cast(Host, self._bus.endpoints[self._bus.own]).will_wake)

    def skip_the_rest(self) -> None:
        self._bus.clock.skip_the_rest()

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()

    def _restart(self, number: int) -> None:
        """Start or restart the node on a new bus, at inference `number`."""
        self.close()
        part, spread_ns = self._part, to_ns(self._briefing.stack.spread_s)
        draws = OwnDraws(part.seed, number, part.number)
        self._bus = SocketBus(
            self._network,
            self._wire,
            draws,
            self._wirings,
            spread_ns,
            part.numbers,
            self._post,
            self._before_waiting,
        )
        if self._period_ns:
            ticks = range(number, sys.maxsize)
            self._stream = Stream(self._bus, self._boot, self._period_ns, ticks)

    def _boot(self, host: Host) -> Routine:
        return self._main(host) if host.index == self._bus.own else idle()

    async def _main(self, host: Host) -> None:
        if self._agent is None or self._agent.host is not host:
            self._agent = Agent(host, self._briefing)
        number = self._bus.draws.inference
        tick = number if self._stream else 0
        await self._agent.infer(self._reading.copy(), self._link_signals, self._seen, tick)
        taken_ns = self._bus.clock.real_ns - self._began_ns
        if (decision := self._seen.decisions.get(host.index)) and taken_ns <= self._limit_ns:
            self._decision = decision._replace(time_ns=taken_ns)
            self._emit(number, self._decision)
