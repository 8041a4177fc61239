"""Links that follow positions, and nodes that know only whom they have heard."""

import numpy as np
import pytest
from hypothesis import given
from rigs import pick, rngs
from scipy.spatial.distance import cdist
from swarms import roam

from aggsim import ProtocolError
from aggsim.simulator.draws import Draws
from aggsim.simulator.journal import Journal
from aggsim.simulator.links import Links
from aggsim.simulator.media.point_to_point import PointToPointSettings
from aggsim.simulator.network import Network
from aggsim.simulator.topology import MovingTopology

MEDIA = [{}, {"bandwidth": "1Mbps"}, {"medium": "radio", "mac": "tdma"}]


async def hello(node, tick):
    node.broadcast(tick, np.array([float(tick)]))
    heard = await node.gather(tick, 0.5)
    return {sender: value.item() for sender, value in heard.items()}


@given(rngs)
def test_the_links_are_the_pairs_in_range(rng):
    places = rng.uniform(0, 3, (rng.integers(2, 30), pick(rng, 2, 3)))
    topology = MovingTopology(range(len(places)), 1.0, places)
    near = (cdist(places, places) <= 1) & ~np.eye(len(places), dtype=bool)
    assert np.array_equal([topology.receivers, topology.senders], np.nonzero(near))
    assert np.array_equal(topology.links, np.flatnonzero(near))


@pytest.mark.parametrize("medium", MEDIA)
def test_a_node_hears_those_in_range_in_each_tick(medium):
    heard, endings = roam([[0, 1, 5], [0, 4.5, 5], [0, 2, 5]], hello, **medium)
    assert heard == [
        {0: {1: 0}, 1: {0: 0}, 2: {}},
        {0: {}, 1: {2: 1}, 2: {1: 1}},
        {0: {}, 1: {}, 2: {}},
    ]
    assert [ending.ledger.messages for ending in endings] == [2, 2, 0]
    # A radio cannot know that nobody is there.
    assert endings[2].ledger.frames == (3 if "mac" in medium else 0)


def test_a_round_runs_to_its_deadline_and_neighbors_are_those_heard_lately():
    async def script(node, tick):
        before = node.in_neighbors
        await hello(node, tick)
        return before, node.out_neighbors, node.now

    seen, _ = roam([[0, 1], [0, 5], [0, 5]], script)
    assert [tick[0] for tick in seen] == [((), (1,), 0.5), ((1,), (1,), 1.5), ((), (), 2.5)]


def test_waiting_for_everyone_is_an_error():
    async def script(node, tick):
        await node.gather(tick)

    with pytest.raises(ProtocolError, match="gather needs a timeout"):
        roam([[0, 1]], script)


@pytest.mark.parametrize("medium", [*MEDIA, {"medium": "radio", "acks": True}])
def test_a_send_to_a_node_that_has_left_is_dropped(medium):
    async def script(node, tick):
        node.send(1, tick, None) if node.id == 0 else None

    _, (near, far) = roam([[0, 1], [0, 2]], script, **medium)
    assert (near.ledger.delivered, far.ledger.dropped) == (1, {"out-of-range": 1})
    assert far.ledger.frames == (4 if "acks" in medium else 1)


def test_a_message_on_its_way_arrives_and_one_in_a_queue_does_not():
    async def script(node, tick):
        node.broadcast(0, b"x" * 100) if (node.id, tick) == (0, 0) else None

    flying, queued = (
        roam([[0, 1], [0, 9]], script, **slow)[1][0].ledger
        for slow in ({"latency": 1.5}, {"bandwidth": 600})
    )
    assert (flying.delivered, queued.dropped) == (1, {"out-of-range": 1})


def test_a_frame_on_the_air_keeps_its_audience():
    async def script(node, tick):
        if (node.id, tick) == (0, 0):
            await node.sleep(0.998)
            node.broadcast(0, b"x" * 100)

    radio = {"medium": "radio", "min_exponent": 0}
    _, (first, second) = roam([[0, 1, 9], [0, 9, 1]], script, **radio)
    assert (first.ledger.messages, first.ledger.delivered) == (1, 1)
    assert (second.energy_j[:, 1] > 0).tolist() == [False, True, False]


def test_path_loss_follows_the_positions():
    """At 0 dBm, a frame is 5 dB below the noise at 150 m."""
    xs = [[0, 50], [0, 200], [0, 50]]
    _, endings = roam(xs, hello, radius=500, medium="radio", mac="tdma", path_loss={})
    assert [ending.ledger.dropped for ending in endings] == [{}, {"weak": 2}, {}]


def test_a_pairs_losses_do_not_depend_on_other_links():
    alone, company = (roam([[0, 1, x]] * 60, hello, loss=0.5)[0] for x in (9, 0.5))
    fates = [[1 in tick[0] for tick in heard] for heard in (alone, company)]
    assert fates[0] == fates[1] and 15 < sum(fates[0]) < 45


def test_a_cut_holds_for_a_pair_that_meets_only_later():
    _, endings = roam([[0, 9], [0, 1]], hello, faults={"cuts": [{"link": [0, 1]}]})
    assert endings[1].ledger.dropped == {"cut": 2}


class TestLateMessages:
    def test_they_are_used_in_the_next_tick_only_if_asked(self):
        xs = [[0, 1], [0, 9], [0, 9]]
        assert [tick[0] for tick in roam(xs, hello, latency=0.9)[0]] == [{}, {}, {}]
        heard, endings = roam(xs, hello, latency=0.9, use_late=True)
        assert [tick[0] for tick in heard] == [{}, {1: 0}, {}]
        assert (endings[0].ledger.late, endings[1].ledger.counters) == (2, {"used_late": 2})

    def test_one_that_is_two_ticks_late_is_not(self):
        heard, _ = roam([[0, 1]] * 4, hello, latency=1.6, use_late=True)
        assert not any(tick[0] for tick in heard)

    def test_a_new_one_comes_first_and_none_is_used_twice(self):
        heard, _ = roam([[0, 1]] * 200, hello, jitter=0.99, duplicate=0.5, use_late=True)
        values = [tick[0].get(1) for tick in heard]
        ages = [tick - value for tick, value in enumerate(values) if value is not None]
        assert set(ages) == {0, 1} and len({*values} - {None}) == len(ages)


@given(rngs)
def test_the_fast_path_changes_nothing(rng):
    xs = rng.uniform(0, 3, (5, 6))
    settings = {
        "loss": pick(rng, 0, 0.3),
        "jitter": pick(rng, 0, 0.7, 2.0),
        "use_late": pick(rng, True, False),
    }

    async def script(node, tick):
        return [*(await hello(node, tick)).items()], node.in_neighbors

    (fast, one), (slow, other) = (
        roam(xs, script, journal=j, **settings) for j in (None, Journal())
    )
    assert fast == slow
    assert [ending.ledger for ending in one] == [ending.ledger for ending in other]


def test_nothing_is_as_large_as_all_pairs():
    """10^10 pairs would not fit."""
    xs = np.arange(100_000.0) * 0.9
    topology = MovingTopology(range(len(xs)), 1.0, np.column_stack([xs, 0 * xs]))
    assert len(topology.links) == 2 * (len(xs) - 1)
    links = Links(Network(topology, PointToPointSettings(loss=0.25)).links, Draws(0, 0))
    assert links.first_losses(topology.links, 0).mean() == pytest.approx(0.25, abs=0.01)
