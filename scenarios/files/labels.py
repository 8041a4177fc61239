"""Names of nodes and classes, kept as they were written."""

import re
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from itertools import count

import numpy as np

from aggsim.simulator.base.arrays import Ints
from aggsim.simulator.topology import Label

# Longer numbers stay text: they would not fit the 64 bits of a message or a JSON reader.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_PUNCTUATION = re.compile(r"[\s_.:#-]")
_DIGITS = re.compile(r"([0-9]{1,30})")


def typed(names: Sequence[str]) -> tuple[Label, ...]:
    """Integers if every name is one in its plain form ("7", not "007"), or else the names."""
    if all(map(_INTEGER.fullmatch, names)):
        return tuple(map(int, names))
    return tuple(names)


def name_of(entry: object) -> str:
    """An entry of an array as a name. Whole numbers often arrive as floats."""
    if isinstance(entry, bytes):
        return entry.decode(errors="replace")
    if isinstance(entry, float) and entry.is_integer():
        return str(int(entry))
    return "" if entry is None else str(entry)


def natural_order(names: Iterable[str]) -> list[str]:
    """The distinct names, in an order that puts "n2" before "n10" and ignores how they came."""
    distinct = list(set(names))
    if all(map(_INTEGER.fullmatch, distinct)):
        return sorted(distinct, key=int)
    return sorted(distinct, key=_natural_key)


def caseless(name: str) -> str:
    """The name without its letter case, and with its accents stored in one way."""
    return unicodedata.normalize("NFC", name.casefold())


def folded(name: str) -> str:
    """The name without case, spaces or punctuation, so "Node ID" and "node_id" are equal."""
    return _PUNCTUATION.sub("", caseless(name))


def look_alikes(names: Sequence[Label]) -> tuple[str, str] | None:
    """Two distinct names that are probably one name, typed in two ways."""
    seen: dict[str, str] = {}
    for name in names:
        if isinstance(name, str):
            other = seen.setdefault(
                unicodedata.normalize("NFKC", name).casefold().rstrip("."), name
            )
            if other != name:
                return other, name
    return None


def repeated(names: Iterable[Hashable]) -> int | None:
    """The position of the first name that repeats an earlier one, or None."""
    seen = set()
    for position, name in enumerate(names):
        if name in seen:
            return position
        seen.add(name)
    return None


def numbered(names: Sequence[str]) -> tuple[list[str], Ints]:
    """The distinct names in natural order, and the place of each of `names` among them."""
    # One look-up for each name: with millions, each is a miss in the processor's cache.
    first: dict[str, int] = {}
    firsts = np.fromiter(map(first.setdefault, names, count()), np.int64, len(names))
    distinct = natural_order(first)
    places = np.empty(len(names), dtype=np.int64)
    places[[first[name] for name in distinct]] = np.arange(len(distinct))
    return distinct, places[firsts]


def some(labels: Sequence[object], most: int = 3) -> str:
    """The first few labels, for a message."""
    return ", ".join(map(brief, labels[:most])) + (", ..." if len(labels) > most else "")


def brief(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:56]} ..."


def counted(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def _natural_key(name: str) -> tuple[list[int | str], str]:
    parts = _DIGITS.split(name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name
