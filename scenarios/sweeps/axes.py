"""The values that a sweep gives to each varied key."""

import json
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

from aggsim.scenarios.config.overrides import parse_value, plain
from aggsim.scenarios.config.scenario import anchored
from aggsim.simulator.base.errors import InputError

# How a value appears in results: a number or text as it is, and a table by its name.
Name = bool | int | float | str
# A varied key's values, by name.
Axis = dict[Name, Any]

MOST_TRIALS = 100_000

_NUMBER = r"(-?\d+(?:\.\d+)?)"
_RANGE = re.compile(rf"{_NUMBER}\.\.{_NUMBER}(?::{_NUMBER})?")
# Tables within a scenario's tables. TOML writes the key a.faults.b just like a table named so.
_INNER_TABLES = frozenset({"stages", "faults", "replay", "energy", "path_loss"})


def split_values(text: str) -> list[Any]:
    """The values of `--vary KEY=A,B,...`. Commas within brackets or quotes do not split."""
    pieces = [""]
    depth = 0
    for token in re.findall(r'"[^"]*"|\'[^\']*\'|.', text):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and not depth:
            pieces.append("")
        else:
            pieces[-1] += token
    if not all(piece.strip() for piece in pieces):
        raise InputError(f"--vary: {text!r} has an empty value")
    return [parse_value(piece) for piece in pieces]


def read_axes(vary: Mapping[str, Any], folder: Path, known: Mapping[str, Axis]) -> dict[str, Axis]:
    """Paths start from `folder`. A value may be the name of a table in `known`."""
    axes = {}
    for key, values in _flattened(plain(vary), ""):
        if key.partition(".")[0] in ("seed", "sweep", "format"):
            raise InputError(f"{key} cannot be varied; --seeds repeats each point over seeds")
        if isinstance(values, dict):
            axis: Axis = {name: anchored(value, folder, key) for name, value in values.items()}
        else:
            tables = {n: value for n, value in known.get(key, {}).items() if type(value) is dict}
            named = [(_name(value), value) for value in _expanded(key, values)]
            last = dict(named)
            for name, value in named:
                if value != last[name]:
                    raise InputError(f"{key}: two different values are both called {name}")
            axis = {name: tables.get(name, anchored(value, folder, key)) for name, value in named}
        if not axis:
            raise InputError(f"{key}: there are no values to vary it over")
        axes[key] = axis
    return axes


def merged(old: Axis, new: Axis) -> Axis:
    """The values of both axes. Numbers are sorted, so the order of adding them does not show."""
    axis = old | new
    if all(type(name) in (int, float) for name in axis):
        return {name: axis[name] for name in sorted(axis, key=float)}
    return axis


def _flattened(table: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, values in table.items():
        if isinstance(values, dict) and not all(
            isinstance(value, dict) and not (inner in _INNER_TABLES or inner.isdecimal())
            for inner, value in values.items()
        ):
            yield from _flattened(values, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", values


def _expanded(key: str, values: Any) -> Iterator[Any]:
    """The values, with ranges such as 1..8 and 0..0.3:0.1 written out, both ends included."""
    for value in values if isinstance(values, list) else [values]:
        match = _RANGE.fullmatch(value) if isinstance(value, str) else None
        if match is None:
            yield value
            continue
        whole = all("." not in (part or "") for part in match.groups())
        start, stop, step = (Decimal(part or 1) for part in match.groups())
        if step <= 0 or stop < start or not (whole or match[3]):
            raise InputError(f"{key}: write a range as 1..8, or with its step as 0..0.3:0.1")
        count = int((stop - start) / step) + 1
        if count > MOST_TRIALS:
            raise InputError(f"{key}: a sweep can have at most {MOST_TRIALS:,} trials")
        yield from ((int if whole else float)(start + n * step) for n in range(count))


def _name(value: Any) -> Name:
    if isinstance(value, Name):
        return value
    if isinstance(value, type):
        return value.__name__
    return json.dumps(value, ensure_ascii=False, default=lambda item: getattr(item, "__name__", ""))
