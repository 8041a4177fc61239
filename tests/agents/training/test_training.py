import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from rigs import TINY, rig
from torch import nn

import aggsim
from aggsim.agents.models.cnn import GroupedCnn
from aggsim.agents.models.settings import StageSettings
from aggsim.agents.samples import Samples
from aggsim.agents.training.fitting import Adam, Lesson, fit
from aggsim.agents.training.settings import TrainingSettings
from aggsim.agents.training.training import ByGraph, ByRegisters, Trainer


@given(st.integers(1, 3), st.integers(1, 12), st.integers(1, 4), st.integers(1, 3))
def test_the_causal_cnn_against_torchs_own_layers(nodes, q, taps, pool):
    stage = StageSettings(nodes=nodes, q=q, features=[4, 5], taps=[taps, 2], pool=[pool, 2])
    cnn = GroupedCnn.fresh(stage, "causal", (nodes, 2, 3), torch.Generator().manual_seed(q))
    registers = torch.randn(6, nodes, 2, q, generator=torch.Generator().manual_seed(0))
    for p in range(nodes):
        h = registers[:, p]
        for layer, size in zip(cnn.conv, stage.pools, strict=True):
            h = nn.functional.pad(h, (layer.weight.shape[3] - 1, 0))
            h = nn.functional.conv1d(h, layer.weight[p], layer.bias[p]).relu()
            h = nn.functional.max_pool1d(h, size, ceil_mode=True)
        expected = nn.functional.linear(h.flatten(1), cnn.linear.weight[p], cnn.linear.bias[p])
        torch.testing.assert_close(cnn(registers)[:, p], expected)
        torch.testing.assert_close(cnn.part(p)(registers[:, p : p + 1])[:, 0], expected)


def test_fit_keeps_the_best_validation_epoch_and_not_the_last():
    module, history = nn.Linear(1, 2), []
    nn.init.zeros_(module.weight), nn.init.zeros_(module.bias)

    def forward(batch):
        return module(torch.ones(len(batch), 1))

    # Training pulls toward class 0 and validation wants class 1, so every epoch is worse.
    parts = Lesson(forward, np.zeros(4, int)), Lesson(forward, np.ones(4, int))
    fit(
        module,
        *parts,
        TrainingSettings(epochs=5),
        0,
        lambda _: history.append(module.bias[0].item()),
    )
    assert history == pytest.approx([0.001, 0.002, 0.003, 0.004, 0.005], rel=0.01)
    assert module.bias[0].item() == history[0]


def test_sharing_a_pass_between_like_samples_leaves_the_gradient_as_it_is():
    r = rig(nx.cycle_graph(6), [(2, 3), (2, 2)])
    samples, central = r.samples.among(np.arange(30) % 4), r.model.requires_grad_().central()
    batch, examples = np.array([0, 4, 1, 8, 7, 3]), ByRegisters(r.model, samples, central)
    assert len(examples._firsts) == 4
    outputs = examples.forward(batch), central.run(r.model.program(), samples.signals(batch))
    shared, plain = (torch.autograd.grad((out**2).sum(), r.model.parameters()) for out in outputs)
    torch.testing.assert_close(shared, plain)


def test_standardizing_has_a_floor_where_readings_cancel_and_mutes_what_is_constant():
    r = rig(nx.star_graph(2), [(1, 2)], features=2, model={"shift": "adjacency"})
    # The leaves' first features vary by 3 and cancel to within 1e-9. The hub's second is constant.
    signals = np.array([[[1, 5], [3, 0], [-3, 0]], [[3, 5], [-3, 4], [3 + 2e-9, 4]]])
    samples = Samples.of(signals, np.arange(2))
    Trainer(r.model, r.deployment, TrainingSettings(), 0).standardize(samples)
    np.testing.assert_allclose(r.model.center[0], [[2, 1e-9], [5, 4]], rtol=1e-6)
    np.testing.assert_allclose(r.model.scale[0], [[1, 1e-3 * np.hypot(3, 3)], [np.inf, 4]])


@pytest.mark.parametrize(
    ("offset", "unit", "neighbor"),
    [(0, 1, 1), (1e6, 1, 1), (48.1, 1e-4, 1), (0, 1e-12, 1e-12), (0, 1, 1e5)],
)
def test_units_and_offsets_do_not_matter(offset, unit, neighbor):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=400)
    signals = neighbor * rng.normal(1, 0.1, size=(400, 4))
    signals[:, 0] = offset + unit * (2 * labels - 1 + rng.normal(0, 0.1, 400))
    scenario = {
        "model": {"selection": [0, 2], "stages": [{"nodes": 2, "q": 1}]},
        "training": {"epochs": 15, "learning_rate": 0.01},
    }
    run = aggsim.run(scenario, graph=nx.path_graph(4), signals=signals, labels=labels)
    assert run.summary.accuracy == 1


def test_spans_cover_every_node_in_each_round():
    r = rig(nx.star_graph(3), [(1, 3)], model={"shift": "adjacency"})
    signals = r.samples.signals(np.arange(8))[:, :, 0]
    shifted = signals @ nx.to_numpy_array(nx.star_graph(3))
    expected = [[values.min(), values.max()] for values in (signals, shifted)]
    np.testing.assert_allclose(r.model.spans[:2], expected)


