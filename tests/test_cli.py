import errno
import json
import os
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest
import tomli_w
from real_nodes import free_ports
from rigs import TINY, as_flags

from aggsim.cli import main
from aggsim.scenarios.report import reporting

BROKEN = """
from aggsim import Protocol

class Broken(Protocol):
    async def exchange(self, round, value):
        print("chatter")
        await self.node.sleep(0.5)
        return {}[round] if self.fail else {}

    fail: bool = True
"""


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "broken.py").write_text(BROKEN)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["aggsim", *arguments])
        with pytest.raises(SystemExit) as exited:
            main()
        return exited.value.code, *capsys.readouterr()

    return call


def test_help_does_not_import_torch():
    code = "import sys, aggsim, aggsim.cli; aggsim.Protocol; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("command", [[], ["run"], ["reproduce"]])
def test_help_shows_no_value_after_a_flag(cli, command):
    status, out, _ = cli(*command, "--help")
    assert (status, "Show this message" in out, "<bool>" in out) == (0, True, False)


def test_json_is_all_that_standard_output_has_and_is_what_was_saved(cli, tmp_path):
    own = ["--set=protocol.name=broken.py:Broken", "--set=protocol.fail=false"]
    status, out, err = cli("run", *as_flags(TINY), *own, "--json")
    (folder,) = (tmp_path / "runs").iterdir()
    assert (status, "chatter" in err) == (0, True)
    assert json.loads(out) == json.loads((folder / "summary.json").read_text())


def test_each_run_gets_a_new_folder_and_a_stall_is_told(cli, tmp_path):
    for _ in range(2):
        status, out, _ = cli(
            "run", *as_flags(TINY), "--set", "network.loss=1", "--set=protocol.name=sync"
        )
    assert (status, len(list((tmp_path / "runs").iterdir()))) == (0, 2)
    assert "Stalled in 6 of 6: node 0 waited in round 0 for node" in out


def test_a_radio_run_prints_airtime_and_energy(cli):
    out = cli("run", *as_flags(TINY), "--set=network.medium=radio", "--set=protocol.name=deadline")[
        1
    ]
    assert "Airtime" in out and "at the worst node" in out and "dropped: collision" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "sbm-multi"], "did you mean sbm-multinode?"),
        (["run", "--set", "loss"], "--set takes KEY=VALUE"),
        (["run", "--set", "model.selection=[a]"], "is a string not quoted?"),
        (["run", "broken.py"], "broken.py: not valid TOML"),
        (["run", "--model", "broken.py"], "not a model saved by aggsim"),
        (["run", "--out", "broken.py/x"], "this is a file, not a folder"),
        (["run", "--set", "graph.path=absent.csv"], "absent.csv: there is no such file"),
        (["scenarios", "nope"], "the built-in ones are"),
        (["sweep", "exchanges", "--vary", "seed=1,2"], "--seeds"),
        (["sweep", "exchanges", "--target-accuracy", "95"], "a share such as 0.95"),
        (["sweep", "exchanges", "--set", "model.shift=laplacian"], "as model is varied"),
        (["check-protocol", "broken.py:Other"], "has no class Other"),
    ],
)
def test_bad_input_is_status_two_and_a_message(cli, tmp_path, arguments, message):
    status, out, err = cli(*arguments)
    assert (status, out, (tmp_path / "runs").exists()) == (2, "", False)
    assert message in err


def test_an_exception_in_a_protocol_shows_the_users_line_the_node_and_the_time(cli):
    status, _, err = cli("run", *as_flags(TINY), "--set", "protocol.name=broken.py:Broken")
    assert status == 1
    assert "node 0 at 0.5 s: KeyError: 0" in err and 'broken.py", line 8' in err
    assert "simulator" not in err


def test_scenarios_lists_and_prints(cli):
    assert "sbm-single" in cli("scenarios")[1]
    assert tomllib.loads(cli("scenarios", "sbm-single")[1])["model"]["stages"][0]["q"] == 100


def test_a_sweep_prints_its_decision_and_exits_with_one_if_a_trial_failed(cli, monkeypatch):
    monkeypatch.setattr(reporting, "report", lambda folder: None)
    flags = [*as_flags(TINY), "--set=protocol.name=broken.py:Broken", "--set=sweep.baselines=false"]
    flags += ["--workers=1", "--vary=protocol.fail=true,false", "--target-accuracy=0"]
    status, out, err = cli("sweep", "sbm-multinode", *flags)
    assert status == 1
    assert "With one seed there is no interval" in out
    assert "Cheapest by rounds to reach 0.0%: protocol.fail=false" in out
    assert "Failed at protocol.fail=true, seed 0" in err


