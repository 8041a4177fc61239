import json
from pathlib import Path
from typing import get_args

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array, eye_array

from aggsim.agents import selection
from aggsim.agents.selection import EDS_MAX_NODES, SP_MAX_NODES, Rule, resolved_power, select
from aggsim.simulator.base.errors import InputError

ORDERINGS = Path(__file__).parents[2] / "data" / "reference_orderings"


def choose(rule, graph, count, seed=0):
    if isinstance(graph, nx.Graph):
        graph = nx.to_scipy_sparse_array(graph, nodelist=sorted(graph))
    adjacency = csr_array(graph, dtype=float)
    return select(rule, adjacency.T.tocsr(), adjacency, count, seed)


def after_relabeling(rule, adjacency, count, seed):
    order = np.random.default_rng(seed).permutation(len(adjacency))
    return order[choose(rule, adjacency[np.ix_(order, order)], count)].tolist()


@pytest.mark.parametrize("name", ["orderings_n12", "orderings_n14"])
@pytest.mark.parametrize("rule", ["degree", "eds", "sp"])
def test_matches_the_authors_orderings(name, rule):
    case = json.loads((ORDERINGS / f"{name}.json").read_text())
    assert choose(rule, np.array(case["S"]).T, 10) == case["top10"][rule]


@pytest.mark.parametrize("rule", ["eds", "sp"])
@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_relabeling_a_block_model_keeps_the_top_ten(rule, directed, seed):
    chances = 0.2 + 0.6 * np.eye(5)
    graph = nx.stochastic_block_model([20] * 5, chances, seed=seed, directed=directed)
    adjacency = nx.to_numpy_array(graph)
    assert after_relabeling(rule, adjacency, 10, seed) == choose(rule, adjacency, 10)


@pytest.mark.parametrize("rule", ["eds", "sp"])
def test_relabeling_the_facebook_graph_keeps_the_top_thirty(rule, real_data):
    graph = nx.read_edgelist(real_data / "facebook" / "facebook-234.edges")
    adjacency = nx.to_numpy_array(graph)
    assert after_relabeling(rule, adjacency, 30, 0) == choose(rule, adjacency, 30)


@pytest.mark.parametrize("rule", ["eds", "sp"])
def test_a_repeated_eigenvalue_does_not_leave_the_choice_to_the_solver(rule):
    # A star's null space holds every signal on the leaves that is orthogonal to their weights w.
    # The most that leaf i has of it is 1 - w_i^2 / |w|^2, so light leaves come first.
    star = np.zeros((7, 7))
    star[0, 1:] = star[1:, 0] = [4, 2, 6, 1, 5, 3]
    for seed in range(5):
        assert after_relabeling(rule, star, 4, seed) == [4, 2, 6, 1]


def test_equivalent_nodes_are_taken_by_index():
    assert choose("eds", nx.cycle_graph(12), 3) == [0, 1, 2]
    assert choose("sp", nx.complete_graph(9), 3) == [0, 1, 2]


@pytest.mark.parametrize(("least", "order"), [(0.5, 8), (0.02, 4), (0.003, 3), (1e-5, 1), (0, 8)])
def test_the_order_of_sp_is_the_highest_that_keeps_eight_digits(least, order):
    assert resolved_power(7 * np.diag([1, least]))[0] == order


@pytest.mark.parametrize("rule", ["eds", "sp"])
def test_the_scale_of_the_shift_does_not_matter(rule):
    adjacency = nx.to_numpy_array(nx.gnp_random_graph(20, 0.4, seed=1))
    assert choose(rule, adjacency * 1e-30, 5) == choose(rule, adjacency * 1e30, 5)


@pytest.mark.parametrize(("rule", "limit"), [("eds", EDS_MAX_NODES), ("sp", SP_MAX_NODES)])
def test_spectral_rules_refuse_a_large_graph(rule, limit):
    with pytest.raises(InputError, match=f"model.selection.*at most {limit:,}"):
        choose(rule, eye_array(limit + 1, k=1), 1)


def test_degree_is_outgoing_weight_with_a_self_loop_counted_once():
    assert choose("degree", [[0, 0, 3], [0, 2, 0], [0, 1.5, 1]], 3) == [0, 2, 1]


def test_degrees_that_differ_by_rounding_are_tied():
    assert 0.1 + 0.2 > 0.3
    assert choose("degree", [[0, 0.3, 0], [0.1, 0, 0.2], [0.1, 0, 0]], 2) == [0, 1]


def test_spread_on_a_line_takes_the_middle_then_the_ends_then_the_quarters():
    assert choose("spread", nx.path_graph(9), 5) == [4, 0, 8, 2, 6]


@given(st.integers(2, 30), st.integers(0, 1000), st.booleans())
def test_spread_agrees_with_all_pairs_distances(nodes, seed, directed):
    graph = nx.gnp_random_graph(nodes, 2.5 / nodes, seed=seed, directed=directed).to_directed()
    group = sorted(max(nx.strongly_connected_components(graph), key=lambda c: (len(c), -min(c))))
    hops = dict(nx.all_pairs_shortest_path_length(graph))
    expected = [min(group, key=lambda center: max(hops[node][center] for node in group))]
    while len(expected) < len(group):
        expected.append(max(group, key=lambda node: min(hops[node][to] for to in expected)))
    assert choose("spread", graph, len(group)) == expected


def test_spread_settles_for_the_best_center_found_when_its_search_runs_out(monkeypatch):
    monkeypatch.setattr(selection, "_CENTER_VISITS", 0)
    assert choose("spread", nx.cycle_graph(100), 4) == [0, 50, 25, 75]


def test_spread_refuses_to_leave_the_largest_component():
    with pytest.raises(InputError, match="has 3, fewer than the 4"):
        choose("spread", nx.Graph([(0, 1), (2, 3), (3, 4)]), 4)


def test_random_follows_the_seed():
    ring = nx.cycle_graph(50)
    assert choose("random", ring, 5, 1) == choose("random", ring, 5, 1) != choose("random", ring, 5)


@given(st.sampled_from(get_args(Rule)), st.integers(2, 12), st.integers(0, 1000), st.data())
def test_a_longer_selection_begins_with_the_shorter(rule, nodes, seed, data):
    graph = nx.gnp_random_graph(nodes, 0.3, seed=seed, directed=True)
    if rule == "spread":
        nx.add_cycle(graph, range(nodes))
    count = data.draw(st.integers(1, nodes))
    everyone = choose(rule, graph, nodes)
    assert sorted(everyone) == list(range(nodes))
    assert choose(rule, graph, count) == everyone[:count]


def test_more_nodes_than_the_graph_has_is_refused():
    with pytest.raises(InputError, match="cannot select 4 of 3 nodes"):
        choose("degree", nx.path_graph(3), 4)
