"""An ordinary PyG model: predict, then propagate (Gasteiger, Bojchevski and Günnemann, 2019)."""

from torch import nn
from torch_geometric.nn import APPNP


class Appnp(nn.Module):
    def __init__(self, in_channels, out_channels, hidden=16, rounds=5):
        super().__init__()
        layers = nn.Linear(in_channels, hidden), nn.ReLU(), nn.Dropout()
        self.predict = nn.Sequential(*layers, nn.Linear(hidden, out_channels))
        self.spread = APPNP(K=rounds, alpha=0.1)

    def forward(self, x, edge_index):
        return self.spread(self.predict(x), edge_index)
