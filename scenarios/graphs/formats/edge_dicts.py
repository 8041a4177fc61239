"""The edge lists that networkx writes by default: `a b {'weight': 2}`."""

import ast
import re
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from aggsim.scenarios.files.labels import brief, natural_order, typed
from aggsim.scenarios.graphs.attributes import Attributed
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.keys import FileKeys
from aggsim.simulator.base.errors import InputError

OPENING = re.compile(r"(?:[ \t]*(?:#.*)?\n)*+[^\n{]+[ \t,;]\{(?:\}|'.*\})[ \t]*(?:\n|$)")

_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^()]*)\)")
# A tuple, as the nodes of a grid are, or a run of anything but separators.
_NAME = re.compile(r"\([^()]*\)|[^\s,;]+")


def read_edge_dicts(text: str, origin: str, keys: FileKeys) -> Edges:
    links, lines = [], []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        ends, brace, rest = line.partition("{")
        separator = ends[-1:] if ends[-1:] in ("\t", ",", ";") else None
        names = ends[:-1].split(separator) if separator else _NAME.findall(ends)
        attributes = _attributes(brace + rest.rstrip())
        if len(names) != 2 or attributes is None:
            raise InputError(
                f"{origin}, line {number}: expected two names without spaces and a dict of "
                f"finite values, as networkx writes them, not {brief(line)}"
            )
        links.append((names[0].strip(), names[1].strip(), attributes))
        lines.append(number)
    names = natural_order(name for link in links for name in link[:2])
    graph = Attributed(origin, [(name, {}) for name in names], links, directed=False)
    return replace(graph.edges(typed(names), keys), lines=np.array(lines))


@lru_cache(maxsize=1024)
def _attributes(text: str) -> dict[str, Any] | None:
    try:
        found = ast.literal_eval(_NUMPY_SCALAR.sub(r"\1", text)) if len(text) < 10_000 else None
    except (SyntaxError, TypeError, ValueError, MemoryError, RecursionError):
        return None
    return found if isinstance(found, dict) else None
