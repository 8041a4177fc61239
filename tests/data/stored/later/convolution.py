from torch import nn
from torch_geometric.nn import GCNConv


class Convolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = GCNConv(2, 2)

    def forward(self, x, edge_index):
        return self.layer(x, edge_index)
