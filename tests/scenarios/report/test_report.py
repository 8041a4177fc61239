import csv
import re
import subprocess
import sys
from base64 import b64decode
from itertools import product
from statistics import fmean
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.image import imread
from rigs import TINY
from stored_results import AXES, store_run, store_sweep, summary
from typer.testing import CliRunner

import aggsim
from aggsim.cli import app
from aggsim.scenarios.report.chart import house_style
from aggsim.scenarios.report.curves import pareto_front
from aggsim.scenarios.report.page import publish
from aggsim.scenarios.report.run_page import run_page
from aggsim.scenarios.report.summary_rows import summary_rows
from aggsim.scenarios.report.sweep_page import sweep_page
from aggsim.scenarios.report.wording import percent, plus_minus, short_names
from aggsim.scenarios.runs.results import Errors, Score
from aggsim.scenarios.sweeps.records import Store
from aggsim.scenarios.sweeps.sweep_result import Sweep

Q = "model.stages.0.q"
SLOW = dict.fromkeys(("mean", "p50", "p95", "p99", "max"), 0.008)
HOSTILE = ["<script>alert(1)</script>", "=1+1", "$x^$", "_a\x07b"]


def figures(page, *names):
    """Those named, or else all. Later ones are never drawn, which saves time."""
    found = {}
    with house_style():
        for chart in page.charts:
            found[chart.name] = chart.figure
            if names and set(names) <= set(found):
                return [found[name] for name in names]
    assert not names, f"there are only {list(found)}"
    return found


def plotted(figure, label, panel=0):
    lines = figure.axes[panel].lines
    (line,) = (line for line in lines if label in (line.get_label(), line.get_gid()))
    return line.get_xydata()


def footnote(figure):
    return figure.get_supxlabel().replace("\n", " ")


def test_the_front_keeps_only_points_that_buy_accuracy():
    points = [(3, 90), (1, 50), (1, 60), (2, 60), (2, 55), (5, 90), (4, 95), (3, 90)]
    assert pareto_front(points) == [(1, 60), (3, 90), (4, 95)]


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6))))
def test_the_front_is_what_brute_force_finds(points):
    beaten = {p for p, o in product(points, points) if o != p and o[0] <= p[0] and o[1] >= p[1]}
    assert pareto_front(points) == sorted(set(points) - beaten)


def test_names_are_short_and_distinct():
    keys = [Q, "model.stages.1.q", "network.loss", "protocol.name", "task.steps.1"]
    assert [*short_names(keys).values()] == [
        "stages.0.q",
        "stages.1.q",
        "loss",
        "protocol",
        "steps.1",
    ]
    assert short_names([Q, "model"]) == {Q: "q", "model": "model"}


def test_test_samples_seen_in_training_have_a_row_apart_from_the_score():
    row = "Test samples", "15.0% of them also occur in training"
    assert row in summary_rows(summary(0.5, overlap=30 / 200))
    assert "Test samples" not in dict(summary_rows(summary(0.5)))


def test_rounding_never_claims_all_or_none():
    assert [*map(percent, (0, 1e-4, 0.5, 0.9999, 1))] == [
        "0.0%",
        "<0.1%",
        "50.0%",
        ">99.9%",
        "100.0%",
    ]


def test_a_real_sweep_draws_what_its_csv_holds(tmp_path):
    tiny = {"graph.nodes": 30, "training.epochs": 1, "sweep.baselines": False}
    tiny |= {"task.train": 100, "task.valid": 10, "task.test": 10}
    vary = {Q: [1, 3]}
    aggsim.sweep(
        "sbm-single", vary, out=tmp_path, seeds=2, overrides=tiny, workers=1, engine="agents"
    )
    costs = {"rounds": "rounds_with_readout", "frames": "frames", "bytes": "bytes"}
    costs |= {"latency": "latency_s.mean", "by-model-stages-0-q": Q}
    costs |= {"worst-node-bytes": "worst_node_bytes"}
    made = {path.name for path in (tmp_path / "figures").iterdir()}
    names = [*(f"accuracy-{cost}" for cost in costs), "differences"]
    assert made == {f"{name}.{kind}" for name in names for kind in ("svg", "png")}
    assert imread(tmp_path / "figures" / "accuracy-rounds.png").shape[1] == 1500
    links = re.findall(r'(?:src|href)="([^"]*)"', (tmp_path / "report.html").read_text("utf-8"))
    assert len(links) == 21 and all(link.startswith(("data:", "figures/")) for link in links)

    rows = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    drawn = figures(sweep_page(tmp_path))
    for cost, column in costs.items():
        means = [
            [
                fmean(float(row[name]) for row in rows if row[Q] == q)
                for name in (column, "accuracy")
            ]
            for q in "13"
        ]
        expected = np.array(means) * [1000 if cost == "latency" else 1, 100]
        assert plotted(drawn[f"accuracy-{cost}"], "sbm-single") == pytest.approx(expected)


