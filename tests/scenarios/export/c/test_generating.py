"""Models compiled to C. The reference is the simulator."""

import runpy
import shutil
from pathlib import Path

import msgpack
import networkx as nx
import numpy as np
import pytest
import torch
from c_nodes import GRAPH, SIGNALS, infer, needs_cc, self_test, wired
from torch import nn
from torch.nn import functional
from torch_geometric import nn as pyg

import aggsim
from aggsim.cli import main
from aggsim.simulator.draws import Draws

pytestmark = needs_cc

ROOT = Path(__file__).parents[4]
PYG = {"hidden_channels": 4, "num_layers": 2}
MODELS = {
    "aggregation": {"stages": [{"q": 4, "outputs": 2}, {"q": 2}]},
    "streaming": {"kind": "streaming"},
    "filter": {"kind": "filter"},
    "edge-varying": {"kind": "edge-varying"},
    "recurrent": {"kind": "recurrent"},
    "diffusion": {"kind": f"{ROOT / 'examples' / 'diffusion.py'}:Diffusion"},
    **{n: {"module": f"torch_geometric.nn:{n}", **PYG} for n in ("GCN", "GraphSAGE", "GAT", "GIN")},
}
# A node with one neighbor, one with a self-loop, and a link that is one-way.
SMALL = nx.DiGraph([(0, 1), (1, 0), (1, 2), (2, 1), (2, 3), (3, 2), (3, 1), (2, 2)])
WAVES = np.random.default_rng(0).normal(size=(340, 4, 2))


def in_a_stream(model, ticks=6, changes=None):
    scenario = {"model": model, "task": {"period": "1s", "test": ticks, "valid": 4, "train": 30}}
    changes = {"training.epochs": 1, "network.loss": 0.2} | (changes or {})
    return aggsim.run(
        scenario, changes, graph=SMALL, signals=WAVES, targets=WAVES[:, ::-1], engine="batch"
    )


@pytest.mark.parametrize("model", MODELS)
def test_a_network_of_c_nodes_gives_the_simulators_outputs_over_300_lossy_ticks(model, tmp_path):
    run = in_a_stream(MODELS[model], 300)
    nodes = wired(export := aggsim.export(run, tmp_path / "nodes", c=True))
    links = sorted((receiver, sender) for sender, receiver in SMALL.edges if sender != receiver)
    for tick, signal in enumerate(WAVES[-300:]):

        def comes(sender, receiver, payload, tick=tick):
            tag, link = msgpack.unpackb(payload)[0], links.index((receiver, sender))
            return Draws(0, tick).one("loss", link, tag) >= 0.2

        np.testing.assert_allclose(
            infer(nodes, signal, comes), run.outputs[tick], atol=2e-5, rtol=0
        )
    assert run.summary.max_logit_error > 1e-3
    assert self_test(export / "node-1").startswith("passed")


def model_that(formula):
    """`formula(model, own, heard)` gives [samples, nodes, anything]."""

    class Own(aggsim.Model):
        def build(self, features, outputs):
            self.first, self.last = nn.Linear(features, 4), nn.LazyLinear(outputs)
            self.norms = nn.Sequential(nn.LayerNorm(4), nn.PReLU(), nn.BatchNorm1d(4))
            self.cell, self.conv = nn.GRUCell(4, 4), nn.Conv1d(1, 2, 2, padding=1, stride=2)

        async def run(self, fabric, x):
            own = self.first(x)
            return self.last(formula(self, own, await fabric.gather(own)))

    return {"kind": Own}


def everything(m, x, heard):
    flat, rows = x.flatten(0, 1), heard.rows
    y = x.clone()
    y[..., :2] += x[..., 2:].clamp(-0.5, 0.5)
    single = functional.elu, functional.gelu, functional.silu, functional.softplus, torch.abs
    parts = [f(x) for f in (*single, functional.relu6, torch.tanh, torch.neg, torch.square)]
    parts += [y, 1 - x, (x**2 + 1).log(), (x**2 + 1) ** -1.5, x.softmax(2), x.log_softmax(2)]
    parts += [functional.normalize(x, dim=2), x.mean(2, True), x.max(2, True).values]
    parts += [x.where((x > 0) & ~(x >= 0.5), 2 * x), x.masked_fill(x <= 0, 3), x.float().to(x)]
    parts += [m.norms(flat).view_as(x), m.cell(flat, flat.flip(1)).view_as(x)]
    parts += [functional.max_pool1d(m.conv(flat[:, None]), 2, ceil_mode=True).view_as(x)]
    parts += [x.log().clamp(min=-1).nan_to_num(7), x.masked_fill(x.sqrt().isnan(), 2)]
    parts += [heard.max(), heard.median(), heard.shifted(), heard.sum(1 + 0 * rows)]
    parts += [heard.sum(torch.einsum("slw,slw->sl", rows, heard.to_each(x))[..., None] * rows)]
    return torch.cat(parts, dim=2)


@pytest.mark.parametrize("fill", ["renormalize", "hold", "own"])
def test_many_operations_are_translated(fill, tmp_path):
    run = in_a_stream(model_that(everything), changes={"protocol.fill": fill, "training.epochs": 0})
    assert self_test(aggsim.export(run, tmp_path / "n", c=True) / "node-1").startswith("passed")