def test_a_baseline_that_wins_is_named_and_equal_seeds_claim_no_certainty(cli, monkeypatch):
    monkeypatch.setattr(reporting, "report", lambda folder: None)
    flags = [*as_flags(TINY), "--workers=1", "--seeds=2", "--vary=network.loss=1"]
    flags.append("--set=protocol.name=sync")
    _, out, err = cli("sweep", "sbm-multinode", *flags, "--target-accuracy=0", "--by=bytes")
    assert "Cheapest by bytes to reach 0.0%: the baseline no exchange" in out
    assert "Of the sweep's own points: network.loss=1" in out
    assert "0.0% (all equal)" in out and "± 0.0" not in out
    assert "Note on every point: This protocol waits for ever" in err


@pytest.mark.parametrize("place", ["print(", "class Broken"])
def test_sys_exit_in_a_plug_in_is_not_a_success(cli, tmp_path, place):
    indent = " " * 8 * (place == "print(")
    (tmp_path / "quits.py").write_text(BROKEN.replace(place, f"raise SystemExit\n{indent}{place}"))
    status, _, err = cli("run", *as_flags(TINY), "--set", "protocol.name=quits.py:Broken")
    assert (status > 0, "SystemExit" in err, "line" in err) == (True, True, True)


def test_on_a_full_disk_the_results_are_printed_and_the_same_command_then_works(cli, monkeypatch):
    def fsync(descriptor):
        if os.fstat(descriptor).st_size > 2000:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        status, out, err = cli("run", *as_flags(TINY), "--out=out", "--json")
    assert (status, "No space left on device" in err, "Saved" in err) == (2, True, False)
    assert cli("run", *as_flags(TINY), "--out=out", "--json")[:2] == (0, out)


def test_an_escape_in_a_label_does_not_reach_the_terminal(cli, tmp_path):
    (tmp_path / "g.csv").write_text("from,to\na\x1b[2J,b\na\x1b[2J,c\nb,c\n")
    (tmp_path / "s.csv").write_text("a\x1b[2J,b,c,label\n" + "1,2,3,x\x1b[H\n3,2,1,y\n" * 20)
    flags = ["--set=graph.path=g.csv", "--set=task={path='s.csv'}", "--set=model.stages=[{q=2}]"]
    for more in ([], ["--set=network.loss=1"], ["--set=model.selection=['\x1b']"], ["\x1b[2J"]):
        _, out, err = cli("run", *flags, "--set=training.epochs=0", *more)
        assert "\x1b" not in out + err and r"\x1b" in out + err


def test_sys_exit_in_a_declaration_is_not_a_success_either(cli, tmp_path):
    (tmp_path / "quits.py").write_text(
        BROKEN + "    fill = property(lambda self: __import__('sys').exit(0))\n"
    )
    status, _, err = cli("run", *as_flags(TINY), "--set", "protocol.name=quits.py:Broken")
    assert (status, "sys.exit was called" in err) == (1, True)


FIELD = ["field", *as_flags({"graph.nodes": 20, "task.train": 30, "task.valid": 5, "task.test": 5})]


def test_a_stream_of_numbers_is_printed_and_swept_by_its_error(cli):
    status, out, _ = cli("run", *FIELD)
    assert (status, "RMSE" in out, "Accuracy" in out) == (0, True, False)
    sweep = ["sweep", *FIELD, "--vary", "model.q=1,2", "--workers", "1"]
    status, out, _ = cli(*sweep, "--target", "2", "--by", "bytes")
    assert (status, "to reach an RMSE of 2: model.q=1." in out) == (0, True)
    status, _, err = cli(*sweep, "--target-accuracy", "0.5")
    assert (status, "use --target" in err) == (2, True)


def test_a_period_too_short_is_refused_before_training(cli):
    status, _, err = cli("run", *FIELD, "--set", "task.period=10ms", "--set=protocol.timeout=50ms")
    assert (status, "task.period: 0.01 s is too short" in err, "Training" in err) == (
        2,
        True,
        False,
    )


@pytest.mark.parametrize(("readings", "begins"), [("one.csv", False), ("ended.py:read", True)])
def test_a_node_that_comes_after_its_last_reading_says_that_the_start_has_passed(
    cli, tmp_path, monkeypatch, readings, begins
):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    nodes = dict(zip("01234567", free_ports(8), strict=True))
    peers = {"start": time.time() - 60, "interval": 0.05, "nodes": nodes}
    (tmp_path / "peers.toml").write_text(tomli_w.dumps(peers))
    (tmp_path / "one.csv").write_text("0.5\n")
    (tmp_path / "ended.py").write_text("def read(number):\n    return None\n")
    folder = Path(__file__).parent / "data" / "stored" / "export" / "sink"
    status, out, err = cli("node", str(folder), "--peers=peers.toml", f"--readings={readings}")
    assert (status, out, "the start passed" in err, "left_out" in err) == (2, "", True, False)
    assert ("begins with" in err) == begins
