"""Refusing a model that cannot fit, before any memory is taken for it."""

import psutil

from aggsim.agents.models.settings import ModelSettings
from aggsim.agents.samples import Samples
from aggsim.agents.training.settings import TrainingSettings
from aggsim.simulator.base.errors import InputError

# Calibration runs so many samples at once, whatever the batch size.
CALIBRATION_BATCH = 100


def check_memory(
    model: ModelSettings, training: TrainingSettings, samples: Samples, classes: int, own_cnn: bool
) -> None:
    """The estimate is a lower bound, so nothing is refused that could have run."""
    first, outputs = model.stages[0], model.outputs(classes)
    # Held as float64, and twice while the chunks are joined.
    entries = len(samples) * first.nodes * samples.features * first.q
    needs = {"the training samples' registers": 16 * entries}
    # In float32 beside its gradient and Adam's two moments, or else beside its float64 copy.
    weight_bytes = 16 if training.epochs else 12
    batch_bytes = max(
        8 * min(CALIBRATION_BATCH, len(samples)),
        4 * min(training.batch_size, len(samples)) * bool(training.epochs),
    )
    for n, stage in enumerate(() if own_cnn else model.stages):
        inputs = [outputs[n - 1] if n else samples.features, *stage.features]
        weights = sum(a * b * c for a, b, c in zip(inputs, inputs[1:], stage.taps, strict=False))
        weights += stage.features[-1] * stage.pooled_length(model.padding) * outputs[n]
        needs[f"the weights of model.stages.{n}"] = weight_bytes * stage.nodes * weights
        length = stage.q if model.padding == "causal" else stage.q - stage.taps[0] + 1
        values = stage.nodes * length * stage.features[0]
        needs[f"a batch in model.stages.{n}"] = batch_bytes * values
    available = psutil.virtual_memory().total + psutil.swap_memory().total
    what = max(needs, key=needs.__getitem__)
    if needs[what] > available:
        raise InputError(
            f"model: {what} would take at least {needs[what] / 1e9:,.1f} GB, and this machine "
            f"has {available / 1e9:,.1f} GB; lower a stage's nodes, q, features or outputs"
        )