def test_lines_intervals_front_and_baselines_match_arithmetic(tmp_path):
    def outcome(values, baseline, seed):
        if baseline:
            return summary(0.99, readout_hops=2, frames=50)
        q, many = values[Q], values["model"] == "multinode"
        middle = {1: 0.02, 2: 0.6, 4: 0.5}[q] if not many else {1: 0.4, 2: 0.9, 4: 0.98}[q]
        frames = 1000 * (q - 1) + 10 * many
        return summary(
            middle + 0.02 * (seed - 1), rounds=q - 1, readout_hops=2 * many, frames=frames
        )

    store_sweep(tmp_path, AXES, outcome, seeds=3, baselines=["collect"])
    rounds, frames, heat = figures(
        sweep_page(tmp_path), "accuracy-rounds", "accuracy-frames", "heat-map"
    )
    assert plotted(rounds, "multinode") == pytest.approx(np.array([(2, 40), (3, 90), (5, 98)]))
    assert plotted(rounds, "collect").tolist() == [[2, 99]]
    assert plotted(rounds, "front")[:-1] == pytest.approx(
        np.array([(0, 2), (1, 60), (3, 90), (5, 98)])
    )
    # The standard deviation is 2 points, and t is 4.3027 with two degrees of freedom.
    half = 4.3027 * 2 / 3**0.5
    low, high, _ = plotted(rounds, "accuracy intervals of multinode")[:, 1].reshape(3, 3).T
    assert low == pytest.approx([40 - half, 90 - half, 98 - half], abs=1e-3)
    assert high == pytest.approx([40 + half, 90 + half, 100], abs=1e-3)
    assert plotted(rounds, "accuracy intervals of single-node")[0, 1] == 0

    axes = frames.axes[0]
    assert "log scale" in axes.get_xlabel() and 0 in axes.get_xticks()
    assert axes.bbox.contains(*axes.transData.transform(plotted(frames, "single-node")[0]))
    cells = heat.axes[0].collections[0].get_array()
    assert cells.data == pytest.approx(np.array([[2, 60, 50], [40, 90, 98]]))


def test_each_task_has_its_own_front_and_baseline(tmp_path):
    def outcome(values, baseline, seed):
        q = values.get(Q, 0)
        return summary((1 + q) / 2 / values["task.communities"], rounds=q)

    store_sweep(tmp_path, {Q: [1, 2], "task.communities": [2, 5]}, outcome, baselines=["collect"])
    (figure,) = figures(sweep_page(tmp_path), "accuracy-rounds")
    assert figure.axes[1].get_title("left") == "communities = 5"
    assert plotted(figure, "front", 1)[:-1] == pytest.approx(np.array([(1, 20), (2, 30)]))
    assert [plotted(figure, "collect", panel)[0, 1] for panel in (0, 1)] == pytest.approx([25, 10])
    assert "One seed, so there are no intervals." in footnote(figure)


def test_a_cheaper_variant_of_a_baseline_is_drawn_and_a_beaten_one_is_not(tmp_path):
    variants = {"reliable": (1.0, 3280), "deadline": (0.96, 586), "gossip": (0.9, 600)}

    def outcome(values, baseline, seed):
        accuracy, frames = variants[values["protocol.name"]]
        return summary(accuracy, frames=frames) if baseline else summary(0.97, frames=2 * frames)

    store_sweep(tmp_path, {"protocol.name": [*variants]}, outcome, baselines=["collect"])
    (figure,) = figures(sweep_page(tmp_path), "accuracy-frames")
    assert plotted(figure, "collect (deadline)").tolist() == [[586, 96]]
    assert plotted(figure, "collect (reliable)").tolist() == [[3280, 100]]
    assert "collect (gossip)" not in [line.get_label() for line in figure.axes[0].lines]


