"""Links that change after training, and models on graphs that they were not made for."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from rigs import pick, rngs
from swarms import experiment_of

import aggsim
from aggsim.scenarios.graphs.change import Change
from aggsim.scenarios.graphs.settings import PythonGraph

FIELD = {"graph.nodes": 20, "task.train": 20, "task.valid": 5, "task.test": 5, "training.epochs": 1}
FIELD |= {"protocol.codec": "float64"}


def dense(graph):
    return graph.adjacency.toarray()


@given(rngs)
def test_the_shares_are_met_and_the_graph_holds_together(rng):
    source = nx.gnm_random_graph(25, 80, int(rng.integers(99)), directed := pick(rng, True, False))
    nx.set_edge_attributes(source, {edge: 0.01 * sum(edge) for edge in source.edges}, "latency")
    graph, each = PythonGraph().adopt(source), 1 if directed else 2
    changed = Change(remove=0.25, add=0.1, reweight=0.5).applied(graph, 0).graph
    old, new = dense(graph), dense(changed)
    assert (((old > 0) & (new == 0)).sum(), ((old == 0) & (new > 0)).sum()) == (20 * each, 8 * each)
    assert (old @ old)[(old == 0) & (new > 0)].all() and not new.diagonal().any()
    assert directed or np.array_equal(new, new.T)
    pieces = (nx.number_connected_components(nx.Graph(matrix)) for matrix in (old, old * new))
    assert next(pieces) == next(pieces)
    rows, columns = np.nonzero(new)
    expected = np.where(old[rows, columns], 0.01 * (rows + columns), np.nan)
    np.testing.assert_allclose(changed.link_values["latency"], expected)
    weights = dense(Change(reweight=0.5, factor=3).applied(graph, 0).graph)[old > 0]
    assert (weights != 1).sum() == 40 * each and 1 / 3 <= weights.min() < 1 < weights.max() <= 3
    fewer = dense(Change(remove=0.1).applied(graph, 0).graph)
    assert not (old * new)[fewer == 0].any()


@pytest.mark.parametrize("aware", [True, False])
def test_s_is_worked_out_anew_only_by_nodes_that_are_aware(aware):
    change = {"remove": 0.3, "add": 0.2, "reweight": 0.5}
    original = experiment_of(FIELD | {"change": change | {"aware": aware}}, "field")
    deployed, old = original.after_change().deployment, dense(original.problem.graph)
    true = dense(Change(**change).applied(original.problem.graph, 0).graph)
    topology, alive = deployed.network.topology, np.zeros(old.shape)
    alive[topology.receivers, topology.senders] = deployed.network.links.loss < 1
    degrees = (true if aware else old).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(deployed.weights.shift.toarray() * alive, true / degrees)


def test_unaware_nodes_go_on_sending_into_links_that_are_gone():
    whole, aware, unaware = (
        aggsim.run("field", FIELD | {"change": change}, engine="auto")
        for change in ({}, {"remove": 0.3}, {"remove": 0.3, "aware": False})
    )
    gone = whole.summary.messages - aware.summary.messages
    assert gone == 2 * round(0.3 * whole.summary.messages / 2)
    assert (unaware.summary.messages, unaware.summary.dropped) == (
        whole.summary.messages,
        {"loss": gone},
    )
    assert whole.history == aware.history
    # Renormalizing over those that are heard is the mean over the neighbors that are left.
    np.testing.assert_allclose(unaware.outputs, aware.outputs, atol=1e-9)


def test_a_model_runs_on_a_graph_with_one_edge_less_only_if_asked():
    model = {"model": {"kind": "edge-varying", "q": 2, "shift": "adjacency"}}
    first = aggsim.run("field", FIELD | model)
    graph, (signals, targets) = first.graph, first.samples("train")
    given = {"signals": signals[8:], "targets": targets[8:]}
    before = aggsim.run(FIELD_LESS | model, graph=graph, **given)
    graph.remove_edge(*(edge := next(iter(graph.edges))))
    with pytest.raises(aggsim.InputError, match="set transfer = true"):
        aggsim.run(FIELD_LESS, graph=graph, model=before.model, **given)
    after = aggsim.run(FIELD_LESS | {"transfer": True}, graph=graph, model=before.model, **given)
    moved = np.abs(after.outputs - before.outputs).max(axis=(0, 2)) > 1e-12
    assert {*np.flatnonzero(moved)} == {*edge}
    assert "trained on another graph" in " ".join(after.summary.notes)


FIELD_LESS = {"training": {"epochs": 1, "learning_rate": 0.1}}


@pytest.mark.parametrize(
    ("model", "is_shared"),
    [
        ({"kind": "streaming"}, True),
        ({"kind": "filter"}, True),
        ({"stages": [{"q": 2}]}, True),
        ({"stages": [{"q": 2, "shared": False}]}, False),
        ({"kind": "edge-varying"}, False),
    ],
)
def test_only_shared_weights_go_to_other_nodes(model, is_shared, tmp_path):
    aggsim.run("field", FIELD | {"model": model}, out=tmp_path)
    larger = {"graph.nodes": 35, "transfer": True}
    if is_shared:
        summary = aggsim.run(tmp_path / "scenario.toml", larger, model=tmp_path).summary
        assert (summary.graph.nodes, summary.max_logit_error < 1e-9) == (35, True)
    else:
        with pytest.raises(aggsim.InputError, match="belong to single nodes or links"):
            aggsim.run(tmp_path / "scenario.toml", larger, model=tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"change.remove": 0.95}, "can go before it falls apart"),
        ({"change.add": 1.0, "graph.nodes": 11}, "two hops apart"),
        ({"change.factor": 3.0}, "no effect without reweight"),
        ({"transfer": True}, "no effect without a saved model"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(aggsim.InputError, match=message):
        aggsim.run("field", FIELD | changes)


def test_a_runs_graph_lacks_only_the_links_that_were_removed():
    changes = FIELD | {"network.loss": 1, "change.remove": 0.3}
    aware, unaware = (aggsim.run("field", changes | {"change.aware": b}) for b in (True, False))
    assert unaware.graph.edges == aware.graph.edges and len(aware.graph.edges) > 19
