"""Central training."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch

from aggsim.agents.models.aggregation_gnn import AggregationGnn
from aggsim.agents.models.gnn import Gnn
from aggsim.agents.models.local.gnn import LocalGnn
from aggsim.agents.models.matrix_form import Diffused, MatrixForm
from aggsim.agents.models.moving_form import MovingForm, central_form
from aggsim.agents.models.ridge_gnn import RidgeGnn
from aggsim.agents.models.streaming_gnn import StreamingGnn
from aggsim.agents.samples import Samples
from aggsim.agents.setup.deployment import Deployment
from aggsim.agents.training import calibration
from aggsim.agents.training.fitting import AfterEpoch, Lesson, fit, seeded_torch
from aggsim.agents.training.local_training import teach_local
from aggsim.agents.training.node_samples import NodeSamples
from aggsim.agents.training.rehearsal import MovingTraining, Rehearsal
from aggsim.agents.training.ridge import teach_ridge
from aggsim.agents.training.settings import TrainingSettings
from aggsim.simulator.base.arrays import Floats, Ints

if TYPE_CHECKING:
    from aggsim.agents.training.through_network import LossyTraining

# Fits the model to a lesson for training and one for validation.
Fit = Callable[[Lesson, Lesson], None]


def train(
    deployment: Deployment,
    untrained: Callable[[], Gnn],
    samples: tuple[Samples, Samples],
    settings: TrainingSettings,
    seed: int,
    after_epoch: AfterEpoch = lambda epoch: None,
) -> Gnn:
    """`samples` is (training, validation). The model comes back in float64."""
    training, validation = (part.kept() for part in samples)
    with seeded_torch(seed):
        model = untrained()
        form = central_form(model, deployment.weights)
        lossy = _lossy(deployment, form, settings, seed) if settings.through_network else None
        fitting = partial(fit, model, settings=settings, seed=seed, after_epoch=after_epoch)
        if isinstance(model, LocalGnn):
            assert not isinstance(lossy, MovingTraining)
            teach_local(
                model, training, validation, lossy, None if model.settings.is_given else fitting
            )
        elif isinstance(model, RidgeGnn):
            teach_ridge(model, form.shift, training, validation)
        else:
            teach = _teach_streaming if model.remembers else _teach_aggregation
            teach(form, training, validation, lossy, fitting)
    return model


def _lossy(
    deployment: Deployment, form: MatrixForm, settings: TrainingSettings, seed: int
) -> "LossyTraining | MovingTraining":
    if isinstance(form, MovingForm):
        return MovingTraining(form, Rehearsal(deployment, settings, seed))
    # Imported here because it compiles with Numba, which other runs need not wait for.
    from aggsim.agents.training.through_network import LossyTraining

    return LossyTraining(deployment, form, settings, seed)


def _teach_aggregation(
    form: MatrixForm,
    training: Samples,
    validation: Samples,
    lossy: "LossyTraining | MovingTraining | None",
    fit: Fit,
) -> None:
    model = form.model
    assert isinstance(model, AggregationGnn)
    registers = _first_registers(form, training)
    variances = calibration.learn_readings(model, training)
    calibration.learn_targets(model, training.labels)
    if model.settings.standardize:
        calibration.standardize(model, registers, form.independent_variances(variances))
    if lossy is None:
        fit(
            _lesson(form, training, registers),
            _lesson(form, validation, _first_registers(form, validation)),
        )
    else:
        fit(lossy.training(training), lossy.validation(validation))
    model.double()
    calibration.learn_mean_features(model, form, registers)
    calibration.learn_spans(form, training)


def _teach_streaming(
    form: MatrixForm,
    training: Samples,
    validation: Samples,
    lossy: "LossyTraining | MovingTraining | None",
    fit: Fit,
) -> None:
    model = form.model
    assert isinstance(model, StreamingGnn)
    calibration.learn_readings(model, training)
    calibration.learn_targets(model, training.labels)
    if model.settings.standardize:
        model.reading_center.copy_(model.mean_input.mean(dim=0))
    pupil, judge = NodeSamples(model, training), NodeSamples(model, validation)
    pupil.fill(form.ticks(training))
    pupil.calibrate()
    clean = pupil.some()
    judge.fill(form.ticks(validation) if lossy is None else lossy.ticks(validation, True))
    renew = (lambda: None) if lossy is None else lambda: pupil.fill(lossy.ticks(training))
    fit(Lesson(pupil.forward, pupil.labels, renew), Lesson(judge.forward, judge.labels))
    model.double()
    if model.sizes.everywhere:
        with torch.no_grad():
            model.output_span[:] = calibration.tight_span(model.network()(clean).numpy())


def _first_registers(form: MatrixForm, samples: Samples) -> Floats:
    """They do not depend on the weights, so they are computed once."""
    return calibration.bounded(form.all_first_registers(samples))


def _lesson(form: MatrixForm, samples: Samples, registers: Floats) -> Lesson:
    """Samples that are alike, as most are in the paper's task, share one pass through the model."""
    # A user's module may have dropout or batch statistics, and then each copy counts.
    if not (form.model.has_user_cnn or form.model.settings.takes_all or form.moves):
        distinct, which = np.unique(registers, axis=0, return_inverse=True)

        def forward(batch: Ints) -> torch.Tensor:
            needed, places = np.unique(which[batch], return_inverse=True)
            return form.forward(Diffused(distinct[needed]))[torch.from_numpy(places)]

        if len(distinct) <= len(registers) // 2:
            return Lesson(forward, samples.labels)
    return Lesson(
        lambda batch: form.on(samples, batch).forward(Diffused(registers[batch])), samples.labels
    )
