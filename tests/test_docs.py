"""The snippets, links and examples of the manual."""

import re
import tomllib
from pathlib import Path

import pytest

import aggsim
from aggsim.scenarios.config.loading import load
from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.sweeps.axes import read_axes

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def snippets(language):
    return [
        pytest.param(code, id=page.name)
        for page in PAGES
        for code in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
    ]


@pytest.mark.parametrize("code", snippets("python"))
def test_a_python_snippet_runs(code, monkeypatch):
    monkeypatch.chdir(ROOT)
    exec(code, {"__name__": "__main__"})


@pytest.mark.parametrize("text", snippets("toml"))
def test_a_toml_snippet_is_a_valid_scenario(text):
    draft = load(tomllib.loads(text))
    for key, axis in read_axes(draft.sweep.get("vary", {}), ROOT, {}).items():
        for value in axis.values():
            Scenario.of(draft.changed({key: value}).table)
    assert Scenario.of(draft.table).format == 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)(?:#([^)]+))?\)", page.read_text()):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    assert all(f"docs/{page.name}" in PAGES[0].read_text() for page in PAGES[1:])


def test_the_tutorial_shows_the_example_and_its_planted_mistake_is_caught(tmp_path):
    code = (ROOT / "examples" / "twice.py").read_text().partition("\n\n")[2]
    assert code in (ROOT / "docs" / "writing-a-protocol.md").read_text()
    (tmp_path / "wrong.py").write_text(re.sub(r"(broadcast|gather)\(round", r'\1("value"', code))
    assert not aggsim.check_protocol(f"{tmp_path}/wrong.py:Twice")


def test_the_tutorials_comparison(tmp_path):
    small = {"task.test": 5, "training.epochs": 1}
    scenario = ROOT / "examples" / "compare_twice.toml"
    result = aggsim.sweep(
        scenario, {"network.loss": [0.1]}, out=tmp_path, seeds=1, overrides=small, workers=1
    )
    sync, deadline, twice = (point.figures for point in result.points)
    assert (sync["answered"].mean, twice["answered"].mean) == (0, 1)
    assert twice["counters.missed"].mean == twice["filled"].mean
    assert twice["filled"].mean / deadline["filled"].mean == pytest.approx(0.1, abs=0.04)
    assert "twice" in (tmp_path / "report.html").read_text()


def test_every_public_name_resolves():
    assert all(getattr(aggsim, name) is not None for name in aggsim.__all__)
