"""Every combination of model, task, network and engine that cannot run, each with its reason.

A refusal follows from what a model needs, as its trace and its weights show, and not from its kind.
"""

from collections.abc import Mapping
from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor

from aggsim.agents.channel import Channel, through
from aggsim.agents.engines.processes import MOST_PROCESSES, check_fork
from aggsim.agents.fabric import diffusions
from aggsim.agents.models.gnn import Gnn
from aggsim.agents.models.settings import LocalSettings
from aggsim.agents.setup.deployment import Deployment
from aggsim.agents.setup.schedule import TAKES_MEAN
from aggsim.agents.setup.timing import FRAMING
from aggsim.protocols.deadline import Deadline
from aggsim.protocols.fill import FILLS, FillRule, Renormalize
from aggsim.protocols.sync import Sync
from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.runs.problem import Problem
from aggsim.scenarios.tasks.task import Task
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.clock import NEVER
from aggsim.simulator.draws import mix
from aggsim.simulator.sockets.post import check_size
from aggsim.simulator.wire.codecs import CODECS

Engine = Literal["agents", "batch", "auto", "sockets"]
# The batch engine keeps the received power for each pair of nodes: 128 MB at this many nodes.
_MOST_BATCHED_POWERS = 4_000


def check_settings(scenario: Scenario, problem: Problem) -> None:
    """Refuse the combinations that show in the settings, before a model is built."""
    model, task, loop = scenario.model, problem.task, problem.task.loop
    if problem.graph.motion is not None:
        _check_moving(scenario)
    is_built_in = model.kind == "streaming" and loop is not None
    reasons = {
        "task.lags: the built-in controller pairs single readings; model.history gives it a past": (
            is_built_in and task.lags > 1
        ),
        "role: the built-in controller is made of what each node hears, so no sink can run it": (
            is_built_in and scenario.role == "collect"
        ),
        "role: a sink cannot collect link signals, of which each node has another number": (
            task.sizes.link_features and scenario.role == "collect"
        ),
        'model.kind: "ridge" needs a target for each output, and cannot learn from an objective': (
            model.kind == "ridge" and task.objective and not task.train.has_target_outputs
        ),
    }
    if refusal := _first(reasons):
        raise InputError(refusal)
    if problem.cnn is not None and model.kind not in ("aggregation", "streaming"):
        raise InputError('cnn: it applies only to the kinds "aggregation" and "streaming"')
    if isinstance(model, LocalSettings):
        if model.ranked > problem.graph.nodes:
            raise InputError(f"model.nodes: the graph has only {problem.graph.nodes:,}")
        needs_training = model.nodes != 1 or model.standardize or scenario.training.through_network
        if model.is_given and needs_training:
            raise InputError(
                "gnn: a trained module is run as it is, so it cannot have model.nodes, "
                "model.standardize or training.through_network; to train its class, set "
                "model.module"
            )
    ticks = loop.test.ticks if loop else max(len(task.valid), len(task.test))
    if task.period_s and ticks * to_ns(task.period_s) >= NEVER // 2:
        raise InputError(
            f"task.period: {ticks:,} ticks of {task.period_s:g} s are over the limit of 18 years; "
            "a shorter period will do, if it has room for the rounds"
        )


def check_needs(gnn: Gnn, scenario: Scenario, problem: Problem) -> None:
    """Refuse a model whose trace or weights need what the scenario does not have."""
    kind = f'model.kind = "{scenario.model.kind}"'
    if not gnn.is_local and scenario.role != "collect":
        raise InputError(f'role: {kind} needs all readings, and so "collect"')
    if not gnn.is_local and scenario.training.through_network:
        raise InputError(f"training.through_network: it has no effect on {kind}")
    if gnn.remembers and problem.task.period_s is None:
        # A q outside of the stages is enough to choose the streaming model.
        hint = ", or give the Aggregation GNN its q in model.stages" if "streaming" in kind else ""
        raise InputError(f"{kind} needs a stream; set task.period{hint}")
    if gnn.remembers and getattr(scenario.task, "split", None) == "random":
        raise InputError(
            'task.split: a streaming model needs its samples in order; use "chronological"'
        )
    if problem.graph.motion is not None:
        last = gnn.phases[-1]
        key = "stages" if gnn.diffuses_readings else "nodes"
        _refuse_moving(
            {
                f"model.kind: {gnn.needs_fixed_links}": gnn.needs_fixed_links,
                f"model.{key}: A readout from several nodes needs fixed routes; select one": (
                    last.kind == "readout" and len(last.holders or ()) > 1
                ),
            }
        )


