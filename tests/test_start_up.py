"""What a new process imports, as each of these libraries takes from a fifth of a second to two."""

import json
import subprocess
import sys

from rigs import TINY

TYPOS = """
import contextlib, io, json, sys
import aggsim
from aggsim.cli import main

def command(line):
    sys.argv = ["aggsim", *line.split()]
    with contextlib.redirect_stderr(io.StringIO()) as said, contextlib.suppress(SystemExit):
        main()
    return said.getvalue()

def call(function, *arguments, **keywords):
    try:
        function(*arguments, **keywords)
    except aggsim.InputError as error:
        return str(error)

for line in sys.stdin:
    print(json.dumps([eval(line), "torch" in sys.modules]))
"""


def python(code, folder, text=""):
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, input=text, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_mistyped_key_is_refused_without_torch(tmp_path):
    (tmp_path / "typo.toml").write_text("[training]\nepoch = 3\n")
    (tmp_path / "local.toml").write_text('[model]\nkind = "filter"\n[network]\nlos = 0.1\n')
    tables = {"protocol": {"a": {"name": "sync"}, "b": {"name": "deadline", "timout": 1}}}
    meant = {
        "command('run typo.toml')": "epochs",
        "command('run local.toml')": "loss",
        "command('run --set model.stages.0.tap=[2]')": "taps",
        "command('run --set model.kind=filter --set sed=1')": "seed",
        "command('run flocking --set task.tiks=3')": "ticks",
        "command('run --model saved --set network.los=0.1')": "loss",
        "command('sweep typo.toml --target 0.5')": "epochs",
        "command('sweep loss --set sweep.seed=2')": "seeds",
        "command('sweep field --vary model.histry=1,2')": "history",
        "call(aggsim.run, {'graph': {'node': 9}})": "nodes",
        "call(aggsim.run, 'field', {'protocol.timout': 1})": "timeout",
        f"call(aggsim.sweep, 'field', {tables}, out='out')": "timeout",
    }
    lines = python(TYPOS, tmp_path, "\n".join(meant)).splitlines()
    for (case, key), line in zip(meant.items(), lines, strict=True):
        complaint, has_torch = json.loads(line)
        assert (f"did you mean {key!r}?" in complaint, has_torch) == (True, False), case


def test_a_run_that_trains_imports_no_library_that_it_does_not_use(tmp_path):
    code = f"import sys, aggsim; aggsim.run(None, {TINY}, out='out'); print(*sys.modules)"
    unused = {"torch._dynamo", "sympy", "numba", "matplotlib", "networkx", "scipy.stats"}
    assert not unused & set(python(code, tmp_path).split())
