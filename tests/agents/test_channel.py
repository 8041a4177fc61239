"""A channel that alters values, on every engine and in training."""

import networkx as nx
import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import aggsim

GRAPH, EXACT = nx.wheel_graph(6), {"protocol.codec": "float64"}
SIGNALS = np.random.default_rng(0).normal(size=(30, 6))
NOISY = {"network.channel": {"fading": "rayleigh", "noise": 0.2}}


class Hearing(aggsim.Model):
    """Puts out the sum of what it hears, which on a ring with one-way links is one message."""

    def build(self, features, outputs):
        self.unused = nn.Parameter(torch.zeros(1))

    async def run(self, fabric, x):
        heard = await fabric.gather(x)
        return heard.sum(heard.rows) + 0 * self.unused


def heard_on_a_ring(channel, signals, **more):
    scenario = {"model": {"kind": Hearing, "standardize": False}, "training": {"epochs": 0}}
    scenario |= {"network": {"channel": channel}, "task": {"train": 1, "valid": 1, "test": 100}}
    graph = nx.cycle_graph(20, nx.DiGraph)
    run = aggsim.run(scenario, EXACT, graph=graph, signals=signals, targets=signals, **more)
    return run.outputs


def test_a_gain_is_rayleighs_with_a_mean_of_one_and_the_same_for_a_whole_message():
    gains = heard_on_a_ring({"fading": "rayleigh"}, np.ones((102, 20, 2)), engine="batch")
    np.testing.assert_array_equal(gains[..., 0], gains[..., 1])
    rayleigh = stats.rayleigh(scale=(2 / np.pi) ** 0.5)
    assert rayleigh.mean() == pytest.approx(1)
    assert stats.kstest(gains[..., 0].ravel(), rayleigh.cdf).pvalue > 0.01


def test_noise_is_gaussian_and_each_value_has_its_own():
    noise = heard_on_a_ring({"noise": 0.3}, np.ones((102, 20, 2)), engine="batch") - 1
    assert stats.kstest(noise.ravel(), stats.norm(scale=0.3).cdf).pvalue > 0.01
    for one, other in (noise[..., 0], noise[..., 1]), (noise[1:], noise[:-1]):
        assert abs(np.corrcoef(one.ravel(), other.ravel())[0, 1]) < 0.07


class Clipping(aggsim.Channel):
    limit: float = 1.0

    def received(self, sent, draw):
        return sent.clamp(-self.limit, self.limit)


def test_a_users_channel_has_parameters_and_is_stored(tmp_path):
    signals = np.tile(np.arange(20.0), (102, 1))
    outputs = heard_on_a_ring({"kind": Clipping, "limit": 5}, signals, out=tmp_path)
    np.testing.assert_array_equal(outputs[0, :, 0], np.roll(np.arange(20), 1).clip(max=5))
    assert "Clipping" in (tmp_path / "scenario.toml").read_text()


MODELS = {
    "aggregation": {"stages": [{"nodes": 3, "q": 3}, {"nodes": 2, "q": 3}]},
    "streaming": {"kind": "streaming", "hidden": [4]},
    "filter": {"kind": "filter", "hidden": [3]},
    "pyg": {"module": "torch_geometric.nn:GAT", "hidden_channels": 3, "num_layers": 2},
}


@pytest.mark.parametrize("fill", ["zero", "hold"])
@pytest.mark.parametrize("model", MODELS)
def test_the_engines_meet_the_same_channel(model, fill):
    changes = EXACT | NOISY | {"network.loss": 0.2, "protocol.fill": fill, "training.epochs": 1}
    changes |= {"task.period": "2s"} if fill == "hold" or model == "streaming" else {}
    changes |= {"protocol.prune": True} if model == "aggregation" else {}
    given = {"graph": GRAPH, "signals": SIGNALS, "targets": SIGNALS.sum(axis=1)}
    changes |= {"training.through_network": True}
    agents = aggsim.run({"model": MODELS[model]}, changes, **given)
    batch = aggsim.run(
        {"model": MODELS[model]}, changes, **given, model=agents.model, engine="batch"
    )
    np.testing.assert_allclose(agents.outputs, batch.outputs, atol=1e-9)


