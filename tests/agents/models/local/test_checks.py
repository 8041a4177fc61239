"""A user's model gives the outputs of its own plain forward on the network, or it is refused."""

import threading

import networkx as nx
import numpy as np
import pytest
import torch
from pyg_rigs import CLASSES, EXACT, FEATURES, Two, pygs_own, small_data
from rigs import pick
from torch import nn
from torch_geometric import nn as pyg
from torch_geometric.data import Data

import aggsim

TICKS = 5
SPLIT = {"task.train": 3, "task.valid": 1, "task.test": TICKS, "task.split": "chronological"}
STREAM = EXACT | SPLIT | {"task.period": 1}
BACKWARD = {"flow": "target_to_source"}


def outputs_on(data, module, engine="agents", **changes):
    return aggsim.run(overrides=EXACT | changes, graph=data, gnn=module, engine=engine).outputs[0]


@pytest.mark.parametrize(
    "layer",
    [
        lambda a, b: pyg.GATConv(a, b, **BACKWARD),
        lambda a, b: pyg.GATv2Conv(a, b, **BACKWARD),
        lambda a, b: pyg.SAGEConv(a, b, project=True, **BACKWARD),
        lambda a, b: pyg.SAGEConv(a, b, aggr="max", **BACKWARD),
    ],
)
def test_a_layer_that_flows_from_target_to_source_equals_pygs_own(layer):
    module, data = Two(layer), small_data()
    np.testing.assert_allclose(outputs_on(data, module), pygs_own(module, data), atol=1e-9)


@pytest.mark.parametrize(
    "layer",
    [
        lambda a, b: pyg.GCNConv(a, b, decomposed_layers=2),
        lambda a, b: pyg.SAGEConv(a, b, aggr=["std", "median", "softmax"]),
    ],
)
def test_a_local_layer_is_not_called_otherwise_and_bears_the_loss_of_everything(layer):
    module, data = Two(layer), small_data(directed=True)
    np.testing.assert_allclose(outputs_on(data, module), pygs_own(module, data), atol=1e-9)
    deaf = [outputs_on(data, module, e, **{"network.loss": 1.0}) for e in ("agents", "batch")]
    np.testing.assert_allclose(*deaf, atol=1e-9, equal_nan=False)


@pytest.mark.parametrize("name", ["edge_weight", "edge_attr"])
def test_weights_that_are_all_one_are_passed_on(name):
    module, data = pyg.GCNConv(FEATURES, CLASSES, improved=True), small_data()
    data[name] = torch.ones(data.num_edges)
    expected = pygs_own(module, data, data[name].double())
    assert np.abs(expected - pygs_own(module, data)).max() > 0.01
    found = outputs_on(data, module, **{"graph.weight": name})
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_a_module_that_counts_an_edge_of_weight_zero_is_refused():
    data = small_data(directed=True)
    data.edge_weight = (torch.arange(data.num_edges) != 3).float()
    with pytest.raises(aggsim.InputError, match="other outputs than its own code"):
        outputs_on(data, Two(pyg.SAGEConv))


def test_a_module_that_goes_by_the_order_of_the_edges_is_refused():
    class First(pyg.MessagePassing):
        """Takes the message of a node's last edge."""

        def forward(self, x, edge_index):
            return self.propagate(edge_index, x=x[:, :CLASSES])

        def aggregate(self, inputs, index, dim_size):
            return inputs.new_zeros(dim_size, CLASSES).index_put((index,), inputs)

    data = small_data()
    np.testing.assert_allclose(outputs_on(data, First()), pygs_own(First(), data), atol=1e-9)
    data.edge_index = data.edge_index.flip(1)
    with pytest.raises(aggsim.InputError, match="other outputs than its own code"):
        outputs_on(data, First())


# Random PyG modules.

LAYERS = [
    lambda **keys: pyg.GCNConv(FEATURES, FEATURES, improved=True, **keys),
    lambda **keys: pyg.GCNConv(FEATURES, FEATURES, decomposed_layers=2, **keys),
    lambda **keys: pyg.GraphConv(FEATURES, FEATURES, aggr="mean", **keys),
    lambda **keys: pyg.TAGConv(FEATURES, FEATURES, K=2, **keys),
    lambda **keys: pyg.LEConv(FEATURES, FEATURES, **keys),
    lambda **keys: pyg.SAGEConv(FEATURES, FEATURES, project=True, **keys),
    lambda **keys: pyg.SAGEConv(FEATURES, FEATURES, aggr=["max", "std"], **keys),
    lambda **keys: pyg.GATConv(FEATURES, FEATURES, heads=2, concat=False, **keys),
    lambda **keys: pyg.GATv2Conv(FEATURES, FEATURES, **keys),
    lambda **keys: pyg.TransformerConv(FEATURES, FEATURES, **keys),
    lambda **keys: pyg.ResGatedGraphConv(FEATURES, FEATURES, **keys),
    lambda **keys: pyg.GINConv(nn.Linear(FEATURES, FEATURES), **keys),
]
TAKE_WEIGHTS = pyg.GCNConv, pyg.GraphConv, pyg.TAGConv, pyg.LEConv
POOLS = pyg.global_mean_pool, pyg.global_add_pool, pyg.global_max_pool


