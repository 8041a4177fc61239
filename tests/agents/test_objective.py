"""A user's objective, and signals on links."""

import csv

import networkx as nx
import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import GATv2Conv, GINEConv, GraphConv

import aggsim

RNG = np.random.default_rng(0)
# In no order, and with a self-loop.
EDGES = np.array([[3, 0, 2, 1, 4, 1, 2, 0, 3], [2, 1, 2, 0, 0, 2, 3, 4, 4]])
SIGNALS, BY_LINK = RNG.normal(size=(40, 5, 2)), RNG.normal(size=(40, 9, 3))
DATA = Data(edge_index=torch.tensor(EDGES), num_nodes=5)
EXACT = {"protocol.codec": "float64", "task.split": "chronological", "task.test": 6}


class Nearness(aggsim.Objective):
    """Best, at 0, where each node puts out twice its first feature."""

    name, higher_is_better = "nearness", True

    def score(self, outputs, samples):
        return -(outputs[..., 0] - 2 * samples.signals[..., 0]).square().mean(dim=1)


class Cost(Nearness):
    name, higher_is_better = "cost", False

    def score(self, outputs, samples):
        return -super().score(outputs, samples)


def run(model, changes=None, **more):
    given = {"graph": DATA, "signals": SIGNALS, "objective": Nearness} | more
    return aggsim.run({"model": model}, EXACT | (changes or {}), **given)


@pytest.mark.parametrize("objective", [Nearness, Cost])
@pytest.mark.parametrize(
    "model",
    [{"stages": [{"q": 2, "pool": 1}]}, {"kind": "streaming", "history": 0}, {"kind": "filter"}],
    ids=str,
)
def test_every_kind_learns_from_it_alone_and_is_scored_by_it(model, objective):
    changes = {"task.period": "1s", "training.epochs": 40, "training.batch_size": 8}
    result = run(model, changes, objective=objective)
    sign, score = 1 if objective.higher_is_better else -1, result.summary.score
    each = -sign * ((result.outputs[..., 0] - 2 * SIGNALS[-6:, :, 0]) ** 2).mean(axis=1)
    assert (score.name, score.higher_is_better) == (objective.name, objective.higher_is_better)
    assert score.value == pytest.approx(each.mean()) and score.ci95[0] < score.value < score.ci95[1]
    assert [inference.score for inference in result.inferences] == pytest.approx(each)
    assert abs(score.value) < 0.5  # against 4 for an output of zero
    assert result.targets is None and result.summary.errors is result.summary.accuracy is None


class Hits(aggsim.Objective):
    """A score with no gradient, on the task's own classes."""

    name, higher_is_better, outputs = "hits", True, 2

    def score(self, outputs, samples):
        return (outputs.argmax(dim=2) == samples.targets).double().sum(dim=1)


class TrainableHits(Hits):
    def loss(self, outputs, samples):
        return nn.functional.cross_entropy(outputs.flatten(0, 1), samples.targets.flatten())


def test_a_loss_can_differ_from_the_score_which_chooses_the_epoch():
    labels = (SIGNALS[..., 1] > 0).astype(int)
    with pytest.raises(aggsim.InputError, match="no gradient"):
        run({"kind": "filter"}, objective=Hits, labels=labels)
    result = run({"kind": "filter", "q": 1}, objective=TrainableHits, labels=labels)
    assert result.summary.score.value > 4.5
    assert max(epoch.valid_score for epoch in result.history) > 4.5
    np.testing.assert_array_equal(result.targets, labels[-6:])


def test_an_output_that_does_not_come_is_scored_as_the_mean_of_those_in_training():
    crash = {"network.faults.crashes": [{"node": 1, "at": 0}], "training.epochs": 2}
    result = run({"kind": "filter"}, crash, signals=SIGNALS + 5)
    mean = result.model.model.mean_target.item()
    outputs = np.nan_to_num(result.outputs[..., 0], nan=mean)
    assert result.summary.answered == 0.8 and mean > 0.1
    assert result.summary.score.value == pytest.approx(
        -((outputs - 2 * (SIGNALS[-6:, :, 0] + 5)) ** 2).mean()
    )


class Reading(aggsim.Model):
    """Puts out the sum, over its links, of each one's signal times what came over it."""

    def build(self, features, outputs):
        assert self.link_features == 3

    async def run(self, fabric, x):
        heard = await fabric.gather(x[..., :1])
        return heard.sum(heard.link_signals[..., 1:2] * heard.rows)


class Agreement(aggsim.Objective):
    higher_is_better = False

    def score(self, outputs, samples):
        senders, receivers = samples.links
        terms = (
            samples.link_signals[..., 1] * samples.signals[:, senders, 0] * (senders != receivers)
        )
        sums = torch.zeros_like(outputs[..., 0]).index_add(1, receivers, terms)
        return (outputs[..., 0] - sums).abs().sum(dim=1)