def _check_moving(scenario: Scenario) -> None:
    stack, shift = scenario.protocol.stack(), scenario.model.shift
    protocol, name = stack.instance(), stack.protocol.__name__
    needs = "the whole graph's spectrum" if shift == "scaled-adjacency" else "a node's degree"
    _refuse_moving(
        {
            "role: The central baseline needs fixed routes to the sink": scenario.role == "collect",
            "protocol.prune: It needs to know beforehand which links will matter": stack.prune,
            f"model.shift: The shift {shift} needs {needs}, which no node knows; use "
            '"neighbor-mean" or "adjacency"': shift not in TAKES_MEAN,
            f"protocol.name: {name} waits for every neighbor, and a node cannot know who those "
            'are; use "deadline"': not protocol.tolerates_loss,
            f"protocol.{'name' if protocol.fill else 'fill'}: Its fill rule stands in for a "
            "missing neighbor, but a node cannot tell a lost message from a neighbor that has "
            'left; it goes by those that it hears, as "renormalize" does': (
                type(stack.fill) is not Renormalize and scenario.model.kind != "pyg"
            ),
        }
    )


def _refuse_moving(reasons: Mapping[str, object]) -> None:
    if refusal := _first(reasons):
        key, _, reason = refusal.partition(": ")
        raise InputError(f"{key}: not where nodes move. {reason}")


def _first(reasons: Mapping[str, object]) -> str | None:
    """The first reason that holds, or None."""
    return next((reason for reason, holds in reasons.items() if holds), None)


def check_channel(channel: Channel | None) -> None:
    """Refuse a channel that does not treat each message on its own.

    Training passes it all links and a node only its own, and that must make no difference.
    """
    if channel is None:
        return
    rows, links = torch.arange(1.0, 13, dtype=torch.float64).view(2, 3, 2).sin(), np.arange(3)

    def received(some: slice) -> Tensor:
        keys = np.arange(2, dtype=np.uint64)[some, None]
        return through(
            channel, rows[some, some], lambda nth: mix(keys + nth), links[some], links[some]
        )

    if not torch.allclose(received(slice(None))[1:2, 1:2], received(slice(1, 2)), equal_nan=True):
        raise InputError(
            f"network.channel: {type(channel).__name__} should treat each message on its own, and "
            "take its random numbers from draw. For a message's power, take the mean over dim=2"
        )


def check_rehearsal(deployment: Deployment) -> None:
    """Raise if no model can be trained through this network."""
    if type(deployment.stack.fill).weights is not FillRule.weights:
        raise InputError(
            "training.through_network: cannot train through a fill rule that overrides weights"
        )
    deployment.check_fill()


def uses_batch(engine: Engine, deployment: Deployment, task: Task) -> bool:
    """Whether the run goes on the batch engine. Raises if the chosen engine cannot run it."""
    if engine not in get_args(Engine):
        raise InputError(f"engine: should be one of {', '.join(get_args(Engine))}, not {engine!r}")
    if engine == "sockets":
        _check_sockets(deployment)
        if task.loop:
            raise InputError("the sockets engine does not cover a closed loop")
        return False
    obstacle = _beyond_batch(deployment) or ("a closed loop" if task.loop else None)
    if engine == "batch" and obstacle is not None:
        raise InputError(f"the batch engine does not cover {obstacle}; use the agents, or auto")
    return engine != "agents" and obstacle is None


def check_divisible(engine: Engine, deployment: Deployment, in_episodes: bool) -> None:
    """Raise unless several workers can share the run."""
    if engine == "sockets":
        raise InputError("workers: on sockets, inferences side by side would delay each other")
    if deployment.schedule.ticks is not None and not in_episodes:
        raise InputError(
            "workers: this task has a period, so it is one stream, in which each tick goes on from "
            "the last. It cannot be divided; leave workers out, or spread seeds with a sweep"
        )
    check_fork("workers: more than one")


