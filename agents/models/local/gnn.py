"""A local model on a graph: its weights, its constants, and the rounds that it needs."""

import traceback
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from aggsim.agents.fabric import at_once
from aggsim.agents.models.gnn import Gnn, under
from aggsim.agents.models.local.checks import (
    check_faithful,
    check_same,
    mixes_samples,
    outputs_of,
)
from aggsim.agents.models.local.kinds import MODELS
from aggsim.agents.models.local.locality import check_local
from aggsim.agents.models.local.model import Model
from aggsim.agents.models.local.neighborhood import Script
from aggsim.agents.models.local.place import Place
from aggsim.agents.models.local.program import LocalProgram, Tracing
from aggsim.agents.models.settings import LocalSettings
from aggsim.agents.models.sizes import Sizes
from aggsim.agents.samples import Samples
from aggsim.agents.setup.phases import Phase
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import USER_ERRORS, InputError


class LocalGnn(Gnn):
    """It is made in float64 and frozen, as the nodes run it. `signal` is any one sample."""

    settings: LocalSettings

    # [features]: what each node takes from its readings, and divides them by.
    center: Tensor
    scale: Tensor
    # [origins, width]: what stands in at the sink for values that do not come.
    mean_features: Tensor
    # [links, 2], where it has weights for each: their senders and receivers.
    link_ends: Tensor

    def __init__(
        self,
        settings: LocalSettings,
        selected: Sequence[int],
        sizes: Sizes,
        model: Model,
        place: Place,
        signal: Floats,
    ) -> None:
        count = sizes.nodes if settings.nodes == "all" else settings.nodes
        has_head = not sizes.everywhere and count > 1
        width = settings.width if has_head else sizes.outputs
        origins = [] if sizes.everywhere else [*selected[:count]]
        try:
            model._aggsim_build(place, sizes.features, width)
            model.double().eval()
            # A lazy layer makes its weights in the first run. Any other model stays as it was.
            tried = model if any(map(is_lazy, model.parameters())) else model._aggsim_copy()
            # With no origins yet, a model that pools for itself shows.
            script = Script(None, [*selected], 0.0)
            first = LocalProgram(tried, place, script, nn.Identity(), None, nn.Identity())
            with torch.no_grad():
                found = at_once(first.run(traced := Tracing(), signal.copy()))
        except USER_ERRORS as error:
            raise _explained(error) from error
        if pools := traced.read is not None:
            if sizes.everywhere or count > 1:
                raise InputError(
                    "model: it is not local, as it pools over all nodes. That is only for one "
                    "answer at the sink, with model.nodes left out"
                )
            origins = [*selected]
        if found.shape[-1] != width:
            raise InputError(
                f"model: it puts out {found.shape[-1]} values, where {width} are needed"
            )
        widths = [x.shape[2] for x in traced.sent]
        sent_width = width if traced.read is None else traced.read.shape[2]
        phases = _phases(widths, sent_width, origins, sizes.nodes)
        super().__init__(settings, selected, sizes, False, phases)
        self.local, self.place, self.remembers, self.pools = model, place, bool(first.memory), pools
        self._widths, self._origins = widths, origins
        self.head = nn.Linear(len(origins) * width, sizes.outputs).double() if has_head else None
        zeros = torch.zeros(sizes.features)
        self._constants(
            center=zeros, scale=zeros + 1, mean_features=torch.zeros(len(origins), sent_width)
        )
        if "link" in model._aggsim_own.values():
            self.register_buffer("link_ends", torch.stack(place.ends, dim=1))
        self.trainable = [weight for weight in self.parameters() if weight.requires_grad]
        self.requires_grad_(False).eval()

    def program(self, node: int | None = None) -> LocalProgram:
        if node is None:
            return self._program(self.local, self.place)
        # Our own kinds keep nothing on `self`, and a copy for each node takes time and memory.
        own = self.local._aggsim_on(node) if self.is_users else self.local._aggsim_part(node)
        return self._program(own, self.place.of_node(node))

    def _program(self, model: Model, place: Place) -> LocalProgram:
        script = Script(self._widths, self._origins, self.mean_features.numpy(), self.pools)
        moments = (self.center, self.scale) if self.settings.standardize else None
        standardize = partial(_standardized, moments, self._dtype)
        decide = None if self.sizes.everywhere else partial(_decided, self.head)
        in_units = self.in_units(lambda y: y)
        return LocalProgram(model, place, script, standardize, decide, in_units)

    def _plain(self) -> LocalProgram:
        program = self._program(self.local._aggsim_plain(), self.place)
        # Left to itself, a PyG module takes no rounds.
        return replace(program, script=program.script._replace(widths=None))

    def _whole(self) -> LocalProgram:
        return self._program(self.local._aggsim_copy(), self.place)

    @property
    def is_users(self) -> bool:
        """Whether the model is code from outside aggsim."""
        return type(self.local) not in MODELS.values()

    def renumbered(self, tensors: Mapping[str, Tensor], numbers: Tensor) -> dict[str, Tensor]:
        moved = super().renumbered(tensors, numbers)
        moved |= {n: tensors[n][numbers] for n, kind in self.own_weights.items() if kind == "node"}
        if "link_ends" in tensors:
            moved["link_ends"] = numbers.argsort()[tensors["link_ends"]]
        return moved

    def held_by(self, node: int) -> dict[str, Tensor]:
        held = under("local", self.local._aggsim_part(node).state_dict())
        held |= {"center": self.center, "scale": self.scale} | self.units
        if self._origins[:1] == [node]:
            held["readout.stand_ins"] = self.mean_features
            held |= under("readout", self.head.state_dict() if self.head else {})
        return held

    @property
    def is_shared(self) -> bool:
        return self.head is None and not self.own_weights

    def check(self, ticks: Floats) -> None:
        """Refuse it unless nodes give the outputs of its own code, on these samples in a row."""
        try:
            check_faithful(self._plain, self._whole, ticks)
            self.check_local(ticks, on_all=False)
            if mixes_samples(self._whole, ticks):
                self.check_local(ticks, on_all=True)  # in PyG, mixing nodes mixes samples too
                raise InputError(
                    "model: it mixes the samples of a batch, so one sample's output depends on "
                    "others, which may be later ticks. A node has one sample at a time"
                )
        except USER_ERRORS as error:
            raise _explained(error) from error

    def check_local(self, ticks: Floats, on_all: bool) -> None:
        check_local(self._whole, self.program, ticks, on_all)

    def own_outputs(self, samples: Samples, central: Floats) -> Floats:
        """Those of its own code, one sample after another. They must be the `central` ones."""
        outputs = outputs_of(self._plain(), (signal[None] for signal in samples))[:, 0]
        check_same(torch.from_numpy(central), outputs)
        return outputs.double().numpy()

    @property
    def own_weights(self) -> dict[str, str]:
        """By their names in a saved model, whether each has a row for a "node" or a "link"."""
        return {f"local.{name}": kind for name, kind in self.local._aggsim_own.items()}


