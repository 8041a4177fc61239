"""The fabric as a local model sees it: in torch, and with no phases to keep count of."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from aggsim.agents.fabric import StandIn
from aggsim.agents.models.local.messages import Messages
from aggsim.agents.models.local.place import Place
from aggsim.simulator.base.errors import InputError


class Script(NamedTuple):
    """What was found beforehand, by a first run on the whole graph."""

    # Of each round. None in that first run.
    widths: Sequence[int] | None
    # The nodes whose values go to the sink, and what stands in for those that do not come.
    origins: Sequence[int]
    stand_in: StandIn
    # Whether the model pools over the nodes itself, so that its output is the answer.
    pools: bool = False


class Neighborhood:
    """Each call of `shift` or `gather` is one round. Signals are [samples, nodes, width]."""

    def __init__(
        self,
        fabric: Any,
        place: Place,
        script: Script,
        memory: dict[str, Tensor],
        held: dict[int, Tensor],
    ) -> None:
        self._fabric, self._place, self._script = fabric, place, script
        self._old, self._new, self._held = memory, dict[str, Tensor](), held
        self._round, self._has_read_out = 0, False

    async def shift(self, x: Tensor) -> Tensor:
        """S x, with the fill rule for what did not come."""
        return (await self.gather(x)).shifted()

    async def gather(self, x: Tensor) -> Messages:
        """Send `x` to the neighbors, and return what came from them."""
        round, widths = self._round, self._script.widths
        if x.ndim != 3 or x.shape[1] != len(self._place.diagonal) or not x.shape[2]:
            raise InputError(f"model: a round sends [samples, nodes, width], not {[*x.shape]}")
        if self._has_read_out or (widths is not None and [*widths[round:][:1]] != [x.shape[2]]):
            raise _off_script()
        self._round += 1
        passed = await self._fabric.pass_on(round, x)
        messages = Messages(self._place, x, passed, self._held.get(round))
        if passed.lasts and passed.fill.holds:
            self._held[round] = messages.rows
        return messages

    def recall(self, name: str, zeros: Tensor) -> Tensor:
        """What was remembered under a name in the last tick, or at first `zeros`."""
        return self._old.get(name, zeros)

    def remember(self, name: str, value: Tensor) -> None:
        """Keep [samples, nodes, width] for the next tick. That needs a stream."""
        self._new[name] = value

    async def _finish(self, x: Tensor) -> None:
        """The rounds are over. A node takes its compute time, and only then has its new memory."""
        if self._script.widths is not None and self._round != len(self._script.widths):
            raise _off_script()
        await self._fabric.compute(self._round, lambda same: same, self._native(x))
        for name, new in self._new.items():
            old = self._native(self._old.get(name, torch.zeros_like(new)))
            self._old[name] = torch.as_tensor(self._fabric.keep(old, self._native(new.clone())))

    async def _read_out(self, x: Tensor) -> Tensor | None:
        """[samples, origins, width] at the sink, and None elsewhere."""
        if self._has_read_out:
            raise InputError("model: it pools over the nodes twice, and there is only one readout")
        await self._finish(x)
        self._has_read_out, script = True, self._script
        sent = self._native(x[:, script.origins] if self._place.is_whole else x)
        rows = await self._fabric.read_out(self._round + 1, sent, script.stand_in)
        return None if rows is None else torch.as_tensor(rows)

    def _native(self, x: Tensor) -> Any:
        return x.numpy() if self._fabric.takes_arrays else x


def _off_script() -> InputError:
    return InputError(
        "model: it is not local, as the number or width of its rounds differs between nodes or "
        "samples; all must keep to one schedule"
    )
