"""Every model, on every task, network and engine.

On a perfect network each cell gives the central result, or is refused for a reason listed here.
"""

from itertools import product
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric.nn import GCN

import aggsim

TRACKS = Path(__file__).parent / "data" / "stored" / "later" / "tracks.csv"


class Attention(aggsim.Model):
    """A user's model that looks at each message."""

    def build(self, features, outputs):
        self.key, self.last = nn.Linear(features, 2), nn.Linear(features + 2, outputs)

    async def run(self, fabric, x):
        heard = await fabric.gather(keys := self.key(x))
        liking = (heard.to_each(keys) * heard.rows).sum(dim=2, keepdim=True).sigmoid()
        return self.last(torch.cat([x, heard.sum(liking * heard.rows)], dim=2))


class Registers(aggsim.Model):
    """A user's model with the verbs of the paper's."""

    def build(self, features, outputs):
        self.first, self.last = nn.Linear(3 * features, 2), nn.Linear(4, outputs)

    async def run(self, fabric, x):
        x = await fabric.compute(lambda z: self.first(z.flatten(2)), await fabric.diffuse(x, 3))
        return await fabric.compute(lambda z: self.last(z.flatten(2)), await fabric.diffuse(x, 2))


MODELS = {
    "aggregation": {"stages": [{"q": 3, "features": [3]}]},
    "streaming": {"kind": "streaming", "history": 1, "hidden": [4]},
    "ridge": {"kind": "ridge", "q": 2},
    "filter": {"kind": "filter", "hidden": [3], "activation": "median"},
    "edge-varying": {"kind": "edge-varying", "filters": 2},
    "recurrent": {"kind": "recurrent", "state": 2},
    "pyg": {"module": "torch_geometric.nn:GraphSAGE", "hidden_channels": 3, "num_layers": 2},
    "gcn": {"module": "torch_geometric.nn:GCN", "hidden_channels": 3, "num_layers": 1},
    "attention": {"kind": Attention},
    "registers": {"kind": Registers},
}

_SIGNALS = np.random.default_rng(0).normal(size=(20, 6))
_FIXED = {"graph": nx.lollipop_graph(3, 3), "signals": _SIGNALS}
_STREAM = {"period": "1s", "test": 3}
_FIELD = {"kind": "field", "train": 20, "valid": 4, "test": 3, "warm_up": 1}
_FLOCKING = {"kind": "flocking", "period": "1s", "ticks": 4, "train": 1, "valid": 1, "test": 1}
# A scenario's tables, and what is passed beside them.
TASKS = {
    "classes at the sink": ({"task": {"test": 3}}, _FIXED | {"labels": np.arange(20) % 2}),
    "numbers everywhere": ({"task": {"test": 3}}, _FIXED | {"targets": 2 * _SIGNALS}),
    "a stream to the sink": ({"task": _STREAM}, _FIXED | {"targets": _SIGNALS.sum(axis=1)}),
    "a forecast": ({"task": _STREAM | {"kind": "forecast"}}, _FIXED),
    "recorded motion": (
        {"task": _FIELD, "graph": {"kind": "motion", "path": str(TRACKS), "radius": 35}},
        {},
    ),
    "a closed loop": (
        {"task": _FLOCKING | {"period": "100ms"}, "graph": {"kind": "swarm", "nodes": 6}},
        {},
    ),
}
NETWORKS = {
    "links": {},
    "radio": {"network.medium": "radio", "network.mac": "tdma", "network.bandwidth": "10Mbps"},
    "collect": {"role": "collect"},
}


