"""Whether radios may sleep between ticks under a user's protocol, found by trying it both ways."""

from itertools import product

import numpy as np

from aggsim.agents.engines.agent_engine import AgentEngine
from aggsim.agents.engines.outcome import Outcome
from aggsim.protocols.settings import Stack
from aggsim.scenarios.config.scenario import Scenario, Table
from aggsim.scenarios.runs.deriving import is_kept_awake, with_choices
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.problem import Problem, Supplied
from aggsim.scenarios.runs.trained import Trained
from aggsim.simulator.base.errors import InputError, ProtocolError

# The trial's graph and seed are fixed, so that the verdict is the same for every graph and seed.
_TRIAL: Table = {"graph": {"kind": "grid", "rows": 2, "columns": 3}, "training": {"epochs": 0}}
_TICKS = {"train": 4, "valid": 1, "test": 12}
# Outputs at every node, and at a sink after a readout.
_DESIGNS: list[tuple[Table, Table]] = [
    ({"kind": "field", "warm_up": 0}, {"kind": "streaming", "q": 2, "activation": "tanh"}),
    ({"kind": "random"}, {"selection": [0, 2, 5], "stages": [{"nodes": 3, "q": 3}]}),
]
# The trial's period has room for at least this many of the protocol's rounds.
_LEAST_ROUNDS = 20
# By protocol, parameters and period, as a sweep asks for every point and seed.
_verdicts: dict[tuple[type, str, float], bool] = {}


def with_sleep(scenario: Scenario, problem: Problem) -> Scenario:
    """The scenario with `protocol.sleep` derived as on, if a user's protocol is as good with it."""
    period_s, stack = problem.task.period_s, scenario.protocol.stack()
    if period_s is None or not is_kept_awake(with_choices(scenario, problem)):
        return scenario
    key = stack.protocol, repr(stack.parameters), period_s
    if key not in _verdicts:
        _verdicts[key] = _can_sleep(stack, period_s)
    return scenario.deriving({"protocol.sleep": _verdicts[key]})


def _can_sleep(stack: Stack, period_s: float) -> bool:
    """Whether sleep changes nothing on a perfect network, on a slow one and on a lossy one."""
    declared, protocol = stack.instance(), {"name": stack.protocol, **stack.parameters}
    round_s = declared.round_duration or period_s / _LEAST_ROUNDS
    period_s = max(period_s, _LEAST_ROUNDS * round_s)
    networks = [{}, {"jitter": 3 * round_s}, *([{"loss": 0.3}] if declared.tolerates_loss else [])]
    for (task, model), network in product(_DESIGNS, networks):
        table = _TRIAL | {"task": task | _TICKS | {"period": period_s}, "model": model}
        table["network"] = {"latency": round_s / 100} | network
        try:
            awake, asleep = (
                _outcomes(table | {"protocol": protocol | {"sleep": sleeps}})
                for sleeps in (False, True)
            )
        except (InputError, ProtocolError):  # it is not made for this graph or task
            return False
        if not all(map(_is_undisturbed, awake, asleep)):
            return False
    return True


def _outcomes(table: Table) -> list[Outcome]:
    scenario = Scenario.of(table).settled()  # or it would get aggsim's own retries
    experiment = Experiment.of(scenario, Problem.of(scenario, Supplied()))
    model = experiment.in_role(Trained.fresh(experiment).model)
    return [*AgentEngine(experiment.deployment, model, 0).run(experiment.problem.task.test)]


def _is_undisturbed(awake: Outcome, asleep: Outcome) -> bool:
    if awake.ledger.dropped["asleep"]:  # the protocol switches its radio itself
        return False
    counts = [(o.latency_ns, o.ledger.messages, o.ledger.filled) for o in (awake, asleep)]
    if awake.logits is None or asleep.logits is None:
        return counts[0] == counts[1]
    return counts[0] == counts[1] and np.array_equal(awake.logits, asleep.logits, equal_nan=True)