def test_lines_stand_beside_the_baselines_and_the_front_of_their_own_network(tmp_path):
    def outcome(values, baseline, seed):
        return summary(1 - values["network.loss"] - 0.1 * (not baseline), rounds=values.get(Q, 0))

    store_sweep(tmp_path, {Q: [1, 2], "network.loss": [0, 0.5]}, outcome, baselines=["collect"])
    (figure,) = figures(sweep_page(tmp_path), "accuracy-rounds")
    for panel, best in enumerate([100, 50]):
        assert plotted(figure, "collect", panel)[:, 1].tolist() == [best]
        assert plotted(figure, "front", panel)[0, 1] == pytest.approx(best - 10)


def test_equal_seeds_have_no_interval_and_notes_reach_the_page(tmp_path):
    def outcome(values, baseline, seed):
        return summary(0.75, notes=["A deadline is short."] * (values[Q] == 4))

    store_sweep(tmp_path, {Q: [1, 4]}, outcome, seeds=2)
    page = sweep_page(tmp_path)
    assert page.below[1].rows == [(f"{Q}=4", "A deadline is short.")]
    assert "none: equal seeds" in page.below[0].rows[0]
    assert "Equal seeds give no interval" in footnote(page.charts[0].figure)
    assert [plus_minus(0.5, s) for s in (None, 0, 1e-5, 0.02)] == [
        "50.0%",
        "50.0% (all equal)",
        "50.0% ± <0.1",
        "50.0% ± 2.0",
    ]


def test_a_crowd_is_split_and_no_line_is_lost(tmp_path):
    names = [f"p{n}" for n in range(10)]
    axes = {"protocol": names, Q: [1, 2]}
    store_sweep(tmp_path, axes, lambda values, *_: summary(0.5, rounds=values[Q]))
    (figure,) = figures(sweep_page(tmp_path), "accuracy-rounds")
    lines = [[line for line in axes.lines if line.get_label() in names] for axes in figure.axes]
    assert [[line.get_label() for line in some] for some in lines] == [names[:8], names[8:]]
    assert len({line.get_color() for some in lines for line in some}) == 10


def test_unanswered_failed_and_missing_trials_show(tmp_path):
    def outcome(values, baseline, seed):
        if baseline:
            return 0.75 if baseline == "coarsening" else summary(0.9)
        return {
            "10ms": [summary(0, answered=0)] * 2,
            "1ms": [summary(0.8)] * 2,
            "2ms": ["it <b>broke</b>", None],
            "5ms": [summary(0.4, answered=0.5, latency_s=SLOW), summary(0, answered=0)],
        }[values["network.jitter"]][seed]

    axes = {"network.jitter": ["10ms", "1ms", "2ms", "5ms"]}
    store_sweep(tmp_path, axes, outcome, seeds=2, baselines=["collect", "coarsening"])
    page = sweep_page(tmp_path)
    assert "23 of 24 trials" in page.notices[0] and "1 trial failed" in page.notices[1]
    assert page.below[2].rows == [["network.jitter=2ms", "0", "it <b>broke</b>"]]
    by_key, latency = figures(page, "accuracy-by-network-jitter", "accuracy-latency")
    assert by_key.axes[0].get_xlabel() == "network.jitter (ms)"
    expected = [(1, 80), (np.nan, np.nan), (5, 20), (10, 0)]
    np.testing.assert_allclose(plotted(by_key, "study"), expected)
    np.testing.assert_allclose(plotted(by_key, "collect"), [(1, 90), (2, 90), (5, 90), (10, 90)])
    assert plotted(by_key, "coarsening")[:, 1].tolist() == [75] * 4
    assert "The fewest answers are those of study: 25.0%." in footnote(latency)
    assert "1 point with no result" in footnote(latency)
    assert "1 point with no answer" in footnote(latency)


def test_a_radio_with_no_answer_and_no_varied_key(tmp_path):
    energy = {"total": 0.25, "transmit": 0.05, "receive": 0.1, "idle": 0.1, "worst_node": 0.1}

    def outcome(values, baseline, seed):
        return summary(
            0, answered=0, airtime_s=2, energy_j=energy | ({"total": 0.5} if baseline else {})
        )

    store_sweep(tmp_path, {}, outcome, baselines=["collect"])
    drawn = figures(sweep_page(tmp_path))
    assert [*drawn] == ["accuracy", "accuracy-energy"]  # no other cost varies
    assert plotted(drawn["accuracy-energy"], "study").tolist() == [[250, 0]]
    assert drawn["accuracy-energy"].axes[0].get_xlabel().endswith("(mJ)")


