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
from aggsim.scenarios.report.numerals import percent
from aggsim.scenarios.report.page import Listing, Page
from aggsim.scenarios.report.run_charts import MOST_CLASSES, Answer, run_charts
from aggsim.scenarios.report.summary_rows import summary_rows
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
    selected = ", ".join(map(str, summary.selected[:_MOST_NAMED]))
    selected += ", …" * (len(summary.selected) > _MOST_NAMED)
    rows = [*summary_rows(summary), ("Selected nodes", selected)]
    return Page(
        title=f"Run: {folder.resolve().name}",
        subtitle=f"{counted(summary.inferences, 'inference')} on the {summary.engine} engine.",
        notices=list(_notices(summary)),
        above=[
            Listing("Summary", rows, note="Counts are means per inference."),
            Listing("Notes", [[note] for note in summary.notes]),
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
