"""The built-in local models against their dense formulas, and a model of the user's own."""

from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from rigs import pick, random_graph, rngs
from stream_rigs import STREAMING, any_graph, stream_rig

import aggsim
from aggsim.agents.engines.outcome import difference

EXAMPLES = Path(__file__).parents[4] / "examples"


def rig_of(rng, model, graph=None, **more):
    """With every weight drawn anew, so that none is zero or like another."""
    r = stream_rig(
        graph or any_graph(rng), model | {"standardize": False}, ticks=3, features=2, **more
    )
    for weight in r.model.parameters():
        weight.copy_(torch.from_numpy(rng.normal(size=weight.shape) / 2))
    return r, r.experiment.deployment.weights.shift.toarray(), r.model.local


def affine(layer, x):
    return x @ layer.weight.numpy().T + (0 if layer.bias is None else layer.bias.numpy())


def powers(s, x, q):
    return np.hstack([np.linalg.matrix_power(s, k) @ x for k in range(q)])


def lower_median(rows):
    return np.sort(rows, axis=0)[(len(rows) - 1) // 2]


@settings(max_examples=15)
@given(rngs)
def test_filter_is_its_dense_formula(rng):
    activation, hops = pick(rng, ("relu", 1), ("median", 1), ("max", 1), ("max", 3))
    keys = {"q": pick(rng, 1, 3), "hidden": [3, 2], "activation": activation, "hops": hops}
    r, s, model = rig_of(rng, {"kind": "filter"} | keys)
    step = (s != 0) | np.eye(len(s), dtype=bool)
    for x, outputs in zip(r.signals, r.outputs(), strict=True):
        for layer, taps in enumerate(model.taps):
            x = affine(taps, powers(s, x, keys["q"]))
            if activation == "relu":
                x = np.maximum(x, 0)
                continue
            op = lower_median if activation == "median" else lambda rows: rows.max(axis=0)
            reach = (np.linalg.matrix_power(step.astype(int), k) > 0 for k in range(hops + 1))
            terms = [[op(x[near]) for near in within] for within in reach]
            x = np.tensordot(model.mix[layer].numpy(), terms, 1)
        np.testing.assert_allclose(outputs, affine(model.last, x), atol=1e-9)


@settings(max_examples=10)
@given(rngs)
def test_edge_varying_is_its_dense_formula(rng):
    r, s, model = rig_of(rng, {"kind": "edge-varying", "q": (q := pick(rng, 1, 4)), "filters": 3})
    links = (s != 0) & ~np.eye(len(s), dtype=bool)
    for x, outputs in zip(r.signals, r.outputs(), strict=True):
        y = np.zeros((len(s), 3))
        for pair, (f, g) in enumerate(np.ndindex(2, 3)):
            product = np.eye(len(s))
            for k in range(q):
                p = np.diag((model.on_nodes + model.by_node)[:, k, pair])
                if k:
                    p[links] = s[links] * (model.on_links + model.by_link)[:, k - 1, pair].numpy()
                product = p @ product
                y[:, g] += product @ x[:, f]
        expected = affine(model.last, np.maximum(y + model.bias.numpy(), 0))
        np.testing.assert_allclose(outputs, expected, atol=1e-9)


@settings(max_examples=10)
@given(rngs)
def test_recurrent_is_its_dense_formula(rng):
    r, s, model = rig_of(rng, {"kind": "recurrent", "q": (q := pick(rng, 1, 3)), "state": 3})
    z = np.zeros((len(s), 3))
    for x, outputs in zip(r.signals, r.outputs(), strict=True):
        a, b = 1 / (1 + np.exp(-affine(model.gates, powers(s, np.hstack([x, z]), q)).T[..., None]))
        z = np.tanh(a * affine(model.a, powers(s, x, q)) + b * affine(model.b, powers(s, z, q)))
        np.testing.assert_allclose(outputs, affine(model.last, z), atol=1e-9)


KINDS = [
    {"kind": "filter", "activation": "median"},
    {"kind": "filter", "activation": "max", "hops": 2},
    {"kind": "edge-varying"},
    {"kind": "recurrent"},
]


@given(rngs)
def test_under_loss_the_batch_engine_equals_the_agents(rng):
    model, everywhere = pick(rng, *KINDS), pick(rng, True, False)
    model = model if everywhere else model | {"nodes": pick(rng, 1, 2, "all")}
    protocol = {"name": "deadline", "timeout": "3ms", "codec": pick(rng, "float64", "int8")}
    protocol["fill"] = pick(rng, "zero", "hold", "own", "renormalize")
    period = 1.0 if model["kind"] == "recurrent" else pick(rng, None, 1.0)
    network = {"loss": 0.2, "jitter": "3ms", "compute": pick(rng, 0, "1ms")}
    tables = {"protocol": protocol, "network": network, "period": period, "everywhere": everywhere}
    r, _, _ = rig_of(rng, model, random_graph(rng), **tables)
    assert [difference(a, b, 1e-9) for a, b in zip(r.agents(), r.batch(), strict=True)] == [
        None
    ] * 3


@pytest.mark.parametrize("fill", ["zero", "hold", "own", "renormalize"])
def test_a_shift_meets_the_fill_rule_as_a_register_does(fill):
    class Shifted(aggsim.Model):
        def build(self, features, outputs):
            pass

        async def run(self, fabric, x):
            return (await fabric.shift(x)).expand(-1, -1, 2)

    class Second(torch.nn.Module):
        def forward(self, registers):
            return registers[:, :, 1].expand(-1, 2)

    rng = np.random.default_rng(1)
    tables = {"network": {"loss": 0.4}, "protocol": {"name": "deadline", "fill": fill}}
    graph, plain = any_graph(rng), {"standardize": False, "shift": "adjacency"}
    local = stream_rig(graph, {"kind": Shifted} | plain, **tables)
    streaming = stream_rig(
        graph, STREAMING | plain | {"q": 2, "history": 0}, cnn=lambda *_: Second(), **tables
    )
    np.testing.assert_allclose(local.outputs(), streaming.outputs(), atol=1e-6)
    assert np.abs(local.outputs() - local.central()).max() > 0.1


def test_own_stands_in_with_the_receivers_value():
    """With everything lost, S x is x times the sum of the node's weights."""
    changes = {"network": {"loss": 1.0}, "protocol": {"name": "deadline", "fill": "own"}}
    model = {"stages": [{"q": 3}], "shift": "adjacency"}
    r = stream_rig(nx.star_graph(3), model, period=None, **changes)
    register = r.engine().infer(r.signals[0], 0).seen.registers[0, 0].values[0]
    np.testing.assert_allclose(register, r.signals[0, 0, 0] * np.array([1, 3, 9]))
    assert [difference(a, b, 1e-9) for a, b in zip(r.agents(), r.batch(), strict=True)] == [
        None
    ] * 6


FIELD = {"graph.nodes": 25, "task.train": 120, "task.valid": 20, "task.test": 20}
FIELD |= {"training.epochs": 8, "training.batch_size": 8, "training.learning_rate": 0.02}


@pytest.mark.parametrize("kind", ["filter", "edge-varying", "recurrent"])
def test_each_kind_beats_its_own_q_of_1(kind):
    def rmse(q):
        model = {"kind": kind, "q": q, "shift": "neighbor-mean"}
        return aggsim.run("field", FIELD | {"model": model}, engine="auto").summary.score.value

    assert rmse(2) < 0.8 * rmse(1)


def test_a_node_holds_only_its_own_links_weights():
    r = stream_rig(nx.star_graph(3), {"kind": "edge-varying"})
    parts = [r.model.view_for(node).local for node in (0, 1)]
    assert [(len(part.by_node), len(part.by_link)) for part in parts] == [(1, 3), (1, 1)]


def test_the_tutorials_model_trains_and_is_saved(tmp_path):
    changes = FIELD | {"model": {"kind": f"{EXAMPLES}/diffusion.py:Diffusion", "steps": 2}}
    result = aggsim.run("field", changes, out=tmp_path)
    assert (result.summary.widths, result.summary.max_logit_error < 1e-5) == ([8, 8], True)
    assert result.summary.score.value < 0.4
    assert aggsim.run(tmp_path / "scenario.toml", model=tmp_path).summary == result.summary
    code = (EXAMPLES / "diffusion.py").read_text().partition("\n\n")[2]
    assert code in (EXAMPLES.parent / "docs" / "guides" / "bring-a-model.md").read_text()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.kind": "filtre"}, "not one of aggregation, streaming, ridge, filter"),
        ({"model.kind": "filter", "model.hiden": [2]}, "did you mean 'hidden'"),
        ({"model.kind": "filter", "model.activation": "median", "model.hops": 2}, "model.hops"),
        ({"model.kind": "filter", "protocol.prune": True}, "protocol.prune"),
        ({"model.kind": "filter", "model.nodes": 3}, "every node has an output"),
        ({"model.kind": "recurrent", "task": {"kind": "random"}}, "needs a stream"),
        ({"model.kind": "pyg"}, "name a PyG class"),
        ({"model.module": "torch_geometric.nn:GCN"}, "missing.*hidden_channels"),
    ],
)
def test_what_cannot_work_is_refused(changes, message):
    with pytest.raises(aggsim.InputError, match=message):
        aggsim.run("field", {"graph.nodes": 12, "training.epochs": 0} | changes)


def test_a_model_of_ones_own_must_be_local():
    class Centered(aggsim.Model):
        def build(self, features, outputs):
            self.last = torch.nn.Linear(features, outputs)

        async def run(self, fabric, x):
            return self.last(await fabric.shift(x) - x.mean(dim=1, keepdim=True))

    with pytest.raises(aggsim.InputError, match=r"not local.*the code before the layer last"):
        aggsim.run("field", {"graph.nodes": 12, "model": {"kind": Centered}})


def test_the_medians_tables_grow_with_the_links_and_not_with_a_hubs_degree():
    place = stream_rig(
        nx.star_graph(300), {"kind": "filter", "activation": "median"}
    ).model.site.links
    assert sum(links.numel() for _, links in place.by_degree) == 600