def reason_against(model, task, network, engine):
    """The first that holds, as a part of its message."""
    moves = task in ("recorded motion", "a closed loop")
    collects = network == "collect" or model == "ridge"
    is_stream = task not in ("classes at the sink", "numbers everywhere")
    reasons = {
        "needs fixed routes to the sink": moves and collects,
        "needs a stream": model in ("streaming", "recurrent") and not is_stream,
        "has a weight for each link": moves and model == "edge-varying",
        "needs its neighbors' degrees": moves and model == "gcn",
        "batch engine does not cover": engine == "batch"
        and (moves or (collects and network != "radio")),
        "loopback has no shared channel": engine == "sockets" and network == "radio",
        "each has fixed neighbors": engine == "sockets" and moves,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("model", MODELS)
def test_each_cell_equals_the_central_result_or_is_refused(model, task):
    tables, passed = TASKS[task]
    scenario = tables | {"model": MODELS[model], "protocol": {"codec": "float64"}}
    scenario["training"] = {"epochs": 1, "batch_size": 2}
    trained = None
    for network, engine in product(NETWORKS, ["agents", "batch", "sockets"]):
        arguments = passed | {"engine": engine, "model": trained}
        if reason := reason_against(model, task, network, engine):
            with pytest.raises(aggsim.InputError, match=reason):
                aggsim.run(scenario, NETWORKS[network], **arguments)
            continue
        run = aggsim.run(scenario, NETWORKS[network], **arguments)
        summary, trained = run.summary, run.model
        assert summary.answered == 1 and np.ptp(run.outputs) > 0, (network, engine)
        assert summary.max_logit_error < 1e-9, (network, engine)
        assert summary.score.value == pytest.approx(summary.central_score.value), (network, engine)


class Funnel(aggsim.Model):
    """Three selected nodes fill registers, then two of those, and the sink decides."""

    def build(self, features, outputs):
        self.first, self.second = nn.Linear(3 * features, 2), nn.Linear(6, 2)
        self.last = nn.Linear(4, outputs)

    async def run(self, fabric, x):
        for layer, count in (self.first, 3), (self.second, 2):
            registers = await fabric.diffuse(x, 3, at=count)
            x = await fabric.compute(lambda z, layer=layer: layer(z.flatten(2)), registers)
        rows = await fabric.read_out(x)
        return None if rows is None else self.last(rows.flatten(1))


def classify(model, changes=None, **arguments):
    scenario = {"model": model, "protocol": {"codec": "float64"}, "training": {"epochs": 1}}
    signals = np.random.default_rng(0).normal(size=(40, 12))
    given = {"graph": nx.path_graph(12), "signals": signals, "labels": np.arange(40) % 2}
    return aggsim.run(scenario, changes, **given, **arguments)


@pytest.mark.parametrize("engine", ["agents", "batch"])
@pytest.mark.parametrize("prune", [False, True])
def test_a_users_model_gets_the_schedule_of_the_papers(prune, engine):
    stages = [{"nodes": 3, "q": 3, "outputs": 2}, {"nodes": 2, "q": 3, "outputs": 2}]
    changes = {"model.selection": [5, 8, 3], "protocol.prune": prune, "network.compute": "2ms"}
    own, papers = (
        classify(model, changes, engine=engine).summary
        for model in ({"kind": Funnel, "nodes": 3}, {"stages": stages})
    )
    assert own.max_logit_error < 1e-12
    for figure in "widths", "readout_hops", "messages", "payload_bytes", "latency_s":
        assert getattr(own, figure) == getattr(papers, figure), figure


@pytest.mark.parametrize("fill", ["zero", "hold", "renormalize", "own"])
@pytest.mark.parametrize("engine", ["agents", "batch"])
def test_the_fast_diffusion_fills_as_single_messages_do(fill, engine):
    """With one round a stage, `hold` begins at zero in both."""

    class ByShift(Registers):
        async def run(self, fabric, x):
            z = torch.stack([x, await fabric.shift(x), x], dim=3)
            return self.last(self.first(z.flatten(2)).repeat(1, 1, 2))

    class ByDiffuse(Registers):
        async def run(self, fabric, x):
            z = torch.cat([await fabric.diffuse(x, 2), x[..., None]], dim=3)
            return self.last(self.first(z.flatten(2)).repeat(1, 1, 2))

    changes = {"network.loss": 0.4, "protocol.fill": fill}
    one, other = (classify({"kind": kind}, changes, engine=engine) for kind in (ByShift, ByDiffuse))
    assert one.summary.filled == other.summary.filled > 0
    np.testing.assert_allclose(one.outputs, other.outputs, atol=1e-6)


def test_a_users_model_with_stages_trains_through_loss_and_is_exported(tmp_path):
    changes = {"network.loss": 0.2, "training.through_network": True, "protocol.codec": "int8"}
    run = classify({"kind": Funnel, "nodes": 3}, changes)
    assert run.summary.answered == 1 and run.summary.filled > 0
    assert len([*aggsim.export(run, tmp_path / "nodes").glob("node-*")]) == 12


def test_a_model_that_selects_more_nodes_than_were_ranked_is_refused():
    with pytest.raises(aggsim.InputError, match=r"model\.nodes: the model selects 3"):
        classify({"kind": Funnel})


@pytest.mark.parametrize("kind", ["filter", "recurrent"])
def test_exchange_helps_a_model_on_nodes_that_move(kind, tmp_path):
    rng = np.random.default_rng(0)
    rows = [(t, n, *rng.uniform(0, 50, 2)) for t in range(0, 300, 40) for n in range(30)]
    lines = ["time,node,x,y", *(",".join(map(str, row)) for row in rows)]
    (tmp_path / "motion.csv").write_text("\n".join(lines))
    scenario = {"graph": {"kind": "motion", "path": str(tmp_path / "motion.csv"), "radius": 15}}
    scenario["task"] = {"kind": "field", "train": 100, "valid": 20, "test": 30}
    scenario["training"] = {"epochs": 8}
    alone, together = (
        aggsim.run(scenario, {"model": {"kind": kind, "q": q}}).summary.score.value for q in (1, 2)
    )
    assert together < 0.8 * alone


class Consensus(aggsim.Environment):
    """Nodes on a line. The expert moves each one's value toward its neighbors' mean."""

    def reset(self, rng):
        self.values = rng.normal(size=(self.nodes, 1))

    def positions(self):
        return np.column_stack([np.arange(self.nodes), np.zeros(self.nodes)])

    def sense(self):
        return self.values

    def targets(self):
        links = nx.to_numpy_array(nx.path_graph(self.nodes))
        return (links @ self.values / links.sum(axis=1, keepdims=True) - self.values) / 2

    def act(self, actions):
        self.values = self.values + actions
        return self.values.var()


@pytest.mark.parametrize("lossy", [False, True])
def test_any_model_learns_to_imitate_in_a_closed_loop(lossy, tmp_path):
    scenario = {"graph": {"kind": "swarm", "nodes": 6}, "task": {"ticks": 8, "train": 3, "test": 3}}
    expert = aggsim.run(scenario, {"task.controller": "expert"}, environment=Consensus).summary
    scenario |= {"model": {"kind": "filter", "q": 2}, "training": {"epochs": 3, "batch_size": 4}}
    changes = {"network.loss": 0.05, "training.through_network": True} if lossy else {}
    run = aggsim.run(scenario, changes, environment=Consensus, out=tmp_path)
    assert run.summary.central_score.value == pytest.approx(expert.score.value, rel=0.15)
    larger = aggsim.run(scenario, {"graph.nodes": 9}, environment=Consensus, model=tmp_path)
    assert larger.summary.max_logit_error < 1e-6


def model_that(run):
    """With `self.a` and `self.b`, which take their widths from the first run."""

    def build(self, features, outputs):
        self.a, self.b = nn.LazyLinear(2), nn.LazyLinear(outputs)

    return type("Own", (aggsim.Model,), {"build": build, "run": run})


async def with_a_skip(self, fabric, x):
    z = await fabric.diffuse(x, 2, at=2)
    z = x.new_zeros(len(x), 1, 1, 2) if z is None else z
    z = await fabric.diffuse(self.a(z.flatten(2)), 3)
    return self.b((await fabric.diffuse(torch.cat([z.flatten(2), x], 2), 4)).flatten(2))


@pytest.mark.parametrize("role", ["aggregate", "collect"])
def test_a_node_that_is_not_selected_sends_zeros_and_its_reading_still_counts(role):
    model = {"kind": model_that(with_a_skip), "nodes": 2, "selection": [3, 4]}
    changes = {"format": 1, "role": role, "protocol.prune": role == "collect"}
    assert classify(model, changes).summary.max_logit_error < 1e-12


def test_a_node_that_restarts_after_a_diffusion_goes_on():
    async def run(self, fabric, x):
        return self.b(await fabric.shift(self.a((await fabric.diffuse(x, 3)).flatten(2))))

    crash = {"node": 4, "at": "0.5ms", "restart": "12ms"}
    changes = {"network.faults.crashes": [crash], "protocol.timeout": "5ms"}
    assert classify({"kind": model_that(run)}, changes).summary.answered == 1


def test_recall_gives_the_last_ticks_value_also_after_the_readout():
    seen = []

    async def run(self, fabric, x):
        before = fabric.recall("x", 0 * x)
        fabric.remember("x", x)
        rows = await fabric.read_out(self.b(self.a(x)), at=1)
        seen.append(before.equal(fabric.recall("x", 0 * x)))
        return None if rows is None else rows[:, 0]

    classify({"kind": model_that(run)}, {"task.period": "1s"})
    assert all(seen)


def test_a_node_that_enters_begins_with_what_recall_is_given(tmp_path):
    async def run(self, fabric, x):
        state = self.a(await fabric.shift(x)).tanh() + fabric.recall("h", torch.ones_like(x)) / 2
        fabric.remember("h", state)
        return self.b(state)

    rows = ["time,node,x,y", "0,a,0,0", "60,a,0,0", "0,b,1,0", "60,b,1,0", "27,c,9,0", "60,c,2,0"]
    (tmp_path / "motion.csv").write_text("\n".join(rows))
    graph = {"kind": "motion", "path": str(tmp_path / "motion.csv"), "radius": 9}
    scenario = {
        "graph": graph,
        "task": _FIELD | {"warm_up": 0, "test": 9},
        "training": {"epochs": 0},
    }
    assert aggsim.run(scenario, {"model.kind": model_that(run)}).summary.max_logit_error < 1e-6


async def selecting(self, fabric, x):
    return self.b(self.a(await fabric.read_out(x, at=3)).flatten(1)) if x.shape[1] > 1 else None


async def without_entries(self, fabric, x):
    return await fabric.diffuse(x, 0)


async def remembering_at_the_sink(self, fabric, x):
    fabric.remember("rows", await fabric.read_out(x))


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (selecting, "the model selects 3"),
        (without_entries, "at least 1"),
        (remembering_at_the_sink, "every node's row"),
    ],
)
def test_a_mistake_with_the_fabric_is_named(run, message):
    with pytest.raises(aggsim.InputError, match=message):
        classify({"kind": model_that(run)})


