"""Whether radios may sleep between ticks under a user's protocol, found by trying it both ways."""

import math
import os
import random
from collections.abc import Iterator
from contextlib import closing, redirect_stdout
from enum import Enum
from multiprocessing.connection import Connection
from typing import NamedTuple, cast

from aggsim.agents.engines.agent_engine import AgentEngine
from aggsim.agents.engines.processes import Processes
from aggsim.agents.training.fitting import one_thread
from aggsim.protocols.settings import PROTOCOLS, Stack
from aggsim.scenarios.config.scenario import Scenario, Table
from aggsim.scenarios.runs.deriving import is_kept_awake, with_choices
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.measuring import Measurement
from aggsim.scenarios.runs.problem import Problem, Supplied
from aggsim.scenarios.runs.trained import Trained
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.bus import Bus
from aggsim.simulator.host import Host

# The trial's graph and seed are fixed, so that the verdict is the same for every graph and seed.
_TRIAL: Table = {"graph": {"kind": "grid", "rows": 2, "columns": 3}, "training": {"epochs": 0}}
_TICKS = {"train": 4, "valid": 1, "test": 12}
# Outputs at every node, and at a sink after a readout: each as a task and a model.
_DESIGNS: list[tuple[Table, Table]] = [
    ({"kind": "field", "warm_up": 0}, {"kind": "streaming", "q": 2, "activation": "tanh"}),
    ({"kind": "random"}, {"selection": [0, 2, 5], "stages": [{"nodes": 3, "q": 3}]}),
]
# A protocol may poll until its tick ends, so it first gets a period of only this many rounds.
_FEW_ROUNDS = 20
# The length of a round, for a protocol that gives no hint of it.
_ROUND_S = 0.01


class Verdict(Enum):
    """What the trial found. Each value says it of a protocol."""

    SLEEPS = "does as well with sleep"
    NEEDS_RADIO = "gave other outputs with sleep, in a trial"
    HAS_TIMER = "has a timer that runs between ticks"
    SWITCHES_ITSELF = "switches its radio itself"
    UNKNOWN = "could not be tried with sleep, on a grid of six nodes"


class _Tick(NamedTuple):
    """What a protocol did in one tick of the trial."""

    outputs: bytes
    filled: int
    has_stalled: bool
    has_timer: bool
    has_switched: bool

    @property
    def result(self) -> tuple[bytes, int]:
        """What sleep must not change. It may cause more retries, as it does under `reliable`."""
        return self.outputs, self.filled


# By protocol, parameters and period, as a sweep asks for every point and seed.
_verdicts: dict[tuple[type, str, float], Verdict] = {}


def with_sleep(scenario: Scenario, problem: Problem) -> Scenario:
    """The scenario with `protocol.sleep` derived as on, if a user's protocol is as good with it."""
    if scenario.protocol.name in [*PROTOCOLS] or not is_kept_awake(with_choices(scenario, problem)):
        return scenario
    return scenario.deriving({"protocol.sleep": verdict_on(scenario, problem) is Verdict.SLEEPS})


def may_have_overslept(scenario: Scenario, measured: Measurement) -> bool:
    """Whether a user's protocol lacked values, and missed messages in a sleep that was derived."""
    if scenario.protocol.name in [*PROTOCOLS] or not scenario.derived.get("protocol.sleep"):
        return False
    ledgers = [outcome.ledger for outcome in measured.outcomes]
    return any(own.filled for own in ledgers) and any(own.dropped["asleep"] for own in ledgers)


def check_against_awake(asleep: Measurement, awake: Measurement) -> None:
    """Raise if sleep cost values, as it can in ways that the short trial does not meet."""
    more, fewer = (sum(o.ledger.filled for o in run.outcomes) for run in (asleep, awake))
    # Retries meet other collisions in the two runs, so small differences are chance.
    if more - fewer > 3 * math.sqrt(more + fewer):
        raise InputError(
            f"protocol.sleep: {more:,} values were missing with radios that sleep between ticks, "
            f"and {fewer:,} without, so this protocol needs its radio then. Set protocol.sleep to "
            "false, or to true for a longer battery life at that price"
        )


