"""Refusing a model that does not suit its task, its graph or its protocol."""

from aggsim.agents.models.settings import LocalSettings, RidgeSettings, StreamingSettings
from aggsim.agents.setup.moving import check_moving
from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.runs.problem import Problem
from aggsim.scenarios.tasks.control import Mission
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.clock import NEVER


def check_compatible(scenario: Scenario, problem: Problem) -> None:
    model, task = scenario.model, problem.task
    if isinstance(model, LocalSettings):
        _check_local(model, scenario, problem)
    elif problem.graph.motion is not None:
        phases, collects = model.phases([0, 1], task.sizes), scenario.role == "collect"
        check_moving(scenario.protocol.stack(), model.shift, phases, collects)
    if isinstance(model, RidgeSettings):
        if scenario.role != "collect":
            raise InputError('role: model.kind = "ridge" needs all readings, and so "collect"')
        if scenario.training.through_network:
            raise InputError('training.through_network: it has no effect on model.kind = "ridge"')
    if isinstance(model, StreamingSettings) or (isinstance(model, RidgeSettings) and model.history):
        check_in_order(scenario, problem)
    ticks = task.test.ticks if isinstance(task, Mission) else max(len(task.valid), len(task.test))
    if task.period_s and ticks * to_ns(task.period_s) >= NEVER // 2:
        raise InputError(
            f"task.period: {ticks:,} ticks of {task.period_s:g} s are over the limit of 18 years; "
            "a shorter period will do, if it has room for the rounds"
        )


def check_in_order(scenario: Scenario, problem: Problem) -> None:
    """For a model that remembers."""
    if problem.task.period_s is None:
        raise InputError(f'model.kind = "{scenario.model.kind}" needs a stream; set task.period')
    if getattr(scenario.task, "split", None) == "random":
        raise InputError(
            'task.split: a streaming model needs its samples in order; use "chronological"'
        )


def _check_local(model: LocalSettings, scenario: Scenario, problem: Problem) -> None:
    if problem.graph.motion is not None:
        raise InputError('model.kind: where nodes move, use "streaming" or "aggregation"')
    if scenario.protocol.prune and scenario.role != "collect":
        raise InputError('protocol.prune: it applies only to the kind "aggregation"')
    if model.ranked > problem.graph.nodes:
        raise InputError(f"model.nodes: the graph has only {problem.graph.nodes:,}")
    needs_training = model.nodes != 1 or model.standardize or scenario.training.through_network
    if model.is_given and needs_training:
        raise InputError(
            "gnn: a trained module is run as it is, so it cannot have model.nodes, "
            "model.standardize or training.through_network; to train its class, set model.module"
        )
