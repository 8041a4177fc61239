"""PyG as people write it. The reference is always a plain call of the module."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from torch_geometric.utils import degree

import aggsim

ENDS = torch.tensor([[0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 0, 2], [1, 0, 2, 1, 3, 2, 4, 3, 5, 4, 2, 0]])
GRAPH, EXACT = Data(edge_index=ENDS, num_nodes=6), {"protocol.codec": "float64"}
READINGS = np.random.default_rng(0).normal(size=(40, 6, 1))
X, Y = torch.tensor(READINGS[:2, :, 0].T), torch.tensor([0, 0, 0, 1, 1, 1])
TRACKS = Path(__file__).parents[3] / "data" / "stored" / "later" / "tracks.csv"


class Base(nn.Module):
    def __init__(self, in_channels=1, out_channels=1):
        super().__init__()
        self.conv, self.last = pyg.GCNConv(in_channels, 3), nn.Linear(3, out_channels)
        self.cell, self.gru = nn.LSTMCell(3, 3), nn.GRU(3, 3, num_layers=2)
        self.mix = pyg.SAGEConv(3, 3)

    def step(self, x, state):
        """How a user would call it, and carry its state on."""
        return self(x, ENDS), None


class Returned(Base):
    def forward(self, x, edge_index, state):
        state = torch.tanh(self.conv(x, edge_index) + (0 if state is None else state))
        return self.last(state), state

    def step(self, x, state):
        return self(x, ENDS, state)


class StateFirst(Returned):
    def forward(self, x, edge_index, hidden=None):
        return super().forward(x, edge_index, hidden)[::-1]

    def step(self, x, state):
        return self(x, ENDS, state)[::-1]


class Temporal(Base):
    """With the arguments of PyG Temporal's LSTMs. Its state travels too."""

    def forward(self, x, edge_index, edge_weight=None, H=None, C=None):
        h, c = (torch.zeros(len(x), 3, dtype=x.dtype) if s is None else s for s in (H, C))
        h, c = self.cell(self.conv(x, edge_index), (self.mix(h, edge_index), c))
        return self.last(h), h, c

    def step(self, x, state):
        out, *state = self(x, ENDS, None, *state or ())
        return out, state


class Cell(Base):
    def forward(self, x, edge_index, h=None):
        return self.last(self.conv(x, edge_index)).tanh() + (0 if h is None else h / 2)

    def step(self, x, state):
        return (self(x, ENDS, state),) * 2


class Kept(Base):
    state = None

    def forward(self, x, edge_index):
        self.seen = self.conv(x, edge_index)
        out, self.state = self.gru(self.seen[None], self.state)
        return self.last(out[0])


class KeptPair(Base):
    pair = None

    def forward(self, x, edge_index):
        self.pair = self.cell(self.conv(x, edge_index), self.pair)
        return self.last(self.pair[0])


class Buffered(Base):
    def __init__(self, in_channels=1, out_channels=1):
        super().__init__(in_channels, out_channels)
        self.register_buffer("h", torch.arange(18.0).view(6, 3) / 18)

    def forward(self, x, edge_index):
        self.h.mul_(0.5).add_(self.conv(x, edge_index).detach())
        return self.last(self.h)


def forecast(changes=None, **more):
    scenario = {"task": {"kind": "forecast", "test": 9}}
    return aggsim.run(scenario, EXACT | (changes or {}), graph=GRAPH, signals=READINGS, **more)


@torch.no_grad()
def over_the_stream(module, readings):
    module, state, outputs = copy.deepcopy(module).double(), None, []
    for x in torch.tensor(readings):
        out, state = module.step(x, state)
        outputs.append(out.numpy().copy())
    return np.array(outputs)


@pytest.mark.parametrize("engine", ["agents", "batch"])
@pytest.mark.parametrize("kind", [Returned, StateFirst, Temporal, Cell, Kept, KeptPair, Buffered])
def test_a_recurrent_module_equals_its_plain_forward_over_the_stream(kind, engine):
    module = kind()
    run = forecast(gnn=module, engine=engine)
    expected = over_the_stream(module, READINGS[-9:-1])
    np.testing.assert_allclose(run.outputs, expected, atol=1e-9, rtol=0)
    assert abs(expected[-1] - over_the_stream(module, READINGS[-2:-1])).max() > 1e-5


