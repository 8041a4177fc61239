"""The package as a user gets it, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from rigs import TINY, as_flags

ROOT = Path(__file__).parents[1]
LAYERS = ("simulator", "protocols", "agents", "scenarios")


def call(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_is_whole_and_runs_beside_a_users_protocols_py(tmp_path, route):
    source, site, work = (tmp_path / name for name in ("source", "site", "work"))
    for folder in ("aggsim", *LAYERS):
        shutil.copytree(
            ROOT / folder,
            source / folder,
            symlinks=True,
            ignore=shutil.ignore_patterns("__pycache__"),
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    expected = {
        path.relative_to(source) for layer in LAYERS for path in (source / layer).rglob("*.*")
    }
    if route == "wheel":
        call(sys.executable, "-m", "build", "--no-isolation", cwd=source)  # by way of the sdist
        (package,) = source.glob("dist/*.whl")
    else:
        git = [
            "git",
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.com",
            "-c",
            "commit.gpgsign=false",
        ]
        for step in (["init"], ["add", "."], ["commit", "-m", "test"]):
            call(*git, *step, cwd=source)
        package = f"git+{source.as_uri()}"
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
    ]
    call(*pip, "--no-compile", "--target", site, package)
    assert expected <= {path.relative_to(site / "aggsim") for path in site.glob("aggsim/**/*.*")}
    assert not any((site / layer).exists() for layer in LAYERS)

    work.mkdir()
    (work / "protocols.py").write_text(
        f"import aggsim\nassert aggsim.__file__.startswith({str(site)!r})\n"
        "class Mine(aggsim.Protocol):\n"
        "    async def exchange(self, round, value):\n"
        "        self.node.broadcast(round, value)\n"
        "        return await self.node.gather(round)\n"
    )
    flags = [
        *as_flags(TINY | {"training.epochs": 0}),
        "--set=protocol.name=protocols.py:Mine",
        "--json",
    ]
    output = call(
        sys.executable,
        "-m",
        "aggsim",
        "run",
        *flags,
        cwd=work,
        env=os.environ | {"PYTHONPATH": str(site)},
    )
    assert json.loads(output)["answered"] == 1
