"""Finding a user's class by file, by module path or by entry point, and its parameters."""

import hashlib
import inspect
import sys
import traceback
from collections.abc import Callable, Iterable
from functools import lru_cache
from importlib import import_module
from importlib.metadata import entry_points
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, cast, get_origin, get_type_hints

from pydantic import ConfigDict, PydanticUserError, create_model

from aggsim.simulator.base.errors import USER_ERRORS, InputError
from aggsim.simulator.base.settings import Settings


def split_file(reference: str) -> tuple[Path, str] | None:
    """The file and class of "file.py:Class"; None for any other kind of reference."""
    where, _, name = reference.rpartition(":")
    return (Path(where), name) if where.endswith(".py") else None


def reference_to(cls: type) -> str:
    """How a stored scenario names a class that was passed from Python."""
    module = sys.modules.get(cls.__module__)
    file = getattr(module, "__file__", None)
    by_file = file and (cls.__module__ == "__main__" or cls.__module__.startswith("_aggsim_"))
    return f"{Path(str(file)).resolve() if by_file else cls.__module__}:{cls.__qualname__}"


def find(reference: str | type, base: type, key: str, group: str, built_in: Iterable[str]) -> Any:
    """The subclass of `base` that `reference` names. `key` is the setting, for messages."""
    found = reference if isinstance(reference, type) else _load(reference, key, group, built_in)
    home = "aggsim" if base.__module__.startswith("aggsim") else "torch.nn"
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{key}: {reference} is not a subclass of {home}.{base.__name__}")
    if inspect.isabstract(found):
        missing = " and ".join(sorted(found.__abstractmethods__))  # type: ignore[attr-defined]
        raise InputError(f"{key}: {found.__name__} does not define {missing}")
    return found


def function(reference: str, key: str) -> Callable[..., Any]:
    """Load the function that "file.py:name" or "module:name" names."""
    if ":" not in reference or not callable(found := _load(reference, key, "", ())):
        raise InputError(f'{key}: {reference} is no function, as in "file.py:name"')
    return found


@lru_cache(maxsize=64)
def declared(cls: type, base: type) -> dict[str, Any]:
    """The type and default of each parameter: a public annotated attribute that `base` lacks."""
    taken = {name for parent in base.__mro__ for name in inspect.get_annotations(parent)}
    return {
        name: (hint, getattr(cls, name, ...))
        for name, hint in get_type_hints(cls, include_extras=True).items()
        if not (name.startswith("_") or name in taken or hasattr(base, name))
        and ClassVar not in (hint, get_origin(hint))
    }


def parameters(
    cls: type, base: type, common: type[Settings], table: type[Settings], key: str
) -> type[Settings]:
    """A subclass of `common` with a field for each parameter that `cls` declares.

    A parameter cannot have the name of a key of `common` or `table`.
    """
    checked: Any = type(
        common.__name__, (common,), {"model_config": ConfigDict(validate_default=True)}
    )
    try:
        fields = declared(cls, base)
        made = create_model(cls.__name__, __base__=checked, **fields)
    except (NameError, PydanticUserError) as error:
        raise InputError(
            f"{key}: an annotated attribute of {cls.__name__} cannot be a parameter "
            f"({str(error).split('. ')[0]}); begin its name with an underscore if it is state"
        ) from error
    if taken := fields.keys() & {*table.model_fields, *common.model_fields}:
        raise InputError(f"{key}: {cls.__name__} cannot name a parameter {min(taken)}")
    return cast(type[Settings], made)


def _load(reference: str, key: str, group: str, built_in: Iterable[str]) -> object:
    if ":" not in reference:
        installed = entry_points(group=group)
        if reference not in installed.names:
            names = ", ".join([*built_in, *sorted(installed.names)])
            raise InputError(
                f'{key}: {reference!r} is not one of {names}, nor "file.py:Class" or "module:Class"'
            )
        reference = f"{installed[reference].module}:{installed[reference].attr}"
    where, _, name = reference.rpartition(":")
    if split_file(reference) and not Path(where).is_file():
        raise InputError(f"{key}: there is no file {where}")
    # As `python -m` would, look in the current folder too, but last.
    sys.path.append(str(Path.cwd()))
    try:
        module = _run_file(Path(where)) if split_file(reference) else import_module(where)
    except USER_ERRORS as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f"line {f.lineno}: " for f in frames if f.filename == str(Path(where).resolve())]
        cause = f"{''.join(lines[-1:])}{type(error).__name__}: {error}"
        raise InputError(f"{key}: cannot load {where}: {cause}") from error
    finally:
        sys.path.remove(str(Path.cwd()))
    try:
        return attrgetter(name)(module)
    except AttributeError:
        raise InputError(f"{key}: {where} has no class {name}") from None


def _run_file(path: Path) -> ModuleType:
    """Import a Python file as a module.

    The module's name is a hash of the path and content, so that it shadows no other module and an
    edited file is loaded anew.
    """
    path, source = path.resolve(), path.read_bytes()
    name = f"_aggsim_{hashlib.sha256(bytes(path) + source).hexdigest()[:16]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
