"""The outcome of one inference on any engine: its outputs, its ledger, and why any did not come."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from aggsim.agents.fabric import Runnable
from aggsim.agents.observations import Decision, Observations, Register
from aggsim.agents.setup.deployment import Deployment
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.clock import NEVER
from aggsim.simulator.ledger import Ledger
from aggsim.simulator.wire.encoding import EveryTick, Tag, Wire, in_tick
from aggsim.simulator.world import Ending, Stuck


@dataclass(frozen=True)
class Outcome:
    """The outputs, latency and ledger of one inference.

    `logits` and `latency_ns` are None if no output came. If any output is missing, `stall` says
    why. Where every node has an output, `logits` is [nodes, outputs], `answered` says which rows
    count, and the latency is that of the last. `register` is the sink's register in the first
    stage.
    """

    logits: Floats | None
    latency_ns: int | None
    readout_complete: bool
    ledger: Ledger
    stall: str | None
    register: Register | None
    # Whether the sink decided without features that were not lost, only slow.
    hasty: bool = False
    answered: Mask | None = None

    @classmethod
    def everywhere(
        cls, outputs: Floats, times_ns: Ints, ledger: Ledger, stall: str | None
    ) -> "Outcome":
        """The outcome of a task with an output at every node.

        A node that gave no output has NEVER in `times_ns`.
        """
        answered = times_ns < NEVER
        if not answered.any():
            return cls(None, None, True, ledger, stall, None, answered=answered)
        outputs = np.where(answered[:, None], outputs, np.nan)
        last_ns = times_ns[answered].max()
        return cls(outputs, int(last_ns), True, ledger, stall, None, answered=answered)

    def __post_init__(self) -> None:
        came = ... if self.answered is None else self.answered
        if self.logits is not None and not np.isfinite(self.logits[came]).all():
            whose = "the sink's logits" if self.answered is None else "a node's outputs"
            raise InputError(
                f"{whose} are not finite, most likely because a value overflowed "
                "protocol.codec; use a wider codec, or the default model.shift"
            )


def wire_for(deployment: Deployment, model: Runnable) -> Wire:
    spans = [(low, high) for low, high in model.spans.tolist()]
    schedule = deployment.schedule
    tags = EveryTick if schedule.ticks else frozenset[Tag]
    up, down = tags(schedule.tags.values()), tags(schedule.returns.values())
    rounds_per_tick = len(schedule.rounds) if schedule.ticks else 0
    return Wire(deployment.stack.codec, spans, up, down, rounds_per_tick)


def stall(deployment: Deployment, ending: Ending, missed: Sequence[int], tick: int) -> str:
    """Why an output did not come, in words.

    `missed` are the nodes whose outputs did not come.
    """
    schedule, stuck = deployment.schedule, ending.stuck
    if schedule.sink in ending.away:
        return f"the sink, {node_list(deployment, missed)}, was not in the recording"
    if stuck is None or ending.down.issuperset(missed):
        who = node_list(deployment, missed)
        return f"{who} crashed" if schedule.sink is None else f"the sink, {who}, crashed"
    round = stuck.round - tick * len(schedule.rounds)
    text = waited_for(deployment, stuck.node, round, _awaited(deployment, stuck, tick))
    if schedule.ticks:
        return f"{text} until the tick's time was up"
    return text + (" when network.time_limit was reached" if ending.cut_short else "")


def _awaited(deployment: Deployment, stuck: Stuck, tick: int) -> str:
    """What a stuck node was waiting for, in words."""
    schedule = deployment.schedule
    origins, returns = (
        {in_tick(tag, tick) if schedule.ticks else tag: node for node, tag in tags.items()}
        for tags in (schedule.tags, schedule.returns)
    )
    if stuck.senders:
        return node_list(deployment, stuck.senders)
    if stuck.tags is None:
        return "any message"
    if not stuck.tags:
        return "the end of a sleep or computation"
    if all(tag in returns for tag in stuck.tags):
        return "its output"
    if all(tag in origins for tag in stuck.tags):
        missing = [origins[str(tag)] for tag in stuck.tags if tag not in stuck.heard]
        return f"the values of {node_list(deployment, missing)}"
    return f"a message tagged {' or '.join(map(repr, stuck.tags[:5]))}"


def waited_for(deployment: Deployment, node: int, round: int, what: str) -> str:
    """Say where a node was stuck, and for `what`. `round` counts from the start of the tick."""
    schedule = deployment.schedule
    after = "the readout" if schedule.origins else "the last stage"
    where = f"round {round}" if round < len(schedule.rounds) else after
    return f"{node_list(deployment, [node])} waited in {where} for {what}"


def node_list(deployment: Deployment, nodes: Sequence[int]) -> str:
    names = ", ".join(repr(deployment.network.topology.labels[node]) for node in nodes[:5])
    more = f" and {len(nodes) - 5} more" if len(nodes) > 5 else ""
    return f"node{'s' if len(nodes) > 1 else ''} {names}{more}"


def outcome_of(
    deployment: Deployment, seen: Observations, ending: Ending, tick: int = 0, start_ns: int = 0
) -> Outcome:
    """The outcome of an inference, from what its agents decided and how it ended."""
    sink, decisions = deployment.schedule.sink, seen.decisions
    are_complete = all(decision.readout_complete for decision in decisions.values())
    if sink is None:
        outputs, times_ns = _by_node(decisions, deployment.network.topology.nodes, start_ns)
        return everywhere(deployment, outputs, times_ns, are_complete, ending, tick)
    register = seen.registers.get((0, sink))
    if register is not None and start_ns:
        register = register._replace(times_ns=[t - start_ns for t in register.times_ns])
    decision = decisions.get(sink)
    decision = decision and decision._replace(time_ns=decision.time_ns - start_ns)
    return at_sink(deployment, decision, register, ending, tick)


def everywhere(
    deployment: Deployment,
    outputs: Floats,
    times_ns: Ints,
    are_complete: bool,
    ending: Ending,
    tick: int,
) -> Outcome:
    """The outcome of a task with an output at every node, with the reason for any that is missing.

    `are_complete` is whether every sink that decided had a complete readout.
    """
    missed = [n for n in np.flatnonzero(times_ns >= NEVER).tolist() if n not in ending.away]
    why = stall(deployment, ending, missed, tick) if missed else None
    outcome = Outcome.everywhere(outputs, times_ns, ending.ledger, why)
    has_outputs = outcome.logits is not None
    if (has_outputs and are_complete) or not deployment.schedule.origins:
        return outcome
    hasty = has_outputs and _was_slow(deployment, ending)
    return replace(outcome, readout_complete=False, hasty=hasty)


def at_sink(
    deployment: Deployment,
    decision: Decision | None,
    register: Register | None,
    ending: Ending,
    tick: int,
) -> Outcome:
    """The outcome of a task in which only the sink has an output.

    Times count from the tick's start.
    """
    if decision is None:
        why = stall(deployment, ending, deployment.schedule.routes.sinks[:1], tick)
        return Outcome(None, None, False, ending.ledger, why, register)
    hasty = not decision.readout_complete and _was_slow(deployment, ending)
    return Outcome(*decision, ending.ledger, None, register, hasty)


def _was_slow(deployment: Deployment, ending: Ending) -> bool:
    """Whether a readout is incomplete because a value was slow, and not because it was lost.

    That is so if one came after the readout gave up, or if nothing was lost and one may still be
    under way.
    """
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


def difference(agents: Outcome, batch: Outcome, tolerance: float) -> str | None:
    """How two records of one inference differ; None if they are the same.

    `tolerance` bounds the logits' difference, relative to their size if that is above 1.
    """
    pairs = {name: (value, vars(batch.ledger)[name]) for name, value in vars(agents.ledger).items()}
    pairs["latency_ns"] = agents.latency_ns, batch.latency_ns
    pairs["readout_complete"] = agents.readout_complete, batch.readout_complete
    if agents.answered is not None and batch.answered is not None:
        pairs["the set of nodes that answered"] = (
            np.flatnonzero(agents.answered).tolist(),
            np.flatnonzero(batch.answered).tolist(),
        )
    for name, (expected, found) in pairs.items():
        if expected != found:
            return f"{name} is {expected} on the agents and {found} on the batch engine"
    if agents.logits is not None and batch.logits is not None:
        error = np.nanmax(np.abs(agents.logits - batch.logits))
        if error > tolerance * max(1, np.nanmax(np.abs(agents.logits))):
            return f"the logits differ by {error:.3g}"
    return None
