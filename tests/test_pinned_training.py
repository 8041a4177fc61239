"""Each trainer must keep giving the weights and ranges that it gave in release 0.2.

The pinned runs load their weights, so only this notices a change in training. Never regenerate
`data/stored/training`.
"""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import aggsim

STORED = Path(__file__).parent / "data" / "stored"

_COMMON = {
    "format": 1,
    "graph": {"kind": "grid", "rows": 2, "columns": 4},
    "training": {"epochs": 3, "batch_size": 8, "learning_rate": 0.01},
    "protocol": {"name": "deadline", "timeout": "5ms"},
}
_CLASSES = {"communities": 2, "steps": [0, 3], "noise": 0.05, "train": 32, "valid": 8, "test": 1}
_FIELD = {"kind": "field", "train": 32, "valid": 8, "test": 1, "warm_up": 1}
_STAGES = [{"nodes": 4, "q": 3, "features": [3]}, {"nodes": 2, "q": 2, "features": [2]}]
_STREAMING = {"kind": "streaming", "q": 3, "history": 1, "hidden": [4]}
_FLOCKING = {"kind": "flocking", "ticks": 6, "train_ticks": 6, "train": 2, "valid": 1, "test": 1}
_MOTION = {"kind": "motion", "path": str(STORED / "later" / "tracks.csv"), "radius": 35}
_GCN = {"module": "torch_geometric.nn:GCN", "hidden_channels": 4, "num_layers": 2}

TRAINERS = {
    "aggregation": {"task": _CLASSES, "model": {"stages": _STAGES, "selection": [0, 7, 3, 5]}},
    "aggregation-everywhere": {"task": _FIELD, "model": {"stages": [{"q": 3, "features": [3]}]}},
    "streaming": {"task": _FIELD, "model": _STREAMING},
    "motion": {"graph": _MOTION, "task": _FIELD, "model": _STREAMING},
    "controller": {"graph": {"kind": "swarm", "nodes": 8}, "task": _FLOCKING, "model": _STREAMING},
    "filter": {
        "task": _CLASSES,
        "model": {"kind": "filter", "hidden": [4], "nodes": 2, "width": 3, "selection": [0, 7]},
    },
    "edge-varying": {"task": _FIELD, "model": {"kind": "edge-varying", "filters": 2}},
    "recurrent": {"task": _FIELD, "model": {"kind": "recurrent", "state": 2}},
    "pyg": {"task": _FIELD, "model": _GCN},
}
NETWORKS = {"exact": {}, "lossy": {"network.loss": 0.2, "training.through_network": True}}


def trained(trainer, network, path):
    aggsim.run(_COMMON | TRAINERS[trainer], NETWORKS[network]).model.save(path)
    return load_file(path)


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("trainer", TRAINERS)
def test_training_gives_the_pinned_weights_and_ranges(trainer, network, tmp_path):
    pinned = load_file(STORED / "training" / f"{trainer}-{network}.safetensors")
    found = trained(trainer, network, tmp_path / "model.safetensors")
    # Training is in float32, which another processor rounds in another way. One step is 0.01.
    torch.testing.assert_close(found, pinned, rtol=1e-4, atol=1e-4)
