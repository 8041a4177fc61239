"""Whether radios may sleep between ticks under a user's protocol, found by trying it both ways."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import Enum
from typing import Any

import numpy as np

from aggsim.agents.engines.agent_engine import AgentEngine
from aggsim.agents.engines.outcome import Outcome
from aggsim.protocols.settings import Stack
from aggsim.scenarios.config.scenario import Scenario, Table
from aggsim.scenarios.runs.deriving import is_kept_awake, with_choices
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.problem import Problem, Supplied
from aggsim.scenarios.runs.trained import Trained
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError, ProtocolError
from aggsim.simulator.node import has_timer
from aggsim.simulator.topology import Label

# The trial's graph and seed are fixed, so that the verdict is the same for every graph and seed.
_TRIAL: Table = {"graph": {"kind": "grid", "rows": 2, "columns": 3}, "training": {"epochs": 0}}
_TICKS = {"train": 4, "valid": 1, "test": 12}
# Outputs at every node, and at a sink after a readout: each as a task and a model.
_DESIGNS: list[tuple[Table, Table]] = [
    ({"kind": "field", "warm_up": 0}, {"kind": "streaming", "q": 2, "activation": "tanh"}),
    ({"kind": "random"}, {"selection": [0, 2, 5], "stages": [{"nodes": 3, "q": 3}]}),
]
# The periods to try, in rounds. Short ones come first, as a protocol may poll until a tick ends.
_PERIODS = 20, 200, 2000
# The length of a round, for a protocol that declares none.
_ROUND_S = 0.01


class Verdict(Enum):
    """What the trial found. Each value says it of a protocol."""

    SLEEPS = "does as well with sleep"
    NEEDS_RADIO = "gave other outputs with sleep, in a trial"
    HAS_TIMER = "has a timer that runs between ticks"
    SWITCHES_ITSELF = "switches its radio itself"
    UNKNOWN = "could not be tried with sleep, on a grid of six nodes"


# By protocol and parameters, as a sweep asks for every point and seed.
_verdicts: dict[tuple[type, str], Verdict] = {}


def with_sleep(scenario: Scenario, problem: Problem) -> Scenario:
    """The scenario with `protocol.sleep` derived as on, if a user's protocol is as good with it."""
    if not is_kept_awake(with_choices(scenario, problem)):
        return scenario
    return scenario.deriving({"protocol.sleep": verdict_on(scenario) is Verdict.SLEEPS})


def verdict_on(scenario: Scenario) -> Verdict:
    stack = scenario.protocol.stack()
    if (key := (stack.protocol, repr(stack.parameters))) not in _verdicts:
        _verdicts[key] = _verdict(stack)
    return _verdicts[key]


def _verdict(stack: Stack) -> Verdict:
    declared = stack.instance()
    round_s = declared.round_duration or _ROUND_S
    for rounds in _PERIODS:
        try:
            verdict = _tried(stack, round_s, rounds * round_s)
        except (InputError, ProtocolError):  # the period is too short, or it needs its own graph
            continue
        if verdict is not Verdict.UNKNOWN:
            return verdict
    is_regular = declared.messages_per_round and declared.round_duration
    return Verdict.SLEEPS if is_regular else Verdict.UNKNOWN


def _tried(stack: Stack, round_s: float, period_s: float) -> Verdict:
    """The verdict from a perfect network, a slow one and a lossy one."""
    timers: list[bool] = []

    async def exchange(self: Any, round: int, value: Floats) -> Mapping[Label, Floats]:
        if round and not round % self.node.plan.rounds:
            timers.append(has_timer(self.node))
        return await stack.protocol.exchange(self, round, value)

    members = {"exchange": exchange, "__module__": stack.protocol.__module__}
    watched = type(stack.protocol.__name__, (stack.protocol,), members)
    lossy = [{"loss": 0.3}] if stack.instance().tolerates_loss else []
    for network in [{}, {"jitter": 3 * round_s}, *lossy]:
        for task, model in _DESIGNS:
            table = _TRIAL | {"task": task | _TICKS | {"period": period_s}, "model": model}
            table["network"] = {"latency": round_s / 100} | network
            awake = _outcomes(table, {"name": watched, **stack.parameters})
            if not network and any(outcome.stall for outcome in awake):
                return Verdict.UNKNOWN
            # What a timer does may be too rare for so few ticks to show.
            if not network and any(timers):
                return Verdict.HAS_TIMER
            if any(outcome.ledger.dropped["asleep"] for outcome in awake):
                return Verdict.SWITCHES_ITSELF
            asleep = _outcomes(table, {"name": watched, **stack.parameters, "sleep": True})
            if not all(map(_are_alike, awake, asleep)):
                return Verdict.NEEDS_RADIO
    return Verdict.SLEEPS


def _outcomes(table: Table, protocol: Table) -> list[Outcome]:
    # Settled, or it would get aggsim's own retries.
    scenario = Scenario.of(table | {"protocol": protocol}).settled()
    experiment = Experiment.of(scenario, Problem.of(scenario, Supplied()))
    model = experiment.in_role(Trained.fresh(experiment).model)
    with _seeded_globals():
        return [*AgentEngine(experiment.deployment, model, 0).run(experiment.problem.task.test)]


@contextmanager
def _seeded_globals() -> Iterator[None]:
    """Seed the global generators for a while, as a protocol may draw from them."""
    states = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def _are_alike(awake: Outcome, asleep: Outcome) -> bool:
    """Whether the outputs are the same. Retries may differ, as they do under `reliable`."""
    if awake.logits is None or asleep.logits is None:
        return awake.logits is asleep.logits
    is_same = np.array_equal(awake.logits, asleep.logits, equal_nan=True)
    return is_same and awake.ledger.filled == asleep.ledger.filled
