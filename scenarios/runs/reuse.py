"""Using a model again: what it settles of a scenario, and what it must fit."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from aggsim.agents.models.kinds import MODELS
from aggsim.agents.models.settings import PYG, LocalSettings
from aggsim.scenarios import migration
from aggsim.scenarios.config.defaults import suited
from aggsim.scenarios.config.loading import Draft, load
from aggsim.scenarios.config.scenario import Scenario, Table, TaskSettings, section, task_kind
from aggsim.scenarios.files.labels import counted
from aggsim.scenarios.graphs.communities import digest_of
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.problem import Problem, Supplied
from aggsim.scenarios.runs.sleeping import with_sleep
from aggsim.scenarios.runs.storage import Stored
from aggsim.scenarios.runs.trained import Trained
from aggsim.scenarios.tasks.nodes import NodesTask
from aggsim.scenarios.tasks.signals.keys import SampleKeys
from aggsim.scenarios.tasks.source_localization import SourceLocalization
from aggsim.simulator.base.errors import InputError

# A saved model's file, or a run's folder; or a run's `model`.
ModelSource = str | os.PathLike[str] | Trained

_LEAVE_OUT = "leave it out, or run the scenario.toml that was saved beside the model"
# The keys of `[task]` that say what is held out.
_OF_THE_SPLIT = "split", "train", "valid", "test", "gap", "sources"
# The seeds that are tried for a model that did not keep its own.
_LIKELY_SEEDS = range(10)


def with_model(supplied: Supplied, source: ModelSource | None) -> Supplied:
    if source is None:
        return supplied
    if isinstance(source, Trained):
        if supplied.gnn is not None:
            raise InputError("pass a module as gnn=, or a run's model as model=, but not both")
        gnn = source.module if getattr(source.model.settings, "is_given", False) else None
        return replace(
            supplied, model=source.stored(), cnn=supplied.cnn or source.model.site.cnn, gnn=gnn
        )
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"model: should be a path or a run's model, not a {type(source).__name__}; see gnn="
        )
    path = Path(source)
    path = path / "model.safetensors" if path.is_dir() else path
    stored, beside = Stored.read(path), path.with_name("scenario.toml")
    is_in_run = path.name == "model.safetensors" and beside.is_file()
    if stored.record.provenance.seed is None and is_in_run:
        stored = replace(stored, beside=load(beside).table)
    return replace(supplied, model=stored)


def with_split(supplied: Supplied, table: Table, unchanged: Table) -> Supplied:
    """The same, with the seed and the samples of a model from before those were stored.

    Such a model has a digest of its training samples, so likely splits of the data are tried until
    one has that digest. `table` is the scenario's, and `unchanged` the same without overrides.
    """
    stored = supplied.model
    if stored is None or stored.record.provenance.seed is not None:
        return supplied
    seed = (stored.beside or table).get("seed", 0)
    others = [] if stored.beside else [unchanged.get("seed", 0), *_LIKELY_SEEDS]
    if supplied.gnn is None:  # nobody knows what a module that came trained has seen
        for candidate in _other_splits(table, [stored.beside, unchanged]):
            with suppress(InputError):  # it does not suit this task
                if found := _as_split_by(stored, candidate, [seed, *others], supplied):
                    return replace(supplied, model=found)
    return replace(supplied, model=stored.split_by(seed, None))


def _as_split_by(
    stored: Stored, table: Table, seeds: list[int], supplied: Supplied
) -> Stored | None:
    """The model with its split, if this scenario gives its training samples under some seed."""
    for seed in dict.fromkeys(seeds):
        scenario = Scenario.of(table | {"seed": seed})
        if not _holds_out(scenario.task):
            break
        problem = Problem.of(scenario, replace(supplied, model=None))
        renumbered = in_order_of(problem, stored) or stored
        if renumbered.record.provenance.data == problem.data_digest:
            return stored.split_by(seed, problem.seen)
        if problem.task.in_time_order or problem.task.forecasts or problem.task.by_node:
            break  # the seed has no say
    return None


def _holds_out(task: TaskSettings) -> bool:
    """Whether the task's parts divide one pool of samples or sources, and are not drawn apart."""
    if isinstance(task, SourceLocalization):
        return task.sources == "held-out"
    return isinstance(task, SampleKeys | NodesTask)


