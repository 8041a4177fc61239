"""Edge-varying filters (Isufi, Gama and Ribeiro, 2019). For each pair of features f and g,

    y_g = activation(b_g + sum over f and k < q of P_k ... P_1 P_0 x_f)

P_0 is diagonal, and each other P_k has a weight for each link and node. Each weight is learned as
a part that all share plus a part of its own, and a link's is relative to its entry of S.
"""

from typing import Literal

import torch
from torch import Tensor, nn

from aggsim.agents.fabric import Fabric
from aggsim.agents.model import Model
from aggsim.agents.models.settings import Size


class EdgeVarying(Model):
    """One layer of edge-varying filters, and a linear one."""

    q: Size = 3
    # A message has this many numbers for each feature.
    filters: Size = 4
    activation: Literal["relu", "none"] = "relu"

    def build(self, features: int, outputs: int) -> None:
        pairs = features * self.filters
        self.on_nodes = nn.Parameter(torch.zeros(self.q, pairs))
        self.on_links = nn.Parameter(torch.rand(self.q - 1, pairs) + 0.5)
        nn.init.uniform_(self.on_nodes[0], -(features**-0.5), features**-0.5)
        self.add_node_weights("by_node", self.q, pairs)
        self.add_link_weights("by_link", self.q - 1, pairs)
        self.bias = nn.Parameter(torch.zeros(self.filters))
        self.last = nn.Linear(self.filters, outputs)
        if self.activation == "none":
            # From near zero, each node's own part of P_0 would settle on a sign of its own.
            nn.init.constant_(self.on_nodes[0], features**-0.5)
            nn.init.zeros_(self.last.weight)

    async def run(self, fabric: Fabric, x: Tensor) -> Tensor:
        diagonals = self.on_nodes + self.get_parameter("by_node")
        links = self.on_links + self.get_parameter("by_link")
        total = z = diagonals[:, 0] * x.repeat_interleave(self.filters, dim=2)
        for k in range(1, self.q):
            heard = await fabric.gather(z)
            z = diagonals[:, k] * z + heard.sum(
                heard.weights[..., None] * links[:, k - 1] * heard.rows
            )
            total = total + z
        y = self.bias + total.unflatten(2, (-1, self.filters)).sum(dim=2)
        return self.last(y.relu() if self.activation == "relu" else y)
