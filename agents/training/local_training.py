"""Training a local model, and learning its constants."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from aggsim.agents.fabric import at_once
from aggsim.agents.models.local.gnn import LocalGnn
from aggsim.agents.models.local.program import Tracing
from aggsim.agents.samples import Samples, are_numbers
from aggsim.agents.training import calibration
from aggsim.agents.training.fitting import Lesson
from aggsim.simulator.base.arrays import Ints

if TYPE_CHECKING:
    from aggsim.agents.training.through_network import LossyTraining

# A model that remembers learns from runs of so many ticks. The first few only fill its memory.
_WINDOW, _UNSCORED = 16, 4
# The constants come from so many samples.
_TYPICAL = 200


def teach_local(
    model: LocalGnn,
    training: Samples,
    validation: Samples,
    lossy: "LossyTraining | None",
    fit: Callable[[Lesson, Lesson], None] | None,
) -> None:
    """With no `fit` it is trained already."""
    variances = calibration.learn_readings(model, training)
    calibration.learn_targets(model, training.labels)
    if model.settings.standardize:
        means = model.mean_input.numpy()
        spread = np.sqrt(variances.mean(axis=0) + means.var(axis=0))
        model.center[:] = model.mean_input.mean(dim=0)
        model.scale[:] = torch.from_numpy(np.where(spread > 0, spread, np.inf))
    if fit is not None:
        learn = partial(learn_constants, model, training) if lossy and lossy.quantizes else None
        layers = [layer for layer in (model.local, model.head) if layer is not None]
        for layer in layers:
            layer.float()
        for weight in model.trainable:
            weight.requires_grad_()
        lesson = _lesson(model, training, lossy, validating=False)
        fit(lesson._replace(renew=learn or lesson.renew), _lesson(model, validation, lossy, True))
        model.double().requires_grad_(False)
    learn_constants(model, training)


def _lesson(
    model: LocalGnn, samples: Samples, lossy: "LossyTraining | None", validating: bool
) -> Lesson:
    length = min(_WINDOW, len(samples)) if model.remembers else 1
    unscored = min(_UNSCORED, length // 2)
    # Validation needs each tick only once.
    starts = np.arange(0, len(samples) - length + 1, length - unscored if validating else 1)
    labels = np.moveaxis(sliding_window_view(samples.labels, length, axis=0), -1, 1)[starts]
    labels[:, :unscored] = np.nan if are_numbers(labels) else -1

    def forward(batch: Ints) -> Tensor:
        program, outputs = model.program(), []
        for ticks in starts[batch] + np.arange(length)[:, None]:
            fabric: Any = (
                lossy.fabric(len(ticks), ticks if validating else None) if lossy else Tracing()
            )
            outputs.append(at_once(program.run(fabric, samples.signals(ticks))))
        return torch.stack(outputs, dim=1)

    return Lesson(forward, labels)


@torch.no_grad()
def learn_constants(model: LocalGnn, samples: Samples) -> None:
    """The quantizers' spans, and what stands in at the sink."""
    was_training, program = model.training, model.eval().program()
    typical = samples.first(_TYPICAL) if model.remembers else samples.spaced(_TYPICAL)
    model.spans.zero_()
    model.mean_features.zero_()
    readings, outputs = [], []
    for _, signals in typical.chunks(1 if model.remembers else 20):
        y = at_once(program.run(traced := Tracing(), signals))
        readings += [signals.min(), signals.max()]
        outputs += [y.min().item(), y.max().item()]
        for span, sent in zip(model.spans, [*traced.sent, traced.read], strict=True):
            if sent is not None:
                calibration.widen(span, sent.numpy())
        if traced.read is not None:
            model.mean_features += traced.read.sum(dim=0) / len(typical)
    model.input_span[:] = calibration.tight_span(np.array(readings))
    if model.sizes.everywhere:
        model.output_span[:] = calibration.tight_span(np.array(outputs))
    model.train(was_training)
