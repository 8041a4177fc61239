"""Central training of an Aggregation GNN."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from aggsim.agents.models.aggregation_gnn import AggregationGnn, Sizes
from aggsim.agents.models.cnn import CnnFactory
from aggsim.agents.models.matrix_form import Diffused, MatrixForm
from aggsim.agents.models.settings import ModelSettings
from aggsim.agents.samples import Samples
from aggsim.agents.setup.deployment import Deployment
from aggsim.agents.training import calibration
from aggsim.agents.training.fitting import Forward, fit
from aggsim.agents.training.memory import check_memory
from aggsim.agents.training.settings import TrainingSettings
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.draws import digest


def train(
    deployment: Deployment,
    architecture: ModelSettings,
    selected: Sequence[int],
    samples: tuple[Samples, Samples],
    classes: int,
    settings: TrainingSettings,
    seed: int,
    cnn: CnnFactory | None = None,
    after_epoch: Callable[[], object] = lambda: None,
) -> AggregationGnn:
    """`samples` is (training, validation). The model comes back in float64."""
    check_memory(architecture, settings, samples[0], classes, cnn is not None)
    training, validation = (part.kept() for part in samples)
    # A user's module draws on torch's global generator, for its weights and for dropout.
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(digest(seed, "torch"))
        sizes = Sizes(training.nodes, training.features, classes)
        model = AggregationGnn(architecture, selected, sizes, seed, cnn).eval()
        form = MatrixForm(model, deployment.weights.shift)
        registers = _first_registers(form, training)
        variances = calibration.learn_readings(model, training)
        if model.settings.standardize:
            calibration.standardize(form, registers, variances)
        if settings.through_network:
            # Imported here because it compiles with Numba, which other runs need not wait for.
            from aggsim.agents.training.through_network import LossyTraining

            lossy = LossyTraining(deployment, form, settings, seed, training)
            forward: Forward = lossy.train
            validate = lossy.validation(validation)
        else:
            forward = _on_registers(form, registers)
            validate = _on_registers(form, _first_registers(form, validation))
        parts = (forward, training.labels), (validate, validation.labels)
        fit(model, *parts, settings, seed, after_epoch)
    model.double()
    calibration.learn_mean_features(form, registers)
    calibration.learn_spans(form, training)
    return model


def _first_registers(form: MatrixForm, samples: Samples) -> Floats:
    """They do not depend on the weights, so they are computed once."""
    registers = form.all_first_registers(samples)
    if not (np.abs(registers) < 1e150).all():
        raise InputError("the registers overflow; use the default model.shift, or a smaller q")
    return registers


def _on_registers(form: MatrixForm, registers: Floats) -> Forward:
    """Samples that are alike, as most are in the paper's task, share one pass through the model."""
    distinct, which = np.unique(registers, axis=0, return_inverse=True)
    # A user's module may have dropout or batch statistics, and then each copy counts.
    if len(distinct) > len(registers) // 2 or form.model.has_user_cnn:
        return lambda batch: form.forward(Diffused(registers[batch]))

    def forward(batch: Ints) -> torch.Tensor:
        needed, places = np.unique(which[batch], return_inverse=True)
        return form.forward(Diffused(distinct[needed]))[torch.from_numpy(places)]

    return forward
