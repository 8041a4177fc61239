"""Closed loops, as users run them."""

import csv
import json
import shutil
import tomllib
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from PIL import Image
from rigs import pick, rngs
from scipy.stats import quantile_test
from swarms import SMALL, experiment_of

import aggsim
from aggsim.agents.training.imitation import _flight
from aggsim.agents.training.training import Trainer
from aggsim.scenarios.intervals import median_interval
from aggsim.scenarios.report.summary_rows import summary_rows
from aggsim.scenarios.runs.measuring import measure
from aggsim.scenarios.runs.trained import Trained
from aggsim.scenarios.tasks import flocking
from aggsim.scenarios.tasks.flocking import Flocking

EXAMPLES = Path(__file__).parents[3] / "examples"


def fly(changes=None, **arguments):
    return aggsim.run("flocking", SMALL | (changes or {}), **arguments)


class Still(aggsim.Environment):
    """Nodes a meter apart on a line. A reading is the tick, and a tick costs node 0's action."""

    offset: float = 1.0

    def reset(self, rng):
        self.tick = 0

    def positions(self):
        return np.column_stack([np.arange(self.nodes), np.zeros(self.nodes)])

    def sense(self):
        return np.full((self.nodes, 1), self.tick + self.offset)

    def targets(self):
        return np.ones((self.nodes, 1))

    def act(self, actions):
        self.tick += 1
        return abs(actions[0, 0])

    def pair(self, own, theirs):
        assert not hasattr(self, "tick")
        return theirs

    def local(self, features, gain):
        return gain * features


def costs_of(changes):
    """Of each tick: what node 0 did, which is the reading that it heard from node 1."""
    local = {"task.controller": "local", "task.gain": 1.0, "task.ticks": 5, "task.test": 1}
    return [tick.score for tick in fly(local | changes, environment=Still).inferences]


def test_outputs_act_on_the_world():
    assert costs_of({}) == [1, 2, 3, 4, 5]
    assert costs_of({"task.offset": 3.0}) == [3, 4, 5, 6, 7]


def test_a_method_that_edits_its_arguments_changes_nothing_else():
    class Careless(Still):
        def pair(self, own, theirs):
            features, theirs[:], own[:] = theirs.copy(), 0, 0
            return features

        def alone(self, own):
            return own

        def local(self, features, gain):
            return features[:, :1] + features[:, 1:]

    changes = {"task.controller": "local", "task.gain": 1.0, "task.ticks": 3, "task.test": 1}
    assert [tick.score for tick in fly(changes, environment=Careless).inferences] == [2, 4, 6]


def test_a_node_with_no_output_keeps_its_last_action():
    down = [{"node": 0, "at": "21ms", "restart": "35ms"}]
    assert costs_of({"network.faults.crashes": down}) == [1, 2, 2, 2, 5]
    slow = {"network.compute": "1ms", "network.faults.slow": [{"node": 0, "factor": 5}]}
    assert costs_of(slow) == [0] * 5


def test_a_late_message_is_used_a_tick_later():
    assert costs_of({"network.latency": "10ms"}) == [0] * 5
    assert costs_of({"network.latency": "15ms", "protocol.use_late": True}) == [0, 1, 2, 3, 4]


@settings(max_examples=10)
@given(rngs)
def test_on_a_perfect_network_the_agents_equal_the_central_form(rng):
    changes = {
        "model.q": pick(rng, 1, 2, 4),
        "model.history": pick(rng, 0, 2),
        "seed": int(rng.integers(99)),
    }
    radio = {"network.medium": "radio", "network.mac": "tdma", "network.bandwidth": "100Mbps"}
    summary = fly(changes | pick(rng, {}, {"network.jitter": "5ms"}, radio)).summary
    assert summary.max_logit_error < 1e-9
    assert summary.score.value == pytest.approx(summary.central_score.value, rel=1e-9)
    assert summary.messages == pytest.approx(summary.graph.links, abs=0.5)


