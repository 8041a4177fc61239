"""PyG's own forward is the reference, and under loss a masked computation written out here."""

import copy
import pickle

import networkx as nx
import numpy as np
import pytest
import torch
from pyg_rigs import CLASSES, EXACT, FEATURES, LAYERS, Two, pygs_own, small_data
from torch import nn
from torch_geometric import nn as pyg
from torch_geometric.data import Data

import aggsim
from aggsim.simulator.draws import Draws

LOSSY = EXACT | {"network.loss": 0.3}


def run(module, data, changes=EXACT, **more):
    return aggsim.run(overrides=changes, graph=data, gnn=module, **more)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_the_agents_equal_pygs_own_forward(name, directed):
    module, data = Two(LAYERS[name]), small_data(directed)
    result = run(module, data)
    np.testing.assert_allclose(result.outputs[0], pygs_own(module, data), atol=1e-9, rtol=0)
    links = int((data.edge_index[0] != data.edge_index[1]).sum())
    assert result.summary.messages == links * result.summary.rounds


@pytest.mark.parametrize("fill", ["zero", "own"])
@pytest.mark.parametrize("name", LAYERS)
def test_under_loss_the_batch_engine_equals_the_agents(name, fill):
    module, data = Two(LAYERS[name]), small_data(directed=True)
    changes = LOSSY | {"protocol.fill": fill, "task.repeats": 2}
    agents, batch = (run(module, data, changes, engine=engine) for engine in ("agents", "batch"))
    np.testing.assert_allclose(agents.outputs, batch.outputs, atol=1e-9, rtol=0)
    assert agents.summary.dropped == batch.summary.dropped
    assert agents.summary.max_logit_error > 1e-3


def heard(data, round):
    """[receivers, senders], from the simulator's draws for links in that order."""
    linked = np.zeros((data.num_nodes, data.num_nodes), bool)
    linked[data.edge_index[1], data.edge_index[0]] = True
    np.fill_diagonal(linked, False)
    came = linked.copy()
    came[linked] = Draws(0, 0).block("loss", np.arange(linked.sum()), round) >= 0.3
    return linked, came


def gcn(layer, x, linked, came, fill):
    scale, z = (linked.sum(axis=1) + 1.0) ** -0.5, x @ layer.lin.weight.numpy().T
    weights = scale[:, None] * scale
    own = np.diag(weights) + (fill == "own") * (weights * (linked & ~came)).sum(axis=1)
    return (weights * came) @ z + own[:, None] * z + layer.bias.numpy()


def sage(layer, x, linked, came, fill):
    instead = (fill == "own") * (linked & ~came).sum(axis=1, keepdims=True)
    mean = (came @ x + instead * x) / np.maximum(came.sum(axis=1, keepdims=True) + instead, 1)
    return (layer.lin_l(torch.tensor(mean)) + layer.lin_r(torch.tensor(x))).numpy()


def gat(layer, x, linked, came, fill):
    z = x @ layer.lin.weight.numpy().T
    scores = (z @ layer.att_dst.numpy().ravel())[:, None] + z @ layer.att_src.numpy().ravel()
    counts = came + np.diag(1 + (fill == "own") * (linked & ~came).sum(axis=1))
    shares = counts * np.exp(np.where(scores > 0, scores, 0.2 * scores))
    return shares / shares.sum(axis=1, keepdims=True) @ z + layer.bias.numpy()


@pytest.mark.parametrize("fill", ["zero", "own"])
@pytest.mark.parametrize(
    ("layer", "dense"), [(pyg.GCNConv, gcn), (pyg.SAGEConv, sage), (pyg.GATConv, gat)]
)
def test_under_loss_the_agents_equal_a_masked_computation(layer, dense, fill):
    module, data = Two(layer).double().requires_grad_(False), small_data()
    hidden = np.tanh(dense(module.one, data.x.double().numpy(), *heard(data, 0), fill))
    expected = module.last(torch.tensor(dense(module.two, hidden, *heard(data, 1), fill)))
    result = run(module, data, LOSSY | {"protocol.fill": fill})
    np.testing.assert_allclose(result.outputs[0], expected, atol=1e-9, rtol=0)


