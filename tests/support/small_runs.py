"""Scenarios that train in a moment, one for each kind of part that a node can have."""

from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).parents[2] / "examples"

_GRAPH = {"kind": "grid", "rows": 2, "columns": 4}
_STAGES = [
    {"nodes": 4, "q": 3, "features": [4, 3], "taps": [2, 2], "pool": [1, 2]},
    {"nodes": 3, "q": 2},
]
SINK = {
    "graph": _GRAPH,
    "task": {"communities": 2, "train": 30, "valid": 10, "test": 3},
    "training": {"epochs": 1},
    # Far apart, so that the readout has relays.
    "model": {"stages": _STAGES, "selection": [0, 7, 3, 5]},
    "protocol": {"name": "deadline", "timeout": 10.0},
}
STREAM = SINK | {
    "task": {"kind": "field", "period": "5min", "train": 30, "valid": 10, "test": 3, "warm_up": 1},
    "model": {"kind": "streaming", "q": 3, "history": 1, "hidden": [4]},
}
_VALID = {"padding": "valid", "stages": [{"nodes": 1, "q": 5, "taps": [2]}]}

# Those that a port from the docs must pass.
PORTABLE = {
    "multinode": (SINK, {}),
    "single": (SINK, {"model": _VALID, "protocol.fill": "zero", "protocol.codec": "float64"}),
    "quantized": (SINK, {"protocol.codec": "int6", "protocol.fill": "own", "protocol.prune": True}),
    "merged": (SINK, {"protocol.merge": True, "protocol.fill": "hold"}),
    "all nodes": (SINK, {"model": {"stages": [{"nodes": "all"}]}, "protocol.merge": True}),
    "wide": (
        SINK,
        {"model.stages.0.outputs": 130, "model.shift": "laplacian", "protocol.fill": "zero"},
    ),
    "ticks": (SINK, {"task.period": "5min", "model.standardize": False, "protocol.codec": "int12"}),
    "one-way": (SINK, {"graph": {"kind": "ring", "nodes": 8, "directed": True}}),
    "no round": (STREAM, {"model.q": 1, "model.standardize": False}),
    "everywhere": (STREAM, {"model": {"stages": [{"q": 3}, {"q": 2}]}, "protocol.fill": "hold"}),
    "stream": (STREAM, {"protocol.codec": "float16"}),
    "quantized stream": (STREAM, {"protocol.codec": "int8", "model.activation": "tanh"}),
    "stream to a sink": (SINK, {"model": STREAM["model"], "task.period": "5min"}),
}
OTHERS = {
    "collect": (SINK, {"role": "collect"}),
    "collect and return": (STREAM, {"role": "collect", "protocol.merge": True}),
    "edge-varying": (SINK, {"model": {"kind": "edge-varying", "nodes": 2}}),
    "recurrent": (STREAM, {"model": {"kind": "recurrent"}}),
    "collected filter": (SINK, {"model": {"kind": "filter"}, "role": "collect"}),
    "pyg": (
        STREAM,
        {"model": {"module": "torch_geometric.nn:GCN", "hidden_channels": 4, "num_layers": 2}},
    ),
}


def readings_of(run):
    """[nodes, inferences, features], with any warm-up."""
    return np.swapaxes(run.samples()[0], 0, 1)