@pytest.mark.parametrize("kind", [Temporal, KeptPair])
def test_aggsim_trains_and_exports_one_and_its_module_takes_plain_readings(kind, tmp_path):
    scenario = {"task": {"kind": "forecast", "test": 9}, "model": {"module": kind}}
    readings, changes = 50 + 9 * READINGS, EXACT | {"training.epochs": 2}
    run = aggsim.run(scenario, changes, graph=GRAPH, signals=readings)
    expected = over_the_stream(run.model.module, readings[-9:-1])
    np.testing.assert_allclose(run.outputs, expected, atol=1e-9, rtol=0)
    assert run.history[1].loss < run.history[0].loss and abs(run.outputs - 50).max() < 15
    aggsim.export(run, tmp_path / "nodes")


def test_a_node_that_restarts_has_lost_its_state():
    module, crash = Cell(), {"node": 5, "at": "2.5s", "restart": "2.6s"}
    run = forecast({"network.faults.crashes": [crash]}, gnn=module)
    assert run.outputs[3, 5] == pytest.approx(over_the_stream(module, READINGS[-6:-5])[0, 5])


@pytest.mark.parametrize(("kind", "message"), [(Returned, "needs a stream"), (Kept, "in a stream")])
def test_outside_a_stream_a_state_is_refused(kind, message):
    with pytest.raises(aggsim.InputError, match=message):
        aggsim.run(graph=GRAPH, signals=READINGS, targets=READINGS, gnn=kind())


class Form(nn.Module):
    def __init__(self, outputs=2):
        super().__init__()
        self.layer, self.table = pyg.GCNConv(2, outputs), nn.Embedding(3, 2)


def module_with(forward, **more):
    return type("Own", (Form,), {"forward": forward})(**more)


