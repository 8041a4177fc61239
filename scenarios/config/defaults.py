"""The defaults that depend on another table: a model and its training that suit the task.

Those that depend on the graph too are in `runs/deriving.py`.
"""

from collections.abc import Mapping
from typing import Any

from aggsim.protocols.settings import ProtocolSettings
from aggsim.scenarios.migration import Table

_STREAMS = "field", "forecast", "flocking", "control"
CLOSED_LOOPS = "flocking", "control"
# A `[model]` table with any of these keys has chosen its kind of model.
_NAMING_A_MODEL = {"kind", "module", "stages", "padding"}
_OF_STREAMING = {"q", "history", "hidden", "activation"}

# A streaming model has a sample for each node and tick, so it takes few epochs of large batches.
_FOR_STREAMING = {"epochs": 10, "batch_size": 512, "learning_rate": 0.005, "decay": "cosine"}
# Other models have a sample for each tick, and so few of them.
_FOR_WHOLE_GRAPHS = {"epochs": 30, "batch_size": 16, "learning_rate": 0.02, "decay": "cosine"}
# An objective scores all nodes together, so a sample is the whole graph for every model.
_FOR_OBJECTIVES = _FOR_WHOLE_GRAPHS | {"learning_rate": 0.01}
# A controller flies one more episode in each epoch.
_FOR_CONTROL = _FOR_STREAMING | {"epochs": 30}
_CONTROLLER = {"history": 0, "activation": "tanh"}
# Where the nodes of one graph are classified, an epoch is a single step.
_FOR_NODES = {"epochs": 200, "learning_rate": 0.01}
# The most earlier ticks that the central estimator may choose to use in a stream.
RIDGE_HISTORY = 11
# The keys whose defaults `suited` chooses, beside the model's kind and the protocol's name.
SUITED = {"role", "protocol.fill", *(f"model.{key}" for key in _CONTROLLER)}
SUITED |= {f"training.{key}" for key in _FOR_STREAMING}


def with_choice(name: str, part: Table) -> Table:
    """A section with `model.kind` or `protocol.name` filled in, where its other keys imply it."""
    if name == "model" and _NAMING_A_MODEL.isdisjoint(part) and part.keys() & _OF_STREAMING:
        return {"kind": "streaming"} | part
    # Any key that `sync` lacks, so that a mistyped `timeout` is recognized too.
    if name == "protocol" and part.keys() - ProtocolSettings.defaults_for({}).keys():
        return {"name": "deadline"} | part
    return part


def suited(table: Mapping[str, Any], task_kind: str) -> Table:
    """The scenario's table with the defaults that suit its task, graph and model filled in.

    If a section is not a table, nothing is filled in, and validation refuses it later.
    """
    model, training, protocol = (table.get(name, {}) for name in ("model", "training", "protocol"))
    if not all(isinstance(part, dict) for part in (model, training, protocol)):
        return dict(table)
    model, protocol = with_choice("model", model), with_choice("protocol", protocol)
    if task_kind in _STREAMS and _NAMING_A_MODEL.isdisjoint(model):
        model = model | {"kind": "streaming"}
    task = table.get("task")
    if model.get("kind") == "streaming" and task_kind in CLOSED_LOOPS:
        model, training = _CONTROLLER | model, _FOR_CONTROL | training
    elif isinstance(task, dict) and task.get("objective") and model.get("kind") != "ridge":
        training = _FOR_OBJECTIVES | training
    elif model.get("kind") == "streaming":
        training = _FOR_STREAMING | training
    elif task_kind in _STREAMS and model.get("kind") != "ridge":
        training = _FOR_WHOLE_GRAPHS | training
        if model.get("kind") == "edge-varying":  # a few ReLUs would cut the numbers off, or die
            model = {"activation": "none"} | model
    elif task_kind == "nodes":
        training = _FOR_NODES | training
    graph = table.get("graph")
    if isinstance(graph, dict) and graph.get("kind") in ("motion", "swarm"):
        model = {"shift": "neighbor-mean"} | model  # the usual one needs the graph's spectrum
    if model.get("kind") == "ridge":
        table = {"role": "collect", **table}
        model = {"history": RIDGE_HISTORY if task_kind in _STREAMS else 0} | model
    is_pyg = model.get("kind", "module" in model and "pyg") == "pyg"
    if is_pyg and protocol.get("name", "sync") in ("sync", "deadline", "reliable"):
        protocol = {"fill": "zero"} | protocol  # a layer goes without what did not come
    return {**table, "model": model, "training": training, "protocol": protocol}