def test_a_sweep_with_no_result_is_reported_without_torch(tmp_path):
    store_sweep(tmp_path, AXES, lambda *_: None)
    code = "import aggsim, sys; aggsim.report(sys.argv[1]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
    assert "No point has a result" in (tmp_path / "report.html").read_text("utf-8")


def test_a_run_draws_its_stored_figures(tmp_path):
    store_run(tmp_path, ["a", "b", "c", "d"])
    drawn = figures(run_page(tmp_path))
    assert [*drawn] == ["node-load", "deadlines", "register", "drops", "confusion"]
    correct = plotted(drawn["deadlines"], "answered correctly")
    assert correct[:-1].tolist() == [[0, 0], [2, 25], [8, 50]]
    assert plotted(drawn["deadlines"], "answered")[-1, 1] == 75
    dots = drawn["node-load"].axes[0].collections[1]
    places = dict(zip(dots.get_array(), dots.get_offsets().tolist(), strict=True))
    assert places == {40: [0, 0], 10: [1, 0], 30: [0, 1], 20: [1, 1]}
    assert plotted(drawn["node-load"], "sink").tolist() == [[0, 1]]
    assert drawn["register"].axes[1].lines[-1].get_xydata().tolist() == [[0, 1], [1, -2], [3, 0.5]]
    assert [text.get_text() for text in drawn["drops"].axes[0].texts] == ["3 (30.0%)", "1 (10.0%)"]


def test_a_graph_too_large_to_draw_still_shows_its_load(tmp_path):
    store_run(tmp_path, ["a", "b", "c", "d"], positions=None, edges=None)
    (figure,) = figures(run_page(tmp_path), "node-load")
    assert figure.axes[0].lines[0].get_ydata().tolist() == [40, 30, 20, 10]
    assert plotted(figure, "sink").tolist() == [[2, 30]]


@pytest.mark.parametrize("kind", ["run", "sweep"])
def test_users_text_stays_text(tmp_path, kind):
    if kind == "run":
        store_run(tmp_path, HOSTILE, positions=None)
    else:
        store_sweep(
            tmp_path, {"model": HOSTILE}, lambda *_: summary(0, answered=0), name=HOSTILE[0]
        )
    result = CliRunner().invoke(app, ["report", str(tmp_path)])
    assert result.output == f"Report in {tmp_path / 'report.html'}\n"
    html = (tmp_path / "report.html").read_text("utf-8")
    assert "<script" not in html and "&lt;script&gt;alert(1)&lt;/script&gt;" in html
    inlined = [b64decode(data) for data in re.findall(r'base64,([^"]*)', html)]
    saved = [path.read_bytes() for path in tmp_path.glob("figures/*.svg")]
    for svgs in (inlined, saved):
        elements = [element for svg in svgs for element in ElementTree.fromstring(svg).iter()]
        assert not any(element.tag.endswith("script") for element in elements)
        words = " ".join(e.text or "" for e in elements if e.tag.endswith("text"))
        assert all(text in words for text in ("<script>", "=1+1", "$x^$", "_a b"))


def test_only_its_own_files_are_replaced_or_removed(tmp_path):
    content = b"at least twelve bytes"
    publish(
        tmp_path, {f"figures/{n}": content for n in ("a.svg", "a.png", "b.svg", "b.png", "c.svg")}
    )
    folder = tmp_path / "figures"
    (folder / "mine.png").write_bytes(b"mine")
    (folder / "copy.svg").write_bytes((folder / "b.svg").read_bytes())
    edited = (folder / "c.svg").read_bytes().replace(b"twelve", b"eleven")
    (folder / "c.svg").write_bytes(edited)
    publish(tmp_path, {"figures/a.svg": b"new"})
    assert {path.name for path in folder.iterdir()} == {"a.svg", "c.svg", "copy.svg", "mine.png"}

    with pytest.raises(aggsim.InputError, match=r"c\.svg: .* edited"):
        publish(tmp_path, {"figures/a.svg": b"newer", "figures/c.svg": content})
    assert (folder / "c.svg").read_bytes() == edited
    assert (folder / "a.svg").read_bytes().startswith(b"new<!--")


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("summary.json", None, "neither a sweep"),
        ("details.json", None, "details.json: there is no such file"),
        ("details.json", "{", "details.json: damaged"),
        ("versions.json", "[]", "versions.json: damaged"),
        ("inferences.csv", "a,b\n1,2\n", "needs the columns"),
        ("inferences.csv", "correct,latency_s\ntrue,1\n", "does not agree"),
        ("sweep.json", '{"format": 99}', "upgrade aggsim"),
    ],
)
def test_a_damaged_folder_is_refused(tmp_path, name, content, complaint):
    store_run(tmp_path, ["a", "b", "c", "d"])
    (tmp_path / name).unlink(missing_ok=True)
    if content:
        (tmp_path / name).write_text(content)
    with pytest.raises(aggsim.InputError, match=complaint):
        aggsim.report(tmp_path)
    assert not (tmp_path / "report.html").exists()


