import os
import subprocess
import sys

KERNEL = """
from shared import gain
from aggsim.simulator.base.compiling import compiler

@compiler(gain)
def kernel(x):
    return gain(x)

print(kernel(10), len(kernel.stats.cache_hits))
"""


def run(folder, factor, **env):
    (folder / "shared.py").write_text(f"def gain(x):\n    return {factor} * x\n")
    if not (folder / "kernel.py").exists():
        (folder / "kernel.py").write_text(KERNEL)
    command = [sys.executable, "-B", folder / "kernel.py"]
    return subprocess.check_output(command, env=os.environ | env, text=True).split()


def test_the_cache_is_used_until_a_function_in_another_file_changes(tmp_path):
    runs = [run(tmp_path, factor) for factor in (2, 2, 3)]
    assert runs == [["20", "0"], ["20", "1"], ["30", "0"]]


def test_with_nowhere_to_write_there_is_no_cache(tmp_path):
    # Files in the way of both folders, since permissions do not bind the superuser.
    (tmp_path / "__pycache__").touch()
    home = str(tmp_path / "__pycache__" / "home")
    assert run(tmp_path, 2, HOME=home, XDG_CACHE_HOME=home) == ["20", "0"]