class Recurrent(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.one, self.two = pyg.SAGEConv(in_channels, 3, "max"), pyg.TransformerConv(3, 3)
        self.cell, self.last = nn.LSTMCell(3, 3), nn.Linear(3, out_channels)

    def forward(self, x, edge_index, state=None):
        state = self.cell(self.two(self.one(x, edge_index), edge_index), state)
        return self.last(state[0]), state


def test_a_recurrent_pyg_module_with_a_maximum_and_attention(tmp_path):
    export = aggsim.export(in_a_stream({"module": Recurrent}), tmp_path / "n", c=True)
    assert all(self_test(export / f"node-{n}").startswith("passed") for n in (0, 1))


def in_numpy(model, x, heard):
    return torch.from_numpy(x.detach().numpy() + 1)


def masked(model, x, heard):
    y = x.clone()
    y[x < 0] = 0
    return y


class Own(aggsim.FillRule):
    pass


@pytest.mark.parametrize(
    ("model", "changes", "message"),
    [
        (model_that(lambda m, x, _: x.sin()), {}, "the operation aten.sin"),
        (model_that(lambda m, x, _: x.sort(2).values), {}, "the operation aten.sort"),
        (model_that(lambda m, x, _: x if x.isinf().any() else -x), {}, "cannot be translated"),
        (model_that(in_numpy), {}, "computes outside torch"),
        (model_that(lambda m, x, _: x * (x.max(2, True)[1] > 9)), {}, "where a maximum"),
        (model_that(masked), {}, "masked_fill"),
        ({"kind": "filter"}, {"protocol.name": "gossip"}, "the protocol Gossip"),
        ({"kind": "filter"}, {"protocol.fill": Own}, "the fill rule Own"),
        ({"kind": "filter"}, {"protocol.use_late": True}, "protocol.use_late"),
        ({"kind": "filter"}, {"role": "collect"}, "collect"),
    ],
)
def test_what_cannot_be_translated_is_named_and_nothing_is_written(
    model, changes, message, tmp_path
):
    scenario = {"model": model, "task": {"period": "1s"}, "training": {"epochs": 0}}
    run = aggsim.run(scenario, changes, graph=GRAPH, signals=SIGNALS, targets=SIGNALS)
    with pytest.raises(aggsim.InputError, match=message):
        aggsim.export(run, tmp_path / "nodes", c=True)
    assert not [*tmp_path.iterdir()]


def test_labels_stay_text(tmp_path):
    labels = ["*/ int broken; /*", 'a\\\n"b??/', "é\0%s", "#error {{ 1 }}"]
    graph = nx.relabel_nodes(nx.path_graph(4), dict(enumerate(labels)))
    scenario = {"model": {"kind": "filter", "q": 2}, "training": {"epochs": 0}}
    run = aggsim.run(scenario, graph=graph, signals=WAVES[:20], labels=np.resize(labels, (20, 4)))
    for folder in aggsim.export(run, tmp_path / "nodes", c=True).glob("node-*"):
        assert self_test(folder).startswith("passed") and (folder / "node.h").read_text().isascii()


def test_the_self_test_fails_on_a_wrong_weight_and_on_a_wrong_payload(tmp_path):
    folder = aggsim.export(in_a_stream({"kind": "filter"}), tmp_path / "n", c=True) / "node-1"
    for name, old, new in ("model.c", "larger(", "smaller("), ("schedule.h", "{-1, -1}", "{0, -1}"):
        text = (folder / name).read_text()
        (folder / name).write_text(text.replace(old, new))
        assert self_test(folder).startswith("FAILED")
        (folder / name).write_text(text)


def test_the_command_prints_each_nodes_size_and_the_largest(tmp_path, capsys, monkeypatch):
    changes = {"graph.nodes": 6, "graph.degree": 3, "task.train": 9, "training.epochs": 0}
    aggsim.run("field", changes | {"task.test": 2}, out=tmp_path / "run")
    monkeypatch.setattr(
        "sys.argv", ["aggsim", "export", f"{tmp_path}/run", "--out", f"{tmp_path}/n", "--c"]
    )
    with pytest.raises(SystemExit, match="0"):
        main()
    printed = capsys.readouterr().out
    assert all(folder.name in printed for folder in tmp_path.glob("n/node-*"))
    assert "The largest is node-" in printed


@pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="there is no arm-none-eabi-gcc")
@pytest.mark.parametrize(
    ("scenario", "changes", "flash", "ram", "instructions"),
    [
        ("field", {"task.train": 20, "task.valid": 4}, 12_000, 1000, 13_000),
        ("sbm-multinode", {"task.train": 200, "task.valid": 20}, 52_000, 5000, 260_000),
    ],
)
def test_a_node_fits_a_cortex_m4f(scenario, changes, flash, ram, instructions, tmp_path):
    motes = runpy.run_path(ROOT / "benchmarks" / "motes.py")
    changes = changes | {"training.epochs": 1, "protocol.name": "deadline"}
    folder = motes["busiest"](scenario, changes, tmp_path / "nodes")
    found = motes["measure"](folder)
    assert found.flash <= flash and found.variables + found.stack <= ram
    assert found.instructions <= instructions and found.error < 2e-5
    table = (folder.parent / "footprints.csv").read_text()
    said = next(line for line in table.splitlines() if line.startswith(f"{folder.name},"))
    assert int(said.split(",")[2]) == pytest.approx(found.variables, abs=16)


@pytest.mark.parametrize(
    "model", [{"stages": [{"q": 1}]}, model_that(lambda m, x, h: h.max() + h.median())]
)
def test_a_node_with_no_neighbor_or_no_round(model, tmp_path):
    graph, scenario = nx.disjoint_union(nx.path_graph(3), nx.empty_graph(1)), {"model": model}
    run = aggsim.run(
        scenario, {"training.epochs": 0}, graph=graph, signals=WAVES[:20], targets=WAVES[:20]
    )
    assert self_test(aggsim.export(run, tmp_path / "n", c=True) / "node-3", "-O2").startswith(
        "passed"
    )
