"""The ways in which a user can be wrong."""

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

    # The number of the inference in which it did so.
    inference = 0
