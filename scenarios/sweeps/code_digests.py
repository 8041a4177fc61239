"""Digests of a user's class or function, by which a sweep notices that it has been edited."""

import inspect
import re
import sys
import sysconfig
from collections import deque
from functools import partial
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import joblib
import numpy as np

from aggsim.scenarios.sweeps.records import short_digest

_STOCK = ("aggsim", "abc", "builtins")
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
        members = _named(thing.__globals__, thing.__code__) | (thing.__kwdefaults__ or {})
        members |= inspect.getclosurevars(thing).nonlocals
        # Bytecode differs between versions of Python, so a file speaks for it where there is one.
        code = None if source_file(thing) else thing.__code__
        return members | {"<code>": code, "<defaults>": thing.__defaults__}

    def _contents(self, thing: Any) -> Any:
        return None


class _Reads(_Code):
    def _members(self, thing: Any) -> dict[str, Any]:
        members = super()._members(thing)
        if inspect.isclass(thing):
            return members | {"<bases>": thing.__bases__}
        modules = [value for value in members.values() if _is_own_module(value)]
        for module in modules:  # of `config.TIMEOUT`, the code names both halves
            used = _named(vars(module), thing.__code__)
            members[f"<{module.__name__}>"] = used
            modules += [v for v in used.values() if _is_own_module(v) and v not in modules]
        file = source_file(thing)
        return members | {"<file>": file and file.read_bytes()}

    def _contents(self, thing: Any) -> Any:
        if isinstance(thing, ModuleType):
            return thing.__name__
        if isinstance(thing, dict):
            return self.described(tuple(thing.items()))
        if isinstance(thing, list | deque):
            return self.described(tuple(thing))
        if isinstance(thing, set | frozenset):
            return sorted(map(str, map(self.described, thing)))
        if inspect.ismethod(thing):
            return self.described((thing.__func__, thing.__self__))
        if hasattr(thing, "__wrapped__"):  # a static method, or a cached function
            return self.described(thing.__wrapped__)
        if hasattr(thing, "__array__"):  # a tensor or a data frame, whose repr is cut short
            return joblib.hash(np.asarray(thing.tolist() if hasattr(thing, "tolist") else thing))
        if _is_own(type(thing)) and hasattr(thing, "__dict__"):
            return self.described((type(thing), vars(thing)))
        return _ADDRESS.sub("", repr(thing))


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
