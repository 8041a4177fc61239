"""The first install, with a stand-in for Python that writes down what pip is asked for."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only there is torch not CPU-only")

PYTHON = """#!/bin/sh
case "$*" in
  -c*) exit {too_old};;
  "-m venv --clear .venv") rm -rf .venv; mkdir -p .venv/bin; cp "$0" .venv/bin/python;;
  *) echo "$*" >> asked; case "$*" in *--editable*|{offered}) ;; *) exit 1;; esac;;
esac
"""


@pytest.fixture
def make(tmp_path):
    for name in ("Makefile", "constraints.txt", "pyproject.toml"):
        shutil.copy(Path(__file__).parents[1] / name, tmp_path)

    def install(too_old=0, offered="*+cpu"):
        (tmp_path / "python").write_text(PYTHON.format(too_old=too_old, offered=offered))
        (tmp_path / "python").chmod(0o755)
        command = ["make", "PYTHON=./python", ".venv/.installed"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return install


@pytest.mark.parametrize(
    ("offered", "attempts", "warned"), [("*+cpu", 1, 0), ("*pytorch.org*", 2, 0), ("none", 2, 1)]
)
def test_torch_comes_from_the_first_place_that_has_a_cpu_build(
    make, tmp_path, offered, attempts, warned
):
    done = make(offered=offered)
    *torch, last = (tmp_path / "asked").read_text().splitlines()
    assert ["--index-url" in line for line in torch] == [False, True][:attempts]
    assert (done.returncode, "3 GB" in done.stderr, "--quiet" in last) == (0, warned, False)


def test_an_old_python_is_refused_and_what_one_left_behind_is_replaced(make, tmp_path):
    assert "needs Python 3.11" in make(too_old=1).stderr
    assert not (tmp_path / ".venv").exists()
    (tmp_path / ".venv" / "bin").mkdir(parents=True)
    shutil.copy(tmp_path / "python", tmp_path / ".venv" / "bin")
    assert make().returncode == 0
    assert (tmp_path / ".venv" / "bin" / "python").read_text() == (tmp_path / "python").read_text()