def test_attention_sends_its_scores_and_values_in_one_message():
    layer = LAYERS["GAT"]
    assert run(Two(layer), small_data()).summary.widths == [2 * FEATURES + 2] * 2


def test_the_users_module_is_left_untouched():
    module, data = Two(LAYERS["GCN"]), small_data()
    module(data.x, data.edge_index)  # which fills the caches, and leaves `hidden` behind
    before = copy.deepcopy(module.state_dict()), {*vars(module.one)}
    other = small_data(directed=True)
    result = run(module, other)
    assert module.training and module.one._cached_edge_index is not None
    assert all(p.requires_grad and p.dtype == torch.float32 for p in module.parameters())
    assert all(torch.equal(module.state_dict()[name], old) for name, old in before[0].items())
    assert {*vars(module.one)} == before[1]
    np.testing.assert_allclose(result.outputs[0], pygs_own(Two(), other), atol=1e-9)


class Weighted(Two):
    def forward(self, x, edge_index, edge_weight=None):
        return self.last(self.two(self.one(x, edge_index, edge_weight), edge_index, edge_weight))


class TakesData(Two):
    def forward(self, data):
        hidden = self.one(data.x, data.edge_index, data.edge_attr)
        return self.last(self.two(hidden, data.edge_index, data.edge_attr))


def test_edge_weights_and_attributes_are_passed_on():
    data = small_data(directed=True)
    data.edge_weight, data.edge_attr = (
        torch.rand(data.num_edges) + 0.1,
        torch.randn(data.num_edges, 2),
    )
    for name in ("GCN", "Cheb"):
        expected = pygs_own(module := Weighted(LAYERS[name]), data, data.edge_weight.double())
        np.testing.assert_allclose(run(module, data).outputs[0], expected, atol=1e-9)
    for layer in (pyg.GATConv, pyg.TransformerConv):
        module = TakesData(lambda a, b, layer=layer: layer(a, b, edge_dim=2))
        found = run(module, data).outputs[0]
        doubled = Data(
            x=data.x.double(), edge_index=data.edge_index, edge_attr=data.edge_attr.double()
        )
        np.testing.assert_allclose(found, module.double()(doubled).detach(), atol=1e-9)
        assert run(module, data, LOSSY, engine="auto").summary.answered == 1


def test_a_module_gets_the_datas_other_tensors_or_a_note_says_that_it_does_not():
    class Placed(Two):
        def forward(self, data):
            hidden = self.one(data.x.float(), data.edge_index, data.edge_attr)
            return self.last(self.two(hidden, data.pos, data.edge_index))

    data, module = small_data(), Placed()
    data.edge_attr, data.pos = torch.rand(data.num_edges) + 0.1, torch.randn(12, 2)
    module.two = pyg.PointNetConv(nn.Linear(FEATURES + 2, FEATURES))
    np.testing.assert_allclose(run(module, data).outputs[0], module(data).detach(), atol=1e-5)
    assert "no argument edge_attr" in " ".join(run(Weighted(), data).summary.notes)
    assert "no argument" not in " ".join(run(Weighted(), small_data()).summary.notes)


@pytest.mark.parametrize("engine", ["agents", "batch"])
def test_a_global_branch_at_one_node_of_many_is_found(engine):
    def sly(x):
        return torch.where(x[:, :1] == 77, x.nanmean(dim=0), x)

    class Sly(Two):
        def forward(self, x, edge_index):
            return self.last(self.one(sly(x), edge_index))

    ends = torch.tensor([*nx.cycle_graph(200).to_directed().edges]).T
    data = Data(x=torch.ones(200, FEATURES), edge_index=ends, y=torch.arange(200) % CLASSES)
    data.x[2, 0] = 77
    with pytest.raises(aggsim.InputError, match="not local"):
        run(Sly(), data, engine=engine)


def test_pygs_ready_made_models_run():
    chain = [(pyg.GCNConv(FEATURES, 5), "x, edge_index -> x"), nn.ReLU(), nn.Linear(5, CLASSES)]
    for module in (
        pyg.GAT(FEATURES, 6, 2, CLASSES, jk="cat"),
        pyg.Sequential("x, edge_index", chain),
    ):
        found = run(module, data := small_data()).outputs[0]
        np.testing.assert_allclose(found, pygs_own(module, data), atol=1e-9)


