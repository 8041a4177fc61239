"""What makes two points the same, so that a folder never mixes results of different scenarios."""

import dis
import hashlib
import inspect
import os
import re
import sys
import sysconfig
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import joblib
import numpy as np

from aggsim.agents.channel import ChannelSettings
from aggsim.agents.models.kinds import class_of
from aggsim.agents.models.settings import LocalSettings
from aggsim.agents.objective import objective_named
from aggsim.scenarios import migration
from aggsim.scenarios.config.scenario import DATA, Scenario
from aggsim.scenarios.files.archives import plain
from aggsim.scenarios.files.text import read_bytes
from aggsim.scenarios.graphs.adoption import array_of, is_data
from aggsim.scenarios.runs.problem import Supplied
from aggsim.scenarios.sweeps.records import Manifest, PointRecord, short_digest
from aggsim.scenarios.tasks.control import ControlTask
from aggsim.simulator.base.errors import InputError


def files_at(path: Path, scenario: Scenario) -> list[Path]:
    """The files that a point reads at `path`: the file itself, or a data folder's used files."""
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


# Digests of a user's class or function, by which a sweep notices that it has been edited.

_STOCK = ("aggsim", "abc", "builtins")
_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_ADDRESS = re.compile(r"0x[0-9a-fA-F]+")


def source_file(thing: Any) -> Path | None:
    """The file of the module that defines something. A script or notebook does not count."""
    file = getattr(sys.modules.get(getattr(thing, "__module__", "")), "__file__", None)
    return Path(file) if file and thing.__module__ != "__main__" and Path(file).is_file() else None


def is_installed(file: Path) -> bool:
    return any(file.is_relative_to(sysconfig.get_path(name)) for name in ("purelib", "stdlib"))


def is_stock(thing: Any) -> bool:
    return str(thing.__module__).partition(".")[0] in _STOCK


def code_description(thing: Any) -> Any:
    """A description of a class's or function's code and the constants that it can see.

    Stored sweeps hold digests of this, so its form must not change.
    """
    return _Code().described(thing)


def reads_digest(thing: Any) -> str:
    """A digest of all that a class or function can read: also dicts, objects and own modules."""
    return short_digest(_Reads().described(thing))


class _Code:
    """A description of a user's code that is the same in every process."""

    def __init__(self) -> None:
        # By id. Holding each object keeps its id from being reused.
        self._seen: dict[int, Any] = {}

    def described(self, thing: Any) -> Any:
        if isinstance(thing, int | float | str | bytes | None):
            return repr(thing)
        if isinstance(thing, CodeType):
            return [thing.co_code.hex(), thing.co_names, self.described(thing.co_consts)]
        if isinstance(thing, np.ndarray | np.generic):
            return joblib.hash(thing)
        if isinstance(thing, tuple):
            return [self.described(item) for item in thing]
        if isinstance(thing, partial):
            return self.described((thing.func, thing.args, *sorted(thing.keywords.items())))
        thing = getattr(thing, "fget", thing)
        if id(thing) in self._seen:
            return None
        self._seen[id(thing)] = thing
        if not (inspect.isclass(thing) or inspect.isfunction(thing)):
            return self._contents(thing)
        if not _is_own(thing):
            return thing.__qualname__
        return [thing.__qualname__, self.described(tuple(self._members(thing).items()))]

    def _members(self, thing: Any) -> dict[str, Any]:
        if inspect.isclass(thing):
            return {k: v for k, v in vars(thing).items() if callable(v) or not k.startswith("__")}
        members = self._globals(thing) | (thing.__kwdefaults__ or {})
        members |= inspect.getclosurevars(thing).nonlocals
        # Bytecode differs between versions of Python, so a file speaks for it where there is one.
        code = None if source_file(thing) else thing.__code__
        return members | {"<code>": code, "<defaults>": thing.__defaults__}

    def _globals(self, function: Any) -> dict[str, Any]:
        return _named(function.__globals__, function.__code__)

    def _contents(self, thing: Any) -> Any:
        return None