@pytest.mark.parametrize("fill", ["zero", "hold", "renormalize"])
@pytest.mark.parametrize(
    ("codec", "prune"), [("float64", False), ("float64", True), ("int5", False)]
)
def test_rehearsal_computes_what_the_agents_would_under_the_same_losses(fill, codec, prune):
    protocol = {"name": "deadline", "fill": fill, "codec": codec, "prune": prune, "retries": 40}
    r = rig(nx.wheel_graph(7), [(3, 3), (2, 4)], network={"loss": 0.3}, protocol=protocol)
    trainer = Trainer(r.model, r.deployment, TrainingSettings(through_network=[0.3, 0.3]), 0)
    r.seed = trainer.rehearsal._seed
    expected = [r.outcome(n).logits for n in range(8)]
    forward = ByGraph(
        r.model.requires_grad_(), r.samples, trainer.transports(), trainer.window
    ).forward
    first = forward(np.arange(8))
    np.testing.assert_allclose(first.detach()[:, 0], expected, atol=1e-9)
    assert not torch.allclose(first, forward(np.arange(8))), "the draws should be fresh"
    assert torch.autograd.grad(first.sum(), r.model.stages[0].linear.weight)[0].any()


def test_rehearsal_draws_loss_rates_from_the_whole_range():
    r = rig(nx.complete_graph(30), [(30, 2)], network={"loss": 0.2})
    for setting, expected in (([0.1, 0.5], [0.14, 0.3, 0.46]), ("link-loss", [0.04, 0.2, 0.36])):
        trainer = Trainer(r.model, r.deployment, TrainingSettings(through_network=setting), 0)
        rates = 1 - trainer.rehearsal.drawn(np.arange(1000), {})._on_links(0).timely.mean(axis=1)
        assert np.quantile(rates, [0.1, 0.5, 0.9]) == pytest.approx(expected, abs=0.02)


def test_training_through_the_network_helps_on_a_lossy_one():
    small = {"graph.nodes": 30, "task.communities": 3, "task.train": 1500, "task.valid": 300}
    small |= {
        "training.epochs": 12,
        "protocol.fill": "zero",
        "model.stages": [{"nodes": 6, "q": 4}],
    }
    trained, plain = (
        aggsim.run("sbm-lossy", small | {"training.through_network": on}, engine="batch").summary
        for on in (True, False)
    )
    assert trained.accuracy > plain.accuracy + 0.1


def perceptron(features, q, outputs):
    return nn.Sequential(
        nn.Flatten(), nn.Linear(features * q, 8), nn.Dropout(0.2), nn.Linear(8, outputs)
    )


def test_a_cnn_of_ones_own_is_trained_seeded_saved_and_run_by_the_agents(tmp_path):
    exact = TINY | {"protocol.codec": "float64"}
    first = aggsim.run(overrides=exact, cnn=perceptron, out=tmp_path / "run")
    assert first.summary.max_logit_error < 1e-9
    assert aggsim.run(overrides=exact, cnn=perceptron).inferences == first.inferences
    assert (
        aggsim.run(overrides=exact, cnn=perceptron, model=first.folder).inferences
        == first.inferences
    )
    assert aggsim.run(overrides=exact).inferences != first.inferences
    with pytest.raises(aggsim.InputError, match="pass the same factory"):
        aggsim.run(overrides=exact, model=first.folder)
    with pytest.raises(aggsim.InputError, match=r"should map \[samples, 1, 3\] to \[samples, 4\]"):
        aggsim.run(overrides=exact, cnn=lambda *_: nn.Flatten())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_adam_has_the_bits_of_torchs_own_with_a_frozen_weight_and_one_that_rests(dtype):
    rng = torch.Generator().manual_seed(0)
    first = [torch.randn(7, 5, generator=rng, dtype=dtype) for _ in range(3)]
    ours, theirs = ([nn.Parameter(w.clone(), n > 0) for n, w in enumerate(first)] for _ in "ab")
    adam, reference = Adam(ours, 0.1), torch.optim.Adam(theirs, weight_decay=0.1, fused=True)
    for step in range(6):
        for frozen, steady, resting in (ours, theirs):
            steady.grad = resting.grad = None
            (frozen * steady * (resting if step % 2 else 1)).sin().sum().backward()
        adam.step(rate := 0.1 / (step + 1))
        reference.param_groups[0]["lr"] = rate
        reference.step()
    assert all(map(torch.equal, ours, theirs))
    assert [*map(torch.equal, ours, first)] == [True, False, False]


def test_an_epoch_whose_validation_loss_is_nan_is_not_the_best():
    module, biases = nn.Linear(1, 1), []

    def forward(batch):
        return module(torch.ones(len(batch), 1))

    def validate(batch):
        return forward(batch) * (1 if biases else np.nan)

    parts = (Lesson(function, np.full((4, 1), 9.0)) for function in (forward, validate))
    fit(module, *parts, TrainingSettings(epochs=3), 0, lambda _: biases.append(module.bias.item()))
    assert module.bias.item() == biases[-1] != biases[0]
