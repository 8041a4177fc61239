"""Deriving the settings that a scenario leaves out, from its graph, task and network."""

import math
from collections.abc import Iterator

from scipy.sparse.csgraph import connected_components

from aggsim.agents.setup.deployment import Deployment
from aggsim.agents.setup.schedule import Schedule
from aggsim.agents.setup.timing import Timers
from aggsim.protocols.deadline import Deadline
from aggsim.protocols.settings import PROTOCOLS
from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.runs.problem import Problem
from aggsim.simulator.base.settings import LONGEST_S
from aggsim.simulator.media.radio.settings import RadioSettings
from aggsim.simulator.network import Network

# As many retries as the MAC of IEEE 802.15.4 makes by default.
_RETRIES = 3
# In a shorter period, waking early would take back much of what a sleep saves.
_SHORTEST_SLEEPING_PERIOD_S = 0.1
_TIMERS = "timeout", "spread", "retries", "retry_after"


def with_choices(scenario: Scenario, problem: Problem) -> Scenario:
    """The scenario with its unset keys derived, but for the timers, which need the schedule."""
    graph, task = problem.graph, problem.task
    if (split := getattr(task, "split", None)) is not None:
        scenario = scenario.deriving({"task.split": split})
    can_answer = _is_joined_both_ways(graph)
    if _can_lose(scenario, graph):
        scenario = scenario.deriving({"protocol.name": "deadline"})
    reads_out = scenario.role == "collect" or not task.sizes.everywhere
    is_radio = isinstance(scenario.network, RadioSettings)
    if reads_out or getattr(scenario.protocol, "fanout", None):
        scenario = scenario.deriving({"network.acks": can_answer})
    if scenario.role == "collect":
        scenario = scenario.deriving({"protocol.merge": True})
    stack = scenario.protocol.stack()
    # A MAC that has acknowledgments sees to the hops, or else the user has switched them off.
    needs_retries = reads_out and can_answer and not hasattr(scenario.network, "acks")
    if needs_retries and stack.options.readout_retries is None and _loses_frames(scenario, graph):
        is_deadline = issubclass(stack.protocol, Deadline)
        key = "protocol.retries" if is_deadline else "protocol.readout_retries"
        scenario = scenario.deriving({key: _RETRIES})
    has_queues = is_radio or scenario.network.bandwidth or "bandwidth" in graph.link_values
    if reads_out and has_queues and not _is_fitted(scenario) and "timeout" in stack.parameters:
        scenario = scenario.deriving({"protocol.queues": True})
    if is_radio and _gains_by_sleep(scenario, task.period_s):
        # A user's protocol sleeps only once `with_sleep` has tried it.
        sleeps = scenario.derived.get("protocol.sleep", scenario.protocol.name in [*PROTOCOLS])
        scenario = scenario.deriving({"protocol.sleep": sleeps})
    return scenario


def with_timers(scenario: Scenario, network: Network, schedule: Schedule) -> Iterator[Scenario]:
    """Yield the scenario with the best timers, then with shorter ones for a tight period."""
    protocol, stack = scenario.protocol, scenario.protocol.stack()
    if scenario.unset.isdisjoint({"protocol.timeout", "protocol.spread"}):
        yield scenario
        return
    keys = [key for key in _TIMERS if f"protocol.{key}" not in scenario.unset]
    given = {key: getattr(protocol, key, None) for key in keys}
    if protocol.name not in [*PROTOCOLS]:  # whose rounds may go by another parameter
        given["timeout"] = stack.instance().round_duration
    for timers in Timers(network, stack, schedule, given).choices(scenario.least_timeout_s):
        if "protocol.timeout" not in scenario.unset:  # which the retries then go by
            timers = {"spread": timers["spread"]}
        # What is only the protocol's own default is not worth a mention.
        news = {k: v for k, v in timers.items() if k == "timeout" or v != getattr(protocol, k, v)}
        timed = scenario.deriving({f"protocol.{key}": value for key, value in news.items()})
        yield timed
        # Merged messages hardly queue, and need their spread more. Else the queues give way last.
        can_hurry = schedule.merges if timers["spread"] else not timers.get("retries")
        if can_hurry and timed.derived.get("protocol.queues"):
            yield timed.deriving({"protocol.queues": False})


def time_limit_for(scenario: Scenario, deployment: Deployment) -> dict[str, float]:
    """A longer `network.time_limit` by dotted key, if the default cuts off derived deadlines.

    It is empty for a stream, and where the user has set the limit or the timeout.
    """
    is_ours = "protocol.timeout" in scenario.derived and "network.time_limit" in scenario.unset
    if not is_ours or deployment.schedule.ticks is not None:
        return {}
    needed_s = float(min(math.ceil(deployment.timing.longest_s), LONGEST_S))
    return {"network.time_limit": needed_s} if needed_s > scenario.network.time_limit else {}


def _loses_frames(scenario: Scenario, graph: Graph) -> bool:
    network = scenario.network
    is_measured = graph.trace is not None or "loss" in graph.link_values
    return bool(network.loss or network.drops or (network.from_graph and is_measured))


def _can_lose(scenario: Scenario, graph: Graph) -> bool:
    """Whether a node could wait in vain for a neighbor's message."""
    is_misled = bool(scenario.change) and not scenario.change.aware
    is_unsteady = scenario.network.faults.breaks_things or graph.motion is not None
    return is_misled or is_unsteady or _loses_frames(scenario, graph)


def _is_joined_both_ways(graph: Graph) -> bool:
    """Whether two-way links, which acknowledgments need, join all the nodes that any links do."""
    if not graph.directed:
        return True
    linked = abs(graph.adjacency).sign()
    both_ways = linked.multiply(linked.T)
    return connected_components(both_ways, False)[0] == connected_components(linked, False)[0]


def _gains_by_sleep(scenario: Scenario, period_s: float | None) -> bool:
    """Whether `protocol.sleep` would save energy at this period.

    Not with `use_late`, which must hear late messages, nor with fitted TSCH cells, between which a
    node sleeps already.
    """
    has_time = period_s is not None and period_s >= _SHORTEST_SLEEPING_PERIOD_S
    return has_time and not (_is_fitted(scenario) or scenario.protocol.stack().options.use_late)


def is_kept_awake(scenario: Scenario) -> bool:
    """Whether its radios would sleep under a built-in protocol, and the user has not chosen."""
    return scenario.derived.get("protocol.sleep") is False


def _is_fitted(scenario: Scenario) -> bool:
    """Whether TSCH gives out just the cells that are needed, which then set the deadlines."""
    stack = scenario.protocol.stack()
    is_foreseeable = bool(stack.instance().messages_per_round) and stack.readout_retries is None
    return scenario.network.plans_readout and is_foreseeable