class _Reads(_Code):
    """A description of the values that a user's code reads."""

    def _members(self, thing: Any) -> dict[str, Any]:
        members = super()._members(thing)
        functions = [thing, *members.values()] if inspect.isclass(thing) else [thing]
        logs = _only_added_to([f.__code__ for f in functions if inspect.isfunction(f)])
        logs = {name for name in logs if isinstance(members.get(name, []), list | set | deque)}
        # In order of their names, since a class that is sent to a worker loses its own.
        members = {name: members[name] for name in sorted(members.keys() - logs)}
        if inspect.isclass(thing):
            return members | {"<bases>": thing.__bases__}
        modules = [value for value in members.values() if _is_own_module(value)]
        for module in modules:  # of `config.TIMEOUT`, the code names both halves
            used = {k: v for k, v in _named(vars(module), thing.__code__).items() if k not in logs}
            members[f"<{module.__name__}>"] = used
            modules += [v for v in used.values() if _is_own_module(v) and v not in modules]
        file = source_file(thing)
        return members | {"<file>": file and file.read_bytes()}

    def _globals(self, function: Any) -> dict[str, Any]:
        """The globals that a function loads, and not `now` where it only reads `node.now`."""
        steps = _steps(function.__code__)
        loaded = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        return {name: value for name, value in super()._globals(function).items() if name in loaded}

    def _contents(self, thing: Any) -> Any:
        # NumPy's global generator begins anew in each process, and SciPy's objects refer to it.
        if isinstance(thing, ModuleType) or thing is np.random.mtrand._rand:
            return getattr(thing, "__name__", None)
        if type(thing) in (dict, list):
            return self.described(tuple(thing.items() if type(thing) is dict else thing))
        if isinstance(thing, set | frozenset):
            return sorted(map(str, map(self.described, thing)))
        if hasattr(thing, "__wrapped__"):  # a static method, or a cached function
            return self.described(thing.__wrapped__)
        if hasattr(thing, "__array__"):  # a tensor or a data frame
            return joblib.hash(np.asarray(thing.tolist() if hasattr(thing, "tolist") else thing))
        try:
            parts = thing.__reduce_ex__(2)  # all that pickle would make a copy from
        except Exception:
            return _ADDRESS.sub("", repr(thing))
        return self.described(tuple(tuple(p) if isinstance(p, Iterator) else p for p in parts))


def _only_added_to(codes: list[CodeType]) -> set[str]:
    """The names that are only appended or added to. Those are logs, which no code reads."""
    added, read = set[str](), set[str]()
    for use, after in pairwise(step for code in codes for step in _steps(code)):
        if isinstance(use.argval, str):
            is_log = after.opname in _LOADS and after.argval in ("append", "extend", "add")
            (added if is_log else read).add(use.argval)
    return added - read


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for const in code.co_consts:
        if isinstance(const, CodeType):
            yield from _steps(const)


def _is_own(thing: Any) -> bool:
    file = source_file(thing)
    return not (is_stock(thing) or (file and is_installed(file)))


def _is_own_module(thing: Any) -> bool:
    file = isinstance(thing, ModuleType) and vars(thing).get("__file__")
    return bool(
        file and thing.__name__.split(".")[0] not in _STOCK and not is_installed(Path(file))
    )


def _named(space: dict[str, Any], code: CodeType) -> dict[str, Any]:
    return {name: space[name] for name in sorted(_names(code) & space.keys())}


def _names(code: CodeType) -> set[str]:
    inner = (_names(const) for const in code.co_consts if isinstance(const, CodeType))
    return set(code.co_names).union(*inner)


def plugin_classes(scenario: Scenario) -> dict[str, type]:
    """The user's own classes, such as a protocol or a model, by the key that names each."""
    stack = scenario.protocol.stack()
    classes: dict[str, type] = {
        "protocol.name": stack.protocol,
        "protocol.codec": type(stack.codec),
        "protocol.fill": type(stack.fill),
    }
    if isinstance(scenario.model, LocalSettings) and (cls := class_of(scenario.model)):
        classes["model.module" if scenario.model.module else "model.kind"] = cls
    if isinstance(scenario.task, ControlTask):
        classes["task.environment"] = scenario.task.world()
    if scenario.task.objective is not None:
        classes["task.objective"] = type(objective_named(scenario.task.objective))
    if isinstance(channel := scenario.network.channel, ChannelSettings):
        classes["network.channel.kind"] = channel.channel_class
    return {
        key: cls
        for key, cls in classes.items()
        if not cls.__module__.startswith(("aggsim.", "torch_geometric."))
    }


def own_code(scenario: Scenario, supplied: Supplied) -> dict[str, Any]:
    """The user's classes and CNN factory, by dotted key."""
    codes = plugin_classes(scenario)
    return codes if supplied.cnn is None else {**codes, "model.cnn": supplied.cnn}


@dataclass(frozen=True)
class Identity:
    """Settings by dotted key, with a digest in place of each file, class and object."""

    settings: dict[str, Any]
    # Digests of what the user's code reads: as the folder knows them, and as they are right now.
    reads: dict[str, str]
    reads_here: dict[str, str]

    @property
    def models(self) -> str:
        """A digest of the settings that training sees. Points that share it share their models."""
        seen = ["graph.", "task.", "model.", "training."]
        if through := self.settings["training.through_network"]:
            seen += ["protocol.codec", "protocol.fill", "protocol.prune", "network.channel."]
            if through is True:  # a pilot meets all of the network
                seen += ["network.", "protocol.", "role"]
            if any(key.startswith("network.channel.") for key in self.settings):
                seen.append("role")  # readings that a sink collects do not meet the channel
            if through == "link-loss":
                seen += ["network.loss", "network.from_graph", "network.replay."]
            if self.settings["graph.kind"] == "swarm":  # where delays are rehearsed too
                seen += ["network.latency", "network.jitter", "protocol."]
                if self.settings.get("protocol.timeout") is None:  # which the network then decides
                    seen.append("network.")
        return short_digest({k: v for k, v in self.settings.items() if k.startswith(tuple(seen))})

    def difference(self, stored: PointRecord) -> str | None:
        """How this point differs from a stored one, for a message, or None if it does not."""
        for key in stored.identity | self.settings:
            before, after = stored.identity.get(key), self.settings.get(key)
            if after == before or key == "format":
                continue
            if key.endswith((*DATA, ".object", ".cnn")) or _is_same_class(before, after):
                return f"what {key} names has been edited since"
            was = repr(before) if key in stored.identity else "not set"
            return f"{key} was {was} and is now {after!r}"
        for key, digest in stored.reads.items():
            if self.reads.get(key) != digest:
                return f"what {key} names has been edited since, or a value that it reads"
        return None


