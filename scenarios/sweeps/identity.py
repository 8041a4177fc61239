"""What makes two points the same, so that a folder never mixes results of different scenarios."""

import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from types import CodeType
from typing import Any

import joblib
import numpy as np

from aggsim.scenarios.experiment import Supplied
from aggsim.scenarios.files.text import read_bytes
from aggsim.scenarios.scenario import Scenario
from aggsim.scenarios.sweeps.records import short_digest


def files_under(path: Path) -> list[Path]:
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


def content_digest(path: Path) -> str:
    digest = hashlib.sha256()
    for file in files_under(path):
        digest.update(file.relative_to(path).as_posix().encode())
        digest.update(hashlib.sha256(read_bytes(file)).digest())
    return digest.hexdigest()[:16]


def plugin_classes(scenario: Scenario) -> dict[str, type]:
    """The user's own protocol, codec and fill rule, by the key in `[protocol]` that names each."""
    stack = scenario.protocol.stack()
    classes = {"name": stack.protocol, "codec": type(stack.codec), "fill": type(stack.fill)}
    return {key: cls for key, cls in classes.items() if not cls.__module__.startswith("aggsim.")}


def source_file(cls: Any) -> Path | None:
    """The file of the module that defines something. A script or notebook does not count."""
    file = getattr(sys.modules.get(getattr(cls, "__module__", "")), "__file__", None)
    return Path(file) if file and cls.__module__ != "__main__" and Path(file).is_file() else None


def is_installed(file: Path) -> bool:
    return any(file.is_relative_to(sysconfig.get_path(name)) for name in ("purelib", "stdlib"))


class Identities:
    def __init__(self, supplied: Supplied) -> None:
        self._supplied = supplied
        # The digest of each file or folder that a point has named.
        self.digests: dict[Path, str] = {}

    def of(self, scenario: Scenario) -> dict[str, Any]:
        identity = dict(_flat(scenario.model_dump(mode="json", serialize_as_any=True), ""))
        del identity["seed"]
        for key in ("graph.path", "task.path"):
            if identity.get(key) is not None:
                identity[key] = self._digest(Path(identity[key]))
        for key, cls in plugin_classes(scenario).items():
            own = [base for base in cls.__mro__ if base.__module__.partition(".")[0] not in _STOCK]
            identity[f"protocol.{key}"] = f"{cls.__name__} {short_digest([*map(self._code, own)])}"
        return identity | self._objects

    @cached_property
    def _objects(self) -> dict[str, str | None]:
        graph, signals, labels, cnn = vars(self._supplied).values()
        if hasattr(graph, "edges"):  # a networkx graph, which also holds caches of its views
            graph = [graph.is_directed(), *graph.nodes(data=True), *graph.edges(data=True)]
        return {
            "graph.object": None if graph is None else joblib.hash(graph),
            "task.object": None if signals is None else joblib.hash([signals, labels]),
            "model.cnn": None if cnn is None else self._code(cnn),
        }

    def _digest(self, path: Path) -> str:
        if path not in self.digests:
            self.digests[path] = content_digest(path)
        return self.digests[path]

    def _code(self, thing: Any) -> str:
        """A digest of a class or function, and of the file that defines it."""
        file = source_file(getattr(thing, "func", thing))
        return short_digest([file and self._digest(file), _described(thing, set())])


_STOCK = ("aggsim", "abc", "builtins")


def _described(thing: Any, seen: set[int]) -> Any:
    """Its code and the values that the code can see, as far as a file's digest does not cover them.

    Dicts and lists are left out: they are where a protocol logs, and change as it runs.
    """
    if isinstance(thing, int | float | str | bytes | None):
        return repr(thing)
    if isinstance(thing, CodeType):
        return [thing.co_code.hex(), thing.co_names, _described(thing.co_consts, seen)]
    if isinstance(thing, np.ndarray | np.generic):
        return joblib.hash(thing)
    if isinstance(thing, tuple):
        return [_described(item, seen) for item in thing]
    if isinstance(thing, partial):
        return _described((thing.func, thing.args, *sorted(thing.keywords.items())), seen)
    thing = getattr(thing, "fget", thing)
    if id(thing) in seen or not (inspect.isclass(thing) or inspect.isfunction(thing)):
        return None
    seen.add(id(thing))
    file = source_file(thing)
    if thing.__module__.partition(".")[0] in _STOCK or (file and is_installed(file)):
        return thing.__qualname__
    if inspect.isclass(thing):
        members = {k: v for k, v in vars(thing).items() if callable(v) or not k.startswith("__")}
    else:
        names = sorted(_global_names(thing.__code__) & thing.__globals__.keys())
        members = {name: thing.__globals__[name] for name in names} | (thing.__kwdefaults__ or {})
        members |= inspect.getclosurevars(thing).nonlocals
        # Bytecode differs between versions of Python, so a file speaks for it where there is one.
        members |= {"<code>": None if file else thing.__code__, "<defaults>": thing.__defaults__}
    return [thing.__qualname__, _described(tuple(members.items()), seen)]


def _global_names(code: CodeType) -> set[str]:
    inner = (_global_names(const) for const in code.co_consts if isinstance(const, CodeType))
    return set(code.co_names).union(*inner)


def _flat(table: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def model_key(identity: dict[str, Any], seed: int) -> str:
    """The same for points that differ only in what training does not see."""
    seen = ["graph.", "task.", "model.", "training."]
    if through := identity["training.through_network"]:
        seen += ["protocol.codec", "protocol.fill", "protocol.prune"]
        if through is True:
            seen += ["network.loss", "network.from_graph", "network.replay."]
    return short_digest([seed, {k: v for k, v in identity.items() if k.startswith(tuple(seen))}])
