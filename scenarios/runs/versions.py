"""Which software produced a result."""

import hashlib
import platform
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

_PACKAGES = ("aggsim", "msgpack", "networkx", "numba", "numpy", "scipy", "simpy", "torch")
_LAYERS = ("simulator", "protocols", "agents", "scenarios")


@cache
def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}


@cache
def build() -> str:
    """The version of aggsim and a digest of its source, as two checkouts can share a version."""
    digest = hashlib.sha256()
    for layer in _LAYERS:
        for file in sorted(Path(import_module(f"aggsim.{layer}").__path__[0]).rglob("*.py")):
            digest.update(file.read_text("utf-8").encode())
    return f"{versions()['aggsim']} (source {digest.hexdigest()[:8]})"
