"""A recurrent PyG forecaster on the road sensors of `traffic`, written as for PyG Temporal.

aggsim trains it and runs it node by node, each node with its own hidden state. The same module is
then run by a plain loop on the whole graph. docs/studies.md has the figures.
"""

import networkx as nx
import numpy as np
import torch
from torch import nn
from torch_geometric.nn import SAGEConv

import aggsim


class Forecaster(nn.Module):
    def __init__(self, in_channels, out_channels, hidden=16):
        super().__init__()
        self.conv = SAGEConv(in_channels, hidden)
        self.cell = nn.GRUCell(hidden, hidden)
        self.last = nn.Linear(hidden, out_channels)

    def forward(self, x, edge_index, h=None):
        h = self.cell(self.conv(x, edge_index).relu(), h)
        return x + self.last(h), h


def plain_forward(run):
    """[ticks, nodes, outputs] for the test stream, with nothing of aggsim's in between."""
    adjacency = nx.to_numpy_array(run.graph, run.nodes)
    edge_index, h, outputs = torch.tensor(np.array(adjacency.nonzero())), None, []
    module = run.model.module
    with torch.no_grad():
        for x in torch.tensor(run.samples("test")[0]):
            y, h = module(x, edge_index, h)
            outputs.append(y.numpy())
    return np.array(outputs[-len(run.outputs) :])


SETTINGS = {"model": {"module": Forecaster}, "training.epochs": 4, "protocol.codec": "float64"}

if __name__ == "__main__":
    run = aggsim.run("traffic", SETTINGS, progress=True)
    errors = run.summary.errors
    print(f"RMSE {errors.rmse:.3f}, and {errors.persistence_rmse:.3f} for persistence")
    print(f"Nodes and plain forward differ by {abs(run.outputs - plain_forward(run)).max():.1e}")
