"""Training through the network: a fabric whose registers suffer its losses, fill rule and codec."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from aggsim.agents.engines.batch import kernels
from aggsim.agents.engines.batch.propagation import Propagation, with_values
from aggsim.agents.fabric import Layer, Passed, StandIn, at_once
from aggsim.agents.models.matrix_form import MatrixForm, relay, round_by_round
from aggsim.agents.samples import CHUNK_VALUES, Samples
from aggsim.agents.setup.deployment import Deployment
from aggsim.agents.setup.phases import diffusions
from aggsim.agents.training import calibration
from aggsim.agents.training.fitting import Lesson
from aggsim.agents.training.settings import FIRST_VALID, TrainingSettings
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.draws import digest, keys, uniform
from aggsim.simulator.wire.codecs import CODECS, Quantizer, Span


class LossyTraining:
    """Each use of a sample draws a loss rate from the range, and then fresh losses at that rate.

    The readout is coded but not lost. Lateness, collisions and faults are not rehearsed.
    """

    def __init__(
        self, deployment: Deployment, form: MatrixForm, settings: TrainingSettings, seed: int
    ) -> None:
        self._form, self._model = form, form.model
        stack, phases = deployment.stack, diffusions(form.model.phases)
        # Without the links that no register depends on, which on a large graph are most. Zero
        # padding stays unless the scenario prunes it, since `renormalize` reacts to its loss.
        lean = [phase if stack.prune else phase._replace(holders=None) for phase in phases]
        self._rounds = deployment.weights.pruned_rounds(
            lean, stack.fill.holds or stack.fill.takes_own
        )
        self._propagation = Propagation(deployment.weights, stack, phases, self._rounds)
        # Another seed than the run's, so that no test inference meets losses seen in training.
        self._seed = digest(seed, "rehearsal")
        self._used = 0
        # A link loses `factor * loss` for a factor in the range.
        self._loss = deployment.network.links.mean_loss
        self._factors = [0.0, 2.0]
        if isinstance(settings.through_network, list):
            self._loss, self._factors = np.ones_like(self._loss), settings.through_network
        # float32 and float64 are as exact as training itself.
        self._coded = stack.codec not in (CODECS["float32"], CODECS["float64"])
        self.quantizes = isinstance(stack.codec, Quantizer)
        self._by_links = form.model.settings.takes_all
        places = len(self._loss) if stack.fill.holds or self._by_links else form.model.sizes.nodes
        units = 1 if self._by_links else len(form.model.selected)
        width = max(units, *(phase.width for phase in phases))
        self._step = max(1, CHUNK_VALUES // max(1, places * width))

    def training(self, samples: Samples) -> Lesson:
        def forward(batch: Ints) -> Tensor:
            return self._logits(samples, batch, self._unused(len(batch)))

        def renew() -> None:
            # The later stages' values move with the weights, so each epoch begins with new spans.
            if self.quantizes:
                calibration.learn_spans(self._form, samples)

        return Lesson(forward, samples.labels, renew)

    def validation(self, samples: Samples) -> Lesson:
        """The same draws in every epoch, so that epochs are compared fairly."""
        return Lesson(
            lambda batch: self._logits(samples, batch, batch + FIRST_VALID), samples.labels
        )

    def ticks(self, samples: Samples, validating: bool = False) -> Iterator["LossyFabric"]:
        """A fabric for each tick of one pass through a stream, with held values carried over."""
        propagation = replace(self._propagation, held={})
        for tick in range(len(samples)):
            yield self._fabric(
                propagation, np.array([FIRST_VALID + tick]) if validating else self._unused(1)
            )

    def fabric(self, count: int, validation: Ints | None) -> "LossyFabric":
        """For so many samples: with fresh draws, or with those of these validation samples."""
        return self._fabric(
            self._propagation,
            self._unused(count) if validation is None else FIRST_VALID + validation,
        )

    def _unused(self, numbers: int) -> Ints:
        self._used += numbers
        return np.arange(self._used - numbers, self._used)

    def _fabric(self, propagation: Propagation, numbers: Ints) -> "LossyFabric":
        spans = self._model.spans.tolist() if self._coded else None
        return LossyFabric(propagation, self._arrivals(numbers), spans, self._by_links)

    def _logits(self, samples: Samples, batch: Ints, numbers: Ints) -> Tensor:
        program, logits = self._model.program(), []
        for part in (
            slice(start, start + self._step) for start in range(0, len(batch), self._step)
        ):
            fabric = self._fabric(self._propagation, numbers[part])
            signals: Any = samples.signals(batch[part])
            logits.append(at_once(program.run(fabric, signals)))
        return torch.cat(logits)

    def _arrivals(self, numbers: Ints) -> list[Mask]:
        inferences, (low, high) = numbers.astype(np.uint64), self._factors
        factors = low + (high - low) * uniform(keys(self._seed, inferences, "rate"), 0)
        return [
            kernels.survive(
                wiring.links.view(np.uint64),
                self._loss[wiring.links],
                factors,
                keys(self._seed, inferences, "loss", round),
            )
            for round, (wiring, _) in enumerate(self._rounds)
        ]


@dataclass(frozen=True)
class LossyFabric:
    """`arrivals` has a mask for each round. With no `spans`, the codec is left out."""

    propagation: Propagation
    arrivals: list[Mask]
    spans: list[Span] | None
    # Whether gradients follow each link, as they must where every node is selected.
    by_links: bool

    async def diffuse(self, phase: int, x: Any, stand_in: StandIn) -> Tensor:
        def registers(values: Floats, spans: list[Span] | None) -> Floats:
            return self.propagation.registers(phase, values, self.arrivals.__getitem__, spans)

        if not isinstance(x, Tensor):  # the readings, which need no gradient
            return torch.from_numpy(registers(x, self.spans))
        if self.by_links:
            linear = self._link_by_link(phase, x)
        else:
            # Given the losses, a register is linear in the features. Sending unit vectors through
            # the stage gives that linear map, and gradients flow through it.
            units = np.broadcast_to(np.eye(x.shape[1]), (*x.shape[:2], x.shape[1]))
            linear = relay(torch.from_numpy(registers(units, None)).permute(0, 3, 1, 2), x)
        if self.spans is None:
            return linear
        return with_values(linear, registers(x.detach().numpy(), self.spans))

    takes_arrays = False

    async def pass_on(self, phase: int, x: Tensor) -> Passed:
        return self.propagation.passed(
            x, self.arrivals[phase], self.spans[phase] if self.spans else None
        )

    def keep(self, old: Tensor, new: Tensor) -> Tensor:
        return new

    async def read_out(self, phase: int, x: Tensor, stand_in: StandIn) -> Tensor:
        if self.spans is None:
            return x
        return with_values(x, self.propagation.carried(x.detach().double().numpy(), self.spans))

    async def compute(self, phase: int, layer: Layer, x: Tensor) -> Tensor:
        return layer(x)

    def _link_by_link(self, phase: int, x: Tensor) -> Tensor:
        """`Propagation.registers` with no codec, in torch."""
        propagation, weights = self.propagation, self.propagation.weights
        nodes, holds = weights.topology.nodes, propagation.stack.fill.holds
        held = x.new_zeros(len(weights.by_link) * holds, len(x), x.shape[2])

        def like_x(array: Floats) -> Tensor:
            return torch.from_numpy(array).to(x.dtype)[..., None]

        def shift(round: int, values: Tensor) -> Tensor:
            nonlocal held
            (wiring, shares), came = propagation.rounds[round], self.arrivals[round].T
            links, receivers = torch.from_numpy(wiring.links), torch.from_numpy(wiring.receivers)
            missing = held[links] if holds else 0.0
            heard = torch.where(torch.from_numpy(came)[..., None], values[wiring.senders], missing)
            if holds:
                held = held.index_copy(0, links, heard)
            sums = torch.zeros_like(values).index_add(0, receivers, like_x(shares[:, None]) * heard)
            received, number = np.zeros((nodes, len(x))), np.zeros((nodes, len(x)), np.int64)
            np.add.at(received, wiring.receivers, shares[:, None] * came)
            np.add.at(number, wiring.receivers, came)
            if propagation.stack.fill.takes_own:
                sums = sums + like_x(propagation.missing_weights(round, came.T).T) * values
            gains = propagation.gains(wiring, received.T, number.T).T
            return like_x(gains) * sums + like_x(weights.own[:, None]) * values

        return round_by_round(propagation.phases[phase], x, nodes, shift)
