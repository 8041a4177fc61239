"""Which column of a user's signals belongs to which node."""

import difflib
from collections import Counter
from collections.abc import Collection, Sequence

from aggsim.scenarios.files.labels import brief, caseless, counted, repeated, some
from aggsim.scenarios.graphs.graph import Graph
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.topology import Label

_IGNORE = "list columns that are not nodes in task.ignore"


def match_names(
    names: Sequence[str], graph: Graph, origin: str, in_order: bool = True
) -> tuple[list[int], list[str]]:
    """For each node, the position of its name; and notes.

    Names that are not `in_order` were gathered from rows, and cannot be matched by position.
    """
    if (again := repeated(names)) is not None:
        raise InputError(
            f"{origin}: there are two columns for {brief(names[again])}; for several features, "
            "write a row for each time and node, and set task.node"
        )
    known = _known(graph)
    if graph.labeled:
        return _by_label(names, graph, origin, _IGNORE if in_order else "remove its rows")
    if set(names) in ({str(label) for label in known}, {str(label) for label in graph.labels}):
        return _by_label(names, graph, origin, _IGNORE)
    # Columns that are numbered keep their meaning when shuffled, whether they count from 0 or 1.
    for start in (0, 1):
        numbers = [str(start + node) for node in range(len(known))]
        if set(names) == set(numbers):
            position = {name: place for place, name in enumerate(names)}
            note = f"The graph has no labels, so column {start} was matched to its first node."
            return _kept([position[number] for number in numbers], graph), [note]
    if not in_order:
        raise InputError(
            f"{origin}: the graph has no labels, so its {len(known):,} nodes should be numbered "
            f"from 0 or from 1, not {some(names)}; or give the graph's file labels"
        )
    return match_positions(len(names), graph, origin, "")


def match_positions(count: int, graph: Graph, origin: str, fix: str) -> tuple[list[int], list[str]]:
    """The same for `count` unnamed columns. `fix` says how the user could name them."""
    known = _known(graph)
    if graph.labeled and not graph.ordered and known != tuple(range(len(known))):
        raise InputError(
            f"{origin}: the graph's file names its nodes ({some(known)}), so the signals must "
            f"name them too; {fix}"
        )
    if count != len(known):
        hint = ", counting those that are dropped" if graph.nodes < len(known) else ""
        hint += "" if fix else "; list any other columns in task.ignore"
        raise InputError(
            f"{origin}: there are signals for {counted(count, 'node')}, "
            f"but the graph has {len(known):,}{hint}"
        )
    if graph.labeled:
        note = f"Signals were matched to nodes by position, in the order {some(known, 5)}"
    else:
        note = "The graph has no labels, so signals were matched to nodes by position"
    return _kept(list(range(count)), graph), [note if note.endswith(".") else f"{note}."]


def node_names(graph: Graph) -> set[str]:
    """Without their letter case."""
    return {caseless(str(label)) for label in _known(graph)}


def is_node(name: str, graph: Graph) -> bool:
    return caseless(name) in node_names(graph)


def are_nodes(names: Collection[str], graph: Graph) -> bool:
    """Whether most of them are, and they make up most of the graph."""
    known = node_names(graph)
    return 2 * len(known.intersection(map(caseless, names))) > max(len(known), len(names))


def _known(graph: Graph) -> tuple[Label, ...]:
    return graph.original_labels or graph.labels


def _kept(columns: list[int], graph: Graph) -> list[int]:
    column = dict(zip(_known(graph), columns, strict=True))
    return [column[label] for label in graph.labels]


def _by_label(
    names: Sequence[str], graph: Graph, origin: str, fix: str
) -> tuple[list[int], list[str]]:
    exact = {str(label): label for label in _known(graph)}
    spellings = Counter(map(caseless, exact))
    loose = {caseless(name): exact[name] for name in exact if spellings[caseless(name)] == 1}
    column: dict[Label, int] = {}
    unknown = []
    for place, name in enumerate(names):
        label = exact.get(name, loose.get(caseless(name)))
        if label is None:
            unknown.append(name)
        elif column.setdefault(label, place) != place:
            raise InputError(
                f"{origin}: the columns {brief(names[column[label]])} and {brief(name)} "
                f"both name the node {brief(label)}"
            )
    lacking = [label for label in graph.labels if label not in column]
    if unknown:
        close = difflib.get_close_matches(unknown[0], list(map(str, lacking[:5000])), n=1)
        hint = f"did you mean {brief(close[0])}?" if close else f"it has {some(graph.labels)}"
        raise InputError(f"{origin}: the graph has no node {some(unknown)} ({hint}); {fix}")
    if lacking:
        raise InputError(
            f"{origin}: there is no signal for {counted(len(lacking), 'node')} of the graph "
            f"({some(lacking)})"
        )
    notes = []
    if respelled := [name for name in names if name not in exact]:
        notes.append(f"Matched {some(respelled)} to nodes despite letter case or accent encoding.")
    if unused := len(column) - graph.nodes:
        notes.append(f"Left out the signals of {counted(unused, 'dropped node')}.")
    return [column[label] for label in graph.labels], notes
