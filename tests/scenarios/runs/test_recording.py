"""The record behind a replay, held to the ledger and to the energy that was counted."""

import json
from collections import Counter
from itertools import count

import numpy as np
import pytest
from matplotlib.image import imread
from mixes import random_mix

import aggsim
from aggsim.scenarios.runs.recording import Recorder
from aggsim.scenarios.runs.replay import REPLAY, Replay
from aggsim.scenarios.runs.results import Details
from aggsim.scenarios.runs.run_folder import read_record
from aggsim.scenarios.runs.trace import trace_json

SMALL = {"graph.nodes": 20, "training.epochs": 0, "task.train": 20, "task.valid": 2, "task.test": 3}
RADIO = SMALL | {"network.medium": "radio", "protocol.timeout": "20ms", "protocol.spread": "3ms"}


def recorded(folder, scenario, changes, **options):
    run = aggsim.run(scenario, changes, out=folder, **options)
    return run, read_record(Replay, folder / REPLAY)


def test_every_mix_is_recorded_as_its_ledger_counts_it():
    seen = Counter()
    for seed in range(100):
        r = random_mix(seed)
        record = Recorder(r.experiment, r.model).up_to(2 + seed % 2)
        record = Replay.model_validate_json(json.dumps(record, default=dict))
        for scene in record.scenes:
            fates, ledger = Counter(message.fate for message in scene.messages), scene.ledger
            seen += fates
            assert fates.total() == ledger["messages"], seed
            late, in_flight = fates.pop("late", 0), fates.pop("in flight", 0)
            assert (late, in_flight) == (ledger["late"], ledger["in_flight"]), seed
            assert fates.pop("delivered", 0) + late == ledger["delivered"], seed
            assert fates == Counter(ledger["dropped"]), seed
            if scene.frames:
                assert sum(f.tag is not None for f in scene.frames) == ledger["frames"], seed
            assert all(m.interferers for m in scene.messages if m.fate == "collision"), seed
        assert json.loads(trace_json(record))["traceEvents"]
    assert {"late", "in flight", "collision", "crash", "loss", "half-duplex"} <= seen.keys()


@pytest.mark.parametrize("more", [{}, {"network.path_loss.unit_m": 150}], ids=["equal", "ranged"])
def test_an_interferer_was_on_the_air_and_the_trace_names_it_too(tmp_path, more):
    run, record = recorded(tmp_path, "field", RADIO | more, trace=tmp_path / "trace.json")
    named = Counter()
    for scene in record.scenes:
        for frame in scene.frames:
            others = {
                other.sender
                for other in scene.frames
                if other.start_ns < frame.end_ns and frame.start_ns < other.end_ns
            } - {frame.sender}
            for node, cause, interferers in frame.losses:
                if cause == "collision":
                    named[", ".join(map(str, interferers))] += 1
                    assert {*interferers} <= others
                    assert more or {*interferers} == others & {*run.graph[node]}
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    drops = [event["args"] for event in events if event["name"] == "drop: collision"]
    assert Counter(args["interferers"] for args in drops) == named and named.total() > 20
    assert {"backing off", "asleep", "sending 8", "receiving 8"} <= {e["name"] for e in events}


def test_its_airtime_and_sleep_are_those_that_the_energy_was_counted_by(tmp_path):
    run, record = recorded(tmp_path, "field", RADIO)
    on_air_ns = [sum(f.end_ns - f.start_ns for f in scene.frames) for scene in record.scenes]
    assert on_air_ns == pytest.approx([1e9 * row.airtime_s for row in run.inferences])
    asleep_ns = sum(b - a for s in record.scenes for _, name, a, b in s.radio if name == "asleep")
    assert asleep_ns / 1e9 / 3 * 20e-6 * 3.0 == pytest.approx(run.summary.energy_j.sleep)


@pytest.mark.parametrize("engine", ["agents", "batch"])
def test_recording_changes_no_result_and_each_links_counts_add_up(tmp_path, engine):
    changes = SMALL | {"network.loss": 0.2, "model.stages": [{"nodes": 3, "q": 3}]}
    run, record = recorded(tmp_path, "sbm-multinode", changes, engine=engine)
    assert run.inferences == aggsim.run("sbm-multinode", changes, engine=engine).inferences
    assert not record.notes
    rows = np.array(read_record(Details, tmp_path / "details.json").deliveries)
    totals = [sum(getattr(row, name) for row in run.inferences) for name in ("messages", "dropped")]
    assert rows[:, 2:].sum(axis=0).tolist() == totals
    (halves, _) = run.plot("link-delivery").axes[0].collections
    assert sorted(halves.get_array()) == pytest.approx(sorted(100 - 100 * rows[:, 3] / rows[:, 2]))


