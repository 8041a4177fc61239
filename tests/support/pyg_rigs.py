"""Small PyG models and graphs."""

import torch
from torch import nn
from torch_geometric import nn as pyg
from torch_geometric.data import Data

FEATURES, CLASSES = 4, 3
EXACT = {"protocol.codec": "float64", "protocol.name": "deadline"}


def mlp(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 5), nn.BatchNorm1d(5), nn.ReLU(), nn.Linear(5, outputs))


def pna(a, b):
    scalers, degrees = ["identity", "amplification"], torch.tensor([1, 3, 4, 2])
    return pyg.PNAConv(a, b, ["mean", "max", "std"], scalers, degrees)


# From the numbers of inputs and outputs to a layer.
LAYERS = {
    "GCN": lambda a, b: pyg.GCNConv(a, b, cached=True),
    "SAGE": pyg.SAGEConv,
    "GAT": lambda a, b: pyg.GATConv(a, b, heads=2, concat=False, dropout=0.5),
    "GATv2": lambda a, b: pyg.GATv2Conv(a, b, heads=2, concat=False),
    "GIN": lambda a, b: pyg.GINConv(mlp(a, b), train_eps=True),
    "TAG": lambda a, b: pyg.TAGConv(a, b, K=2),
    "Cheb": lambda a, b: pyg.ChebConv(a, b, K=3),
    "SG": lambda a, b: pyg.SGConv(a, b, K=2),
    "APPNP": lambda a, b: pyg.APPNP(K=3, alpha=0.2),
    "EdgeConv": lambda a, b: pyg.EdgeConv(mlp(2 * a, b)),
    "Transformer": lambda a, b: pyg.TransformerConv(a, b, heads=2, concat=False),
    "GatedGraph": lambda a, b: pyg.GatedGraphConv(b, num_layers=2),
    "PNA": pna,
    "ARMA": lambda a, b: pyg.ARMAConv(a, b, num_stacks=2, num_layers=2),
    "GraphConv": pyg.GraphConv,
}


class Two(nn.Module):
    """Two layers of one kind, and what comes `between` them."""

    def __init__(self, layer=pyg.GCNConv, between=None):
        super().__init__()
        torch.manual_seed(0)
        self.one, self.two = layer(FEATURES, FEATURES), layer(FEATURES, FEATURES)
        self.between, self.last = between or nn.Tanh(), nn.Linear(FEATURES, CLASSES)

    def forward(self, x, edge_index):
        self.hidden = self.between(self.one(x, edge_index))
        return self.last(self.two(self.hidden, edge_index))


def small_data(directed=False, nodes=12, seed=0):
    """With a node that has no link at all; and, if it is directed, with self-loops."""
    generator = torch.Generator().manual_seed(seed)
    linked = torch.rand(nodes, nodes, generator=generator) < (0.3 if directed else 0.17)
    linked = linked if directed else (linked | linked.T).fill_diagonal_(False)
    linked[-1], linked[:, -1] = False, False
    linked[0, 0] = directed
    x = torch.randn(nodes, FEATURES, generator=generator)
    return Data(x=x, edge_index=linked.nonzero().T, y=torch.arange(nodes) % CLASSES)


def pygs_own(module, data, *more):
    with torch.no_grad():
        return module.double().eval()(data.x.double(), data.edge_index, *more).numpy()
