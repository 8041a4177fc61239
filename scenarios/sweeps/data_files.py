"""The files that a point reads. Whatever else lies in a data folder is no part of it."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.files.text import read_bytes
from aggsim.simulator.base.errors import InputError


def files_at(path: Path, scenario: Scenario) -> list[Path]:
    """Those that the scenario reads, if `path` is a data folder that it names."""
    for source in (scenario.graph, scenario.task):
        if hasattr(source, "files") and getattr(source, "path", None) == str(path):
            return sorted(source.files())
    return [path]


def content_digest(path: Path, files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        digest.update(os.fsencode(file.relative_to(path).as_posix()))
        digest.update(hashlib.sha256(read_bytes(file)).digest())
    return digest.hexdigest()[:16]


def whole_folder_digests(folder: Path) -> Iterator[str]:
    """What aggsim 0.1 may have stored for it: with its hidden files, or before those came."""
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    shown = [f for f in files if not any(part[0] == "." for part in f.relative_to(folder).parts)]
    with suppress(InputError):
        yield from (content_digest(folder, some) for some in (shown, files))
