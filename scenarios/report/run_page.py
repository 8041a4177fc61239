"""The page of a single run."""

import csv
import io
import math
from collections.abc import Iterator
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from aggsim.scenarios.files.labels import counted
from aggsim.scenarios.files.text import read_text
from aggsim.scenarios.report.load_charts import load_charts
from aggsim.scenarios.report.numerals import number, percent, quantity
from aggsim.scenarios.report.page import Listing, Page
from aggsim.scenarios.report.run_charts import MOST_CLASSES, Answer, run_charts
from aggsim.scenarios.report.wording import dotted
from aggsim.scenarios.runs.results import Details, Summary
from aggsim.scenarios.runs.run_folder import read_record, read_scenario
from aggsim.simulator.base.errors import InputError

_MOST_NAMED = 50


def run_page(folder: Path) -> Page:
    summary = read_record(Summary, folder / "summary.json")
    details = read_record(Details, folder / "details.json")
    answers = _read_answers(folder / "inferences.csv", summary)
    stalls = [[reason, f"{times:,}"] for reason, times in summary.stalls.items()]
    return Page(
        title=f"Run: {folder.resolve().name}",
        subtitle=f"{counted(summary.inferences, 'inference')} on the {summary.engine} engine.",
        notices=list(_notices(summary)),
        above=[
            Listing("Summary", list(_rows(summary)), note="Counts are means per inference."),
            Listing("Stalls", stalls, ["Commonest reasons for no answer", "Inferences"], 1),
        ],
        charts=(
            chart
            for charts in (load_charts(details), run_charts(summary, details, answers))
            for chart in charts
        ),
        legend=list(_left_out(summary, details)),
        below=[
            Listing("Settings, with defaults", [*dotted(read_scenario(folder))], folded=True),
            Listing("Versions", [*_read_versions(folder / "versions.json").items()]),
        ],
    )


def _read_answers(path: Path, summary: Summary) -> list[Answer]:
    text = read_text(path)
    try:
        rows = list(csv.DictReader(io.StringIO(text)))
        answers = [
            Answer(float(row["latency_s"]), row["correct"].lower() == "true")
            for row in rows
            if row["latency_s"]
        ]
    except (csv.Error, KeyError, ValueError, AttributeError):
        raise InputError(f"{path}: damaged (it needs the columns correct and latency_s)") from None
    found = len(rows), len(answers), sum(answer.correct for answer in answers)
    expected = (
        round(share * summary.inferences) for share in (1, summary.answered, summary.accuracy)
    )
    if found != tuple(expected) or not all(0 <= a.latency_s < math.inf for a in answers):
        raise InputError(f"{path}: damaged (it does not agree with summary.json)")
    return answers


def _read_versions(path: Path) -> dict[str, str]:
    try:
        return TypeAdapter(dict[str, str]).validate_json(read_text(path))
    except ValidationError:
        raise InputError(f"{path}: damaged") from None


def _notices(summary: Summary) -> Iterator[str]:
    if summary.answered < 1:
        yield f"{percent(1 - summary.answered)} of inferences got no answer, and count as wrong."
    if summary.overlap:
        yield (
            f"{percent(summary.overlap)} of the test samples also occur in training, so this "
            "accuracy may not hold for new signals."
        )


def _left_out(summary: Summary, details: Details) -> Iterator[str]:
    if not any(summary.dropped.values()):
        yield "No message was dropped, so there is no figure of drops."
    if details.register_values is None:
        yield "The sink filled no register, so there is no figure of one."
    if len(summary.classes) > MOST_CLASSES:
        yield "There are too many classes to draw the confusion matrix; summary.json has it."


def _rows(s: Summary) -> Iterator[tuple[str, str]]:
    low, high = map(percent, s.accuracy_ci95)
    yield "Accuracy", f"{percent(s.accuracy)} (95% Wilson interval {low} to {high})"
    yield (
        "Balanced accuracy",
        f"{percent(s.balanced_accuracy)}; the largest class is {percent(s.majority_rate)}",
    )
    yield "Accuracy when run centrally", percent(s.central_accuracy)
    if s.max_logit_error is not None:
        yield "Largest difference in a logit", f"{s.max_logit_error:.2g}"
    yield "Answered", f"{percent(s.answered)}; whole readout in {percent(s.readout_complete)}"
    times = (f"{name} {quantity(time_s, 's')}" for name, time_s in s.latency_s or ())
    yield "Latency", ", ".join(times) or "none answered"
    yield "Graph", f"{s.graph.nodes:,} nodes, {s.graph.links:,} links"
    selected = ", ".join(map(str, s.selected[:_MOST_NAMED]))
    yield "Selected nodes, sink first", selected + ", …" * (len(s.selected) > _MOST_NAMED)
    yield "Rounds", f"{s.rounds}, then {counted(s.readout_hops, 'hop')} to the sink"
    yield (
        "Messages",
        f"{number(s.messages)} in {number(s.frames)} frames: {number(s.delivered)} delivered, "
        f"{number(sum(s.dropped.values()))} dropped, {number(s.in_flight)} in flight",
    )
    yield "Late messages", number(s.late)
    yield "Values filled in", number(s.filled)
    yield "Bytes", f"{number(s.payload_bytes)} of payload, {number(s.header_bytes)} of headers"
    if s.airtime_s is not None:
        yield "Airtime", quantity(s.airtime_s, "s")
    if s.energy_j is not None:
        parts = (f"{name.replace('_', ' ')} {quantity(j, 'J')}" for name, j in s.energy_j)
        yield "Energy", ", ".join(parts)
    yield from ((f"Counter: {name}", number(amount)) for name, amount in s.counters.items())
    yield from (("Note", note) for note in s.notes)
