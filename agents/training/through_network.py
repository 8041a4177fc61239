"""Training through the network: a fabric whose registers suffer its losses, fill rule and codec."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from aggsim.agents.engines.batch import kernels
from aggsim.agents.engines.batch.propagation import Propagation
from aggsim.agents.fabric import Layer, StandIn, at_once
from aggsim.agents.models.matrix_form import MatrixForm, relay
from aggsim.agents.samples import CHUNK_VALUES, Samples
from aggsim.agents.setup.deployment import Deployment
from aggsim.agents.training import calibration
from aggsim.agents.training.fitting import Forward
from aggsim.agents.training.settings import TrainingSettings
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.draws import digest, keys, uniform
from aggsim.simulator.wire.codecs import CODECS, Quantizer, Span


class LossyTraining:
    """Each use of a sample draws a loss rate from the range, and then fresh losses at that rate.

    The readout is coded but not lost. Lateness, collisions and faults are not rehearsed.
    """

    def __init__(
        self,
        deployment: Deployment,
        form: MatrixForm,
        settings: TrainingSettings,
        seed: int,
        training: Samples,
    ) -> None:
        self._form, self._model, self._training = form, form.model, training
        stack, phases = deployment.stack, form.model.phases
        # Without the links that no register depends on, which on a large graph are most. Zero
        # padding stays unless the scenario prunes it, since `renormalize` reacts to its loss.
        lean = [phase if stack.prune else phase._replace(holders=None) for phase in phases[:-1]]
        self._rounds = deployment.weights.pruned_rounds(lean, stack.fill.holds)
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
        self._quantized = isinstance(stack.codec, Quantizer)
        places = len(self._loss) if stack.fill.holds else training.nodes
        width = max(len(form.model.selected), *(phase.width for phase in phases[:-1]))
        self._step = max(1, CHUNK_VALUES // max(1, places * width))

    def train(self, batch: Ints) -> Tensor:
        # The later stages' values move with the weights, so each epoch begins with new spans.
        if self._quantized and self._used % len(self._training) == 0:
            calibration.learn_spans(self._form, self._training)
        self._used += len(batch)
        return self._logits(self._training, batch, np.arange(self._used - len(batch), self._used))

    def validation(self, samples: Samples) -> Forward:
        """The same draws in every epoch, so that epochs are compared fairly."""
        return lambda batch: self._logits(samples, batch, batch + (1 << 62))

    def _logits(self, samples: Samples, batch: Ints, numbers: Ints) -> Tensor:
        spans = self._model.spans.tolist() if self._coded else None
        program, logits = self._model.program(), []
        for part in (
            slice(start, start + self._step) for start in range(0, len(batch), self._step)
        ):
            fabric = LossyFabric(self._propagation, self._arrivals(numbers[part]), spans)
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

    async def diffuse(self, phase: int, x: Any, stand_in: StandIn) -> Tensor:
        def registers(values: Floats, spans: list[Span] | None) -> Floats:
            return self.propagation.registers(phase, values, self.arrivals.__getitem__, spans)

        if not isinstance(x, Tensor):  # the readings, which need no gradient
            return torch.from_numpy(registers(x, self.spans))
        # Given the losses, a register is linear in the features. Sending unit vectors through
        # the stage gives that linear map, and gradients flow through it.
        units = np.broadcast_to(np.eye(x.shape[1]), (*x.shape[:2], x.shape[1]))
        linear = relay(torch.from_numpy(registers(units, None)).permute(0, 3, 1, 2), x)
        if self.spans is None:
            return linear
        return _with_values(linear, registers(x.detach().numpy(), self.spans))

    async def read_out(self, phase: int, x: Tensor, stand_in: StandIn) -> Tensor:
        if self.spans is None:
            return x
        return _with_values(x, self.propagation.carried(x.detach().double().numpy(), self.spans))

    async def compute(self, phase: int, layer: Layer, x: Tensor) -> Tensor:
        return layer(x)


def _with_values(tensor: Tensor, values: Floats) -> Tensor:
    """`values` going forward, and the gradient of `tensor` going back: rounding has none."""
    return tensor + (torch.from_numpy(values).to(tensor.dtype) - tensor.detach())
