"""The snippets, links and examples of the manual."""

import re
import runpy
import shlex
import sys
import tomllib
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

import aggsim
from aggsim.agents.fabric import Fabric
from aggsim.agents.messages import Messages
from aggsim.cli import main
from aggsim.scenarios.config.loading import load
from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.sweeps.axes import read_axes
from aggsim.simulator.node import Node

ROOT = Path(__file__).parents[1]
GUIDES = ROOT / "docs" / "guides"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def snippets(language):
    return [pytest.param(code, id=page.name) for page in PAGES for code in blocks(page, language)]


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
    assert Scenario.of(draft.table).format == 2


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_and_pictures_lead_somewhere(page):
    for link in re.findall(r'(?:\]\(|src=")(?!http)([^)"]+)', page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            prose = re.sub(r"```.*?```", "", target.read_text(), flags=re.DOTALL)
            headings = re.findall(r"^#+ (.*)", prose.lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], link


def test_the_pages_that_the_source_names_exist():
    for folder in ("aggsim", "agents", "examples", "protocols", "scenarios", "simulator"):
        for file in (*(ROOT / folder).rglob("*.py"), *(ROOT / folder).rglob("*.toml")):
            for page in re.findall(r"docs/[\w/-]+\.md", file.read_text()):
                assert (ROOT / page).exists(), file


def test_the_readme_lists_every_page():
    assert all(page.relative_to(ROOT).as_posix() in PAGES[0].read_text() for page in PAGES[1:])


@pytest.mark.parametrize(
    ("guide", "table"), [("classify.md", "readings.csv"), ("forecast.md", "temperatures.csv")]
)
def test_a_guides_runs_work_on_files_like_those_it_shows(guide, table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("links.csv").write_text(blocks(GUIDES / "classify.md", "csv")[0])
    header, *rows = blocks(GUIDES / guide, "csv")[-1].splitlines()
    times = [datetime(2024, 3, 1) + n * timedelta(minutes=5) for n in range(60)]
    lines = [f"{time},{rows[n % 2].partition(',')[2]}" for n, time in enumerate(times)]
    Path(table).write_text("\n".join([header, *lines]))
    (scenario,) = blocks(GUIDES / guide, "toml")
    Path(scenario.split()[1]).write_text(scenario)  # its first line names it
    runs = re.findall(r"^aggsim run .*", "".join(blocks(GUIDES / guide, "sh")), re.MULTILINE)
    assert runs
    for command in runs:
        monkeypatch.setattr(sys, "argv", shlex.split(command))
        with pytest.raises(SystemExit) as exited:
            main()
        assert exited.value.code == 0, command


@pytest.mark.parametrize(
    ("guide", "example"), [("control.md", "meeting.py"), ("write-a-protocol.md", "twice.py")]
)
def test_a_guide_shows_its_example(guide, example):
    code = (ROOT / "examples" / example).read_text().partition("\n\n")[2]
    assert code in blocks(GUIDES / guide, "python")


def test_the_protocol_guides_example_passes_and_its_planted_mistake_is_caught(tmp_path):
    example = ROOT / "examples" / "twice.py"
    assert aggsim.check_protocol(f"{example}:Twice", copies=3)
    wrong = re.sub(r"(broadcast|gather)\(round", r'\1("value"', example.read_text())
    (tmp_path / "wrong.py").write_text(wrong)
    assert not aggsim.check_protocol(f"{tmp_path}/wrong.py:Twice")


def test_the_protocol_guides_comparison(tmp_path):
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


@pytest.mark.parametrize(
    "kind", [Fabric, Messages, Node, aggsim.Protocol, aggsim.FillRule, aggsim.Codec, aggsim.Run]
)
def test_the_manual_names_every_member_that_a_users_code_can_see(kind):
    code = " ".join(text for page in PAGES for text in re.findall("`(.+?)`", page.read_text()))
    members = {*dir(kind), *getattr(kind, "__annotations__", ())}
    assert {name for name in members if name[0] != "_"} <= {*re.findall(r"\w+", code)}


def test_every_public_name_resolves():
    assert all(getattr(aggsim, name) is not None for name in aggsim.__all__)


@pytest.mark.parametrize("name", ["coverage", "coverage_lossy", "over_the_air"])
def test_a_studys_scenario_runs(name):
    small = {"task.train": 2, "task.valid": 1, "task.test": 1, "training.epochs": 1}
    assert aggsim.run(ROOT / "examples" / f"{name}.toml", small).summary.answered == 1


def test_the_power_studys_objective_is_the_sum_rate_of_its_baselines():
    power = runpy.run_path(str(ROOT / "examples" / "power.py"))
    gains = power["channel_gains"](12, seed=0)
    scenario, given = power["study"](gains)
    run = aggsim.run(scenario, {"task.valid": 2, "task.test": 3, "training.epochs": 1}, **given)
    chosen = 1 / (1 + np.exp(-run.outputs[..., 0]))
    assert run.summary.score.value == pytest.approx(power["sum_rate"](gains[-3:], chosen))
