"""The sockets engine: a process for each node, on loopback.

The launcher hands out readings, names the moment at which each inference begins, and ends it once
the network is quiet. So a stream with a period of minutes need not take minutes a tick.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import Any, Self

from aggsim.agents.engines.outcome import Outcome
from aggsim.agents.engines.processes import Processes
from aggsim.agents.engines.sockets.adding_up import Accounts
from aggsim.agents.engines.sockets.loopback import Loopback, loopback_socket
from aggsim.agents.engines.sockets.quiet import Quiet
from aggsim.agents.engines.sockets.station import Report
from aggsim.agents.fabric import Runnable
from aggsim.agents.samples import Samples
from aggsim.agents.setup.deployment import Deployment
from aggsim.agents.setup.part import parts
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.sockets.datagrams import link_keys

# From the call to the start, so that all are ready: for the launcher, and for each node.
_LEAD_NS, _LEAD_EACH_NS = 5_000_000, 1_000_000
# A node that has not reported so long after its time limit is taken to hang.
_GRACE_NS = 30 * 10**9
_POLL_S = 0.01


class SocketEngine:
    """Its processes run within a `with` block."""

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
        self._tell_all(next(iter(samples)).__getitem__)
        self._from_all(time.time_ns() + _GRACE_NS, lambda: None)
        for number, signal in enumerate(samples):
            reports = self._infer(number, signal)
            yield self._accounts.add(number, reports, counts=number >= samples.warm_up)

    def _infer(self, number: int, signal: Floats) -> dict[int, Report]:
        pipes = self._processes.pipes
        start_ns = time.time_ns() + _LEAD_NS + _LEAD_EACH_NS * len(pipes)
        self._tell_all(lambda node: (number, signal[node], start_ns))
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
        """An answer from each node that lives to give one."""
        answers, waiting = {}, {pipe: node for node, pipe in self._processes.pipes.items()}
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
