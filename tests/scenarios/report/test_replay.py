"""The replay in a real browser."""

import re
import shutil
from collections import Counter
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from typer.testing import CliRunner

import aggsim
from aggsim.cli import app
from aggsim.scenarios.runs.replay import REPLAY, Replay
from aggsim.scenarios.runs.run_folder import read_record

EXAMPLES = Path(__file__).parents[3] / "examples"
UNTRAINED = {"training.epochs": 0, "task.train": 20, "task.valid": 2, "task.test": 3}
RADIO = UNTRAINED | {"graph.nodes": 25, "network.medium": "radio"}
SWARM = {"graph.nodes": 20, "task.ticks": 4, "task.train": 1, "task.valid": 1, "task.test": 1}
RUNS = {
    "paper": ("sbm-multinode", UNTRAINED | {"graph.nodes": 30, "network.loss": 0.1}),
    "csma": ("field", RADIO | {"protocol.spread": "4ms", "protocol.timeout": "9ms"}),
    "tsch": ("field", RADIO | {"network.mac": "tsch", "network.loss": 0.1, "task.period": "30s"}),
    "swarm": ("flocking", SWARM | {"training.epochs": 0, "network.loss": 0.2}),
}


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "chrome"])), None)
    if path is None:
        pytest.skip("the replay's tests need Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    """Opens a page. The test fails if that logs an error, or asks for anything but its own file."""
    page, complaints = browser.new_page(viewport={"width": 1300, "height": 1100}), []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("dialog", complaints.append)
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or complaints.append(r.url))

    def opened(path):
        page.goto(path.as_uri())
        page.wait_for_selector("#replay:not([aria-busy])")
        return page

    yield opened
    page.close()
    assert not complaints


def counts(page):
    shown = page.eval_on_selector_all(
        "[data-count]", "a => a.map(b => [b.dataset.count, b.innerText])"
    )
    return Counter({name: int(text.replace(",", "")) for name, text in shown})


def share(page):
    return float(page.input_value(".scrubber"))


def picture(page, selector):
    return page.eval_on_selector(selector, "canvas => canvas.toDataURL()")


@pytest.mark.parametrize("name", RUNS)
def test_it_plays_steps_scrubs_and_selects_and_counts_as_the_ledger(name, visit, tmp_path):
    run = aggsim.run(*RUNS[name], out=tmp_path)
    page, record = visit(aggsim.report(tmp_path)), read_record(Replay, tmp_path / REPLAY)
    assert len(record.scenes) == (1 if name == "paper" else 3) and not record.notes

    before = picture(page, ".map"), picture(page, ".timeline canvas")
    page.click(".play")
    expect(page.locator(".scrubber")).not_to_have_value("0")
    page.locator(".map").press("Space")
    expect(page.locator(".play")).to_have_text("Play")
    paused = share(page)
    page.wait_for_timeout(100)
    assert share(page) == paused

    page.select_option(".scene", index=0)
    page.locator(".map").press("Home")
    page.click(".forward")
    first = record.scenes[0].rounds[0].round
    assert page.inner_text(".clock").endswith(f"end of round {first}")
    assert picture(page, ".map") != before[0] and picture(page, ".timeline canvas") != before[1]
    page.locator(".map").press("ArrowLeft")
    assert share(page) == 0 and not counts(page)["delivered"]
    page.locator(".map").press("ArrowRight")
    assert page.inner_text(".clock").endswith(f"end of round {first}")

    page.locator(".scrubber").fill("0.5")
    page.locator(".scrubber").press("ArrowRight")
    assert share(page) == pytest.approx(0.501)
    page.locator(".scrubber").click(position={"x": 40, "y": 8})
    assert 0 < share(page) < 0.2

    for number, row in enumerate(run.inferences[: len(record.scenes)]):
        page.select_option(".scene", index=number)
        page.locator(".map").press("End")
        shown = counts(page)
        found = [shown.pop(term, 0) for term in ("sent", "delivered", "late", "in flight")]
        assert found == [row.messages, row.delivered, row.late, row.in_flight]
        assert shown.total() == row.dropped > 0 and shown.keys() <= run.summary.dropped.keys()

    # The node that missed the most, by its row of the timeline and then by the keyboard.
    worst = max(record.scenes[-1].rounds, key=lambda round: len(round.missed))
    page.select_option(".node", index=0)
    page.locator(".timeline canvas").click(position={"x": 20, "y": 22 + 20 * 3 + 10})
    assert page.input_value(".node") == "3"
    for _ in range(abs(worst.node - 3)):
        page.keyboard.press("ArrowDown" if worst.node > 3 else "ArrowUp")
    assert f"Missed {', '.join(map(str, worst.missed))}." in page.inner_text(".rounds")
    page.locator(".losses button").first.click()
    cause = re.search(rf"to {worst.node} was lost at .*s: ([a-z-]+)\.", page.inner_text(".why"))[1]
    assert cause in run.summary.dropped
    legend = page.inner_text(".timeline-legend")
    wanted = {"csma": ["backing off", "asleep"], "tsch": ["cell to send", "asleep"]}.get(name, [])
    assert all(word in legend for word in ["sending", "receiving", *wanted])


def test_a_register_fills_entry_by_entry_until_the_answer_appears(visit, tmp_path):
    changes = UNTRAINED | {"graph.nodes": 20, "model.stages": [{"nodes": 2, "q": 4}]}
    run = aggsim.run("sbm-multinode", changes, replay=tmp_path / "replay.html")
    page, (register,) = visit(tmp_path / "replay.html"), run.registers()[0][run.nodes[0]]
    for filled in range(1, 5):
        shown = page.locator(".entry:not(.later)").all_inner_texts()
        np.testing.assert_allclose([*map(float, shown)], register[:filled], rtol=1e-3)
        assert page.locator(".output .later").count() == 1
        page.click(".forward")
    assert f"Class {run.inferences[0].prediction}," in page.inner_text(".output li:not(.later)")


def test_a_click_on_the_map_names_the_hidden_node_that_interfered(visit, tmp_path):
    """Two nodes that cannot hear each other send to the one between them, with no backoff."""
    names = ["<img src=x onerror=alert(1)>", "</script><b>", "c"]
    graph = nx.path_graph(names)
    nx.set_node_attributes(graph, {name: (k, 0) for k, name in enumerate(names)}, "pos")
    scenario = {
        "task": {"kind": "random", "test": 1},
        "model": {"selection": names[1:2], "stages": [{"nodes": 1, "q": 2}]},
        "training": {"epochs": 0},
        "network": {"medium": "radio", "mac": "csma"},
    }

    class Ends(aggsim.Protocol):
        async def exchange(self, round, value):
            if len(self.node.in_neighbors) == 1:
                self.node.broadcast(round, value)
            return await self.node.gather(round, 0.01)

    changes = {"network.min_exponent": 0}
    aggsim.run(scenario, changes, graph=graph, protocol=Ends, replay=tmp_path / "replay.html")
    page = visit(tmp_path / "replay.html")
    assert sorted(page.locator(".node option").all_inner_texts()) == sorted(names)
    page.click(".forward")
    box, found = page.locator(".map").bounding_box(), []
    hop = (box["width"] - 90) / 2
    # A cross lies at 70% of its way, and an end is a hop from the middle.
    for side in (-0.3, 0.3):
        page.locator(".map").click(
            position={"x": box["width"] / 2 + side * hop, "y": box["height"] / 2}
        )
        found += page.locator(".why:visible").all_inner_texts()
    pairs = [(names[0], names[2]), (names[2], names[0])]
    assert any(
        f"from {sender} to {names[1]} was lost" in text and f"The interferer was {other}." in text
        for text in found
        for sender, other in pairs
    )
    page.locator(".map").click(position={"x": box["width"] / 2 + hop, "y": box["height"] / 2})
    assert page.input_value(".node") == "c"


def test_the_protocol_guide_finds_its_planted_bug(visit, tmp_path):
    code = (EXAMPLES / "twice.py").read_text()
    (tmp_path / "buggy.py").write_text(re.sub(r"(broadcast|gather)\(round", r'\1("value"', code))
    command = ["check-protocol", f"{tmp_path}/buggy.py:Twice", "--replay", f"{tmp_path}/bug.html"]
    result = CliRunner().invoke(app, command)
    assert result.exit_code == 1 and "should return arrays of shape" in " ".join(
        result.output.split()
    )
    page = visit(tmp_path / "bug.html")
    assert not counts(page)["stale"] and "should return arrays" in page.inner_text(".trouble")
    page.click(".forward")
    assert page.inner_text(".clock").endswith("end of rounds 0 to 1") and counts(page)["stale"]
    page.select_option(".node", "2")
    assert "From 1 it took the value of round 0." in page.locator(".rounds li").nth(1).inner_text()


def test_a_stall_shows_who_waits_and_a_large_graph_its_neighborhood(visit, tmp_path):
    changes = {"graph.nodes": 500, "protocol.name": "sync", "network.loss": 0.05}
    run = aggsim.run("field", UNTRAINED | changes | {"task.warm_up": 0}, replay=tmp_path / "r.html")
    page = visit(tmp_path / "r.html")
    assert "this shows the 150 that are fewest hops from node" in page.inner_text("body")
    assert page.inner_text(".trouble") == run.inferences[0].stall
    assert page.locator(".node option").count() == 150
    page.locator(".map").press("End")
    assert 1500 < counts(page)["sent"] < run.inferences[0].messages / 2
    assert "stuck" in page.inner_text(".map-legend")
