"""The gated graph recurrent network (Ruiz, Gama and Ribeiro, 2019). In tick t,

    z_t = tanh(a_t A(S) x_t + b_t B(S) z_(t-1))

A and B are graph filters of q taps, which share their rounds. Each node computes its own gates a
and b from what it has heard, since one gate for the whole graph would not be local.
"""

import torch
from torch import Tensor, nn

from aggsim.agents.fabric import Fabric
from aggsim.agents.model import Model
from aggsim.agents.models.filter import powers
from aggsim.agents.models.settings import Size


class Recurrent(Model):
    """A gated graph recurrent network, with a linear layer on its state."""

    q: Size = 2
    # The width of z.
    state: Size = 8

    def build(self, features: int, outputs: int) -> None:
        self.a = nn.Linear(self.q * features, self.state)
        self.b = nn.Linear(self.q * self.state, self.state, bias=False)
        self.gates = nn.Linear(self.q * (features + self.state), 2)
        self.last = nn.Linear(self.state, outputs)

    async def run(self, fabric: Fabric, x: Tensor) -> Tensor:
        z = fabric.recall("z", x.new_zeros(*x.shape[:2], self.state))
        heard = await powers(fabric, torch.cat([x, z], dim=2), self.q)
        xs, zs = heard.unflatten(2, (self.q, -1)).split([x.shape[2], self.state], dim=3)
        a, b = self.gates(heard).sigmoid().chunk(2, dim=2)
        z = torch.tanh(a * self.a(xs.flatten(2)) + b * self.b(zs.flatten(2)))
        fabric.remember("z", z)
        return self.last(z)
