"""The wrapper that completes a `Model` for a task: standardized readings, and a way to the sink."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from aggsim.agents.central import Central
from aggsim.agents.fabric import Fabric, Program, has_read_out
from aggsim.agents.model import Model
from aggsim.agents.models import locality
from aggsim.agents.models.gnn import Gnn, Site, under
from aggsim.agents.models.settings import LocalSettings
from aggsim.agents.samples import Samples
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError, users_code


class Wrapped(Gnn):
    """A user's model, or a built-in one like it, with standardizing before and a readout after."""

    settings: LocalSettings

    local: Model
    head: nn.Linear | None
    # [features]: what each node subtracts from its readings, and divides them by.
    center: Tensor
    scale: Tensor
    # [links, 2], where it has weights for each: their senders and receivers.
    link_ends: Tensor

    def __init__(self, settings: LocalSettings, site: Site, model: Model, is_users: bool) -> None:
        # torch refuses to register a layer before its own `__init__` has run.
        vars(self).update(_unbuilt=[model], is_users=is_users, pools=False)
        with _explained():
            super().__init__(settings, site)

    async def run(self, fabric: Fabric, x: Tensor) -> Tensor | None:
        # Always a copy, as a model may change its input in place.
        inputs = (x - self.center) / self.scale if self.settings.standardize else x.clone()
        y = await self.local.run(fabric, inputs.to(self.dtype))
        if self.pools or has_read_out(fabric):
            return None if y is None else self.in_units(y.reshape(len(x), -1))
        # Of many nodes only some may have a row for the sink, and one node may have none.
        if y is not None or x.shape[1] > 1:
            _check_rows(y, x, self.sizes.everywhere)
        if not self.sizes.everywhere:
            y = await fabric.read_out(y, at=self.settings.nodes)
            if y is not None:
                y = y[:, 0] if self.head is None else self.head(y.flatten(1))
        return None if y is None else self.in_units(y)

    def build(self, features: int, outputs: int) -> None:
        self.local, self.head = vars(self).pop("_unbuilt")[0], None
        self._count = self.sizes.nodes if self.settings.nodes == "all" else self.settings.nodes
        self._has_head = self._count > 1 and not self.sizes.everywhere
        self._width = self.settings.width if self._has_head else outputs
        self.local._build_on(self.site.links, features, self._width, self.sizes.link_features)
        self.site = replace(self.site, probes=self._probes())
        self.add_constants(center=torch.zeros(features), scale=torch.ones(features))
        if "link" in self.local._own_rows.values():
            self.needs_fixed_links = "It has a weight for each link"
            self.register_buffer("link_ends", torch.stack(self.site.links.ends, dim=1))

    def _probes(self) -> Floats:
        """The site's probes, with real values in any feature that indexes a table."""
        probes, codes = self.site.probes, self.local._index_features
        real = np.stack([np.roll(probes[0], turn, axis=0) for turn in range(len(probes))])
        return np.where(codes, real, probes) if np.any(codes) else probes

    def standardize(self, variances: Floats) -> None:
        super().standardize(variances)
        kept = torch.as_tensor(self.local._index_features | self.local._keeps_inputs)
        self.center.masked_fill_(kept, 0)
        self.scale.masked_fill_(kept, 1)

    def trace(self, tried: Gnn | None = None, probe: int = 1) -> None:
        """Find its phases, whether the model reads out for itself, and its outputs' width."""
        # A lazy layer makes its weights in the first run. Any other model stays as it was.
        is_lazy_model = any(map(is_lazy, self.local.parameters()))
        watch = _Watch(self.local if is_lazy_model else self.local._fresh_copy())
        plain = self.with_members(local=watch, sizes=replace(self.sizes, numbers=False))
        found = super().trace(plain, probe).shape[-1]
        self.pools = watch.has_read_out
        last = self.phases[-1]
        origins = len(last.holders or ()) if last.kind == "readout" else 0
        if self.pools and (
            self.sizes.everywhere or (self._count > 1 and origins == self.sizes.nodes)
        ):
            raise InputError(
                "model: it is not local, as it pools over all nodes. That is only for one "
                "answer at the sink, with model.nodes left out"
            )
        self._check_selection()
        if self.pools and self._has_head:  # it decides by itself, so it was built too wide
            self._has_head, self._width = False, self.sizes.outputs
            sizes = self.sizes.features, self._width, self.sizes.link_features
            self.local._build_on(self.site.links, *sizes)
            self.double().eval().trace()
            return
        if found != self._width:
            raise InputError(f"model: it puts out {found} values, where {self._width} are needed")
        if self._has_head:
            self.head = nn.Linear(origins * self._width, self.sizes.outputs).double()
        self.add_constants(mean_features=torch.zeros(origins, last.width))

    def _check_selection(self) -> None:
        """Refuse a model whose `at=` asks for more nodes than `model.selection` has ranked."""
        groups = [p.holders if p.kind == "readout" else p.receivers for p in self.phases]
        most = max((len(g) for g in groups if g and len(g) < self.sizes.nodes), default=0)
        if most and self.sizes.everywhere:
            raise InputError("model: at= needs a task with its answer at the sink")
        if most > self.settings.ranked:
            raise InputError(f"model.nodes: the model selects {most}; set it to that")

    def view_for(self, node: int) -> Self:
        # Our own kinds keep nothing on `self`, and a copy for each node takes time and memory.
        own = self.local._copy_for(node) if self.is_users else self.local._view_for(node)
        shared = super().view_for(node)
        return shared if own is self.local else shared.with_members(local=own)

    def held_by(self, node: int) -> dict[str, Tensor]:
        held = under("local", self.local._view_for(node).state_dict())
        held |= self.constants("center", "scale")
        if not self.sizes.everywhere and node == self.selected[0]:
            held["readout.stand_ins"] = self.mean_features
            held |= under("readout", self.head.state_dict() if self.head else {})
        return held

    def renumbered(self, tensors: Mapping[str, Tensor], numbers: Tensor) -> dict[str, Tensor]:
        moved = super().renumbered(tensors, numbers)
        moved |= {name: tensors[name][numbers] for name in self._own_weights("node")}
        if "link_ends" in tensors:
            moved["link_ends"] = numbers.argsort()[tensors["link_ends"]]
        return moved

    def relinked(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The stored link weights for this graph.

        An old link keeps its own; a new one gets zeros.
        """
        if "link_ends" not in tensors:
            return {}
        old = {(*ends,): n for n, ends in enumerate(tensors["link_ends"].tolist())}
        rows = [old.get((*ends,), -1) for ends in self.link_ends.tolist()]
        stored = {name: tensors[name] for name in self._own_weights("link") if name in tensors}
        padded = {n: torch.cat([t, t.new_zeros(1, *t.shape[1:])]) for n, t in stored.items()}
        return {name: tensor[rows] for name, tensor in padded.items()} | {
            "link_ends": self.link_ends
        }

    def _own_weights(self, kind: str) -> list[str]:
        return [f"local.{name}" for name, own in self.local._own_rows.items() if own == kind]

    @property
    def is_shared(self) -> bool:
        return self.head is None and not self.local._own_rows

    def check(self, ticks: Floats | None = None) -> None:
        """Check the model on its probes and a few nodes, or on `ticks` and all nodes."""
        checker = locality.Checker(
            self._program_as_written,
            self._whole,
            self.program,
            self.central(),
            self.local._why_it_differs,
        )
        with _explained():
            if ticks is None:
                checker.check(self.site.probes)
            else:
                checker.check_local(ticks, on_all=True)

    def reference(self, central: Central, samples: Samples) -> Floats:
        """The central outputs.

        A user's model gives those of its own code, one sample at a time, and is refused if aggsim's
        differ.
        """
        outputs = self.outputs(central, samples)
        if not self.is_users:
            return outputs
        own = central.outputs(self._program_as_written(), samples.lagged(self.sizes.lags), 1)
        locality.check_same(
            torch.from_numpy(outputs), torch.from_numpy(own), self.local._why_it_differs
        )
        return own

    def _program_as_written(self) -> Program:
        """The user's own code as a program. It traces, as a plain PyG module takes no rounds."""
        if self.is_isolated and self.sizes.link_features:  # left to itself, it would hear others
            return self._whole()
        return self.program_of(self.with_members(local=self.local._as_written())).tracing()

    def _whole(self) -> Program:
        return self.program_of(self.with_members(local=self.local._fresh_copy()))


class _Watch(nn.Module):
    """A wrapper that notes whether a model called `read_out` in its last run."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model, self.has_read_out = model, False

    async def run(self, fabric: Fabric, x: Tensor) -> Any:
        outputs = await self.model.run(fabric, x)
        self.has_read_out = has_read_out(fabric)
        return outputs


def _check_rows(y: object, x: Tensor, needs_all: bool) -> None:
    is_signal = isinstance(y, Tensor) and y.ndim == 3 and len(y) == len(x)
    if not (is_signal and (y.shape[1] == x.shape[1] or not needs_all)):  # type: ignore[attr-defined]
        found = [*y.shape] if isinstance(y, Tensor) else y
        raise InputError(f"model: it should put out a row for each node, not {found!r:.80}")


@contextmanager
def _explained() -> Iterator[None]:
    """Turn an error in the user's code into one that shows their lines, and none of ours."""
    try:
        with users_code("model: it fails on this graph"):
            yield
    except InputError as error:
        if "_PutOff" not in str(error):
            raise
        what, _, lines = str(error).partition("\n")
        hint = "does it use edge_updater's result before propagate?"
        raise InputError(f"{what}; {hint}\n{lines}".rstrip()) from error
