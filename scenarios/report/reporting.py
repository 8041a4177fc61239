"""`aggsim report`."""

import os
from pathlib import Path

from aggsim.scenarios.files.saving import check_writable, unused, write_atomically
from aggsim.scenarios.report.page import PAGE, Page, publish
from aggsim.scenarios.report.run_page import run_page
from aggsim.scenarios.report.sweep_page import sweep_page
from aggsim.scenarios.runs.replay import Replay
from aggsim.scenarios.sweeps.records import MANIFEST
from aggsim.simulator.base.errors import InputError


def report(folder: str | os.PathLike[str]) -> Path:
    """Write report.html and figures/ in the folder of a sweep or a run, and return the page.

    Nothing is simulated. An earlier report is replaced, and other files are left alone.

    Raises:
        InputError: The folder holds no results, or a user's file is in the way.
    """
    folder = Path(folder)
    if not folder.exists():
        raise InputError(f"{folder}: there is no such folder")
    check_writable(folder)
    if (folder / MANIFEST).exists():
        page = sweep_page(folder)
    elif (folder / "summary.json").exists():
        page = run_page(folder)
    else:
        raise InputError(
            f"{folder}: this folder holds neither a sweep ({MANIFEST}) nor a finished run "
            "(summary.json)"
        )
    publish(folder, page.files())
    return folder / PAGE


def write_replay(replay: Replay, path: Path, title: str = "Replay", subtitle: str = "") -> Path:
    """Write a replay as a page. Returns where it went: beside `path`, if that is taken."""
    target = unused(path)
    write_atomically(target, Page(title, subtitle, replay=replay).files()[PAGE])
    return target