BY_SENDER = np.lexsort(EDGES[::-1])
NUMBERED = nx.DiGraph([(n, n) for n in range(5)])
NUMBERED.clear_edges()
NUMBERED.add_edges_from(EDGES.T.tolist())


@pytest.mark.parametrize(
    ("graph", "order", "engine"),
    [
        (DATA, ..., "agents"),
        (DATA, ..., "batch"),
        (DATA, ..., "sockets"),
        (EDGES, ..., "agents"),
        (EDGES.astype(float), ..., "agents"),
        (NUMBERED, BY_SENDER, "agents"),
        (nx.to_numpy_array(NUMBERED), BY_SENDER, "agents"),
    ],
)
def test_each_receiver_reads_its_own_links_signals(graph, order, engine):
    model = {"kind": Reading, "standardize": False}
    by_link = BY_LINK if order is ... else BY_LINK[:, order]
    changes = {"graph.directed": True}
    if getattr(graph, "shape", ()) == EDGES.shape and graph.dtype == float:
        changes["graph.format"] = "edges"
    result = run(
        model, changes, graph=graph, link_signals=by_link, objective=Agreement, engine=engine
    )
    expected = np.zeros((6, 5))
    for link, (sender, receiver) in enumerate(EDGES.T):
        expected[:, receiver] += (
            BY_LINK[-6:, link, 1] * SIGNALS[-6:, sender, 0] * (sender != receiver)
        )
    np.testing.assert_allclose(result.outputs[..., 0], expected, atol=1e-12)
    assert result.summary.score.value < 1e-12


class OnEdges(nn.Module):
    def __init__(self):
        super().__init__()
        self.one, self.two = GINEConv(nn.Linear(2, 4), edge_dim=3), GATv2Conv(4, 1, edge_dim=3)

    def forward(self, x, edge_index, edge_attr):
        return self.two(self.one(x, edge_index, edge_attr).tanh(), edge_index, edge_attr)


class OnWeights(nn.Module):
    def __init__(self):
        super().__init__()
        self.one = GraphConv(2, 1)

    def forward(self, x, edge_index, edge_weight):
        return self.one(x, edge_index, edge_weight)


@pytest.mark.parametrize("engine", ["agents", "batch"])
@pytest.mark.parametrize(("kind", "attr"), [(OnEdges, BY_LINK), (OnWeights, BY_LINK[..., 0])])
def test_a_pyg_module_gets_those_of_a_list_of_data(kind, attr, engine):
    module, ends = kind().double(), torch.tensor(EDGES)
    series = [
        Data(x=x, edge_index=ends, edge_attr=own, y=x[:, 0])
        for x, own in zip(torch.tensor(SIGNALS), torch.tensor(attr), strict=True)
    ]
    result = aggsim.run(overrides=EXACT, graph=series, gnn=module, engine=engine)
    expected = [module(data.x, ends, data.edge_attr).detach() for data in series[-6:]]
    np.testing.assert_allclose(result.outputs, expected, atol=1e-9)
    assert result.summary.score.name == "rmse"


def test_samples_that_differ_only_on_their_links_do_not_overlap():
    model = {"kind": Reading}
    assert run(model, signals=np.ones((40, 5)), link_signals=BY_LINK).summary.overlap == 0


def test_a_sweep_goes_by_it_and_says_what_exchange_is_worth(tmp_path):
    scenario = {"model": {"kind": Reading, "standardize": False}, "task": {"test": 6}}
    given = {"graph": DATA, "signals": SIGNALS, "link_signals": BY_LINK, "objective": Agreement}
    given |= {"out": tmp_path, "workers": 1, "seeds": 2}
    result = aggsim.sweep(scenario, {"network.loss": [0, 0.5]}, **given)
    scores = [point.figures["score"].mean for point in result.points + result.baselines]
    assert [point.baseline for point in result.baselines] == ["no exchange"] * 2
    assert scores[0] < 1e-5 < scores[1] < scores[2] == scores[3]
    assert result.baselines[0].figures["messages"].mean == 0
    assert result.cheapest(0.1).values == {"network.loss": 0}
    assert "score_ci95.low" in next(csv.DictReader((tmp_path / "results.csv").open()))
    assert "lower is better" in (tmp_path / "figures" / "score-by-network-loss.svg").read_text()
    with pytest.raises(aggsim.InputError, match=r"task\.object names has been edited"):
        aggsim.sweep(scenario, {"network.loss": [0, 0.5]}, **given | {"link_signals": -BY_LINK})


def test_a_higher_score_wins_and_may_be_negative_in_a_sweep_and_a_report(tmp_path):
    scenario = {"model": {"kind": "filter", "q": 1}, "sweep": {"baselines": False}}
    given = {"graph": DATA, "signals": SIGNALS, "objective": Nearness}
    result = aggsim.sweep(
        scenario, {"training.epochs": [0, 30]}, **given, out=tmp_path / "s", workers=1
    )
    assert result.cheapest(-1).values == {"training.epochs": 30}
    assert (
        "higher is better"
        in (tmp_path / "s" / "figures" / "score-by-training-epochs.svg").read_text()
    )
    run({"kind": "filter"}, {"task.period": "1s", "training.epochs": 1}, out=tmp_path / "r")
    assert "Nearness over time" in aggsim.report(tmp_path / "r").read_text()


