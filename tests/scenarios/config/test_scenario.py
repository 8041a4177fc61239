import re
import sys
import tomllib

import pytest
import tomli_w

import aggsim
from aggsim import Duration, InputError, Protocol
from aggsim.scenarios.config.loading import DEFAULT, built_in, load
from aggsim.scenarios.config.overrides import parse_value
from aggsim.scenarios.config.scenario import Scenario

MINE = """
from aggsim import Protocol
class Mine(Protocol):
    rate: float = 0.5
    async def exchange(self, round, value):
        return {}
"""


def scenario(changes, source="sbm-multinode"):
    return Scenario.of(load(source).changed(changes).table)


def stored(changes, source="sbm-multinode"):
    brief = {"task.train": 4, "task.valid": 1, "task.test": 1, "training.epochs": 0}
    return aggsim.run(source, brief | changes).scenario | {"task": load(source).table["task"]}


@pytest.mark.parametrize("name", built_in())
def test_a_built_in_scenario_resolves_to_a_file_that_means_the_same(name):
    first = scenario({}, name)
    assert Scenario.of(tomllib.loads(tomli_w.dumps(first.table()))).table() == first.table()


def test_an_empty_scenario_is_the_default_one():
    assert Scenario.of({}).table() == Scenario.of(load(DEFAULT).table).table()


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1ms", "1ms"),
        ("eds", "eds"),
        ("4", 4),
        ("1e-3", 0.001),
        ("true", True),
        ('[1, "a"]', [1, "a"]),
    ],
)
def test_a_value_is_toml_or_else_a_bare_string(text, value):
    assert parse_value(text) == value


@pytest.mark.parametrize("latency", ["2.5ms", "2500 us", "0.0025s", 0.0025, "2.5e6ns"])
def test_durations_take_units(latency):
    assert scenario({"network.latency": latency}).network.latency == 0.0025


def test_a_stage_can_be_changed_though_the_file_gives_none():
    assert [stage.q for stage in scenario({"model.stages.1.q": 2}, {}).model.stages] == [7, 2]


def test_a_new_kind_drops_the_old_kinds_own_keys_only():
    assert scenario({"graph.kind": "ring"}).graph.nodes == 100
    timed = load("radio-csma").table | {"protocol": {"timeout": "150ms", "retries": 3}}
    changed = scenario({"protocol.name": "reliable", "network.mac": "tdma"}, timed)
    assert (changed.protocol.timeout, changed.protocol.retries) == (0.15, 3)
    assert scenario({"protocol.name": "sync"}, timed).protocol.stack().parameters == {}
    assert scenario({"network.medium": "point-to-point"}, "radio-tdma").network.latency == 0.001


def test_a_saved_scenario_does_not_hand_its_defaults_to_a_new_kind():
    saved = stored({"protocol.name": "gossip", "protocol.timeout": "7ms"})
    changes = {"protocol.name": "reliable", "network.medium": "radio"}
    assert (
        scenario(changes, saved).table()
        == scenario(changes | {"protocol.timeout": "7ms", "training.epochs": 0}).table()
    )
    radio = scenario({}, "radio-csma").table()
    assert scenario({"network.mac": "tdma"}, radio).network.mac == "tdma"