def test_what_is_no_folder_is_refused(tmp_path):
    with pytest.raises(aggsim.InputError, match="no such folder"):
        aggsim.report(tmp_path / "absent")
    (tmp_path / "file").touch()
    with pytest.raises(aggsim.InputError, match="not a folder"):
        aggsim.report(tmp_path / "file")


def test_a_seed_in_which_a_tally_is_zero_counts_in_a_difference(tmp_path):
    def outcome(values, baseline, seed):
        dropped = values["network.loss"] * seed
        return summary(0.5, dropped={"loss": dropped} if dropped else {})

    store_sweep(tmp_path, {"network.loss": [0, 1]}, outcome, seeds=3)
    sweep = Sweep.read(store := Store(tmp_path), store.manifest())
    found = sweep.difference(sweep.points[1], sweep.points[0], "dropped.loss")
    assert (found.n, found.mean) == (3, 1)
    with pytest.raises(aggsim.InputError, match=r"dropped\.los'"):
        sweep.difference(*sweep.points, "dropped.los")


def test_every_figure_of_a_partial_sweep_says_how_many_seeds_it_shows(tmp_path):
    def outcome(values, baseline, seed):
        q = values["model.stages.0.q"]
        return None if seed and q == 4 else summary(0.1 * (5 - q + seed), lifetime_days=9)

    store_sweep(tmp_path, AXES, outcome, seeds=2)
    aggsim.report(tmp_path)
    texts = {path.stem: path.read_text() for path in tmp_path.glob("figures/*.svg")}
    assert {"differences", "heat-map"} <= texts.keys()
    assert all("Means of 1 to 2 seeds" in text for text in texts.values())


def test_a_sweep_plots_where_each_points_current_goes(tmp_path):
    def outcome(values, baseline, seed):
        causes = {"data": 10 + 2 * seed, "upkeep": 100 * bool(baseline), "sleep": 20}
        causes |= {"self_discharge": 6}
        return summary(0.5, current_ua={"mean": causes, "worst": causes | {"data": 50}})

    store_sweep(tmp_path, {}, outcome, seeds=2, baselines=["collect"])
    (figure,) = figures(sweep_page(tmp_path), "current")
    mean, worst = ([bar.get_width() for bar in axes.patches] for axes in figure.axes)
    assert (mean, worst[:2]) == ([11, 11, 0, 100, 20, 20, 6, 6], [50, 50])
    assert "Where the current goes" in aggsim.report(tmp_path).read_text()


def three_protocols(folder, **more):
    """a and b differ by 2, 3 and 4 points, and a and c by -1, 1 and 3. Two baselines are equal."""
    gaps = {"a": [0, 0, 0], "b": [2, 3, 4], "c": [-1, 1, 3]}

    def outcome(values, baseline, seed):
        if baseline:
            return summary(0.6 + 0.2 * (seed - 1) if baseline == "no exchange" else 0.95)
        name = values["protocol"]
        cost = {"a": 1000, "b": 100, "c": 400}[name]
        return summary(0.9 + 0.01 * (seed - gaps[name][seed]), payload_bytes=cost, frames=cost)

    baselines = ["no exchange", "collect", "merged collect"]
    store_sweep(folder, {"protocol": [*gaps]} | more, outcome, seeds=3, baselines=baselines)
    return sweep_page(folder)


def test_a_sweep_opens_with_what_won_by_how_much_and_how_surely(tmp_path):
    # With two degrees of freedom t is 4.30, so a deviation of 1 gives 2.5, and one of 2 gives 5.
    assert three_protocols(tmp_path).answer == [
        "The best on the validation samples is “a”, whose test accuracy is 91.0% ± 2.5. "
        "The next, “c”, is worse by 1 point, which may be chance (95% interval -4 to 6). "
        "The cheapest that is not surely worse is “c”: 90.0% ± 2.5 for 40% of its bytes. "
        "The best baseline, “collect = merged collect”, is surely better, by 4 points (95% "
        "interval 1.5 to 6.5). It has 10% of the bytes and 100% of the latency. "
        "The baseline “no exchange” is worse by 31 points, which may be chance "
        "(95% interval -16 to 78)."
    ]


