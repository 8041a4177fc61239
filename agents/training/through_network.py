"""Training through the network: registers that suffer its losses, fill rule and codec."""

import numpy as np
import torch
from torch import Tensor

from aggsim.agents.engines.batch import kernels
from aggsim.agents.engines.batch.propagation import fill_registers, over_the_wire, padded
from aggsim.agents.models.matrix_form import MatrixForm, relay
from aggsim.agents.models.settings import TrainingSettings
from aggsim.agents.samples import CHUNK_VALUES, Samples
from aggsim.agents.setup.deployment import Deployment
from aggsim.agents.training import calibration
from aggsim.agents.training.fitting import Forward
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.draws import digest, keys, uniform
from aggsim.simulator.wire.codecs import CODECS, Quantizer


class Rehearsal:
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
        self._deployment = deployment.for_training()
        self._form = form
        self._model = form.model
        self._training = training
        # Another seed than the run's, so that no test inference meets losses seen in training.
        self._seed = digest(seed, "rehearsal")
        self._used = 0
        # A link loses `factor * loss` for a factor in the range.
        self._loss = deployment.network.links.mean_loss
        self._factors = [0.0, 2.0]
        if isinstance(settings.through_network, list):
            self._loss, self._factors = np.ones_like(self._loss), settings.through_network
        # float32 and float64 are as exact as training itself.
        self._coded = deployment.stack.codec not in (CODECS["float32"], CODECS["float64"])

    def train(self, batch: Ints) -> Tensor:
        # The later stages' values move with the weights, so each epoch begins with new spans.
        quantized = isinstance(self._deployment.stack.codec, Quantizer)
        if quantized and self._used % len(self._training) == 0:
            calibration.learn_spans(self._form, self._training)
        self._used += len(batch)
        return self._logits(self._training, batch, np.arange(self._used - len(batch), self._used))

    def validation(self, samples: Samples) -> Forward:
        """The same draws in every epoch, so that epochs are compared fairly."""
        return lambda batch: self._logits(samples, batch, batch + (1 << 62))

    def _logits(self, samples: Samples, batch: Ints, numbers: Ints) -> Tensor:
        topology, model = self._deployment.topology, self._model
        places = len(topology.links) if self._deployment.stack.fill.holds else topology.nodes
        step = max(1, CHUNK_VALUES // max(1, places * max(*model.widths[:-1], len(model.selected))))
        parts = [slice(start, start + step) for start in range(0, len(batch), step)]
        return torch.cat([self._forward(samples.signals(batch[p]), numbers[p]) for p in parts])

    def _forward(self, signals: Floats, numbers: Ints) -> Tensor:
        deployment, model = self._deployment, self._model
        spans = [(low, high) for low, high in model.spans.tolist()] if self._coded else None
        registers = fill_registers(deployment, 0, signals, self._arrivals(0, numbers), spans)
        features = model.features(0, torch.from_numpy(registers))
        for stage in range(1, len(deployment.stages)):
            # Given the losses, a register is linear in the features. Sending unit vectors through
            # the stage gives that linear map, and gradients flow through it.
            arrivals = self._arrivals(stage, numbers)
            units = np.broadcast_to(
                np.eye(features.shape[1]), (*features.shape[:2], features.shape[1])
            )
            operator = fill_registers(deployment, stage, padded(deployment, units), arrivals, None)
            linear = relay(torch.from_numpy(operator).permute(0, 3, 1, 2), features)
            if spans is not None:
                values = padded(deployment, features.detach().numpy())
                linear = _with_values(
                    linear, fill_registers(deployment, stage, values, arrivals, spans)
                )
            features = model.features(stage, linear)
        if spans is not None:
            exact = features.detach().double().numpy()
            carried = over_the_wire(deployment.stack.codec, exact, spans[-1])
            carried[:, 0] = exact[:, 0]
            features = _with_values(features, carried)
        return model.logits(features)

    def _arrivals(self, stage: int, numbers: Ints) -> list[Mask]:
        inferences = numbers.astype(np.uint64)
        low, high = self._factors
        factors = low + (high - low) * uniform(keys(self._seed, inferences, "rate"), 0)
        masks = []
        for round in self._deployment.stages[stage].rounds:
            links = self._deployment.rounds[round].wiring.links
            loss_keys = keys(self._seed, inferences, "loss", round)
            masks.append(
                kernels.survive(links.view(np.uint64), self._loss[links], factors, loss_keys)
            )
        return masks


def _with_values(tensor: Tensor, values: Floats) -> Tensor:
    """`values` going forward, and the gradient of `tensor` going back: rounding has none."""
    return tensor + (torch.from_numpy(values).to(tensor.dtype) - tensor.detach())
