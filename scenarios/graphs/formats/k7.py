"""K7 connectivity traces: a line of JSON, then a CSV row for each measured delivery ratio."""

import json
import re
from dataclasses import replace
from typing import Any

import numpy as np

from aggsim.scenarios.files.labels import counted, numbered, typed
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.times import moment_s
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.keys import FileKeys
from aggsim.scenarios.graphs.limits import check_size
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.links.delivery_trace import DeliveryTrace

OPENING = re.compile(r"\s*(\{.*\})\s*\n(?=.*\bsrc\b)(?=.*\bpdr\b)", re.IGNORECASE)


def read_k7(text: str, origin: str, keys: FileKeys) -> Edges:
    """A link is a sender and a receiver whose mean ratio, over all their rows, is above zero."""
    header, lines = _header(text, origin)
    table = Rows(text, origin, keys.changed(skip_lines=lines)).table(0, header=True)
    clock, source, target, channel, ratio = (
        table.chosen(name, "K7 trace") for name in ("datetime", "src", "dst", "channel", "pdr")
    )
    channels, ratios = table.finite([channel, ratio], "a channel or ratio").T
    checks = (
        (ratio, (ratios < 0) | (ratios > 1), "a delivery ratio lies between 0 and 1"),
        (channel, (channels % 1 != 0) | (abs(channels) > 1e6), "a channel is a whole number"),
    )
    for column, wrong, rule in checks:
        for row in np.flatnonzero(wrong)[:1].tolist():
            raise InputError(
                f"{table.place(row, column)}: {rule}, not {table.columns[column][row]}"
            )
    times = table.times(clock)
    start = moment_s(str(header.get("start_date")))
    times -= times.min() if start is None else min(start, times.min())

    names, ends = numbered(table.names(source) + table.names(target))
    senders, receivers = ends.reshape(2, -1)
    pairs, pair = np.unique(senders * len(names) + receivers, return_inverse=True)
    means = np.bincount(pair, ratios) / np.bincount(pair)
    # The allowance lets a mean of exactly the minimum pass, however its sum rounds.
    kept = (means > 0) & (means >= (keys.min_delivery or 0) - 1e-12)
    if not kept.any():
        raise InputError(
            f"{origin}: no link reaches graph.min_delivery; the best mean is {means.max():.3g}"
        )

    notes = list(table.notes)
    if weak := int((~kept).sum()):
        level = f"below {keys.min_delivery}" if keys.min_delivery else "of 0"
        notes.append(f"Dropped {counted(weak, 'link')} with a mean delivery ratio {level}.")
    if header.get("node_count", len(names)) != len(names):
        notes.append(f"The header declares {header['node_count']} nodes; rows name {len(names)}.")
    trace = DeliveryTrace(senders, receivers, channels.astype(np.int64), times, ratios)
    first, second = np.divmod(pairs[kept], len(names))
    edges = Edges(origin, typed(names), first, second, directed=True)
    return replace(edges, trace=trace, notes=tuple(notes))


def _header(text: str, origin: str) -> tuple[dict[str, Any], int]:
    """The JSON line, and how many lines there are above the CSV."""
    opening = OPENING.match(text)
    try:
        header = json.loads(opening[1] if opening else "")
    except (ValueError, RecursionError):
        raise InputError(f"{origin}: the first line of a K7 trace should be JSON") from None
    if isinstance(declared := header.get("node_count"), int):
        check_size(f"{origin}, in its header", declared)
    return header, opening[0].count("\n") if opening else 0
