import pytest

from aggsim.scenarios.graphs.describe import load_graph


@pytest.fixture
def read(tmp_path):
    """Save text or bytes as a file, and read it as a graph."""

    def save_and_read(content, name="graph.txt", **keys):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_graph(path, **keys)[1]

    return save_and_read


@pytest.fixture(scope="session")
def links():
    """A graph's weights, or one of its link values, by the labels of sender and receiver."""

    def by_label(graph, name=None):
        entries = graph.adjacency.tocoo()
        values = graph.link_values[name] if name else entries.data
        return {
            (graph.labels[row], graph.labels[column]): value
            for row, column, value in zip(entries.row, entries.col, values, strict=True)
        }

    return by_label
