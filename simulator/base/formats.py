"""The version of everything that aggsim stores: scenarios, models, runs and sweeps."""

from aggsim.simulator.base.errors import InputError

FORMAT = 1


def check_format(found: object, where: object) -> None:
    """Every earlier format stays readable."""
    if type(found) is not int or found < 1:
        raise InputError(f"{where}: the format should be a whole number from 1, not {found!r}")
    if found > FORMAT:
        raise InputError(f"{where}: its format is {found}; upgrade aggsim to read it")
