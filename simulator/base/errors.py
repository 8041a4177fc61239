"""The errors that a user's settings, files and code can cause."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

_NOT_THE_USERS = "/aggsim/", "site-packages", "contextlib"

# What a user's code can raise. A call of `sys.exit` in it must not pass for a finished run.
USER_ERRORS = (Exception, SystemExit)


class InputError(ValueError):
    """A setting or file cannot be used. The message names the place and the cause."""


class DamagedError(InputError):
    """A file that aggsim stored is no longer what it wrote."""


class NoRoomError(InputError):
    """A period is too short for the timers and cells that must fit in it."""


class ProtocolError(RuntimeError):
    """A protocol raised or broke its contract. The message names the line, node and time."""

    # The number of the inference in which it happened.
    inference = 0


@contextmanager
def users_code(key: str) -> Iterator[None]:
    """Turn an error in a user's code into an `InputError` that names `key` and shows its lines."""
    try:
        yield
    except InputError:
        raise
    except USER_ERRORS as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [f for f in frames if not any(part in f.filename for part in _NOT_THE_USERS)]
        lines = "".join(traceback.format_list(own)).rstrip()
        raise InputError(f"{key}: {type(error).__name__}: {error}\n{lines}".rstrip()) from error
