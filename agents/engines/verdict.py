"""The outcome of an inference, from what its agents decided and how it ended."""

from dataclasses import replace

import numpy as np

from aggsim.agents.agent import Decision, Observations
from aggsim.agents.engines.outcome import Outcome
from aggsim.agents.engines.stalls import stall
from aggsim.agents.setup.deployment import Deployment
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.clock import NEVER
from aggsim.simulator.world import Ending


def outcome_of(
    deployment: Deployment, seen: Observations, ending: Ending, tick: int = 0, start_ns: int = 0
) -> Outcome:
    sink, decisions, ledger = deployment.schedule.sink, seen.decisions, ending.ledger
    nodes = deployment.network.topology.nodes
    wanted = [n for n in range(nodes) if n not in ending.away] if sink is None else [sink]
    missed = [node for node in wanted if node not in decisions]
    why = stall(deployment, ending, missed, tick) if missed else None
    complete = bool(decisions) and all(d.readout_complete for d in decisions.values())
    hasty = bool(decisions) and not complete and _was_slow(deployment, ending)
    if sink is None:
        outcome = Outcome.everywhere(*_by_node(decisions, nodes, start_ns), ledger, why)
        return replace(
            outcome, readout_complete=complete or not deployment.schedule.origins, hasty=hasty
        )
    register = seen.registers.get((0, sink))
    if register is not None and start_ns:
        register = register._replace(times_ns=[t - start_ns for t in register.times_ns])
    if missed:
        return Outcome(None, None, False, ledger, why, register)
    logits, time_ns, _ = decisions[sink]
    return Outcome(logits, time_ns - start_ns, complete, ledger, None, register, hasty)


def _was_slow(deployment: Deployment, ending: Ending) -> bool:
    """Whether a value came after the readout had given up, or can only be still on its way."""
    if ending.slow_readout:
        return True
    can_be_lost = ending.ledger.dropped or deployment.network.settings.faults.breaks_things
    return not can_be_lost and (ending.cut_short or ending.ledger.in_flight > 0)


def _by_node(decisions: dict[int, Decision], nodes: int, start_ns: int) -> tuple[Floats, Ints]:
    width = max((len(decision.logits) for decision in decisions.values()), default=0)
    outputs, times_ns = np.zeros((nodes, width)), np.full(nodes, NEVER)
    for node, (logits, time_ns, _) in decisions.items():
        outputs[node], times_ns[node] = logits, time_ns - start_ns
    return outputs, times_ns
