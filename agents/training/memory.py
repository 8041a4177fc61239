"""Refusing a model or a task that cannot fit, before any memory is taken for it."""

from itertools import pairwise

import psutil

from aggsim.agents.models.settings import (
    Architecture,
    LocalSettings,
    ModelSettings,
    RidgeSettings,
    Sizes,
    StreamingSettings,
)
from aggsim.agents.training.settings import TrainingSettings
from aggsim.simulator.base.errors import InputError

# How many samples calibration runs at once, whatever the batch size.
CALIBRATION_BATCH = 100
# Ridge regression holds several copies of all its samples.
_MOST_RIDGE_VALUES = 3 * 10**7


def check_memory(
    model: Architecture, training: TrainingSettings, samples: int, sizes: Sizes, own_cnn: bool
) -> None:
    """Refuse a model that cannot fit into memory.

    The estimate is a lower bound, so nothing is refused that could have run.
    """
    if isinstance(model, LocalSettings):
        return  # only its own code knows its size
    if isinstance(model, RidgeSettings):
        values = samples * sizes.nodes * max(sizes.features, sizes.outputs)
        if values > _MOST_RIDGE_VALUES:
            raise InputError(
                f'model.kind = "ridge" takes up to {_MOST_RIDGE_VALUES:,} training values, and '
                f"this task has {values:,}"
            )
        return
    # In float32 beside its gradient and Adam's two moments, or else beside its float64 copy.
    weight_bytes = 0 if own_cnn else 16 if training.epochs else 12
    if isinstance(model, StreamingSettings):
        needs, keys = _streaming(model, samples, sizes, weight_bytes), "q, history or hidden"
    else:
        needs = _aggregation(model, training, samples, sizes, weight_bytes)
        keys = "a stage's nodes, q, features or outputs"
    what = max(needs, key=needs.__getitem__)
    check_fits(f"model: {what}", needs[what], keys)


def check_fits(what: str, needed_bytes: int, keys: str) -> None:
    available = psutil.virtual_memory().total + psutil.swap_memory().total
    if needed_bytes > available:
        raise InputError(
            f"{what} would take at least {needed_bytes / 1e9:,.1f} GB, and this machine has "
            f"{available / 1e9:,.1f} GB; lower {keys}"
        )


def _streaming(
    model: StreamingSettings, ticks: int, sizes: Sizes, weight_bytes: int
) -> dict[str, int]:
    register, lags = (sizes.relations or sizes.features) * model.q, model.history + 1
    widths = [lags * register, *model.hidden, sizes.outputs]
    output_nodes = sizes.nodes if sizes.everywhere else 1
    return {
        "the training ticks' registers": 8 * ticks * output_nodes * register,
        "what the nodes remember": 8 * max(sizes.nodes, min(ticks, 1000)) * lags * register,
        "the weights": weight_bytes * sum(a * b for a, b in pairwise(widths)),
    }


def _aggregation(
    model: ModelSettings, training: TrainingSettings, samples: int, sizes: Sizes, weight_bytes: int
) -> dict[str, int]:
    first, outputs = model.stages[0], model.outputs(sizes)
    # Held as float64, and twice while the chunks are joined.
    entries = samples * first.count(sizes.nodes) * sizes.features * first.q
    needs = {"the training samples' registers": 16 * entries}
    batch_bytes = max(
        0 if sizes.everywhere else 8 * min(CALIBRATION_BATCH, samples),
        4 * min(training.batch_size, samples) if training.epochs else 0,
    )
    for n, stage in enumerate(model.stages if weight_bytes else ()):
        inputs = [outputs[n - 1] if n else sizes.features, *stage.features]
        weights = sum(a * b * c for a, b, c in zip(inputs, inputs[1:], stage.taps, strict=False))
        weights += stage.features[-1] * stage.pooled_length(model.padding) * outputs[n]
        copies = stage.copies(sizes.nodes)
        needs[f"the weights of model.stages.{n}"] = weight_bytes * copies * weights
        length = stage.q if model.padding == "causal" else stage.q - stage.taps[0] + 1
        values = stage.count(sizes.nodes) * length * stage.features[0]
        needs[f"a batch in model.stages.{n}"] = batch_bytes * values
    return needs
