"""The defaults that depend on another table: a model and its training that suit the task.

Those that depend on the graph too are in `runs/deriving.py`.
"""

from collections.abc import Mapping
from typing import Any

Table = dict[str, Any]

_STREAMS = "field", "forecast", "flocking", "control"
_CLOSED_LOOPS = "flocking", "control"
# With any of these, a `[model]` table says what it is.
_NAMING_A_MODEL = {"kind", "module", "stages", "padding"}

# A streaming model has a sample for each node and tick, so it takes few epochs of large batches.
_FOR_STREAMING = {"epochs": 10, "batch_size": 512, "learning_rate": 0.005, "decay": "cosine"}
# A controller flies one more episode in each epoch.
_FOR_CONTROL = _FOR_STREAMING | {"epochs": 30}
_CONTROLLER = {"history": 0, "activation": "tanh"}
# Where the nodes of one graph are classified, an epoch is a single step.
_FOR_NODES = {"epochs": 200, "learning_rate": 0.01}


def suited(table: Mapping[str, Any], task_kind: str) -> Table:
    """The table with those defaults filled in. A section that is no table is left to be refused."""
    model, training, protocol = (table.get(name, {}) for name in ("model", "training", "protocol"))
    if not all(isinstance(part, dict) for part in (model, training, protocol)):
        return dict(table)
    if task_kind in _STREAMS and _NAMING_A_MODEL.isdisjoint(model):
        model = model | {"kind": "streaming"}
    if model.get("kind") == "streaming" and task_kind in _CLOSED_LOOPS:
        model, training = _CONTROLLER | model, _FOR_CONTROL | training
    elif model.get("kind") == "streaming":
        training = _FOR_STREAMING | training
    elif task_kind == "nodes":
        training = _FOR_NODES | training
    if "timeout" in protocol or "retries" in protocol:
        protocol = {"name": "deadline"} | protocol
    return {**table, "model": model, "training": training, "protocol": protocol}
