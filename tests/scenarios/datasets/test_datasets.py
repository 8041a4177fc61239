import csv
import gzip
import hashlib
import re
import shutil
import socket
import ssl
import subprocess
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from aggsim.scenarios import datasets
from aggsim.scenarios.config.loading import load
from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.datasets import PublishedFile
from aggsim.scenarios.graphs import settings
from aggsim.scenarios.graphs.settings import FacebookGraph
from aggsim.scenarios.tasks.authorship import find_texts
from aggsim.simulator.base.errors import InputError

CONTENT = b"some data\n"


def published(url, content=CONTENT, name="set/data.txt"):
    return PublishedFile(name, url, hashlib.sha256(content).hexdigest())


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AGGSIM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
    return tmp_path / "cache"


@pytest.fixture
def server():
    """Serves `files` on loopback at `url`, and lists what was `asked` for."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            body = server.files.get(self.path)
            self.send_response(
                server.faults.pop() if server.faults else 404 if body is None else 200
            )
            self.end_headers()
            self.wfile.write(body or b"")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked, server.faults = {}, [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def offline():
    """The URL of a loopback port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def test_a_file_is_downloaded_once_and_again_if_it_is_damaged(server, cache):
    server.files["/data"] = CONTENT
    file = published(f"{server.url}/data")
    assert file.fetch() == file.fetch() == cache / "set" / "data.txt"
    assert len(server.asked) == 1
    file.fetch().write_bytes(b"damaged")
    assert file.fetch().read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"a login page", "not the published file"),
        (None, "HTTP 404"),
        (gzip.compress(CONTENT, mtime=0)[:-9], "download failed"),
    ],
    ids=["other content", "missing", "cut short"],
)
def test_a_bad_download_is_refused_and_not_kept(server, cache, body, cause):
    server.files["/data.gz"] = body
    with pytest.raises(InputError, match=cause):
        published(f"{server.url}/data.gz").fetch()
    assert not list((cache / "set").iterdir())


@pytest.mark.parametrize(("faults", "asked"), [([503, 429], 3), ([503] * 3, 3)])
def test_a_fault_that_may_pass_is_tried_again(server, faults, asked):
    server.files["/data"], server.faults = CONTENT, list(faults)
    if len(faults) < asked:
        assert published(f"{server.url}/data").fetch().read_bytes() == CONTENT
    else:
        with pytest.raises(InputError, match=f"HTTP {faults[0]}"):
            published(f"{server.url}/data").fetch()
    assert len(server.asked) == asked


@pytest.mark.skipif(not shutil.which("openssl"), reason="it makes the certificate")
def test_a_bad_certificate_is_called_that(tmp_path):
    pem = tmp_path / "own.pem"
    flags = ["-x509", "-nodes", "-newkey", "rsa:2048", "-subj", "/CN=test"]
    subprocess.run(["openssl", "req", *flags, "-keyout", pem, "-out", f"{pem}.crt"], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(f"{pem}.crt", pem)
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with pytest.raises(InputError, match="certificate is not trusted"):
            published(f"https://127.0.0.1:{server.server_port}/data").fetch()
        server.shutdown()


def test_offline_the_message_says_what_to_get_and_doing_so_works(offline):
    file = published(f"{offline}/data.gz")
    with pytest.raises(InputError, match=f"no connection.*Get {file.url}, unpack it") as caught:
        file.fetch()
    place = str(caught.value).split("save it as ")[1]
    Path(place).write_bytes(CONTENT)
    assert file.fetch().read_bytes() == CONTENT


def test_a_cache_that_cannot_be_made_names_the_variable(cache, offline):
    cache.write_text("a file is in the way")
    with pytest.raises(InputError, match="set AGGSIM_CACHE"):
        published(offline).fetch()


def test_a_data_folder_is_checked_and_never_downloaded_to(server, tmp_path):
    file, path = published(server.url, name="data.txt"), tmp_path / "data.txt"
    with pytest.raises(InputError, match=f"save it as {re.escape(str(path))}"):
        file.within(tmp_path)
    path.write_bytes(b"edited")
    with pytest.raises(InputError, match="not the published file"):
        file.within(tmp_path)
    path.write_bytes(CONTENT)
    assert file.within(tmp_path) == path
    assert not server.asked


def test_the_facebook_rule_on_a_small_download(server, cache, monkeypatch):
    degrees = {1274: 50, 1275: 44, 1300: 43, 1723: 44, 2475: 43, 2500: 42, 2521: 43, 2522: 50}
    edges = [(1274, 1275), (1275, 1300), (1275, 1723), (1723, 2475), (2475, 2521), (2500, 2521)]
    for person, degree in degrees.items():
        edges += [
            (other, person) for other in range(degree - np.ravel(edges).tolist().count(person))
        ]
    content = "".join(f"{a} {b}\n" for a, b in edges).encode()
    server.files["/all.txt.gz"] = gzip.compress(content)
    source = published(f"{server.url}/all.txt.gz", content, settings.FRIENDSHIPS.name)
    monkeypatch.setattr(settings, "FRIENDSHIPS", source)
    for graph in FacebookGraph().build(0), FacebookGraph(path=str(cache)).build(0):
        assert np.array_equal(graph.adjacency.toarray(), np.eye(4, k=1) + np.eye(4, k=-1))
        assert graph.communities.tolist() == [0, 0, 1, 1]


def test_the_facebook_graph_is_the_papers_entry_for_entry(real_data):
    graph = FacebookGraph(path=str(real_data)).build(0)
    expected = np.zeros((234, 234))
    a, b = np.loadtxt(real_data / "facebook" / "facebook-234.edges", dtype=int).T
    expected[a, b] = expected[b, a] = 1
    assert np.array_equal(graph.adjacency.toarray(), expected)
    assert graph.communities.tolist() == [0] * 206 + [1] * 28


def test_the_listed_books_are_the_published_ones(real_data):
    with (real_data / "authorship" / "books.csv").open() as file:
        urls = [row["url"] for row in csv.DictReader(file)]
    assert [book.url for book in datasets.published_books()] == urls
    for book in datasets.published_books():
        book.within(real_data)


def test_the_downloaded_corpus_is_the_listed_books_and_nothing_else(server, cache, monkeypatch):
    server.files["/book"] = CONTENT
    listed = [
        published(f"{server.url}/book", name=book.name) for book in datasets.published_books()
    ]
    monkeypatch.setattr(datasets, "published_books", lambda: listed)
    texts = find_texts(None)
    assert len(texts) == 18
    assert texts == find_texts(str(cache))
    texts["emily-bronte"][0].with_name("stray.txt").write_text("stray")
    assert find_texts(None) == texts


def test_offline_the_books_message_points_to_the_list(offline, monkeypatch):
    listed = [replace(book, url=offline) for book in datasets.published_books()]
    monkeypatch.setattr(datasets, "published_books", lambda: listed)
    with pytest.raises(InputError, match=r"(?s)baskervilles.*books\.toml.*task\.path"):
        find_texts(None)


@pytest.mark.parametrize("model", ["single", "multinode"])
@pytest.mark.parametrize(
    ("name", "kind"), [("facebook", "facebook"), ("authorship", "word-adjacency")]
)
def test_the_built_in_scenarios_validate_without_their_data(name, kind, model, cache):
    assert Scenario.of(load(f"{name}-{model}").table).graph.kind == kind
    assert not cache.exists()
