"""K7 connectivity traces: a line of JSON, then a CSV row for each measured delivery ratio."""

import json
import re
from dataclasses import replace
from typing import Any

import numpy as np

from aggsim.scenarios.files.labels import counted, numbered, typed
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.times import moments_s
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.keys import FileKeys
from aggsim.scenarios.graphs.limits import check_size
from aggsim.scenarios.graphs.linking import delivers
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.links.delivery_trace import DeliveryTrace

OPENING = re.compile(r"\s*(\{.*\})\s*\n(?=.*\bsrc\b)(?=.*\bpdr\b)", re.IGNORECASE)


def read_k7(text: str, origin: str, keys: FileKeys) -> Edges:
    """A link is a sender and a receiver whose mean ratio, over all their rows, is above zero."""
    header, lines = _header(text, origin)
    rows = Rows(text, origin, keys.changed(skip_lines=lines))
    # The format's own sample has no cell under its last heading.
    unfilled = rows[0][-1] == "tx_count" and all(
        len(rows[row]) < len(rows[0]) for row in range(1, len(rows))
    )
    table = rows.under(rows[0][:-1]) if unfilled else rows.table(0, header=True)
    clock, source, target, channel, ratio = (
        table.chosen(name, "K7 trace") for name in ("datetime", "src", "dst", "channel", "pdr")
    )
    notes = list(table.notes)
    between = [
        bool(a and b) for a, b in zip(table.columns[source], table.columns[target], strict=True)
    ]
    if not any(between):
        raise InputError(f"{origin}: no row has both a src and a dst, so there are no links")
    if others := between.count(False):
        table = table.only(np.flatnonzero(between))
        notes.append(f"Left out {counted(others, 'row')} with no src or no dst.")
    ratios, channels = table.finite([ratio], "a ratio")[:, 0], table.numbers([channel])[:, 0]
    checks = (
        (ratio, (ratios < 0) | (ratios > 1), "a delivery ratio lies between 0 and 1"),
        (
            channel,
            (np.round(channels) != channels) & ~np.isnan(channels) | (abs(channels) > 1e6),
            "a channel is a whole number",
        ),
    )
    for column, wrong, rule in checks:
        for row in np.flatnonzero(wrong)[:1].tolist():
            raise InputError(
                f"{table.place(row, column)}: {rule}, not {table.columns[column][row]}"
            )
    times = table.times(clock)
    times -= min(_start_s(header, keys), times.min())

    names, ends = numbered(table.names(source) + table.names(target))
    measured, each = _on_each_channel(channels, header, origin)
    senders, receivers = ends.reshape(2, -1)[:, measured]
    times, ratios = times[measured], ratios[measured]
    pairs, pair = np.unique(senders * len(names) + receivers, return_inverse=True)
    means = np.bincount(pair, ratios) / np.bincount(pair)
    kept, dropped = delivers(means, keys.min_delivery, origin)
    notes += dropped
    if header.get("node_count", len(names)) != len(names):
        notes.append(f"The header declares {header['node_count']} nodes; rows name {len(names)}.")
    trace = DeliveryTrace(senders, receivers, each, times, ratios)
    first, second = np.divmod(pairs[kept], len(names))
    edges = Edges(origin, typed(names), first, second, directed=True)
    return replace(edges, trace=trace, notes=tuple(notes))


def _on_each_channel(channels: Floats, header: dict[str, Any], origin: str) -> tuple[Ints, Ints]:
    """The row and the channel of each measurement. A row with no channel is one for each."""
    blank, declared = np.isnan(channels), header.get("channels")
    declared = declared if isinstance(declared, list) else []
    whole = [channel for channel in declared if type(channel) is int and abs(channel) <= 1e6]
    every = np.union1d(channels[~blank], whole) if whole or not blank.all() else np.zeros(1)
    check_size(origin, links=int(blank.sum()) * len(every))
    rows = np.repeat(np.arange(len(channels)), np.where(blank, len(every), 1))
    each = channels[rows]
    each[blank[rows]] = np.tile(every, blank.sum())
    return rows, each.astype(np.int64)


def _start_s(header: dict[str, Any], keys: FileKeys) -> float:
    try:
        return float(moments_s([str(header.get("start_date"))], str, keys.date_order)[0])
    except InputError:
        return np.inf  # the trace then begins with its first row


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
