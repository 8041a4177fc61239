"""The Aggregation GNN (Gama, Marques, Leus and Ribeiro, 2019).

In stage r, each selected node p fills a register from the signal x, and runs a CNN of its own:

    z_p = [x_p, (Sx)_p, ..., (S^(q-1) x)_p]
    x_p <- CNN_rp(z_p), and x <- 0 at every other node

The sink then decides from the last stage's features. Or, with no readout, those are the outputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from aggsim.agents.fabric import Fabric, S, Step


@dataclass(frozen=True)
class Aggregation:
    stages: Sequence[Step]
    readout: Step | None

    async def run(self, fabric: Fabric[S], x: S) -> S:
        for r, (cnn, blank) in enumerate(self.stages):
            z = await fabric.diffuse(r, x, blank)
            x = await fabric.compute(r, cnn, z)
        if self.readout is None:
            return x
        last, (decide, means) = len(self.stages), self.readout
        return await fabric.compute(last, decide, await fabric.read_out(last, x, means))

    def anew(self) -> "Aggregation":
        return self
