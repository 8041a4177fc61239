"""Keys and users' names, as the page and the figures write them."""

import json
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any


def written(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def fitted(text: object, width: int, lines: int = 1) -> str:
    """A user's text for a figure. A long one loses its middle, as names differ at the ends."""
    plain = "".join(letter if letter.isprintable() else " " for letter in str(text))
    if len(plain) > width * lines:
        half = (width * lines - 1) // 2
        plain = f"{plain[:half]}…{plain[-half:]}"
    return textwrap.fill(plain, width)


def short_names(keys: Sequence[str]) -> dict[str, str]:
    """The shortest ending that tells each key from the others: q for model.stages.0.q."""

    def shortest(key: str) -> str:
        parts = key.split(".")
        if parts[1:] in (["name"], ["kind"], ["path"]):
            return key if any(o.startswith(parts[0]) for o in keys if o != key) else parts[0]
        for start in reversed(range(len(parts))):
            ending = ".".join(parts[start:])
            shared = any(f".{other}".endswith(f".{ending}") for other in keys if other != key)
            if not shared and not parts[start].isdecimal():
                return ending
        return key

    return {key: shortest(key) for key in keys}


def dotted(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Each setting under the key that `--set` takes."""
    for name, value in table.items():
        if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            value = dict(enumerate(value))
        if isinstance(value, dict) and value:
            yield from dotted(value, f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", written(value)
