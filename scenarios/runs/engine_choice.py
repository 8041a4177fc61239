"""Which engine runs a scenario."""

from typing import Literal, get_args

from aggsim.agents.engines.coverage import beyond_batch
from aggsim.agents.setup.deployment import Deployment
from aggsim.simulator.base.errors import InputError

Engine = Literal["agents", "batch", "auto"]


def uses_batch(engine: Engine, deployment: Deployment) -> bool:
    if engine not in get_args(Engine):
        raise InputError(f"engine: should be one of {', '.join(get_args(Engine))}, not {engine!r}")
    obstacle = beyond_batch(deployment)
    if engine == "batch" and obstacle is not None:
        raise InputError(f"the batch engine does not cover {obstacle}; use the agents, or auto")
    return engine != "agents" and obstacle is None