def _check_sockets(deployment: Deployment) -> None:
    check_fork("the sockets engine")
    network, faults = deployment.network, deployment.network.settings.faults
    reasons = {
        "a radio, as loopback has no shared channel": network.settings.shared_as is not None,
        "network.faults; to crash a node, kill its process": (
            faults.breaks_things or faults.slows_things
        ),
        f"more than {MOST_PROCESSES} nodes": network.topology.nodes > MOST_PROCESSES,
    }
    if reason := _first(reasons):
        raise InputError(f"the sockets engine does not cover {reason}")
    check_separable(deployment)


def _beyond_batch(deployment: Deployment) -> str | None:
    """What keeps a deployment off the batch engine; None if nothing does."""
    stack, network = deployment.stack, deployment.network
    settings = network.settings
    reasons = {
        "nodes that move": network.topology.moves,
        f"the protocol {stack.protocol.__name__}": stack.protocol not in (Sync, Deadline),
        "a codec of your own": stack.codec not in CODECS.values(),
        "a fill rule of your own": stack.fill not in FILLS.values(),
        "protocol.reroute": stack.options.reroute,
        "protocol.use_late": stack.options.use_late,
        "slow nodes": settings.faults.slows_things,
        f"{settings.jitter_distribution} jitter": settings.jitter_distribution != "uniform",
    }
    on_medium = _beyond_batched_radios if settings.shared_as else _beyond_batched_links
    return network.irregularity or _first(reasons) or on_medium(deployment)


def _beyond_batched_radios(deployment: Deployment) -> str | None:
    network, schedule = deployment.network, deployment.schedule
    reasons = {
        "outputs that travel back unmerged": schedule.returns and not schedule.merges,
        f"path loss among more than {_MOST_BATCHED_POWERS:,} nodes": (
            network.meters is not None and network.topology.nodes > _MOST_BATCHED_POWERS
        ),
    }
    return _first(reasons)


def _beyond_batched_links(deployment: Deployment) -> str | None:
    stack = deployment.stack
    reasons = {
        # It takes a readout hop by hop, which is slow where every node is an origin.
        "the collect role": not diffusions(deployment.schedule.phases),
        **{
            f"protocol.{key}": value is not None and value is not False
            for key, value in stack.options
        },
        "spread sends": stack.spread_s > 0,
        "retries that may outlast their tick": _retries_outlast_tick(deployment),
    }
    reason = _first(reasons)
    return deployment.network.complication or (reason and f"{reason} on point-to-point links")


def _retries_outlast_tick(deployment: Deployment) -> bool:
    schedule, parameters = deployment.schedule, deployment.stack.parameters
    if not (deployment.stack.protocol is Deadline and schedule.ticks and schedule.readout_hops):
        return False
    timeout_s, retries, links = (
        parameters["timeout"],
        parameters["retries"],
        deployment.network.links,
    )
    last_s = schedule.plan.readout_deadline(timeout_s, (retries + 1) * timeout_s)
    last_s += retries * timeout_s + (links.latency_ns.max() + links.jitter_ns) / 1e9
    return retries > 0 and last_s >= schedule.ticks.period_s


def check_separable(deployment: Deployment) -> None:
    """Raise unless each node can run by itself: with fixed neighbors, on UDP datagrams."""
    if deployment.network.topology.moves:
        raise InputError(
            "nodes that move cannot run on sockets, where each has fixed neighbors and a key for "
            "each of them"
        )
    schedule, codec = deployment.schedule, deployment.stack.codec
    branches = (
        [len(schedule.tree.places[n]) for n in schedule.tags if schedule.routes.distance[n]]
        if schedule.merges
        else []
    )
    for phase in schedule.phases:
        is_packed = phase.kind != "diffusion" and not phase.adds
        values = phase.width * (max(branches, default=1) if is_packed else 1)
        if phase.rounds or (phase.kind != "diffusion" and schedule.readout_hops):
            check_size(len(codec.encode(np.zeros(values), (-1.0, 1.0))) + FRAMING)
