"""The constants that a model learns from its training samples without gradients."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from aggsim.agents.fabric import Fabric, StandIn, at_once
from aggsim.agents.models.aggregation_gnn import AggregationGnn
from aggsim.agents.models.gnn import Gnn
from aggsim.agents.models.matrix_form import Diffused, MatrixForm, Product
from aggsim.agents.samples import CHUNK_VALUES, Labels, Samples
from aggsim.agents.setup.phases import diffusions
from aggsim.agents.setup.reach import among, few_within
from aggsim.agents.training.memory import CALIBRATION_BATCH
from aggsim.simulator.base.arrays import Floats, Ints, Sparse
from aggsim.simulator.base.errors import InputError

# Where the readings cancel in an entry, rounding on the wire would become a large input. So no
# scale is below this share of what the entry would vary by if the readings were independent.
_SCALE_FLOOR = 1e-3

# Spans need every node's value in every round. They use as many samples as this many
# multiplications allow, and at least `_FEWEST_SAMPLES`.
_SPAN_BUDGET = 5 * 10**8
_FEWEST_SAMPLES = 16


def bounded(registers: Floats) -> Floats:
    if not (np.abs(registers) < 1e150).all():
        raise InputError("the registers overflow; use the default model.shift, or a smaller q")
    return registers


def moments(entries: Floats, independent: Floats) -> tuple[Tensor, Tensor]:
    """A center and scale over the first axis, given the variances of `independent` readings.

    Each entry is judged on its own, so that neither a unit nor an offset matters. One that never
    varies in training has nothing to teach and no unit to go by: an infinite scale mutes it.
    """
    scale = np.maximum(entries.std(axis=0), _SCALE_FLOOR * np.sqrt(independent))
    scale[(np.ptp(entries, axis=0) == 0) | (scale == 0)] = np.inf
    return torch.from_numpy(entries.mean(axis=0)), torch.from_numpy(scale)


def standardize(model: AggregationGnn, registers: Floats, independent: Floats) -> None:
    """From the first registers [samples, selected, features, q]. A shared CNN pools its nodes'."""
    if model.settings.stages[0].shared:
        registers, independent = registers.reshape(-1, *registers.shape[2:]), independent.mean(0)
    model.center[:], model.scale[:] = moments(registers, independent)


def learn_targets(model: Gnn, labels: Labels) -> None:
    if model.sizes.numbers:
        targets = labels.reshape(-1, model.sizes.outputs)
        model.mean_target[:] = torch.from_numpy(np.nanmean(targets, axis=0))
        if model.settings.standardize:
            model.target_center[:] = model.mean_target
            model.target_scale[:] = torch.from_numpy(np.nanstd(targets, axis=0))


def widen(span: Tensor, values: Floats) -> None:
    """So that [lowest, highest] takes in these values."""
    ends = span.numpy()
    ends[:] = values.min(initial=ends[0]), values.max(initial=ends[1])


def tight_span(values: Floats) -> Tensor:
    """Without zero, which would waste a quantizer's levels on values with an offset."""
    low, high = values.min(), values.max()
    return torch.tensor([low, high] if low < high else [min(low, 0), max(high, 0)])


def learn_readings(model: Gnn, samples: Samples) -> Floats:
    """Learn their means, and return their variances [nodes, features]."""
    # Squares are taken from the first sample, as a large offset would swamp them.
    nodes, narrow = samples.narrowed()
    first = narrow.signals(np.array([0]))[0]
    sums, squares = np.zeros((2, narrow.nodes, narrow.features))
    # In the chunks of the whole, since they decide how the sums round.
    for _, signals in narrow.chunks(samples.chunk_size):
        offsets = signals - first
        sums += signals.sum(axis=0)
        squares += np.einsum("snf,snf->nf", offsets, offsets)
    means, variances = np.zeros((2, samples.nodes, samples.features))
    means[nodes] = sums / len(samples)
    variances[nodes] = np.maximum(squares / len(samples) - (means[nodes] - first) ** 2, 0)
    model.mean_input.copy_(torch.from_numpy(means))
    return variances


class Recording:
    """Another fabric, and the signal that was `sent` in each phase."""

    def __init__(self, fabric: Fabric[Any]) -> None:
        self._fabric, self.compute = fabric, fabric.compute
        self.sent: list[Any] = []

    async def diffuse(self, phase: int, x: Any, stand_in: StandIn) -> Any:
        self.sent.append(x)
        return await self._fabric.diffuse(phase, x, stand_in)

    async def read_out(self, phase: int, x: Any, stand_in: StandIn) -> Any:
        self.sent.append(x)
        return await self._fabric.read_out(phase, x, stand_in)


@torch.no_grad()
def sent_signals(form: MatrixForm, x: Floats | Diffused) -> list[Any]:
    """With no readout, the outputs take its place at the end."""
    recording = Recording(form)
    outputs = at_once(form.model.program().run(recording, x))
    return recording.sent + [outputs] * form.model.sizes.everywhere


def learn_mean_features(model: AggregationGnn, form: MatrixForm, registers: Floats) -> None:
    if model.readout is not None:  # a lone last node cannot go missing
        batches = np.split(registers, range(CALIBRATION_BATCH, len(registers), CALIBRATION_BATCH))
        sums = [sent_signals(form, Diffused(batch))[-1].sum(dim=0) for batch in batches]
        model.mean_features.copy_(torch.stack(sums).sum(dim=0) / len(registers))


def learn_spans(form: MatrixForm, samples: Samples) -> None:
    model, shift, phases = form.model, form.shift, form.model.phases
    work = sum(len(phase.rounds) * phase.width for phase in phases)
    count = max(_FEWEST_SAMPLES, _SPAN_BUDGET // max(1, work * shift.nnz))
    step = max(1, CHUNK_VALUES // (samples.nodes * max(phase.width for phase in phases)))
    model.spans.zero_()
    ends = []
    samples = samples.spaced(count)
    reaches = [*_reaches(form, samples)]
    for some, signals in samples.chunks(min(step, CALIBRATION_BATCH)):
        here = form.on(samples, some)
        *diffused, features = map(np.asarray, sent_signals(here, signals))
        widen(model.input_span, signals)
        widen(model.spans[-1], features)
        ends += [features.min(), features.max()]
        for phase, x, reach in zip(phases, diffused, reaches, strict=False):
            padded = phase.padded(x, samples.nodes)
            near = padded if reach is None else padded[:, reach[0]]
            values = torch.tensor(near.transpose(1, 0, 2)).double()
            for round in phase.rounds:
                widen(model.spans[round], values.numpy())
                values = (
                    here.shifted(round, values)
                    if reach is None
                    else Product.apply(reach[1], values)
                )
    if model.sizes.everywhere:
        model.output_span.copy_(tight_span(np.array(ends)))


def _reaches(form: MatrixForm, samples: Samples) -> Iterator[tuple[Ints, Sparse] | None]:
    """By phase: the nodes that come to hold more than zero, if they are few, and S among them."""
    tells = form.shift.T.tocsr()
    for phase in diffusions(form.model.phases):
        starts = (
            samples.support and samples.support.nodes if phase.holders is None else phase.holders
        )
        if form.moves or starts is None:
            yield None
        else:
            nodes = few_within(tells, starts, len(phase.rounds))
            yield None if nodes is None else (nodes, among(form.shift, nodes))