def test_a_message_has_the_reading_and_most_of_the_register():
    summaries = [fly({"model.q": q, "protocol.codec": "float32"}).summary for q in (1, 3)]
    # The array's length, the tag, and 2 or 3 bytes for the extension's type and size.
    assert [s.payload_bytes / s.messages for s in summaries] == pytest.approx(
        [4 + 4 * 4, 5 + 4 * 16]
    )


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_the_network_is_the_same_in_numpy_and_in_torch(activation):
    experiment = experiment_of(SMALL | {"model.activation": activation, "model.history": 1})
    model = Trained.fresh(experiment).model
    past = np.random.default_rng(0).normal(size=(1, 7, 2, 3, 6))
    expected = model.estimate(torch.from_numpy(past))
    np.testing.assert_allclose(model._steering()(past), expected, atol=1e-12)


@pytest.mark.parametrize("codec", ["float64", "int12"])
@pytest.mark.parametrize("use_late", [False, True])
def test_training_rehearses_what_the_agents_meet(use_late, codec):
    network = {"network.loss": 0.2, "network.jitter": "25ms", "protocol.use_late": use_late}
    experiment = experiment_of(
        SMALL
        | network
        | {
            "training.through_network": [0.2, 0.2],
            "protocol.codec": codec,
            "task.environment": Flocking,
        }
    )
    model, episodes = Trained.fresh(experiment).model, experiment.problem.task.loop.test
    trainer = Trainer(model, experiment.deployment, experiment.scenario.training, 0)
    rehearsal, rehearsed = trainer.rehearsal, episodes.start(0)
    rehearsal._losses = replace(rehearsal._losses, seed=experiment.scenario.seed)
    for outputs, _ in _flight(trainer, rehearsed, 0):
        rehearsed.act(outputs)
    flight = measure(experiment, model, episodes, "agents").flights[0]
    assert rehearsed.costs == pytest.approx(flight.costs, rel=1e-9)
    assert flight.costs != pytest.approx(flight.central_costs, rel=1e-4)


@settings(max_examples=60)
@given(rngs)
def test_any_network_balances_and_repeats(rng):
    radio = {"medium": "radio", "bandwidth": pick(rng, "250kbps", "5Mbps")}
    network = pick(
        rng,
        {},
        {"bandwidth": "50kbps"},
        radio,
        radio | {"path_loss": {"unit_m": 60.0, "shadowing_db": 3.0}},
        {"medium": "radio", "mac": "tdma", "bandwidth": "50Mbps", "turnaround": "10us"},
    ) | {
        "loss": 0.2,
        "jitter": pick(rng, 0, 0.02),
        "duplicate": pick(rng, 0, 0.2),
        "burst": pick(rng, None, 3.0),
    }
    faults = {
        "crash_probability": 0.1,
        "cut_probability": 0.1,
        "window": "10ms",
        "downtime": "15ms",
    }
    protocol = pick(
        rng,
        {"name": "deadline"},
        {"name": "reliable", "retries": 1},
        {"name": f"{EXAMPLES}/twice.py:Twice"},
    )
    protocol |= {
        "timeout": "4ms",
        "spread": pick(rng, 0, "3ms"),
        "use_late": pick(rng, True, False),
        "sleep": pick(rng, "medium" in network, False),
    }
    if radio.items() <= network.items() and protocol["name"] != "deadline":
        network["acks"] = pick(rng, True, False)
    changes = {"network": network | pick(rng, {}, {"faults": faults}), "protocol": protocol}
    changes |= {"task.speed": 20.0, "task.ticks": 6, "task.test": 1, "seed": int(rng.integers(99))}
    one, again = fly(changes), fly(changes)
    assert one == again
    for tick in one.inferences:
        assert tick.messages == tick.delivered + tick.dropped + tick.in_flight