def _other_splits(table: Table, others: list[Table]) -> Iterator[Table]:
    """The scenario, and the same with the splits of `others` and with the default ones."""
    tasks = [section(own, "task") for own in (table, *others)] + [{}, {"split": "random"}]
    splits = [{key: task[key] for key in _OF_THE_SPLIT if key in task} for task in tasks]
    rest = {key: value for key, value in tasks[0].items() if key not in _OF_THE_SPLIT}
    for place, split in enumerate(splits):
        if split not in splits[:place]:
            yield table | {"task": rest | split}


def fitted_to(stored: Stored, draft: Draft, changes: Mapping[str, Any], named: bool) -> Draft:
    """The draft with `changes`, and with a stored model's `[model]` and `[training]`.

    A setting that contradicts the model is an error. The scenario's own `[training]` is ignored,
    but an override of it must agree. Its `[model]` counts only if the user `named` the scenario.
    """
    model, code = stored.record.model, _code_key(stored)
    own = {"model": model, "training": stored.record.provenance.training}
    tables = {name: settings.model_dump(exclude_none=True) for name, settings in own.items()}
    kinds = {key: changes[key] for key in ("model", "model.kind", "model.module") if key in changes}
    given = section(draft.changed(kinds).table, "model") if named else {}
    table = migration.scenario(draft.table | {"model": given})
    implied = section(suited(table, task_kind(table)), "model")
    kind = implied.get("kind", PYG if "module" in given else "aggregation")
    if given and code != "kind" and kind != model.kind:
        raise InputError("model.kind differs from the stored model's; " + _LEAVE_OUT)
    tables["model"] |= given
    if code is not None:
        if f"model.{code}" in changes:
            tables["model"][code] = changes[f"model.{code}"]
        elif code not in given and stored.is_from_file:
            raise InputError(
                f"{stored.name}: it needs the class {tables['model'][code]}, and a model file "
                f"never runs code; name that in model.{code}, or run the scenario.toml beside it"
            )
    draft = replace(draft, table=draft.table | tables).changed(changes)
    check_settings(stored, Scenario.of(draft.table))
    return draft


def _code_key(stored: Stored) -> str | None:
    """The key of `[model]` that names a user's class, if one does."""
    model = stored.record.model
    if not isinstance(model, LocalSettings) or model.is_given or model.kind in MODELS:
        return None
    return "module" if model.kind == PYG else "kind"


def check_settings(stored: Stored, scenario: Scenario) -> None:
    own = {"model": stored.record.model, "training": stored.record.provenance.training}
    asked = {"model": scenario.model.for_task(stored.sizes), "training": scenario.training}
    for name, settings in own.items():
        for key, value in asked[name]:
            if value != getattr(settings, key, None) and key != _code_key(stored):
                raise InputError(f"{name}.{key} differs from the stored model's; {_LEAVE_OUT}")


def in_order_of(problem: Problem, stored: Stored | None) -> Stored | None:
    """A model that was made for the same labeled nodes in another order, renumbered for these."""
    if stored is None or problem.has_nodes_of(stored) or problem.task.loop:
        return stored
    record, learned = stored.record, stored.record.provenance
    order = np.arange(record.nodes) if learned.order is None else np.array(learned.order)
    if not np.array_equal(np.sort(order), np.sort(problem.order)):
        return stored
    # By the model's numbers, the nodes here; and the other way round.
    nodes = problem.order.argsort()[order]
    numbers, as_then = nodes.argsort(), problem.reordered(nodes)
    if as_then.labels_digest != learned.labels:
        return stored
    changes: dict[str, Any] = {"labels": problem.labels_digest, "order": problem.stored_order}
    if as_then.graph_digest == learned.graph:
        changes["graph"] = problem.graph_digest
    if as_then.data_digest == learned.data:
        changes["data"] = problem.data_digest
    if learned.communities:
        communities = np.array(learned.communities)[numbers]
        changes |= {"communities": communities.tolist(), "meaning": digest_of(communities)}
    provenance, selected = learned.model_copy(update=changes), nodes[record.selected].tolist()
    record = record.model_copy(update={"provenance": provenance, "selected": selected})
    return replace(stored, record=record, numbers=numbers)


