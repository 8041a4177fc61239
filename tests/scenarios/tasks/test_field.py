from dataclasses import replace

import numpy as np
import pytest

import aggsim
from aggsim import InputError
from aggsim.scenarios.graphs.generators import Grid
from aggsim.scenarios.tasks.field import FieldTask

GRID = Grid(rows=30, columns=30).build(0)


def test_the_field_has_the_stated_variance_length_speed_and_noise():
    task = FieldTask(length=3.0, speed=1.5, noise=0.2, train=20, valid=1, test=1, warm_up=0)
    parts = [task.build(GRID, seed).train for seed in range(20)]
    truth = np.array([part.labels for part in parts]).reshape(20, 20, 30, 30)
    assert (truth.mean(), truth.var()) == pytest.approx((0, 1), abs=0.06)
    assert np.mean(truth[..., 3:] * truth[..., :-3]) == pytest.approx(np.exp(-0.5), abs=0.05)
    assert np.mean(truth[:, 2:] * truth[:, :-2]) == pytest.approx(np.exp(-0.5), abs=0.05)
    assert np.std(parts[0].signals(np.arange(20)) - parts[0].labels) == pytest.approx(0.2, rel=0.02)


def test_the_unit_of_the_positions_does_not_matter():
    in_feet = replace(GRID, positions=GRID.positions * 3.28)
    one, other = (FieldTask(train=1).build(graph, 0).test.labels for graph in (GRID, in_feet))
    np.testing.assert_allclose(one, other, atol=1e-9)


def test_it_needs_positions():
    with pytest.raises(InputError, match="needs a graph with positions"):
        aggsim.run("field", {"graph.kind": "sbm"})


def test_exchanges_cut_the_error_by_a_third():
    small = {"task.train": 150, "task.test": 50}
    alone, together = (
        aggsim.run("field", small | {"model.q": q}, engine="batch").summary for q in (1, 3)
    )
    assert together.errors.rmse < 2 / 3 * alone.errors.rmse
    assert alone.errors.rmse < 0.5 / np.hypot(1, 0.5)  # the best from one reading
    assert alone.messages == 0
