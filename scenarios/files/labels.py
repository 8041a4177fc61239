"""Names of nodes and classes, kept as they were written."""

import re
from collections.abc import Iterable, Sequence

from aggsim.simulator.topology import Label

# Longer numbers stay text: they would not fit the 64 bits of a message or a JSON reader.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_DIGITS = re.compile(r"([0-9]{1,30})")


def typed(names: Sequence[str]) -> tuple[Label, ...]:
    """Integers if every name is one in its plain form ("7", not "007"), or else the names."""
    if all(map(_INTEGER.fullmatch, names)):
        return tuple(map(int, names))
    return tuple(names)


def natural_order(names: Iterable[str]) -> list[str]:
    """The distinct names, in an order that puts "n2" before "n10" and ignores how they came."""
    distinct = list(set(names))
    if all(map(_INTEGER.fullmatch, distinct)):
        return sorted(distinct, key=int)
    return sorted(distinct, key=_natural_key)


def some(labels: Sequence[object], most: int = 3) -> str:
    """The first few labels, for a message."""
    return ", ".join(map(brief, labels[:most])) + (", ..." if len(labels) > most else "")


def brief(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:56]} ..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _natural_key(name: str) -> tuple[list[int | str], str]:
    parts = _DIGITS.split(name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name