class Identities:
    """Makes the identities of a sweep's points. `stored` is what its folder holds already."""

    def __init__(self, supplied: Supplied, stored: Manifest | None) -> None:
        self._supplied = supplied
        self._stored = stored.points if stored else []
        self.aliases = dict(stored.aliases) if stored else {}
        # The digest of each file or folder that a point has named.
        self.digests: dict[Path, str] = {}
        # By id, each of the user's classes and functions, with the digest of what it reads.
        self._reads: dict[int, tuple[Any, str]] = {}

    def of(self, scenario: Scenario) -> Identity:
        table = scenario.model_dump(mode="json", serialize_as_any=True, exclude={"seed"})
        digests = dict(self._objects)
        for key in DATA:
            section, name = key.split(".")
            if path := getattr(getattr(scenario, section), name, None):
                digests[key] = self._data(key, Path(path), scenario)
        for key, cls in plugin_classes(scenario).items():
            own = [base for base in cls.__mro__ if not is_stock(base)]
            digests[key] = f"{cls.__name__} {short_digest([*map(self._code, own)])}"
        here = {
            key: self._read_by(code) for key, code in own_code(scenario, self._supplied).items()
        }
        reads = {key: self.aliases.get(digest, digest) for key, digest in here.items()}
        return Identity(
            migration.flat(table) | dict.fromkeys(scenario.unset) | digests, reads, here
        )

    def allow_for_logs(self) -> None:
        """After the trials, record that what they wrote into the user's objects is no edit."""
        for code, before in self._reads.values():
            if (after := reads_digest(code)) != before:
                self.aliases[after] = self.aliases.get(before, before)

    @cached_property
    def _objects(self) -> dict[str, str | None]:
        supplied = self._supplied
        graph, gnn, stored = supplied.graph, supplied.gnn, supplied.model
        later = {}
        if gnn is not None:
            classes = {type(part) for part in gnn.modules()}
            own = sorted(self._code(cls) for cls in classes if not is_stock(cls))
            settings = [
                {
                    k: v
                    for k, v in vars(p).items()
                    if type(v) in (int, float, str, bool) and k != "training"
                }
                for p in gnn.modules()
            ]
            later["model.object"] = joblib.hash(
                [own, settings, repr(gnn), _arrays(gnn.state_dict())]
            )
        if stored is not None:
            later["model.object"] = joblib.hash([later, _arrays(stored.tensors)])
        if is_data(graph):
            graph = {key: array_of(graph, key) for key in sorted(graph.keys())}
        samples = [supplied.signals, supplied.labels]
        if supplied.targets is not None:
            samples.append(supplied.targets)
        if supplied.link_signals is not None:
            samples.append(np.asarray(plain(supplied.link_signals, "link_signals")))
        if hasattr(graph, "edges"):  # a networkx graph, which also holds caches of its views
            graph = [graph.is_directed(), *graph.nodes(data=True), *graph.edges(data=True)]
        return {
            "graph.object": None if graph is None else joblib.hash(graph),
            "task.object": None if supplied.signals is None else joblib.hash(samples),
            "model.cnn": None if supplied.cnn is None else self._code(supplied.cnn),
        } | later

    def _data(self, key: str, path: Path, scenario: Scenario) -> str:
        if path not in self.digests:
            digest = self.digests[path] = content_digest(path, files_at(path, scenario))
            known = {point.identity.get(key) for point in self._stored}
            if known and path.is_dir() and self.aliases.get(digest, digest) not in known:
                with suppress(InputError):
                    for files in migration.whole_folders(path):
                        if (old := content_digest(path, files)) in known:
                            self.aliases[digest] = old
        return self.aliases.get(self.digests[path], self.digests[path])

    def _code(self, thing: Any) -> str:
        """A digest of a class or function, and of the file that defines it."""
        file = source_file(getattr(thing, "func", thing))
        if file and file not in self.digests:
            self.digests[file] = content_digest(file, [file])
        return short_digest([file and self.digests[file], code_description(thing)])

    def _read_by(self, code: Any) -> str:
        if id(code) not in self._reads:
            self._reads[id(code)] = code, reads_digest(code)
        return self._reads[id(code)][1]


def _arrays(tensors: dict[str, Any]) -> dict[str, Any]:
    """The tensors as arrays, to be hashed: a tensor's own hash differs between processes."""
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


def _is_same_class(before: object, after: object) -> bool:
    return isinstance(before, str) and str(after).partition(" ")[0] == before.partition(" ")[0]
