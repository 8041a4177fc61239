"""Digests of a user's class or function, by which a sweep notices that it has been edited."""

import dis
import inspect
import re
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import joblib
import numpy as np

from aggsim.scenarios.sweeps.records import short_digest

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
    """Its code, and the constants that it can see. Stored sweeps hold digests of this."""
    return _Code().described(thing)


def reads_digest(thing: Any) -> str:
    """Of all else that its code can read too: dicts, lists, objects and the user's modules."""
    return short_digest(_Reads().described(thing))


class _Code:
    def __init__(self) -> None:
        # The things themselves keep their ids taken.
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
        """Without those that only share their name with an attribute, as `now` with `node.now`."""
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
    """The names whose every use is such as `name.append`. Those are logs, and are not read."""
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
