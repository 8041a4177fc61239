"""A model that is complete for a task: from raw readings to the answer, on one graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from aggsim.agents.central import Central
from aggsim.agents.copying import shallow_copy
from aggsim.agents.episodes import Laws
from aggsim.agents.fabric import Phase, Program
from aggsim.agents.messages import InLinks
from aggsim.agents.model import Model
from aggsim.agents.models.cnn import CnnFactory
from aggsim.agents.models.settings import Architecture, Sizes
from aggsim.agents.samples import Samples
from aggsim.agents.setup.schedule import LinkWeights
from aggsim.simulator.base.arrays import Floats

# How many samples are used to calibrate the constants that need a run of the model.
_TYPICAL = 200


@dataclass(frozen=True, eq=False)
class Site:
    """Everything that a model is built from: the task's sizes, the graph, and the user's parts."""

    sizes: Sizes
    # The nodes that `model.selection` ranks first. The very first is the sink, if there is one.
    selected: list[int]
    links: InLinks
    # [3, nodes, features] to try the model on: a real sample, and two that have no zeros.
    probes: Floats
    seed: int = 0
    # What the user has passed: a CNN's factory, a trained PyG module, a `Data`'s other tensors.
    cnn: CnnFactory | None = None
    module: nn.Module | None = None
    attributes: Any = None
    # In a closed loop, the environment's methods that run on the nodes.
    laws: Laws | None = None
    # To go with the probes: one sample's link signals, as a transport holds them.
    link_probe: Floats | None = None
    is_stream: bool = False
    # Whether nodes move. If so, `links` are only an example to try the model on.
    moves: bool = False


class Gnn(Model):
    """A model with what it needs on a network: a traced schedule, and its values' ranges.

    It is in float64 and frozen, except while it trains. Its tensors' names are stored format.
    """

    # Whether it passes the readings straight to `diffuse`, so that training need do that only once.
    diffuses_readings: ClassVar[bool] = False
    # Whether all that it learns is one layer over what a node remembers, after its rounds. Each
    # node in each tick is then a sample of its own.
    learns_by_node: ClassVar[bool] = False
    # Whether its formula takes the readings as an array, and not as a tensor.
    takes_arrays: bool = False
    # Whether its nodes need nothing but their neighbors' messages.
    is_local: ClassVar[bool] = True
    # Why it cannot run where links change from tick to tick, if it cannot.
    needs_fixed_links: str | None = None
    # The type of its weights. Constants, and so raw registers, are always in float64.
    dtype = torch.float64

    # [nodes, features]: what stands in for a missing reading when a sink collects those.
    mean_input: Tensor
    # [origins, width], where the readout can lose rows: what stands in for them.
    mean_features: Tensor
    # [rounds + 1, 2] and [2]: the lowest and highest value of each round and of the readout, of
    # the readings, and of the outputs where every node has one. Quantizers spread their levels
    # over these.
    spans: Tensor
    input_span: Tensor
    output_span: Tensor
    # [outputs], for numbers: the training targets' mean, and what turns the last layer's values
    # into the targets' units.
    mean_target: Tensor
    target_center: Tensor
    target_scale: Tensor

    def __init__(self, settings: Architecture, site: Site) -> None:
        super().__init__()
        self.is_isolated: bool = getattr(settings, "isolated", False)
        if self.is_isolated and not site.sizes.link_features:
            site = replace(site, links=site.links.only_loops())
        self.settings, self.site = settings, site
        self.sizes, self.selected = site.sizes, site.selected
        self.phases: list[Phase] = []
        sizes, zeros = site.sizes, torch.zeros(site.sizes.outputs)
        self.add_constants(mean_input=torch.zeros(sizes.nodes, sizes.features))
        self.add_constants(input_span=torch.zeros(2))
        if sizes.everywhere:
            self.add_constants(output_span=torch.zeros(2))
        if sizes.numbers:
            self.add_constants(mean_target=zeros, target_center=zeros, target_scale=zeros + 1)
        self.build(sizes.features, sizes.outputs)
        self.double().eval()
        self.trace()
        self.add_constants(spans=torch.zeros(self.phases[-1].rounds.stop + 1, 2))
        self.trainable = [weight for weight in self.parameters() if weight.requires_grad]
        self.requires_grad_(False)

    def trace(self, tried: "Gnn | None" = None, probe: int = 0) -> Any:
        """Find the phases by running the model, or the copy `tried`, once. Returns the outputs."""
        program = self.program_for((tried or self).run, is_tracing=True)
        with torch.no_grad():
            outputs = self.central().run(program, self.site.probes[[probe]])
        self.remembers = bool(program.memory)
        return outputs

    def program(self, node: int | None = None) -> Program:
        """The model's program, with all the weights or with those of one node alone."""
        return self.program_of(self if node is None else self.view_for(node))

    def program_of(self, part: "Gnn") -> Program:
        stand_in = getattr(self, "mean_features", 0.0)
        is_stateless = not (self.remembers or self.gathers)
        how = {"is_stateless": is_stateless, "takes_arrays": part.takes_arrays}
        return self.program_for(part.run, stand_in=stand_in, **how)

    def program_for(self, formula: Any, **how: Any) -> Program:
        return Program(formula, self.phases, self.selected, is_isolated=self.is_isolated, **how)

    def central(self, weights: LinkWeights | None = None) -> Central:
        """A central transport: on a deployment's links, or else on those that it was built on."""
        by_rounds = self.settings.takes_all
        if weights is None:
            central = Central(self.phases, self.site.links, by_rounds)
            central.link_signals = self.site.link_probe
            return central
        return Central(self.phases, weights.links, by_rounds, weights.motion, weights.takes_mean)

    def outputs(self, central: Central, samples: Samples) -> Floats:
        """The model's outputs on the central transport.

        A model that remembers takes the samples as ticks.
        """
        size = 1 if self.remembers else min(100, max(1, 100_000 // len(self.selected)))
        return central.outputs(self.program(), samples.lagged(self.sizes.lags), size)

    @property
    def gathers(self) -> bool:
        """Whether any round uses its messages one by one, and not only as S times them."""
        return any(phase.gathers for phase in self.phases)

    def in_units(self, outputs: Tensor) -> Tensor:
        """The last layer's values in the targets' units. Logits stay as they are."""
        return self.target_center + self.target_scale * outputs if self.sizes.numbers else outputs

    def add_constants(self, **constants: Tensor) -> None:
        for name, constant in constants.items():
            self.register_buffer(name, constant.double())

    def with_members(self, **members: object) -> Self:
        """A shallow copy in which these layers, tensors or plain attributes are replaced."""
        return shallow_copy(self, **members)

    # What a kind of model may override.

    def view_for(self, node: int) -> Self:
        """What one node holds of the model."""
        return self._for_any_node[0]

    @cached_property
    def _for_any_node(self) -> list[Self]:
        """The view that all nodes share. It is in a list, or torch would register it as a layer."""
        return [self.without_graph()]

    def in_torch(self) -> Self:
        """A view that computes in torch alone, where a trace can follow it."""
        return self

    def forget_views(self) -> None:
        """Drop the cached views. Call it before the weights change, as a view may have copies."""
        vars(self).pop("_for_any_node", None)

    def without_graph(self) -> Self:
        """A view with the same weights that knows nothing of other nodes."""
        return self.with_members(site=None, trainable=[], mean_input=None)

    def standardize(self, variances: Floats) -> None:
        """Set each feature's `center` and `scale`, from the training readings' statistics."""
        means = self.mean_input.numpy()
        center, scale = means.mean(axis=0), np.sqrt(variances.mean(axis=0) + means.var(axis=0))
        # A feature that is constant but for rounding has nothing to teach, and is muted.
        scale[scale <= 1e-12 * abs(center)] = np.inf
        self.get_buffer("center").numpy()[:] = center
        self.get_buffer("scale").numpy()[:] = scale

    def typical(self, samples: Samples) -> Samples:
        """The training samples from which the model's ranges are taken."""
        return samples.first(_TYPICAL) if self.remembers else samples.spaced(_TYPICAL)

    def held_by(self, node: int) -> dict[str, Tensor]:
        """Views of all that one node's program uses, by their names in an export."""
        return dict(self.state_dict())

    def renumbered(self, tensors: Mapping[str, Tensor], numbers: Tensor) -> dict[str, Tensor]:
        """The stored tensors that have a row for each node, with row `numbers[k]` moved to k."""
        return {"mean_input": tensors["mean_input"][numbers]}

    def relinked(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The stored tensors that have a row for each link, rearranged for this graph's links."""
        return {}

    @property
    def is_shared(self) -> bool:
        """Whether all nodes have the same weights, so that it fits any graph."""
        return True

    def check(self, ticks: Floats | None = None) -> None:
        """Refuse the model unless single nodes give the outputs of its own code.

        Only `Wrapped` needs to check. Tests hold the other kinds to this.
        """

    def reference(self, central: Central, samples: Samples) -> Floats:
        """The central outputs with which those on the network are compared."""
        return self.outputs(central, samples)

    def constants(self, *names: str) -> dict[str, Tensor]:
        """The buffers with these names, and those that `in_units` uses."""
        if self.sizes.numbers:
            names += "target_center", "target_scale"
        return {name: self.get_buffer(name) for name in names}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def moments(entries: Floats, independent: Floats) -> Sequence[Tensor]:
    """The center and scale that standardize `entries` over their first axis.

    `independent` is the variance that each entry would have if the readings were independent, and
    sets a floor on its scale. Each entry is standardized on its own, so that neither a unit nor an
    offset matters. One that never varies in training gets an infinite scale, which mutes it.
    """
    # Where the readings cancel in an entry, rounding on the wire would become a large input.
    scale = np.maximum(entries.std(axis=0), 1e-3 * np.sqrt(independent))
    scale[(np.ptp(entries, axis=0) == 0) | (scale == 0)] = np.inf
    return torch.from_numpy(entries.mean(axis=0)), torch.from_numpy(scale)