def test_a_trained_controller_flocks_and_flies_a_larger_swarm(tmp_path):
    changes = {"graph.nodes": 20, "task.ticks": 40, "task.train_ticks": 40, "task.train": 8}
    untrained = fly(changes).summary.score.value
    trained = fly(changes | {"training.epochs": 8}, out=tmp_path).summary
    assert trained.score.value < untrained / 3
    again = aggsim.run(tmp_path / "scenario.toml", model=tmp_path).summary
    assert again == trained
    larger = {"graph.nodes": 250, "task.test": 1}
    with pytest.raises(aggsim.InputError, match=r"expert cannot fly or teach here.*--model"):
        aggsim.run(tmp_path / "scenario.toml", larger)
    assert (
        aggsim.run(tmp_path / "scenario.toml", larger, model=tmp_path).summary.score.value
        < untrained / 3
    )
    with pytest.raises(aggsim.InputError, match="the learned controller of Flocking"):
        aggsim.run(tmp_path / "scenario.toml", {"task.controller": "local"}, model=tmp_path)


def test_the_score_is_the_median_of_the_episodes():
    run = fly({"task.test": 7, "task.controller": "expert"})
    summary, by_tick = run.summary, np.reshape([tick.score for tick in run.inferences], (7, -1))
    assert summary.episodes.costs == pytest.approx(by_tick.sum(axis=1))
    assert (summary.score.name, summary.score.value) == ("cost", median(summary.episodes.costs))
    assert (summary.engine, summary.messages, summary.rounds, summary.accuracy) == (
        "central",
        0,
        0,
        None,
    )
    assert "central" in summary.notes[0]


@pytest.mark.parametrize("count", [5, 6, 9, 20, 101])
def test_the_interval_of_a_median_is_scipys(count):
    values = np.random.default_rng(count).normal(size=count)
    expected = quantile_test(values).confidence_interval()
    assert median_interval([*values]) == (None if np.isnan(expected.low) else tuple(expected))


def test_the_local_controllers_gain_is_tuned_on_validation_episodes():
    """A tick costs |gain - 7| times a reading, so 6.8 is the best of the gains that are tried."""

    class Seven(Still):
        def local(self, features, gain):
            return (gain - 7) * features

    assert fly({"task.controller": "local"}, environment=Seven).summary.episodes.gain == 6.8


@pytest.mark.parametrize("nodes", [3, 30, 400])
def test_a_start_keeps_its_distances(nodes):
    task = experiment_of(SMALL | {"graph.nodes": nodes, "task.controller": "local"}).problem.task
    places = task.loop.test.start(0).positions
    apart = np.sort(np.linalg.norm(places[:, None] - places, axis=2), axis=1)
    assert apart[:, 1].min() >= 0.1 and apart[:, 2].max() < 1
    assert np.linalg.norm(places, axis=1).max() <= nodes**0.25
    assert not np.array_equal(places, task.loop.valid.start(0).positions)


def test_the_report_plays_the_median_episode_with_its_losses(tmp_path):
    changes = {"task.test": 3, "network.loss": 0.3}
    run = fly(changes, out=tmp_path / "run", trace=tmp_path / "trace.json")
    film = json.loads((run.folder / "details.json").read_text())["film"]
    assert run.summary.episodes.costs[film["episode"]] == run.summary.score.value
    ticks = run.inferences[12 * film["episode"] :][:12]
    assert [len(still["missed"]) for still in film["stills"]] == [tick.dropped for tick in ticks]
    aggsim.report(run.folder)
    page = aggsim.report(run.folder).read_text()
    assert "data:image/gif" in page and "Velocity spread over time" in page
    assert Image.open(run.folder / "figures" / "episode.gif").n_frames == 12
    assert '"round 2"' in (tmp_path / "trace.json").read_text()


