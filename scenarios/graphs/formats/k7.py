"""K7 connectivity traces: a line of JSON, then a CSV row for each measured delivery ratio."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from aggsim.scenarios.files.labels import counted, numbered, typed
from aggsim.scenarios.files.log import read_times
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.times import moments_s
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.graph import check_size
from aggsim.scenarios.graphs.keys import FileKeys, GraphLogKeys
from aggsim.scenarios.graphs.linking import delivers
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.links import DeliveryTrace

OPENING = re.compile(r"\s*(\{.*\})\s*\n(?=.*\bsrc\b)(?=.*\bpdr\b)", re.IGNORECASE)
# A sender's rows that are further apart belong to different bursts. A burst usually takes 10 s.
_PAUSE_S = 60


def read_k7(text: str, origin: str, keys: FileKeys) -> Edges:
    """The links of a K7 trace, with the trace itself.

    A sender and a receiver are linked if their mean ratio over all bursts is above zero and reaches
    `min_delivery`.
    """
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
    times = read_times(table, [clock], GraphLogKeys(date_order=keys.date_order)).values
    start_s = min(_date_s(header, "start_date", keys, np.inf), times.min())
    stop_s = _date_s(header, "stop_date", keys, start_s) - start_s

    names, ends = numbered(table.names(source) + table.names(target))
    measured, each = _on_each_channel(channels, header, origin)
    senders, receivers = ends.reshape(2, -1)[:, measured]
    heard = DeliveryTrace(
        senders, receivers, each, times[measured] - start_s, ratios[measured], stop_s
    )
    trace = _with_silences(heard, origin)
    if silences := len(trace.ratios) - len(heard.ratios):
        notes.append(
            f"In {counted(silences, 'case')} a sender's burst has no row for one of its "
            "receivers, which counts as a ratio of 0."
        )
    pairs, pair = np.unique(trace.senders * len(names) + trace.receivers, return_inverse=True)
    means = np.bincount(pair, trace.ratios) / np.bincount(pair)
    kept, dropped = delivers(means, keys.min_delivery, origin)
    notes += dropped
    if header.get("node_count", len(names)) != len(names):
        notes.append(f"The header declares {header['node_count']} nodes; rows name {len(names)}.")
    first, second = np.divmod(pairs[kept], len(names))
    edges = Edges(origin, typed(names), first, second, directed=True)
    return replace(edges, trace=trace, notes=tuple(notes))


def _on_each_channel(channels: Floats, header: dict[str, Any], origin: str) -> tuple[Ints, Ints]:
    """The row and the channel of each measurement. A row with no channel counts on all."""
    blank, declared = np.isnan(channels), header.get("channels")
    declared = declared if isinstance(declared, list) else []
    whole = [channel for channel in declared if type(channel) is int and abs(channel) <= 1e6]
    every = np.union1d(channels[~blank], whole) if whole or not blank.all() else np.zeros(1)
    check_size(origin, links=int(blank.sum()) * len(every))
    rows = np.repeat(np.arange(len(channels)), np.where(blank, len(every), 1))
    each = channels[rows]
    each[blank[rows]] = np.tile(every, blank.sum())
    return rows, each.astype(np.int64)


def _with_silences(heard: DeliveryTrace, origin: str) -> DeliveryTrace:
    """The trace with a ratio of 0 for each of a sender's receivers that a burst leaves out."""
    audiences: defaultdict[int, set[int]] = defaultdict(set)
    for sender, receiver in zip(heard.senders.tolist(), heard.receivers.tolist(), strict=True):
        audiences[sender].add(receiver)
    rows, silent = list[int](), list[int]()
    for first, receivers in _bursts(heard):
        absent = sorted(audiences[heard.senders.item(first)] - receivers)
        rows += [first] * len(absent)
        silent += absent
        check_size(origin, links=len(silent))
    every = np.concatenate([np.arange(len(heard.ratios)), np.array(rows, np.int64)])
    return DeliveryTrace(
        heard.senders[every],
        np.concatenate([heard.receivers, np.array(silent, np.int64)]),
        heard.channels[every],
        heard.times_s[every],
        np.concatenate([heard.ratios, np.zeros(len(silent))]),
        heard.stop_s,
    )


def _bursts(trace: DeliveryTrace) -> Iterator[tuple[int, set[int]]]:
    """Each burst's first row and its receivers.

    A burst is one sender's frames on one channel. A row has the time at which its receiver first
    heard one, so the next burst begins only after a pause, or where a receiver comes again.
    """
    order = np.lexsort((trace.times_s, trace.channels, trace.senders))
    begins = np.diff(trace.times_s[order]) > _PAUSE_S
    begins |= (np.diff(trace.senders[order]) != 0) | (np.diff(trace.channels[order]) != 0)
    rows, receivers = order.tolist(), trace.receivers[order].tolist()
    first, heard = rows[0], {receivers[0]}
    for row, receiver, is_new in zip(rows[1:], receivers[1:], begins.tolist(), strict=True):
        if is_new or receiver in heard:
            yield first, heard
            first, heard = row, set()
        heard.add(receiver)
    yield first, heard


def _date_s(header: dict[str, Any], name: str, keys: FileKeys, default: float) -> float:
    try:
        return float(moments_s([str(header.get(name))], str, keys.date_order)[0])
    except InputError:
        return default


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