def verdict_on(scenario: Scenario, problem: Problem) -> Verdict:
    stack, period_s = scenario.protocol.stack(), problem.task.period_s or 0.0
    if (key := (stack.protocol, repr(stack.parameters), period_s)) not in _verdicts:
        _verdicts[key] = _verdict(stack, period_s)
    return _verdicts[key]


def _verdict(stack: Stack, period_s: float) -> Verdict:
    declared = stack.instance()
    times_s = [v for v in stack.parameters.values() if type(v) is float and 0 < v < period_s / 4]
    round_s = declared.round_duration or max(times_s, default=_ROUND_S)
    short_s = _FEW_ROUNDS * round_s
    verdict = _tried(stack, round_s, short_s)
    if verdict in (Verdict.UNKNOWN, Verdict.HAS_TIMER) and period_s > short_s:
        verdict = _tried(stack, round_s, period_s)
    is_regular = declared.messages_per_round and declared.round_duration
    return Verdict.SLEEPS if verdict is Verdict.UNKNOWN and is_regular else verdict


def _tried(stack: Stack, round_s: float, period_s: float) -> Verdict:
    """The verdict from a perfect network, a slow one and a lossy one."""
    protocol = {"name": stack.protocol, **stack.parameters}
    # Any chance of duplicates keeps both runs off the fast path, so their events have one order.
    links = {"latency": round_s / 100, "duplicate": 1e-9}
    lossy = [{"loss": 0.3}] if stack.instance().tolerates_loss else []
    for network in [{}, {"jitter": 3 * round_s}, *lossy]:
        for task, model in _DESIGNS:
            table = _TRIAL | {"task": task | _TICKS | {"period": period_s}, "model": model}
            table |= {"network": links | network, "protocol": protocol}
            awake = _apart(table)
            if not awake or (not network and any(tick.has_stalled for tick in awake)):
                return Verdict.UNKNOWN
            if any(tick.has_switched for tick in awake):
                return Verdict.SWITCHES_ITSELF
            # What a timer does may be too rare for so few ticks to show.
            if not network and any(tick.has_timer for tick in awake):
                return Verdict.HAS_TIMER
            asleep = _apart(table | {"protocol": protocol | {"sleep": True}})
            if [tick.result for tick in awake] != [tick.result for tick in asleep]:
                return Verdict.NEEDS_RADIO if _apart(table) == awake else Verdict.UNKNOWN
    return Verdict.SLEEPS


def _apart(table: Table) -> list[_Tick]:
    """A scenario's ticks, or none if it cannot run.

    It runs in a process of its own. So each run begins with the same state of the user's code, and
    leaves nothing there for the next one or for the real one.
    """

    def main(pipe: Connection) -> None:
        random.seed(0)  # or it would be seeded anew by the fork
        with one_thread(), redirect_stdout(None):
            pipe.send([*_ticks(table)])

    if not hasattr(os, "fork"):
        return []
    with closing(Processes()) as processes:
        processes.start(0, main)
        try:
            found = processes.pipes[0].recv()
        except EOFError:
            return []
    return [] if isinstance(found, Exception) else found


def _ticks(table: Table) -> Iterator[_Tick]:
    scenario = Scenario.of(table).settled()  # or it would get aggsim's own retries
    experiment = Experiment.of(scenario, Problem.of(scenario, Supplied()))
    model = experiment.in_role(Trained.fresh(experiment).model)
    engine = AgentEngine(experiment.deployment, model, 0)
    for outcome in engine.run(experiment.problem.task.test):
        bus = cast(Bus, engine.stream_bus)
        yield _Tick(
            b"" if outcome.logits is None else outcome.logits.tobytes(),
            outcome.ledger.filled,
            outcome.stall is not None,
            any(cast(Host, host).will_wake for host in bus.endpoints),
            bus.has_switched,
        )
