"""The settings that name files."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from aggsim.protocols.plugins import split_file

DATA = ("graph.path", "task.path", "task.labels_path", "task.targets_path")
PLUGINS = (
    "protocol.name",
    "protocol.codec",
    "protocol.fill",
    "task.environment",
    "model.kind",
    "model.module",
)


def map_paths(value: Any, change: Callable[[Path], object], key: str = "") -> Any:
    """A copy of a scenario's table, or of its value at a dotted key, with every path changed."""
    if isinstance(value, dict):
        prefix = f"{key}." if key else ""
        return {name: map_paths(item, change, f"{prefix}{name}") for name, item in value.items()}
    if isinstance(value, str) and key in DATA:
        return str(change(Path(value)))
    if isinstance(value, str) and key in PLUGINS and (file := split_file(value)):
        return f"{change(file[0])}:{file[1]}"
    return value


def anchored(value: Any, folder: Path, key: str = "") -> Any:
    """With every path made absolute, as seen from `folder`."""
    return map_paths(value, lambda path: (folder / _expanded(path)).resolve(), key)


def as_text(path: Path) -> str:
    """TOML cannot hold a name that is not UTF-8, but it can hold its URI."""
    try:
        return str(path).encode().decode()
    except UnicodeEncodeError:
        return path.as_uri()


def _expanded(path: Path) -> str:
    if path.parts[:1] == ("file:",):
        return unquote(str(path).removeprefix("file:"), errors="surrogateescape")
    # Path.expanduser raises for an unknown user, where this leaves a file that is not found.
    return os.path.expanduser(path)  # noqa: PTH111