class OnFixedLinks(aggsim.Environment):
    """`Consensus` on any graph, with no positions."""

    reset, sense, act = Consensus.reset, Consensus.sense, Consensus.act

    def targets(self):
        heard = np.zeros((self.nodes, self.nodes))
        heard[self.links[1], self.links[0]] = 1
        return (heard @ self.values / heard.sum(axis=1, keepdims=True) - self.values) / 2


@pytest.mark.parametrize("model", ["streaming", "edge-varying", "gcn", "aggregation"])
def test_a_closed_loop_can_have_a_fixed_graph(model, tmp_path):
    scenario = {"graph": {"kind": "ring", "nodes": 6}, "model": MODELS[model]}
    scenario["task"] = {"ticks": 5, "train": 2, "test": 2, "period": "1s", "lags": 1}
    changes = {"training.epochs": 1, "training.batch_size": 4, "protocol.codec": "float64"}
    changes |= {"task.lags": 2} if model == "gcn" else {}
    run = aggsim.run(scenario, changes, environment=OnFixedLinks, out=tmp_path)
    assert run.summary.max_logit_error < 1e-9 and run.summary.graph.links == 12
    assert run.summary.score.value == pytest.approx(run.summary.central_score.value)
    changes |= {"network.loss": 0.3, "training.through_network": True}
    lossy = aggsim.run(scenario, changes, environment=OnFixedLinks).summary
    assert lossy.filled > 0 and lossy.max_logit_error > 1e-4
    assert aggsim.report(tmp_path).exists()
    with pytest.raises(aggsim.InputError, match="must define positions"):
        aggsim.run(scenario, {"graph": {"kind": "swarm"}}, environment=OnFixedLinks)