class Drawn(nn.Module):
    def __init__(self, rng):
        super().__init__()
        flows = [pick(rng, {}, {}, BACKWARD) for _ in range(pick(rng, 1, 2))]
        self.layers = nn.ModuleList(pick(rng, *LAYERS)(**flow) for flow in flows)
        self.last, self.flows_back = nn.Linear(FEATURES, CLASSES), any(flows)
        self.pool, self.by_room = pick(rng, None, None, None, *POOLS), pick(rng, False, False, True)
        self.keeps, self.before = rng.random() < 0.15, 0.0

    def forward(self, x, edge_index, batch, room, edge_weight=None):
        for layer in self.layers:
            x = layer(x, edge_index, *[edge_weight] * isinstance(layer, TAKE_WEIGHTS)).tanh()
        if self.keeps:
            x, self.before = x + self.before, x.mean().item()
        if self.pool and self.by_room:
            x = self.pool(x, 2 * batch + room).view(int(batch.max()) + 1, -1, FEATURES).amax(1)
        elif self.pool:
            x = self.pool(x, batch)
        return self.last(x)


def drawn_data(rng, nodes=7):
    linked = rng.random((nodes, nodes)) < 0.25
    linked[np.arange(nodes), np.arange(-1, nodes - 1)] = True  # so that each reaches any sink
    weights = pick(rng, None, np.ones((nodes, nodes)), rng.random((nodes, nodes)) + 0.1)
    if pick(rng, True, True, False):
        linked, weights = linked | linked.T, None if weights is None else (weights + weights.T) / 2
    ends = rng.permutation(np.argwhere(linked)).T
    data = Data(edge_index=torch.tensor(ends), num_nodes=nodes, room=torch.arange(nodes) % 2)
    data.edge_weight = None if weights is None else torch.tensor(weights[*ends])
    return data


@pytest.mark.parametrize("seed", range(40))
@torch.no_grad()
def test_a_random_pyg_module_equals_its_own_forward_or_is_refused(seed):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    module, data = Drawn(rng).double().eval(), drawn_data(rng)
    signals = rng.normal(size=(4 + TICKS, data.num_nodes, FEATURES))
    shape = (len(signals),) if module.pool else signals.shape[:2]
    labels = np.arange(np.prod(shape)).reshape(shape) % CLASSES
    given = {"graph": data, "gnn": module, "signals": signals, "labels": labels}
    engine = pick(rng, "agents", "auto")
    pools_rooms, has_no_link_back = module.pool and module.by_room, data.is_directed()
    if module.keeps or pools_rooms or (module.flows_back and has_no_link_back):
        with pytest.raises(
            aggsim.InputError, match=r"left on self|groups of nodes|no link that way"
        ):
            aggsim.run(overrides=STREAM, engine=engine, **given)
        return
    found = aggsim.run(overrides=STREAM, engine=engine, **given)
    rest = data.edge_index, torch.zeros(data.num_nodes, dtype=int), data.room, data.edge_weight
    expected = torch.stack([module(torch.tensor(x), *rest) for x in signals[-TICKS:]])
    np.testing.assert_allclose(found.outputs, expected.view(found.outputs.shape), atol=1e-9, rtol=0)
    assert found.summary.max_logit_error < 1e-9


# Random models with state. Each step takes the model, the fabric and h, and returns the next h.


async def on_self(model, fabric, h):
    model.h = h
    return (await fabric.shift(h)) - model.h


async def in_a_layer(model, fabric, h):
    model.last.h = h
    return (await fabric.shift(h)) * model.last.h


async def in_a_dict(model, fabric, h):
    model.notes["h"] = h
    return (await fabric.shift(h)) + 2 * model.notes["h"]


async def in_a_buffer(model, fabric, h):
    model.spare.resize_(h.shape).copy_(h.detach())
    return (await fabric.shift(h)) + model.spare


async def remembered(model, fabric, h):
    z = (h + await fabric.shift(fabric.recall("z", torch.zeros_like(h)))).tanh()
    fabric.remember("z", z)
    return z


async def in_the_class(model, fabric, h):
    type(model).shared = h
    return (await fabric.shift(h)) - type(model).shared


async def left_on_self(model, fabric, h):
    model.calls += 1
    return h * model.calls


async def left_on_self_for_later(model, fabric, h):
    model.calls += 1
    return h * (1 + (model.calls > 7))


async def a_remembered_mean(model, fabric, h):
    old = fabric.recall("mean", torch.zeros_like(h))
    fabric.remember("mean", h.mean(dim=1, keepdim=True).expand_as(h))
    return h + old


async def a_mean_that_is_used_late(model, fabric, h):
    line = fabric.recall("line", h.new_zeros(*h.shape[:2], 4))
    mean = h.mean(dim=1, keepdim=True).expand_as(h)
    fabric.remember("line", torch.cat([mean[..., :1], line[..., :-1]], dim=2))
    return h + line[..., -1:]


async def the_next_sample(model, fabric, h):
    return h + h.roll(-1, 0)