def _phases(widths: Sequence[int], width: int, origins: Sequence[int], nodes: int) -> list[Phase]:
    """One for each round, one in which the nodes take their compute time, and any readout."""
    everyone, after = range(nodes), range(len(widths), len(widths))
    rounds = [Phase(range(n, n + 1), own, None, everyone, 0) for n, own in enumerate(widths)]
    readout = [Phase(after, width, origins, origins[:1], 0, "readout")] if origins else []
    return [*rounds, Phase(after, width, None, everyone, 1), *readout]


def _standardized(moments: tuple[Tensor, Tensor] | None, dtype: torch.dtype, x: Tensor) -> Tensor:
    """Always a copy, as a model may change its input in place."""
    return x.to(dtype, copy=True) if moments is None else ((x - moments[0]) / moments[1]).to(dtype)


def _decided(head: nn.Module | None, rows: Tensor) -> Tensor:
    return rows[:, 0] if head is None else head(rows.flatten(1))


def _explained(error: BaseException) -> InputError:
    if isinstance(error, InputError):
        return InputError(str(error))
    frames = [
        f
        for f in traceback.extract_tb(error.__traceback__)
        if "/aggsim/" not in f.filename and "site-packages" not in f.filename
    ]
    hint = "; does it use edge_updater's result before propagate?" * ("_PutOff" in str(error))
    lines = "".join(traceback.format_list(frames)).rstrip()
    return InputError(
        f"model: it fails on this graph: {type(error).__name__}: {error}{hint}\n{lines}".rstrip()
    )
