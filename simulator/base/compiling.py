"""Compiling with Numba, with a cache that cannot go stale and need not exist."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any, TypeVar, cast

from numba import njit, typeof, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import (
    intrinsic,
    lower_getattr_generic,
    models,
    register_jitable,
    register_model,
)

F = TypeVar("F", bound=Callable[..., Any])


@cache
def inner(function: F) -> F:
    """A decorator that lets kernels call a plain function, which must make no new array.

    The function is compiled without reference counting, which would take most of its time.
    """
    return register_jitable(_nrt=False, error_model="numpy")(function)


def inlined(function: F) -> F:
    """Like `inner`, but inlined into its callers. For small functions that run for each message.

    What it calls is copied too, and compiled anew for that.
    """
    return register_jitable(_nrt=False, error_model="numpy", forceinline=True)(function)


def compiler(*used: Callable[..., Any] | ModuleType) -> Callable[[F], F]:
    """A decorator for kernels that use these functions and modules from other files.

    Numba watches only a kernel's own file, so a digest of the others goes into the cache's name.
    """
    for function in filter(inspect.isfunction, used):
        inner(function)
    modules = [inspect.getmodule(thing) for thing in (compiler, *used)]
    sources = [inspect.getsource(cast(ModuleType, module)) for module in modules]
    digest = hashlib.sha256(repr(sources).encode()).hexdigest()[:12]

    def compiled(kernel: F) -> F:
        kernel.__qualname__ += f"_{digest}"
        try:
            return cast(F, njit(cache=True)(kernel))
        except RuntimeError:  # there is no folder to write to
            return cast(F, njit(kernel))

    return compiled


def typed_like(kernel: F, *arguments: object) -> F:
    """Compile a kernel for the types of these arguments, so that calls skip Numba's dispatch."""
    return cast(F, cast(Any, kernel).compile(tuple(map(typeof, arguments))))


# Numba copies a named tuple into each call, with seven words for each of its arrays. A large one
# is passed by reference instead, which halves the time both to compile and to run.


class _Reference(types.Type):
    """The Numba type of a pointer to a named tuple, whose fields are read through it."""

    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"Reference({target})")


@register_model(_Reference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Reference) -> None:
        super().__init__(manager, kind, manager.lookup(kind.target).get_value_type().as_pointer())


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, kind: _Reference, name: str) -> Any:  # type: ignore[override]
        field = kind.target[kind.target.fields.index(name)]
        return _Reference(field) if isinstance(field, types.BaseNamedTuple) else field


@lower_getattr_generic(_Reference)  # type: ignore[untyped-decorator]
def _read_field(context: Any, builder: Any, kind: _Reference, pointer: Any, name: str) -> Any:
    place = kind.target.fields.index(name)
    field = cgutils.gep_inbounds(builder, pointer, 0, place)
    return field if isinstance(kind.target[place], types.BaseNamedTuple) else builder.load(field)


@intrinsic
def _by_reference(context: Any, target: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once_value(builder, arguments[0])

    return _Reference(target)(target), generate


# In a kernel: a reference to a named tuple, which lasts for the `inner` functions that it calls.
by_reference: Callable[[Any], Any] = cast(Any, _by_reference)
