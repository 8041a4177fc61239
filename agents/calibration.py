"""The constants that a model learns from its training samples without gradients."""

import numpy as np
import torch

from aggsim.agents.matrix_form import MatrixForm
from aggsim.agents.model import Model
from aggsim.agents.samples import CHUNK_VALUES, Samples
from aggsim.simulator.arrays import Floats

# No scale is below this share of the entry's typical size. An entry that hardly varies in
# training would otherwise turn rounding on the wire into a large input.
_SCALE_FLOOR = 1e-3

# Spans need every node's value in every round. They use as many samples as this many
# multiplications allow, and at least `_FEWEST_SAMPLES`.
_SPAN_BUDGET = 5 * 10**8
_FEWEST_SAMPLES = 16

_BATCH = 100


def standardize(model: Model, registers: Floats) -> None:
    """`registers` is the first stage's, [samples, selected, features, q]."""
    size = np.sqrt((registers**2).mean(axis=0)).max(axis=0)
    scale = np.maximum(registers.std(axis=0), np.where(size > 0, _SCALE_FLOOR * size, 1))
    model.center.copy_(torch.from_numpy(registers.mean(axis=0)))
    model.scale.copy_(torch.from_numpy(scale))


@torch.no_grad()
def learn_means(form: MatrixForm, registers: Floats, samples: Samples) -> None:
    if form.model.readout is not None:  # a lone last node cannot go missing
        batches = torch.from_numpy(registers).split(_BATCH)
        total = torch.stack([form.run(batch)[1][-1].sum(dim=0) for batch in batches]).sum(dim=0)
        form.model.mean_features.copy_(total / len(registers))
    readings = np.zeros((samples.nodes, samples.features))
    for _, signals in samples.chunks():
        readings += signals.sum(axis=0)
    form.model.mean_input.copy_(torch.from_numpy(readings / len(samples)))


@torch.no_grad()
def learn_spans(form: MatrixForm, samples: Samples) -> None:
    model, shift, stages = form.model, form.shift, form.model.settings.rounds
    work = sum(len(rounds) * width for rounds, width in zip(stages, model.widths, strict=False))
    count = max(_FEWEST_SAMPLES, _SPAN_BUDGET // max(1, work * shift.nnz))
    step = max(1, CHUNK_VALUES // (samples.nodes * max(model.widths)))
    # One row for each round, then the readout's, then the readings'.
    spans = np.zeros((len(model.spans) + 1, 2))

    def widen(row: int, values: Floats) -> None:
        spans[row] = min(spans[row, 0], values.min()), max(spans[row, 1], values.max())

    for _, signals in samples.spaced(count).chunks(min(step, _BATCH)):
        features = form.run(torch.from_numpy(form.first_registers(signals)))[1]
        widen(-1, signals)
        widen(-2, features[-1].numpy())
        for stage, rounds in enumerate(stages):
            if stage:
                signals = np.zeros((len(signals), samples.nodes, model.widths[stage]))
                signals[:, model.nodes_of(stage - 1)] = features[stage - 1].numpy()
            values = signals.transpose(1, 0, 2).reshape(samples.nodes, -1)
            for round in rounds:
                widen(round, values)
                values = np.asarray(shift @ values)
    model.spans.copy_(torch.from_numpy(spans[:-1]))
    model.input_span.copy_(torch.from_numpy(spans[-1]))
