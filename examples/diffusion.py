"""A model of your own: docs/guides/bring-a-model.md explains it."""

import torch
from torch import nn

from aggsim import Model


class Diffusion(Model):
    steps: int = 3
    hidden: int = 8

    def build(self, features, outputs):
        self.first = nn.Linear(features, self.hidden)
        self.gate = nn.Linear(self.hidden, 1)
        self.last = nn.Linear(self.hidden, outputs)

    async def run(self, fabric, x):
        h = self.first(x)
        for _ in range(self.steps):
            heard = await fabric.gather(h)
            gaps = heard.rows - heard.to_each(h)
            h = h + heard.sum(torch.sigmoid(self.gate(gaps.abs())) * gaps) / 10
        return self.last(h)