def test_the_block_model_plants_the_tasks_communities():
    assert scenario({"task.communities": 2}).graph.communities == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"network.los": 0.1}, "network: unknown key 'los'; did you mean 'loss'?"),
        ({"network.loss": 10}, "network.loss: should be less than or equal to 1, not 10"),
        ({"network.loss": True}, "network.loss: should be a valid number, not True"),
        ({"network.latency": float("inf")}, "network.latency: should be a finite number"),
        ({"network.latency": "2 weeks"}, "network.latency: cannot read '2 weeks'"),
        ({"network.mac": "tdma"}, 'network.mac: applies only with medium = "radio"'),
        ({"network.medium": "radio", "network.slot": "5ms"}, "unknown key 'slot'"),
        ({"network.jitter_shape": 2.0}, "jitter_shape goes with"),
        ({"network.jitter_distribution": "normal"}, "no effect without jitter"),
        ({"graph.kind": "torus"}, "graph.kind: should be one of sbm, ring"),
        ({"graph.kind": "ring", "graph.p_in": 0.5}, "unknown key 'p_in'"),
        ({"model.stages.0.q": 0}, "model.stages.0.q: should be greater than or equal to 1"),
        ({"model.stages.2.q": 3}, "model.stages has 2 entries"),
        ({"model.stages.1.nodes": 11}, "selects among the 10 nodes"),
        ({"model.stages.0.q": 2, "model.padding": "valid"}, "too short for these taps"),
        ({"model.selection": [1, 2]}, "selection names 2 nodes, but stages.0.nodes is 10"),
        ({"model.selection": "best"}, "model.selection: should be one of degree"),
        ({"training.through_network": [0.3, 0.1]}, "loss rates such as [0, 0.2]"),
        ({"training.through_network": [0, 10]}, "less than or equal to 1"),
        ({"protocol.name": "sync", "protocol.timeout": "5ms"}, "protocol: unknown key 'timeout'"),
        (
            {"protocol.name": "deadline", "protocol.timeout": 0},
            "protocol.timeout: should be greater",
        ),
        ({"protocol.name": "synch"}, "'synch' is not one of sync, deadline"),
        ({"protocol.codec": "int1"}, "'int1' is not one of float16"),
        ({"protocol": "deadline"}, "did you mean protocol.name?"),
        ({"protocol.name": "nowhere.py:X"}, "there is no file"),
        ({"protocol.name": "json:JSONDecoder"}, "not a subclass of aggsim.Protocol"),
        ({"seed": -1}, "seed: should be greater than or equal to 0"),
        ({"format": 3}, "its format is 3; upgrade"),
        ({"sede": 1}, "unknown key 'sede'; did you mean 'seed'?"),
    ],
)
def test_a_bad_setting_is_named_with_its_cause(changes, message):
    with pytest.raises(InputError, match=re.escape(message)):
        scenario(changes)


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\n"), ("utf-8", "\r")]
)
def test_paths_in_a_file_start_from_that_file_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "mine.py").write_text(MINE)
    text = '[graph]\npath = "réseau.edges"\n[protocol]\nname = "mine.py:Mine"\nrate = 2\n'
    (tmp_path / "s.toml").write_text(text, encoding, newline=newline)
    found = scenario({}, tmp_path / "s.toml")
    assert found.graph.path == str(tmp_path / "réseau.edges")
    assert found.protocol.stack().instance().rate == 2


def test_a_syntax_error_names_the_file_and_shows_the_line(tmp_path):
    (tmp_path / "s.toml").write_text("[network]\nloss = 0,1\n")
    with pytest.raises(InputError, match=r"(?s)s\.toml.*line 2.*loss = 0,1.*decimals take a point"):
        load(tmp_path / "s.toml")


def test_a_protocol_by_module_path_and_by_entry_point(tmp_path, monkeypatch):
    (tmp_path / "my_plug_in.py").write_text(MINE)
    info = tmp_path / "my_plug_in-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-plug-in\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[aggsim.protocols]\nmine = my_plug_in:Mine\n")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("mine", "my_plug_in:Mine"):
        assert (
            scenario({"protocol.name": name}).protocol.stack().protocol
            is sys.modules["my_plug_in"].Mine
        )


def test_an_edited_file_is_loaded_anew_and_its_errors_give_the_line(tmp_path):
    name = {"protocol.name": f"{tmp_path}/mine.py:Mine"}
    for rate in (0.5, 0.7):
        (tmp_path / "mine.py").write_text(MINE.replace("0.5", str(rate)))
        assert scenario(name).protocol.rate == rate
    (tmp_path / "mine.py").write_text(MINE + "oops\n")
    with pytest.raises(InputError, match="line 7: NameError"):
        scenario(name)
    (tmp_path / "mine.py").write_text(MINE.replace("async def", "def"))
    with pytest.raises(InputError, match="must be an async def"):
        scenario(name)


def test_parameters_are_typed_and_each_node_gets_its_own_copy():
    class Typed(Protocol):
        wait: Duration = "3ms"
        sizes: list[int]
        _state: object = None

        async def exchange(self, round, value):
            return {}

    with pytest.raises(InputError, match=r"protocol\.sizes: this key is required"):
        scenario({"protocol.name": Typed})
    stack = scenario({"protocol.name": Typed, "protocol.sizes": [1]}).protocol.stack()
    stack.instance().sizes.append(2)
    assert (stack.instance().wait, stack.instance().sizes) == (0.003, [1])


def test_acknowledgments_that_a_file_asks_for_outlast_a_change_of_mac():
    tsch, csma = (stored({"network.acks": True}, name) for name in ("radio-tsch", "radio-csma"))
    assert scenario({"network.mac": "csma"}, tsch).network.acks
    assert scenario({"network.mac": "tsch"}, csma).network.acks
