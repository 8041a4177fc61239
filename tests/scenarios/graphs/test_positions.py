import io
from itertools import permutations

import numpy as np
import pytest

from aggsim.simulator.base.errors import InputError

POINTS = np.random.default_rng(0).random((30, 3)).round(4)


def table(template, header=""):
    return header + "".join(template.format(*point, id=k) + "\n" for k, point in enumerate(POINTS))


@pytest.mark.parametrize(
    ("content", "axes"),
    [
        (table("{id} {0} {1}"), 2),
        (table("{0} {1}"), 2),
        (table("{0} {1} {2}"), 3),
        (table("{id} {0} {1} {2}"), 3),
        (table("{1};lab;{id};{0}", "Y;Room;Node ID;X\n").replace(".", ","), 2),
        (table("{id},{0},{1},{2}", "Floor plan\nname,x_m,y_m,z_m\n"), 3),
    ],
    ids=range(6),
)
def test_a_radius_links_the_pairs_within_it(read, links, content, axes):
    expected = {
        (a, b)
        for a, b in permutations(range(30), 2)
        if np.linalg.norm((POINTS[a] - POINTS[b])[:axes]) <= 0.4
    }
    graph = read(content, radius=0.4)
    assert set(links(graph)) == expected
    assert np.array_equal(graph.positions, POINTS[:, :2])


def test_each_node_sends_to_its_nearest(read, links):
    stream = io.BytesIO()
    np.save(stream, POINTS)
    distances = np.linalg.norm(POINTS[:, None] - POINTS, axis=2)
    nearest = {(a, b) for a in range(30) for b in np.argsort(distances[a])[1:4].tolist()}
    assert set(links(read(stream.getvalue(), neighbors=3, directed=True))) == nearest
    assert set(links(read(stream.getvalue(), neighbors=3))) == nearest | {p[::-1] for p in nearest}


def test_nodes_at_one_spot_are_not_their_own_neighbors(read):
    graph = read("id,x,y\na,0,0\nb,0,0\nc,0,0\nd,0,0\n", neighbors=2, directed=True)
    assert graph.links == graph.adjacency.nnz == 8


def test_a_distance_of_exactly_the_radius_counts(read):
    assert read("id,x,y\na,0.1,0\nb,0.4,0\n", radius=0.3).links == 2


def test_degrees_are_measured_in_meters_on_the_globe(read, links):
    # A degree of longitude is 111.2 km on the equator, and half of that at 60 degrees north.
    content = "id,lat,lon\na,0,179.5\nb,0,-179.5\nc,60,10\nd,60,11\n"
    assert set(links(read(content, radius=56_000))) == {("c", "d"), ("d", "c")}
    assert read(content, radius=111_100).links == 2
    assert read(content, radius=111_300).links == 4


CROWD = "".join(f"{k % 100}.5 {k // 100}\n" for k in range(10_000))


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        ("id,x,y\na,0,0\nb,1,0\n", {}, "set graph.radius"),
        ("id,x,y\na,0,0\nb,3,4\n", {"radius": 1}, "the closest are 5 apart"),
        ("id,x,y\na,0,0\nb,1,0\n", {"neighbors": 2}, "only 2 nodes"),
        ("id,x,y\na,0,0\nb,1,0\n", {"neighbors": 1, "radius": 1}, "not both"),
        ("id,x,y\na,0,0\na,1,0\n", {"radius": 1}, "line 3, column 'id': .* twice"),
        ("id,x,y\na,0,0\nb,,0\n", {"radius": 1}, "line 3, column 'x'"),
        ("id,x,y\na,0,0\nb,1,0\nTotal,1,0\n", {"radius": 1}, "row of totals"),
        ("id,lat,lon\na,120,0\nb,1,0\n", {"radius": 1}, "not an angle"),
        ("p,q,x,y\na,c,0,0\nb,d,1,0\n", {"radius": 1}, "Set graph.labels"),
        (CROWD, {"radius": 100}, "over the limit"),
    ],
    ids=range(10),
)
def test_refusals(read, content, keys, message):
    with pytest.raises(InputError, match=message):
        read(content, **keys)
