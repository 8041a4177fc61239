from torch import nn

from aggsim import Model


class Smoothing(Model):
    hidden: int = 3

    def build(self, features, outputs):
        self.first = nn.Linear(features, self.hidden)
        self.last = nn.Linear(self.hidden, outputs)

    async def run(self, fabric, x):
        h = self.first(x).tanh()
        heard = await fabric.gather(h)
        return self.last(h + heard.sum(heard.rows - heard.to_each(h)) / 10)