_ISOLATED = product(["streaming", "edge-varying", "pyg", "attention", "registers"], TASKS)


@pytest.mark.parametrize(
    ("model", "task"), [cell for cell in _ISOLATED if not reason_against(*cell, "links", "agents")]
)
def test_an_isolated_model_sends_nothing_and_equals_its_central_result(model, task):
    tables, passed = TASKS[task]
    scenario = tables | {"model": MODELS[model] | {"isolated": True}}
    scenario["training"] = {"epochs": 1, "batch_size": 2}
    summary = aggsim.run(scenario, **passed).summary
    assert summary.messages == summary.rounds == 0 and summary.max_logit_error < 1e-9


def test_an_isolated_pyg_module_is_the_module_on_a_graph_with_no_edges():
    module = GCN(1, 3, 2, 1).double()
    changes = {"model.isolated": True, "task.split": "chronological", "task.test": 3}
    run = aggsim.run(overrides=changes, **_FIXED, targets=_SIGNALS, gnn=module)
    expected = module(torch.tensor(_SIGNALS[-3:]).view(-1, 1), torch.zeros(2, 0, dtype=torch.long))
    np.testing.assert_allclose(run.outputs.ravel(), expected.detach().ravel(), atol=1e-12)


def test_a_sweep_of_any_controller_has_the_expert_and_no_exchange_beside_it(tmp_path):
    scenario = {"graph": {"kind": "swarm", "nodes": 4}, "model": MODELS["attention"]}
    scenario["task"] = {"ticks": 3, "train": 1, "valid": 1, "test": 1}
    scenario["training"] = {"epochs": 0}
    result = aggsim.sweep(scenario, environment=Consensus, out=tmp_path, workers=1)
    assert [(p.baseline, p.n) for p in result.baselines] == [("expert", 1), ("no exchange", 1)]
