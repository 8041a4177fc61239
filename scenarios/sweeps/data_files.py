"""The files that a point reads. Whatever else lies in a data folder is no part of it."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.files.text import read_bytes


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
