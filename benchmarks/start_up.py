"""The CPU time of short commands, each in a new process, beside that of a bare `import torch`."""

import argparse
import os
import subprocess
import sys
from statistics import median
from tempfile import TemporaryDirectory

_TINY = ("graph.nodes=20", "task.train=100", "task.valid=20", "task.test=5", "training.epochs=1")
# The arguments of Python, and the status with which it must end.
COMMANDS = {
    "import torch": (["-c", "import torch"], 0),
    "aggsim --help": (["-m", "aggsim", "--help"], 0),
    "a mistyped key": (["-m", "aggsim", "run", "--set=network.los=0.1"], 2),
    "a tiny run": (["-m", "aggsim", "run", *(f"--set={change}" for change in _TINY)], 0),
}


def cpu_seconds(arguments: list[str], status: int) -> float:
    before = sum(os.times()[2:4])
    with TemporaryDirectory() as folder:
        done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True)
    if done.returncode != status:
        raise SystemExit(done.stderr.decode())
    return sum(os.times()[2:4]) - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    # They take turns, so that load hits all alike. The first turn warms the caches.
    turns = [[cpu_seconds(*command) for command in COMMANDS.values()] for _ in range(repeats + 1)]
    times_s = [median(column) for column in zip(*turns[1:], strict=True)]
    for name, time_s in zip(COMMANDS, times_s, strict=True):
        print(f"{name:16}{time_s:5.2f} CPU s {time_s / times_s[0]:5.2f} times the import of torch")


if __name__ == "__main__":
    main()