def test_a_far_baseline_is_marked_at_the_edge_and_equal_ones_appear_once(tmp_path):
    page = three_protocols(tmp_path)
    assert [c.name for c in page.charts if not c.is_folded] == [
        "accuracy-by-protocol",
        "accuracy-bytes",
        "differences",
    ]
    (figure,) = figures(page, "accuracy-bytes")
    assert figure.axes[0].get_ylim()[0] > 80
    assert len(plotted(figure, "beyond")) == 1 and "no exchange at accuracy 60.0%" in footnote(
        figure
    )
    legend = [text.get_text() for text in figure.legends[0].texts]
    assert legend == ["a", "b", "c", "no exchange", "collect = merged collect", "Pareto front"]


def test_a_color_and_a_marker_mean_one_thing_and_at_most_six_figures_lead(tmp_path):
    page = three_protocols(tmp_path, **{Q: [1, 2, 3], "network.loss": [0, 0.1, 0.2]})
    assert 0 < sum(not chart.is_folded for chart in page.charts) <= 6 < len(page.charts)
    looks = {
        (line.get_label()[0], line.get_color(), line.get_marker())
        for figure in figures(page).values()
        for axes in figure.axes
        for line in axes.lines
        if re.match(r"[abc](,|$)", line.get_label())
    }
    assert [len({*column}) for column in zip(*looks, strict=True)] == [3, 3, 3] and len(looks) == 3
    assert page.answer[0].startswith(
        "There are 3 settings of loss. The best point is “a, q = 1” in 3."
    )


def test_a_forecast_shows_persistence_and_a_sweep_displays_itself(tmp_path):
    def outcome(values, baseline, seed):
        rmse = 5 - 0.2 * values[Q]
        score = {"name": "rmse", "value": rmse, "ci95": None, "higher_is_better": False}
        errors = {"rmse": rmse, "mae": 1, "persistence_rmse": 4.7}
        return summary(0.5).model_copy(update={"score": Score(**score), "errors": Errors(**errors)})

    store_sweep(tmp_path, {Q: [1, 2, 3]}, outcome, name="<b>")
    sweep = Sweep.read(store := Store(tmp_path), store.manifest())
    assert plotted(sweep.plot(), "level of persistence")[0, 1] == 4.7
    html = sweep._repr_html_()
    assert "“persistence” is worse by 0.3," in html and "&lt;b&gt;" in html and "<img" in html
    with pytest.raises(
        aggsim.InputError, match="no figure 'x'; there are rmse-by-model-stages-0-q"
    ):
        sweep.plot("x")


def test_a_run_that_was_not_saved_displays_itself_and_gives_its_figures():
    run = aggsim.run(overrides=TINY | {"network.loss": 0.2})
    assert f"{run.summary.accuracy:.1%}" in run._repr_html_()
    figure = run.plot("deadlines")
    assert plotted(figure, "answered correctly")[-1, 1] == pytest.approx(100 * run.summary.accuracy)
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_a_folder_with_no_replay_says_so_and_a_damaged_one_is_refused(tmp_path):
    store_run(tmp_path, ["a", "b", "c", "d"])
    assert "This folder has no replay" in aggsim.report(tmp_path).read_text()
    (tmp_path / "replay.json.gz").write_bytes(b"\x1f\x8b\x08")
    with pytest.raises(aggsim.InputError, match=r"replay\.json\.gz: .* damaged"):
        aggsim.report(tmp_path)


def test_a_point_does_not_win_by_lacking_seeds_or_by_being_listed_first(tmp_path):
    def outcome(values, baseline, seed):
        if values["protocol"] == "lucky":
            return "it broke" if seed else summary(0.9)
        return summary(0.95 - 0.1 * seed, payload_bytes=len(values["protocol"]))

    store_sweep(tmp_path, {"protocol": ["lucky", "wasteful", "lean"]}, outcome, seeds=3)
    (answer,) = sweep_page(tmp_path).answer
    assert "samples is “lean”" in answer and "“lucky” (with 1 of 3 seeds)" in answer