def test_sockets_meet_it_too_and_the_central_result_does_not():
    given = {"graph": GRAPH, "signals": SIGNALS, "targets": SIGNALS}
    scenario = {"model": MODELS["filter"], "training": {"epochs": 1}}
    clean = aggsim.run(scenario, EXACT, **given)
    agents, sockets = (
        aggsim.run(scenario, EXACT | NOISY, **given, model=clean.model, engine=engine)
        for engine in ("agents", "sockets")
    )
    np.testing.assert_allclose(agents.outputs, sockets.outputs, atol=1e-9)
    assert agents.summary.central_score == clean.summary.central_score
    assert agents.summary.max_logit_error > 1e-3 and not agents.summary.notes[1:]


class Negating(aggsim.Channel):
    def received(self, sent, draw):
        return -sent


@pytest.mark.parametrize("graph", ["fixed", "motion"])
@pytest.mark.parametrize("model", ["streaming", "filter"])
def test_training_through_a_channel_learns_to_undo_it(model, graph, tmp_path):
    rng = np.random.default_rng(0)
    rows = [(t, n, *rng.uniform(0, 40, 2).tolist()) for t in (0, 300) for n in range(20)]
    (tmp_path / "m.csv").write_text("time,node,x,y\n" + "\n".join(str(r)[1:-1] for r in rows))
    moving = {"kind": "motion", "path": str(tmp_path / "m.csv"), "radius": 15}
    scenario = {
        "graph": moving if graph == "motion" else {"kind": "geometric", "nodes": 20},
        "task": {"kind": "field", "train": 80, "valid": 10, "test": 15},
        "model": {"kind": model, "q": 2},
        "training": {"epochs": 5, "batch_size": 8 if model == "filter" else 64},
        "network": {"channel": {"kind": Negating}},
    }
    unaware, aware = (
        aggsim.run(scenario, {"training.through_network": on}).summary for on in (False, True)
    )
    # With no use of its neighbors, a node is left with about 0.4.
    assert aware.score.value < 0.33 and unaware.score.value > 0.5


def test_a_sink_that_collects_is_not_trained_through_it(tmp_path):
    scenario = {"model": MODELS["filter"], "sweep": {"baselines": ["merged collect"]}}
    scenario["training"] = {"epochs": 1, "through_network": [0, 0.01]}
    given = {"graph": GRAPH, "signals": SIGNALS, "targets": SIGNALS, "out": tmp_path, "workers": 1}
    result = aggsim.sweep(scenario, {"network.channel.noise": [0.1, 3]}, **given)
    assert len({point.figures["score"].mean for point in result.baselines}) == 1
    assert len({point.figures["score"].mean for point in result.points}) == 2


class OverAllLinks(aggsim.Channel):
    def received(self, sent, draw):
        return sent + sent.square().mean().sqrt() * draw.normal()


class WithItsOwnDraws(aggsim.Channel):
    def received(self, sent, draw):
        return sent + torch.randn_like(sent)


class Dropping(aggsim.Channel):
    def received(self, sent, draw):
        return sent[..., 0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"network.channel.nois": 1}, "did you mean 'noise'"),
        ({"network.channel.fading": "rice"}, "network.channel.fading"),
        ({"network.channel.noise": -1}, "network.channel.noise"),
        ({"network.channel": "rayleigh"}, "should be a table"),
        ({"network.channel.kind": OverAllLinks}, "each message on its own"),
        ({"network.channel.kind": WithItsOwnDraws}, "random numbers from draw"),
        ({"network.channel.kind": Dropping}, "the shape that was sent"),
        ({"network.channel.noise": 1, "role": "collect"}, "no effect without rounds"),
    ],
)
def test_a_mistake_is_named(changes, message):
    scenario = {"model": MODELS["filter"], "training": {"epochs": 0}}
    with pytest.raises(aggsim.InputError, match=message):
        aggsim.run(scenario, changes, graph=GRAPH, signals=SIGNALS, targets=SIGNALS)