def test_a_sweep_has_the_expert_and_the_local_controller_as_baselines(tmp_path):
    result = aggsim.sweep(
        "flocking", {"network.loss": [0.0, 0.5]}, overrides=SMALL, out=tmp_path, workers=1
    )
    names = ["expert", "local controller", "no exchange"]
    assert [point.baseline for point in result.baselines] == [n for n in names for _ in range(2)]
    assert result.baselines[-1].figures["bytes"].mean == 0
    assert result.points[1].trials[0].test == fly({"network.loss": 0.5}).summary
    expert = next(csv.DictReader((tmp_path / "baselines.csv").open()))
    assert (expert["engine"], expert["bytes"]) == ("central", "")
    assert result.cheapest(target=1e9, by="bytes", baselines=True).baseline == "no exchange"
    assert "expert (central)" in (tmp_path / "figures" / "cost-by-network-loss.svg").read_text()


def test_the_meeting_example_starts_sparse_and_ends_when_the_expert_has_linked_all():
    expert = {"task.controller": "expert", "task.test": 20}
    start = aggsim.run(EXAMPLES / "meeting.toml", expert | {"task.ticks": 1}).summary.graph
    assert start.links / start.nodes == pytest.approx(10, abs=1)
    scenario = tomllib.loads((EXAMPLES / "meeting.toml").read_text())
    # From a corner to within half the range of the center, at 1 m/s, in ticks of 50 ms.
    way = scenario["task"]["side"] / 2**0.5 - scenario["graph"]["radius"] / 2
    assert scenario["task"]["ticks"] == pytest.approx(way / 0.05, abs=1)