def test_a_scenario_file_names_it_and_needs_no_labels(tmp_path):
    source = "import aggsim\nclass Flat(aggsim.Objective):\n    higher_is_better = False\n"
    source += "    def score(self, outputs, samples):\n        return outputs.var(dim=1)[:, 0]\n"
    (tmp_path / "flat.py").write_text(source)
    rows = ["0,1,2,3,4", *(",".join(map(str, row)) for row in SIGNALS[..., 0])]
    (tmp_path / "x.csv").write_text("\n".join(rows))
    text = 'graph = { kind = "ring", nodes = 5 }\nmodel = { kind = "filter" }\n'
    (tmp_path / "s.toml").write_text(text + 'task = { path = "x.csv", objective = "flat.py:Flat" }')
    first = aggsim.run(tmp_path / "s.toml", out=tmp_path / "run")
    again = aggsim.run(tmp_path / "run" / "scenario.toml", model=tmp_path / "run")
    assert first.summary.score == again.summary.score and first.summary.score.value < 0.01
    assert aggsim.export(tmp_path / "run", tmp_path / "nodes").exists()


def objective_with(**members):
    return type("Own", (aggsim.Objective,), {"higher_is_better": True} | members)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"objective": objective_with(score=lambda s, y, _: y.sum())}, "a number for each sample"),
        ({"objective": objective_with(score=lambda s, y, _: y.log().sum((1, 2)))}, "not finite"),
        ({"objective": objective_with(score=lambda s, y, b: b.targets[0])}, "TypeError"),
        ({"objective": objective_with(score=print, higher_is_better=None)}, "higher_is_better"),
        ({"objective": objective_with()}, "does not define score"),
        ({"link_signals": BY_LINK[:, :8]}, r"should be \[40, 9, features\]"),
        ({"link_signals": BY_LINK * np.nan}, "finite"),
        ({"link_signals": BY_LINK, "signals": None}, "go with signals"),
        ({"graph": [DATA, Data(edge_index=DATA.edge_index.flip(1))], "signals": None}, "Data 1"),
    ],
)
def test_a_mistake_is_named(more, message):
    with pytest.raises(aggsim.InputError, match=message):
        run({"kind": "filter"}, {"training.epochs": 1}, **more)


class Sensing(Reading):
    async def run(self, fabric, x):
        heard = await fabric.gather(x[..., :1])
        return heard.sum(heard.link_signals[..., :1] + heard.rows)


@pytest.mark.parametrize("engine", ["agents", "batch"])
def test_with_no_exchange_a_node_still_reads_its_links(engine):
    result = run({"kind": Sensing, "isolated": True}, link_signals=BY_LINK, engine=engine)
    into = (EDGES[1, :, None] == np.arange(5)) & (EDGES[0] != EDGES[1])[:, None]
    np.testing.assert_allclose(result.outputs[..., 0], BY_LINK[-6:, :, 0] @ into, atol=1e-12)
    assert result.summary.messages == 0


@pytest.mark.parametrize("isolated", [False, True])
@pytest.mark.parametrize(("name", "reads"), [("GAT", True), ("GraphSAGE", False)])
def test_pygs_own_models_take_them_or_a_note_says_that_they_do_not(name, reads, isolated):
    model = {"module": f"torch_geometric.nn:{name}", "hidden_channels": 2, "num_layers": 1}
    model |= {"isolated": isolated}
    one, other = (run(model, {"training.epochs": 0}, link_signals=n * BY_LINK) for n in (1, -5))
    assert (abs(one.outputs - other.outputs).max() > 1e-6) == reads
    assert any("do not depend on the link" in note for note in one.summary.notes) != reads


def test_a_list_of_data_gives_a_fixed_edge_attr_too_and_refuses_masks():
    ends, attr = torch.tensor(EDGES), torch.tensor(BY_LINK[0])
    series = [Data(x=x, edge_index=ends, edge_attr=attr) for x in torch.tensor(SIGNALS)]
    given = {"graph": series, "signals": None, "objective": Agreement}
    assert run({"kind": Reading, "standardize": False}, **given).summary.score.value < 1e-12
    series[0].train_mask = torch.ones(5, dtype=torch.bool)
    with pytest.raises(aggsim.InputError, match="train_mask would have no effect"):
        run({"kind": Reading}, **given)


def test_an_objective_can_tell_which_outputs_came():
    counting = objective_with(score=lambda s, y, b: 0 * y.sum((1, 2)) + b.answered.sum(1))
    crash = {"network.faults.crashes": [{"node": 1, "at": 0}], "training.epochs": 0}
    summary = run({"kind": "filter"}, crash, objective=counting).summary
    assert (summary.score.value, summary.central_score.value) == (4, 5)
    assert any("samples.answered" in note for note in summary.notes)