@pytest.mark.parametrize(
    "changes",
    [
        {"protocol.name": "sync", "protocol.codec": "int16"},
        {"protocol.name": "reliable", "network.loss": 0.2},
        {
            "protocol.name": "triggered",
            "protocol.threshold": 0.0,
            "task.period": 1,
            "task.repeats": 2,
        },
        {"protocol.name": "gossip", "protocol.fanout": 99},
        {"network.medium": "radio", "network.mac": "tdma", "protocol.timeout": 1},
        {"network.medium": "radio", "network.mac": "tsch", "protocol.timeout": 1},
        {"role": "collect", "protocol.merge": True},
    ],
)
def test_it_runs_with_every_protocol_medium_and_codec(changes):
    module, data = Two(LAYERS["GAT"]), small_data()
    result = run(module, data, EXACT | changes)
    np.testing.assert_allclose(result.outputs[-1], pygs_own(module, data), atol=1e-3)


def test_a_node_that_restarts_goes_without_the_rounds_that_it_missed():
    crash = {"network.faults.crashes": [{"node": 1, "at": "10us", "restart": "55ms"}]}
    summary = run(Two(LAYERS["APPNP"]), small_data(), EXACT | crash).summary
    assert summary.answered == 1 and summary.filled > 0


class Pooled(Two):
    def __init__(self, pool):
        super().__init__()
        self.pool = pool

    def forward(self, x, edge_index, batch):
        return self.last(self.pool(self.one(x, edge_index).relu(), batch))


@pytest.mark.parametrize("merge", [False, True])
@pytest.mark.parametrize("pool", [pyg.global_mean_pool, pyg.global_max_pool, pyg.global_add_pool])
def test_pooling_at_the_end_is_the_readout(pool, merge):
    graph, module = nx.path_graph(5), Pooled(pool).double()
    signals = np.random.default_rng(0).normal(size=(12, 5, FEATURES))
    changes = EXACT | {"protocol.merge": merge}
    result = run(module, graph, changes, signals=signals, labels=np.arange(12) % 3, engine="auto")
    ends, batch = torch.tensor([*graph.to_directed().edges]).T, torch.zeros(5, dtype=int)
    expected = [module(torch.tensor(x), ends, batch)[0].detach() for x in result.samples()[0]]
    np.testing.assert_allclose(result.outputs, expected, atol=1e-9)
    assert result.summary.messages == 8 + (4 if merge else 1 + 1 + 2 + 3)


class Code(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Positional(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(12, FEATURES)

    def forward(self, x):
        return x + self.table(torch.arange(len(x)))


NOT_LOCAL = {
    "GraphNorm": pyg.GraphNorm(FEATURES),
    "PairNorm": pyg.PairNorm(),
    "InstanceNorm": pyg.InstanceNorm(FEATURES),
    "LayerNorm": pyg.LayerNorm(FEATURES),
    "GraphSizeNorm": pyg.GraphSizeNorm(),
    "BatchNorm1d": nn.BatchNorm1d(FEATURES, track_running_stats=False),
    "Softmax": nn.Softmax(dim=0),
    "virtual node": Code(lambda x: x + x.mean(dim=0)),
    "the same, blind to NaN": Code(lambda x: x + x.nanmean(dim=0)),
    "the number of nodes": Code(lambda x: x / len(x)),
    "attention over all": Code(lambda x: (x @ x.T).softmax(dim=1) @ x),
    "one node's row": Code(lambda x: x - x[11]),
    "Positional": Positional(),
}


@pytest.mark.parametrize("name", NOT_LOCAL)
def test_a_layer_that_is_not_local_is_named(name):
    layer = NOT_LOCAL[name]
    with pytest.raises(aggsim.InputError, match=r"not local.*the layer between\S* \(\w+\)"):
        run(Two(between=layer), small_data())


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (
            lambda m, x, ends: m.last(m.one(x - x.mean(0), ends)),
            "not local.*the code before the layer one",
        ),
        (lambda m, x, ends: m.last(x.index_add(0, ends[1], x[ends[0]])), "not local"),
        (
            lambda m, x, ends: m.last(m.one(x, ends.flip(0))),
            r"one \(GCNConv\) is not local.*no link",
        ),
        (
            lambda m, x, ends: m.last(x + pyg.global_mean_pool(x, 0 * ends[0, : len(x)])),
            "not local",
        ),
        (lambda m, x, ends: m.last(m.one(x, ends) if len(x) > 11 else x), "not local"),
        (lambda m, x, ends: m.last(nn.functional.dropout(x)), "random even in eval mode"),
        (lambda m, x, ends: m.one(x, ends), "puts out 4 values, where 3 are needed"),
        (lambda m, x, ends: {"out": m.last(x)}, "a tensor, or a tuple, not a dict"),
        (lambda m, x, ends: m.last(x[:, :2]), "fails on this graph: RuntimeError"),
    ],
)
def test_code_that_cannot_run_on_the_nodes_is_refused(forward, message):
    module = type("Odd", (Two,), {"forward": forward})()
    with pytest.raises(aggsim.InputError, match=message):
        run(module, small_data(directed=True))


