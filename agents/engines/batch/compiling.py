"""Compiling with Numba, with a cache that cannot go stale and need not exist."""

import hashlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from numba import njit
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])


def compiler(*shared: Callable[..., Any], constants: Sequence[object]) -> Callable[[F], F]:
    """A decorator for kernels that use `shared` functions and `constants` from other files.

    Numba watches only a kernel's own file, so a digest of the rest goes into the cache's name.
    """
    sources = [inspect.getsource(register_jitable(function)) for function in shared]
    digest = hashlib.sha256(repr([sources, constants]).encode()).hexdigest()[:12]

    def compiled(kernel: F) -> F:
        kernel.__qualname__ += f"_{digest}"
        try:
            return cast(F, njit(cache=True)(kernel))
        except RuntimeError:  # there is no folder to write to
            return cast(F, njit(kernel))

    return compiled