def as_learned(scenario: Scenario, problem: Problem, stored: Stored | None) -> Problem:
    """The problem with a stored model's communities, if this processor detects others."""
    settings, task, graph = scenario.task, problem.task, problem.graph
    if stored is None or not isinstance(settings, SourceLocalization):
        return problem
    learned = stored.record.provenance
    same = learned.graph == problem.graph_digest and learned.classes == [*task.classes]
    if task.detected is None or task.objective or not same or learned.meaning == task.meaning:
        return problem
    found = (
        np.array(learned.communities)
        if learned.communities
        else migration.communities(learned.meaning, graph.adjacency, len(task.classes))
    )
    if found is not None and digest_of(found) == learned.meaning and len(found) == graph.nodes:
        return problem.with_task(
            settings.build(graph, scenario.seed, found, stored.split_seed(scenario.seed)), settings
        )
    raise InputError(
        f"{stored.name}: this model learned other communities than are detected here. On a "
        "symmetric graph they vary with the processor; run it on the machine that trained it"
    )


def experiment_for(scenario: Scenario, problem: Problem, stored: Stored | None) -> Experiment:
    if stored is None:
        for key in ("transfer", "allow_overlap"):
            if getattr(scenario, key):
                raise InputError(f"{key}: it has no effect without a saved model")
        return Experiment.of(with_sleep(scenario, problem), problem)
    _check_fit(stored, problem, scenario.transfer)
    if not scenario.allow_overlap:
        _check_held_out(stored, problem)
    selected = stored.record.selected if problem.has_nodes_of(stored) else None
    return Experiment.of(with_sleep(scenario, problem), problem, selected, is_trained=True)


def _check_held_out(stored: Stored, problem: Problem) -> None:
    if stored.seen and problem.seen and (count := stored.seen.leaked_into(problem.seen)):
        test = counted(len(problem.seen.test), "node" if problem.task.by_node else "sample")
        raise InputError(
            f"{stored.name}: this model was trained or validated on {count:,} of the test's "
            f"{test}, so its score would be too good. Keep the data and the split that it was "
            "trained with, or test on new data alone. To run it anyway, set allow_overlap = true"
        )


def _check_fit(stored: Stored, problem: Problem, transfer: bool) -> None:
    sizes = stored.sizes
    task = problem.task
    provenance = stored.record.provenance
    name = stored.name
    if stored.record.user_cnn != (problem.cnn is not None):
        raise InputError(
            f"{name}: it was trained with a CNN of your own; pass the same factory as cnn="
            if stored.record.user_cnn
            else f"{name}: it was trained with the built-in CNN, so cnn= cannot apply"
        )
    trained_for = provenance.classes, provenance.meaning, replace(sizes, nodes=task.sizes.nodes)
    fits = trained_for == ([*task.classes], task.meaning, task.sizes)
    if task.loop or sizes.controller:  # the built-in one fits any graph, and others any swarm
        if not fits:
            what = f"the {sizes.controller} controller of {provenance.meaning}"
            what = what if sizes.controller else "no controller"
            raise InputError(f"{name}: this model is {what}, which does not fit the task")
        gain = task.loop.gain if task.loop else None
        if gain is not None and gain != stored.tensors["gain"].item():
            raise InputError("task.gain differs from the stored model's; leave it out")
        if problem.graph.motion is not None or sizes.nodes == 1:
            return
    if provenance.graph != problem.graph_digest and not transfer:
        raise InputError(
            f"{name}: this model was made for another graph ({sizes.nodes} nodes; the "
            f"scenario's has {problem.graph.nodes}, and a random graph changes with the seed); "
            "run it with the scenario.toml that was saved beside it, or set transfer = true"
        )
    if sizes.lags != task.lags:
        raise InputError(f"{name}: this model was trained with task.lags = {sizes.lags}; set that")
    if sizes.link_features != task.sizes.link_features:
        raise InputError(
            f"{name}: this model takes {sizes.link_features} link signals, and the task has "
            f"{task.sizes.link_features}"
        )
    if sizes.features != task.sizes.features:
        raise InputError(
            f"{name}: this model takes {sizes.features} features a node, and the task has "
            f"{task.sizes.features}"
        )
    if sizes.everywhere != task.sizes.everywhere:
        where = "every node" if sizes.everywhere else "the sink alone"
        raise InputError(f"{name}: this model has outputs at {where}, unlike the task")
    if not fits:
        what = "classes" if task.classes else "targets"
        by_column = task.by_node or provenance.meaning.startswith("[")
        what = "columns of features" if by_column and provenance.meaning != task.meaning else what
        raise InputError(f"{name}: this model was trained for other {what} than the task's")
