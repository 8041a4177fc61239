"""GML, through networkx, after mending what its parser trips on."""

import re

from aggsim.scenarios.graphs.attributes import Attributed
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.keys import FileKeys
from aggsim.simulator.base.errors import InputError

OPENING = re.compile(r"^[ \t]*graph\s*\[", re.MULTILINE)

_TROUBLE = re.compile(
    r"""(?P<string>"[^"]*")
    | (?P<comment>\#.*)
    | (?P<flag>\bmultigraph\s+\d+)
    | (?P<key>\bkey(?=\s+[-"\d]))
    | (?<![\w.])(?P<mantissa>[-+]?\d+)(?P<exponent>[eE][-+]?\d+)
    | (?P<special>\b(?:NaN|nan|Inf|inf)\b)
    """,
    re.VERBOSE,
)


def read_gml(text: str, origin: str, keys: FileKeys) -> Edges:
    import networkx as nx  # most runs need none of it, and it would slow every start

    # Without the flag, networkx refuses a repeated edge.
    mended = OPENING.sub(r"\g<0> multigraph 1 ", _TROUBLE.sub(_mend, text), count=1)
    try:
        graph = nx.parse_gml(mended, label="id")
    except (nx.NetworkXError, AttributeError, RecursionError, TypeError, ValueError) as error:
        cause = re.sub(r" at \((\d+), \d+\)", r" on line \1", str(error).partition("\n")[0])[:150]
        raise InputError(f"{origin}: the GML is cut short or malformed ({cause})") from None
    if keys.directed and not graph.is_directed():
        # networkx has forgotten which end was the source.
        raise InputError(
            f"{origin}: the file's graph is undirected; write `directed 1` in it to take each "
            "edge from its source to its target"
        )
    links = [
        (source, target, {key: found[key] for key in found if key != "edgekey"})
        for source, target, found in graph.edges(data=True)
    ]
    attributed = Attributed(origin, list(graph.nodes(data=True)), links, graph.is_directed())
    return attributed.labeled_edges(keys, keys.labels, usual="label")


def _mend(match: re.Match[str]) -> str:
    if string := match["string"]:
        # The line breaks move behind the string, so that later lines keep their numbers.
        return string.replace("\n", " ") + "\n" * string.count("\n")
    if match["mantissa"]:
        return f"{match['mantissa']}.0{match['exponent']}"  # networkx reads 1e-05 as 1
    if match["key"]:
        return "edgekey"  # two edges with one key are an error to networkx
    return (match["special"] or "").upper()