def test_the_first_stall_is_recorded_or_else_named(tmp_path):
    lossy = SMALL | {"protocol.name": "sync", "task.test": 40}
    run, record = recorded(tmp_path / "a", "sbm-multinode", lossy | {"network.loss": 0.0002})
    first = next(row for row in run.inferences if row.stall)
    assert [(s.inference, s.trouble) for s in record.scenes] == [
        (0, None),
        (first.inference, first.stall),
    ]

    crash = {"network.faults.crashes": [{"node": 0, "at": "30s"}], "task.warm_up": 0}
    _, record = recorded(tmp_path / "b", "field", lossy | crash)
    assert record.notes == ["Tick 30 was the first to stall: see --replay-from 30."]
    _, record = recorded(tmp_path / "c", "field", lossy | crash, replay_from=30)
    assert [scene.inference for scene in record.scenes] == [30, 31, 32]
    assert {"crashed", "stuck"} <= {activity.name for activity in record.scenes[0].activities}
    with pytest.raises(aggsim.InputError, match="replay_from: this run has 40 inferences"):
        aggsim.run("field", lossy, replay_from=40)


def test_a_replay_that_departs_from_the_run_says_so(tmp_path):
    calls = count()

    class Drifting(aggsim.Protocol):
        async def exchange(self, round, value):
            self.node.broadcast(round, value + next(calls))
            return await self.node.gather(round)

    _, record = recorded(tmp_path, "field", SMALL, protocol=Drifting)
    assert record.notes[0].startswith("This is not what was measured")


def test_a_protocol_that_raises_leaves_its_replay(tmp_path):
    class Fussy(aggsim.Protocol):
        async def exchange(self, round, value):
            assert round < 2
            return {}

    with pytest.raises(aggsim.ProtocolError):
        aggsim.run("field", SMALL, protocol=Fussy, replay=tmp_path / "replay.html")
    assert 'id="replay"' in (tmp_path / "replay.html").read_text()
    with pytest.raises(aggsim.InputError, match="never overwritten"):
        aggsim.run("field", SMALL, replay=tmp_path / "replay.html")


class Walled(aggsim.Environment):
    fails: bool = False

    def reset(self, rng):
        self.places = rng.uniform(0, 1, (self.nodes, 2))

    def positions(self):
        return self.places

    sense = targets = positions

    def act(self, actions):
        return 1.0

    def draw_background(self, axes):
        assert not self.fails
        axes.fill([2, 4, 4, 2], [0, 0, 2, 2], "#ff0000")


@pytest.mark.parametrize("fails", [False, True])
def test_a_world_draws_its_background_and_a_mistake_there_loses_nothing(tmp_path, fails, caplog):
    task = {"period": "100ms", "ticks": 10, "train": 1, "valid": 1, "test": 1, "fails": fails}
    scenario = {"graph": {"kind": "swarm", "nodes": 4}, "task": task, "training": {"epochs": 0}}
    run, record = recorded(tmp_path, scenario, {}, environment=Walled)
    assert ("has no background" in caplog.text) == fails == (record.backdrop is None)
    if not fails:
        (figure := run.plot("episode")).savefig(tmp_path / "film.png", dpi=figure.dpi)
        pixels = imread(tmp_path / "film.png")[::-1]
        wall, floor = figure.axes[0].transData.transform([(3, 1), (1.5, 1.5)]).astype(int)
        assert pixels[wall[1], wall[0]].tolist() == [1, 0, 0, 1]
        assert pixels[floor[1], floor[0]].tolist() == [1, 1, 1, 1]


def test_a_value_that_is_a_tick_late_is_stale_from_the_first_scene_on(tmp_path):
    late = {"network.latency": "0.6s", "protocol.timeout": "0.4s", "protocol.use_late": True}
    _, record = recorded(tmp_path, "field", SMALL | late)
    for own in (own for scene in record.scenes for own in scene.rounds):
        assert own.stale == [(sender, own.round - 1) for sender in own.heard] != []


def test_a_world_that_cannot_run_again_costs_only_the_replay(tmp_path):
    ticks = count()

    class Spent(Walled):
        def act(self, actions):
            assert next(ticks) < allowed
            return 1.0

    task = {"period": "100ms", "ticks": 3, "train": 1, "valid": 1, "test": 1}
    scenario = {"graph": {"kind": "swarm", "nodes": 4}, "task": task, "training": {"epochs": 0}}
    allowed = 1000
    aggsim.run(scenario, environment=Spent)
    allowed = 2 * next(ticks) + 1
    _, record = recorded(tmp_path, scenario, {}, environment=Spent)
    assert not record.scenes and "running it again failed" in record.notes[0]