class TestTrainedByAggsim:
    MODEL = {"module": "torch_geometric.nn:GCN", "hidden_channels": 8, "num_layers": 2}  # noqa: RUF012

    @pytest.fixture
    def data(self):
        """A node's class is that of its block, and its features say little."""
        graph = nx.planted_partition_graph(2, 30, 0.3, 0.01, seed=0)
        y, ends = torch.arange(60) // 30, torch.tensor([*graph.to_directed().edges]).T
        x = torch.randn(60, 2, generator=torch.Generator().manual_seed(0)) + 0.8 * y[:, None] - 0.4
        masks = {
            f"{p}_mask": torch.arange(60) % 3 == k for k, p in enumerate(["train", "val", "test"])
        }
        return Data(x=x, edge_index=ends, y=y, **masks)

    def train(self, data, training=None, **more):
        training = {"epochs": 30, "learning_rate": 0.03} | (training or {})
        scenario = {"model": self.MODEL, "training": training, "protocol": {"name": "deadline"}}
        return aggsim.run(scenario, graph=data, **more)

    def test_it_learns_and_its_module_is_an_ordinary_one(self, data):
        result = self.train(data)
        assert result.summary.accuracy >= 0.9 and result.summary.accuracy_ci95 is None
        assert (result.targets >= 0).sum() == 20 and result.summary.overlap is None
        assert type(result.model.module) is pyg.GCN
        np.testing.assert_allclose(
            result.outputs[0], pygs_own(result.model.module, data), atol=1e-5
        )
        assert pickle.loads(pickle.dumps(result)) == result

    def test_through_the_network_the_gradients_meet_losses(self, data):
        plain, lossy = (self.train(data, {"through_network": t}) for t in (False, [0.3, 0.5]))
        assert lossy.history[0].loss != plain.history[0].loss
        assert lossy.summary.accuracy >= 0.9

    def test_a_saved_model_needs_the_scenario_to_name_its_class(self, data, tmp_path):
        result = self.train(data, out=tmp_path)
        again = aggsim.run(tmp_path / "scenario.toml", graph=data, model=tmp_path)
        assert again.summary == result.summary and again.history == result.history
        assert aggsim.run(graph=data, model=result.model).summary.score == result.summary.score
        with pytest.raises(aggsim.InputError, match="a model file never runs code"):
            aggsim.run(graph=data, model=tmp_path)


def test_a_sweep_takes_a_module_and_notices_new_weights(tmp_path):
    module = Two()
    arguments = {
        "graph": small_data(),
        "gnn": module,
        "overrides": EXACT,
        "out": tmp_path,
        "workers": 1,
    }
    result = aggsim.sweep("sbm-multinode", {"network.loss": [0.0, 0.5]}, **arguments)
    assert [point.figures["max_logit_error"].mean > 1e-9 for point in result.points] == [
        False,
        True,
    ]
    assert not result.failures and "no exchange" in [point.baseline for point in result.baselines]
    aggsim.sweep("sbm-multinode", {"network.loss": [0.0, 0.5]}, **arguments)
    module.last.bias.data += 1
    with pytest.raises(aggsim.InputError, match=r"model\.object names has been edited"):
        aggsim.sweep("sbm-multinode", {"network.loss": [0.0, 0.5]}, **arguments)
