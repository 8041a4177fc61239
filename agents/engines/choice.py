"""Which scenarios can be run on which engine, or trained for as arrays."""

from typing import Literal, get_args

from aggsim.agents.engines.processes import MOST_PROCESSES, check_fork
from aggsim.agents.setup.deployment import Deployment
from aggsim.agents.setup.part import check_separable
from aggsim.agents.setup.phases import diffusions
from aggsim.protocols.deadline import Deadline
from aggsim.protocols.fill import FILLS, FillRule
from aggsim.protocols.sync import Sync
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.wire.codecs import CODECS

Engine = Literal["agents", "batch", "auto", "sockets"]


def uses_batch(engine: Engine, deployment: Deployment) -> bool:
    if engine not in get_args(Engine):
        raise InputError(f"engine: should be one of {', '.join(get_args(Engine))}, not {engine!r}")
    if engine == "sockets":
        _check_sockets(deployment)
        return False
    obstacle = _beyond_batch(deployment)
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
    for reason, holds in reasons.items():
        if holds:
            raise InputError(f"the sockets engine does not cover {reason}")
    check_separable(deployment)


def _beyond_batch(deployment: Deployment) -> str | None:
    """What keeps a deployment off the batch engine; None if nothing does."""
    stack, settings, schedule = deployment.stack, deployment.network.settings, deployment.schedule
    reasons = {
        "nodes that move": deployment.network.topology.moves,
        f"the protocol {stack.protocol.__name__}": stack.protocol not in (Sync, Deadline),
        # It takes a readout hop by hop, which is slow where every node is an origin.
        "a readout alone, as in the collect role": not diffusions(schedule.phases),
        "a codec of your own": stack.codec not in CODECS.values(),
        "a fill rule of your own": stack.fill not in FILLS.values(),
        **{
            f"protocol.{key}": value is not None and value is not False
            for key, value in stack.options
        },
        "spread sends": stack.spread_s > 0,
        "retries that may outlast their tick": _retries_outlast_tick(deployment),
        "slow nodes": settings.faults.slows_things,
        f"{settings.jitter_distribution} jitter": settings.jitter_distribution != "uniform",
    }
    found = next((reason for reason, holds in reasons.items() if holds), None)
    return deployment.network.complication or found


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


def check_lossy_training(deployment: Deployment, tick_by_tick: bool, on_recording: bool) -> None:
    """Raise if a model, which may be trained `tick_by_tick`, cannot be through this network."""
    stack = deployment.stack
    reasons = {
        "a codec of your own": stack.codec not in CODECS.values(),
        "a codec narrower than float32 on recorded motion": (
            on_recording and stack.codec not in (CODECS["float32"], CODECS["float64"])
        ),
        "a fill rule that overrides weights": type(stack.fill).weights is not FillRule.weights,
        'values held from tick to tick, unless model.kind = "streaming"; use another fill rule': (
            stack.fill.holds and deployment.schedule.ticks is not None and not tick_by_tick
        ),
    }
    for reason, holds in reasons.items():
        if holds:
            raise InputError(f"training.through_network: cannot train through {reason}")
    deployment.check_fill()