async def the_first_sample(model, fabric, h):
    return 2 * h - h[:1]


SOUND = on_self, in_a_layer, in_a_dict, in_a_buffer, remembered
FAULTY = {
    in_the_class: "share state",
    left_on_self: "left on self",
    left_on_self_for_later: "left on self|other outputs than its own code",
    a_remembered_mean: "not local",
    a_mean_that_is_used_late: "not local",
    the_next_sample: "mixes the samples",
    the_first_sample: "mixes the samples",
}


def model_of(steps):
    class Stepping(aggsim.Model):
        def build(self, features, outputs):
            self.first, self.last = nn.Linear(features, 3), nn.Linear(3, outputs)
            self.notes, self.calls = {}, 0
            self.register_buffer("spare", torch.zeros(0), persistent=False)

        async def run(self, fabric, x):
            h = self.first(x)
            for step in steps:
                h = await step(self, fabric, h)
            return self.last(h)

    return Stepping


class Dense:
    """A fabric that owes nothing to aggsim."""

    def __init__(self, matrix):
        self.matrix, self.memory = torch.tensor(matrix), {}

    async def shift(self, x):
        return self.matrix @ x

    def recall(self, name, zeros):
        return self.memory.get(name, zeros)

    def remember(self, name, value):
        self.memory[name] = value

    def forward(self, model, x):
        with pytest.raises(StopIteration) as done:
            model.run(self, torch.tensor(x)[None]).send(None)
        return done.value.value[0]


def run_steps(steps, rng, **changes):
    graph = nx.gnp_random_graph(7, 0.4, seed=int(rng.integers(100)), directed=True)
    signals = rng.normal(size=(4 + TICKS, 7, 2))
    model = {"kind": model_of(steps), "shift": "adjacency", "standardize": False}
    scenario = {"model": model, "training": {"epochs": pick(rng, 0, 1)}}
    given = {"graph": graph, "signals": signals, "targets": signals[..., :1]}
    run = aggsim.run(scenario, STREAM | changes, engine=pick(rng, "agents", "auto"), **given)
    return run, Dense(nx.to_numpy_array(graph).T)


@pytest.mark.parametrize("seed", range(20))
def test_a_random_model_with_state_equals_its_own_forward(seed):
    rng = np.random.default_rng(seed)
    steps = [SOUND[k] for k in rng.permutation(len(SOUND))[: pick(rng, 1, 2, 3)]]
    run, fabric = run_steps(steps, rng)
    with torch.inference_mode():
        expected = [fabric.forward(run.model.module, x) for x in run.samples()[0]]
    np.testing.assert_allclose(run.outputs, expected, atol=1e-9, rtol=0)


@pytest.mark.parametrize("loss", [0, 0.3])
@pytest.mark.parametrize("fault", FAULTY, ids=lambda fault: fault.__name__)
def test_a_random_model_with_a_faulty_step_is_refused_with_its_cause(fault, loss):
    rng = np.random.default_rng([len(fault.__name__), loss > 0])
    steps = rng.permutation([fault, pick(rng, *SOUND)])
    with pytest.raises(aggsim.InputError, match=FAULTY[fault]):
        run_steps(steps, rng, **{"network.loss": loss})


class Hooked(aggsim.Model):
    """It holds what Python cannot copy, or would leave bound to the original."""

    def build(self, features, outputs):
        self.first, self.last = nn.Linear(features, 3), nn.Linear(3, outputs)
        self.seen, self.log, self.functional, self.lock = {}, [], nn.functional, threading.Lock()
        self.first.register_forward_hook(lambda *given: self.seen.update(h=given[2]))
        self.mix = lambda heard: heard - self.seen["h"]

    async def run(self, fabric, x):
        vars(self).setdefault("late", {})["h"] = self.first(x)
        self.log.append(self.seen["h"].detach())
        return self.last(self.functional.relu(self.mix(await fabric.shift(self.late["h"]))))


def test_hooks_closures_and_logs_are_each_nodes_own():
    changes = {"graph.nodes": 12, "task.train": 9, "task.test": 3, "training.epochs": 1}
    run = aggsim.run("field", EXACT | changes | {"model": {"kind": Hooked}})
    assert run.summary.max_logit_error < 1e-12
    trained, on_node = run.model.module, run.model.model.view_for(0).local
    assert on_node.log is not trained.log and on_node.log[0] is trained.log[0]


def test_a_modules_own_cached_constant_stays():
    class Prior(Two):
        def forward(self, x, edge_index):
            prior = 0 if self._cached_prior is None else self._cached_prior
            return super().forward(x, edge_index) + prior

    module, data = Prior(), small_data()
    module._cached_prior = torch.arange(3.0)
    np.testing.assert_allclose(outputs_on(data, module), pygs_own(module, data), atol=1e-9)


def test_a_model_has_no_public_members_but_the_documented_ones():
    """Any other would be a name that a user's parameter could not have."""
    members = {*vars(aggsim.Model), *aggsim.Model.__annotations__}
    public = {name for name in members if not name.startswith("_")}
    assert public == {"build", "run", "add_node_weights", "add_link_weights", "link_features"}