CODES = torch.arange(6) % 3
FORMS = {
    "pair": (lambda m, x, e: (m.layer(x, e).log_softmax(1), x), X),
    "embedding first": (lambda m, x, e: (x.repeat(1, 2), m.layer(x, e)), X),
    "another name": (lambda m, g: m.layer(g.x, g.edge_index), X),
    "type": (lambda m, x, e: m.layer(x.type(torch.FloatTensor), e), X),
    "to": (lambda m, x, e: m.layer(x.to(torch.float32) + torch.ones(2, dtype=torch.float), e), X),
    "long": (lambda m, x, e: m.layer(m.table(x[:, 0].long()), e), CODES[:, None]),
    "flat codes": (lambda m, x, e: m.layer(m.table(x), e), CODES),
    "three axes": (lambda m, x, e: m.layer(x[:, :, 1], e), torch.stack([X, -X], dim=2)),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_of_forward_gives_the_modules_own_outputs(name):
    forward, x = FORMS[name]
    data = Data(x=x.float() if x.is_floating_point() else x, edge_index=ENDS, y=Y)
    module = module_with(forward)
    own = module(data) if name == "another name" else module(data.x, ENDS)
    own = own[name == "embedding first"] if isinstance(own, tuple) else own
    run = aggsim.run(overrides=EXACT, graph=data, gnn=module)
    np.testing.assert_allclose(run.outputs[0], own.detach(), atol=1e-6)


def test_integer_features_stay_whole_in_a_module_that_aggsim_trains():
    class Coded(Form):
        def forward(self, x, edge_index):
            return self.layer(self.table(x[:, 0].long()) + x[:, 1:], edge_index)

    data = Data(x=torch.column_stack([CODES, 9 + X[:, 0]]), edge_index=ENDS, y=Y)
    run = aggsim.run({"model": {"module": Coded}, "training": {"epochs": 2}}, graph=data)
    assert run.model.model.center.tolist() == [0, pytest.approx(9 + X[:, 0].mean())]


@pytest.mark.parametrize("dtype", [torch.long, torch.float])
@pytest.mark.parametrize("last", [torch.clone, torch.sigmoid])
def test_one_output_for_two_classes_is_a_logit_or_a_probability(last, dtype):
    module = module_with(lambda m, x, e: last(m.layer(x, e)).squeeze(-1), outputs=1).double()
    logits = module.layer(X, ENDS)[:, 0].detach()
    module.layer.bias.data -= logits.mean()
    y = (logits > logits.mean()).to(dtype)
    assert aggsim.run(graph=Data(x=X, edge_index=ENDS, y=y), gnn=module).summary.accuracy == 1


def test_weights_of_one_can_be_in_edge_attr():
    module = module_with(lambda m, x, e, edge_weight: m.layer(x, e, edge_weight)).double()
    data = Data(x=X, edge_index=ENDS, edge_attr=torch.ones(12), y=Y)
    run = aggsim.run(overrides=EXACT, graph=data, gnn=module)
    np.testing.assert_allclose(run.outputs[0], module.layer(X, ENDS).detach(), atol=1e-9)


def test_a_forward_with_no_arguments_is_told_what_to_take():
    with pytest.raises(aggsim.InputError, match="take x and edge_index"):
        aggsim.run(graph=Data(x=X, edge_index=ENDS, y=Y), gnn=module_with(lambda m: X))


class Moving(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.one, self.two = layer(1, 3), layer(3, 1)

    def forward(self, x, edge_index, h=None):
        h = self.one(x, edge_index).tanh() + (0 if h is None else h / 2)
        return self.two(h, edge_index), h


def on_tracks(module, changes=None):
    scenario = {"graph": {"kind": "motion", "path": str(TRACKS), "radius": 35}}
    scenario["task"] = {"kind": "field", "train": 20, "valid": 4, "test": 6, "warm_up": 0}
    return aggsim.run(scenario, EXACT | (changes or {}), gnn=module)


@pytest.mark.parametrize(
    "layer",
    [
        pyg.SAGEConv,
        pyg.GATConv,
        pyg.TransformerConv,
        lambda a, b: pyg.GINConv(nn.Linear(a, b)),
        lambda a, b: pyg.EdgeConv(nn.Linear(2 * a, b)),
        lambda a, b: pyg.GCNConv(a, b, normalize=False),
    ],
)
def test_where_nodes_move_a_layer_runs_on_the_edges_in_range(layer):
    module = Moving(layer).double()
    run, h = on_tracks(module), None
    places = run._evaluation.deployed.problem.task.test.positions
    for x, here, outputs in zip(run.samples()[0], places, run.outputs, strict=True):
        near = np.linalg.norm(here[:, None] - here, axis=2) <= 35
        ends = torch.tensor(np.array((near & ~np.eye(len(here), dtype=bool)).nonzero()))
        expected, h = module(torch.tensor(x), ends, h)
        np.testing.assert_allclose(outputs, expected.detach(), atol=1e-9)
    assert on_tracks(module, {"network.loss": 0.5}).summary.max_logit_error > 1e-4


class ByDegree(pyg.SAGEConv):
    def forward(self, x, edge_index):
        return super().forward(x * degree(edge_index[0], len(x))[:, None], edge_index)


@pytest.mark.parametrize("layer", [pyg.GCNConv, lambda a, b: pyg.ChebConv(a, b, 2), ByDegree])
def test_where_nodes_move_a_layer_that_needs_degrees_is_refused(layer):
    with pytest.raises(aggsim.InputError, match="its neighbors' degrees, or a weight for each"):
        on_tracks(Moving(layer))


class Nested(Temporal):
    def forward(self, x, edge_index, h=None, c=None):
        out, *state = super().forward(x, edge_index, None, h, c)
        return out, tuple(state)

    def step(self, x, state):
        return self(x, ENDS, *state or ())


def test_two_states_can_be_returned_as_a_pair():
    module = Nested()
    expected = over_the_stream(module, READINGS[-9:-1])
    np.testing.assert_allclose(forecast(gnn=module).outputs, expected, atol=1e-9, rtol=0)


class WithAnEmbedding(Returned):
    def forward(self, x, edge_index, h=None):
        return *super().forward(x, edge_index, h), self.conv(x, edge_index)


class OddlyNamed(Returned):
    def forward(self, x, edge_index, z=None):
        return super().forward(x, edge_index, z)


class Growing(Base):
    window = ()

    def forward(self, x, edge_index):
        self.window = (*self.window, self.conv(x, edge_index))[-3:]
        return self.last(sum(self.window))


@pytest.mark.parametrize(
    ("kind", "message"),
    [(WithAnEmbedding, "go back in as h"), (OddlyNamed, "go back in as z"), (Growing, "task.lags")],
)
def test_a_state_that_is_in_doubt_is_refused(kind, message):
    with pytest.raises(aggsim.InputError, match=message):
        forecast(gnn=kind())


def test_outside_a_stream_an_optional_state_gets_a_note():
    run = aggsim.run(graph=GRAPH, signals=READINGS, targets=READINGS, gnn=Cell())
    assert any("None as h, and so has no memory" in note for note in run.summary.notes)


@pytest.mark.parametrize(("share", "is_kept"), [(0.05, True), (0.5, False)])
def test_a_bag_of_words_is_not_standardized(share, is_kept):
    words = torch.tensor(np.random.default_rng(0).random((6, 60)) < share).double()
    masks = {
        f"{name}_mask": torch.arange(6) % 3 == k for k, name in enumerate(["train", "val", "test"])
    }
    data = Data(x=words, y=Y, edge_index=ENDS, **masks)
    model = {"module": pyg.GCN, "hidden_channels": 4, "num_layers": 1}
    trained, plain = (
        aggsim.run({"model": model | own, "training": {"epochs": 2}}, graph=data).outputs
        for own in ({}, {"standardize": False})
    )
    assert np.allclose(trained, plain) == is_kept
