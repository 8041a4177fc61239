"""Why an output did not come, in words."""

from collections.abc import Sequence

from aggsim.agents.setup.deployment import Deployment
from aggsim.simulator.wire.tags import in_tick
from aggsim.simulator.world import Ending, Stuck


def stall(deployment: Deployment, ending: Ending, missed: Sequence[int], tick: int) -> str:
    """`missed` are the nodes whose outputs did not come."""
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
    """Say where a node was stuck, by the round within its tick."""
    schedule = deployment.schedule
    after = "the readout" if schedule.origins else "the last stage"
    where = f"round {round}" if round < len(schedule.rounds) else after
    return f"{node_list(deployment, [node])} waited in {where} for {what}"


def node_list(deployment: Deployment, nodes: Sequence[int]) -> str:
    names = ", ".join(repr(deployment.network.topology.labels[node]) for node in nodes[:5])
    more = f" and {len(nodes) - 5} more" if len(nodes) > 5 else ""
    return f"node{'s' if len(nodes) > 1 else ''} {names}{more}"