def test_a_sweep_notices_an_edited_environment(tmp_path):
    for name in ("meeting.py", "meeting.toml"):
        shutil.copy(EXAMPLES / name, tmp_path)
    arguments = {
        "out": tmp_path / "sweep",
        "workers": 1,
        "overrides": SMALL | {"sweep.baselines": False},
    }
    narrow, wide = aggsim.sweep(
        tmp_path / "meeting.toml", {"task.side": [1.0, 2.0]}, **arguments
    ).points
    assert narrow.figures["score"].mean < wide.figures["score"].mean
    source = tmp_path / "meeting.py"
    source.write_text(source.read_text().replace("3 * (", "4 * ("))
    with pytest.raises(aggsim.InputError, match=r"task\.environment names has been edited"):
        aggsim.sweep(tmp_path / "meeting.toml", {"task.side": [1.0, 2.0]}, **arguments)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"protocol.prune": True}, "protocol.prune: not where nodes move"),
        ({"role": "collect"}, "role: not where.*fixed routes"),
        ({"model.shift": "scaled-adjacency"}, "model.shift: not where.*spectrum"),
        ({"protocol.name": "sync"}, "Sync waits for every neighbor"),
        ({"protocol.name": "triggered"}, "protocol.name: .*a neighbor that has left"),
        ({"protocol.fill": "zero"}, "protocol.fill: .*a neighbor that has left"),
        ({"network.medium": "radio", "network.mac": "tsch"}, "fixed neighbors"),
        ({"network.medium": "radio", "network.mac": "tdma"}, "one cycle of TDMA slots, 44.48 ms"),
        ({"protocol.timeout": "11ms"}, "task.period: 0.01 s is too short"),
        ({"graph.kind": "ring"}, 'use "swarm"'),
        ({"graph.nodes": 2}, "no start was found"),
        ({"task": {"kind": "field"}}, '"swarm" needs a task that moves it'),
        ({"model": {"kind": "filter"}, "task.controller": "local"}, "made by hand"),
        ({"protocol.codec": "int8"}, "a flock that stops"),
        ({"task.gain": 2.0}, "gain has no effect"),
        ({"task.tiks": 2}, "did you mean 'ticks'"),
        ({"task.speed": -1.0}, "task.speed"),
        ({"task.test": 10**6}, "at most"),
        ({"task.environment": "nowhere.py:World"}, "task.environment: there is no file"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(changes, message):
    own = {key: value for key, value in SMALL.items() if key.partition(".")[0] not in changes}
    with pytest.raises(aggsim.InputError, match=message):
        aggsim.run("flocking", own | changes)


@pytest.mark.parametrize(
    ("method", "wrong", "message"),
    [
        ("sense", lambda self: np.zeros(self.nodes), r"shape \(10, ...\), not \(10,\)"),
        ("positions", lambda self: np.zeros((self.nodes, 4)), "2 or 3 coordinates"),
        ("targets", lambda self: np.full((self.nodes, 1), np.nan), "not finite"),
        ("act", lambda self, actions: None, "should give a finite number, not None"),
        ("act", lambda self, actions: 1 / 0, r"ZeroDivisionError(.|\n)*test_flying.py"),
        ("pair", lambda self, own, theirs: self.tick, "no attribute 'tick'"),
        ("pair", lambda self, own, theirs: np.zeros((3, 1)), r"shape \(0, ...\)"),
        ("pair", lambda self, own, theirs: theirs + len(theirs), "each row on its own"),
        (
            "pair",
            lambda self, own, theirs: np.where(theirs > 3, np.nan, 1),
            "<lambda> returned a value that is not finite",
        ),
        ("sense", lambda self: np.random.default_rng().random((self.nodes, 1)), "from rng alone"),
        ("local", lambda self, features, gain: None, "has no method local"),
    ],
)
def test_a_mistake_in_an_environment_is_named(method, wrong, message):
    with pytest.raises(aggsim.InputError, match=message):
        fly({"task.controller": "local"}, environment=type("Wrong", (Still,), {method: wrong}))


def test_a_swarm_starts_within_its_disc():
    flock = Flocking()
    flock.nodes, flock.radius, flock.disc = 30, 1.0, 1.5
    flock.reset(np.random.default_rng(0))
    assert 1.2 < np.linalg.norm(flock.p, axis=1).max() <= 1.5


@pytest.mark.parametrize("controller", ["expert", "local", "learned"])
def test_only_a_controller_that_learns_has_a_training_bar(controller, capsys):
    fly({"task.controller": controller, "task.test": 1, "task.ticks": 2}, progress=True)
    assert ("Training" in capsys.readouterr().err) == (controller == "learned")


@pytest.mark.parametrize("episodes", [1, 2])
def test_one_episode_has_no_range(episodes):
    summary = fly({"task.controller": "expert", "task.test": episodes}).summary
    assert any("(from " in text for _, text in summary_rows(summary)) == (episodes > 1)


def test_a_swarm_that_the_expert_cannot_teach_is_refused_before_it_is_placed(monkeypatch):
    monkeypatch.setattr(Flocking, "reset", lambda *_: pytest.fail("it was placed"))
    with pytest.raises(aggsim.InputError, match="the expert cannot fly or teach"):
        aggsim.run("flocking", {"graph.nodes": 5000, "task.ticks": 3, "task.test": 1})


def test_a_disc_that_is_too_crowded_is_given_up_on_early(monkeypatch):
    draws, nearest = [], flocking._nearest
    monkeypatch.setattr(flocking, "_nearest", lambda *given: draws.append(1) or nearest(*given))
    with pytest.raises(aggsim.InputError, match=r"no start was found.*task\.disc"):
        aggsim.run("flocking", {"graph.nodes": 400, "task.disc": 1, "task.controller": "local"})
    assert len(draws) == 201


@pytest.mark.parametrize(("episodes", "epochs"), [(7, 1), (7, 3), (3, 3), (2, 5)])
def test_every_training_episode_is_flown(episodes, epochs, monkeypatch):
    flown = []

    def noting(trainer, rollout, number):
        flown.append(number)
        return _flight(trainer, rollout, number)

    monkeypatch.setattr("aggsim.agents.training.imitation._flight", noting)
    fly({"task.train": episodes, "training.epochs": epochs, "training.batch_size": 2})
    assert flown == [*range(episodes)]
