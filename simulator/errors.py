"""The two ways in which a user can be wrong."""


class InputError(ValueError):
    """A setting or file cannot be used. The message names the place and the cause."""


class ProtocolError(RuntimeError):
    """A protocol raised or broke its contract. The message names the line, node and time."""
