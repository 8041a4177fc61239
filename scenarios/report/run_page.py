"""The page of a single run."""

import csv
import io
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from aggsim.scenarios import migration
from aggsim.scenarios.files.labels import counted
from aggsim.scenarios.files.text import read_text
from aggsim.scenarios.report.chart import Chart
from aggsim.scenarios.report.film import episode_charts
from aggsim.scenarios.report.maps import link_charts, node_charts
from aggsim.scenarios.report.page import Listing, Page
from aggsim.scenarios.report.run_charts import (
    MOST_CLASSES,
    Answer,
    output_charts,
    run_charts,
)
from aggsim.scenarios.report.summary_rows import derived_rows, summary_rows
from aggsim.scenarios.report.wording import Ruler, dotted, percent
from aggsim.scenarios.runs.replay import REPLAY, Replay
from aggsim.scenarios.runs.results import Details, Summary, scoring_of
from aggsim.scenarios.runs.run_folder import read_record, read_scenario
from aggsim.simulator.base.errors import InputError

_MOST_NAMED = 50


def run_page(folder: Path) -> Page:
    summary = read_record(Summary, folder / "summary.json", migration.summary)
    details = read_record(Details, folder / "details.json")
    answers, scores = _read_inferences(folder / "inferences.csv", summary)
    settings = {name: part for name, part in read_scenario(folder).items() if name != "derived"}
    return Page(
        title=f"Run: {folder.resolve().name}",
        subtitle=f"{counted(summary.inferences, 'inference')} on the {summary.engine} engine.",
        notices=[*notices(summary)],
        above=summary_listings(summary, details.derived),
        replay=_read_replay(folder),
        charts=all_charts(summary, details, answers, scores),
        legend=list(_left_out(summary, details)),
        below=[
            Listing("Settings, with defaults", [*dotted(settings)], folded=True),
            Listing("Versions", [*_read_versions(folder / "versions.json").items()]),
        ],
    )


def summary_listings(summary: Summary, derived: Mapping[str, object]) -> list[Listing]:
    stalls = [[reason, f"{times:,}"] for reason, times in summary.stalls.items()]
    selected = ", ".join(map(str, summary.selected[:_MOST_NAMED]))
    if len(summary.selected) > _MOST_NAMED:
        selected += ", …"
    rows = [*summary_rows(summary), ("Selected nodes", "all" if summary.everywhere else selected)]
    return [
        Listing("Summary", [*rows, *derived_rows(derived)], note="Counts are means per inference."),
        Listing("Notes", [[note] for note in summary.notes]),
        Listing("Stalls", stalls, ["Commonest reasons for no answer", "Inferences"], 1),
    ]


def all_charts(
    summary: Summary, details: Details, answers: Sequence[Answer], scores: Sequence[float]
) -> Iterator[Chart]:
    if details.film:
        yield from episode_charts(summary, details.film, details.edges)
    else:
        yield from output_charts(summary, details, scores)
        yield from node_charts(summary, details)
    yield from link_charts(details)
    yield from run_charts(summary, details, answers)


def _read_replay(folder: Path) -> Replay:
    if not (folder / REPLAY).exists():
        note = "This folder has no replay. For one, run its scenario.toml with --model."
        return Replay(notes=[note])
    try:
        return read_record(Replay, folder / REPLAY)
    except InputError as error:
        raise InputError(f"{error}. For a report with no replay, move that file away") from None


def _read_inferences(path: Path, summary: Summary) -> tuple[list[Answer], list[float]]:
    """Read inferences.csv: the sink's answers if it classifies, and any scores."""
    text = read_text(path)
    try:
        rows = list(csv.DictReader(io.StringIO(text)))
        scored = [row for row in rows if row["correct"]]
        answers = [
            Answer(float(row["latency_s"]), row["correct"].lower() == "true")
            for row in scored
            if row["latency_s"]
        ]
        scores = [float(row["score"] or "nan") for row in rows if "score" in row]
    except (csv.Error, KeyError, TypeError, ValueError, AttributeError):
        raise InputError(f"{path}: damaged (it needs the columns correct and latency_s)") from None
    found, expected = [len(rows)], [summary.inferences]
    if one_class := summary.errors is None and not summary.everywhere:
        found += [len(answers), sum(answer.correct for answer in answers)]
        expected += [
            round(share * len(scored)) for share in (summary.answered, summary.score.value)
        ]
    if found != expected or not all(0 <= a.latency_s < math.inf for a in answers):
        raise InputError(f"{path}: damaged (it does not agree with summary.json)")
    return answers if one_class else [], scores


def _read_versions(path: Path) -> dict[str, str]:
    try:
        return TypeAdapter(dict[str, str]).validate_json(read_text(path))
    except ValidationError:
        raise InputError(f"{path}: damaged") from None


def notices(summary: Summary) -> Iterator[str]:
    if migration.is_stale(summary.format):
        yield f"{migration.STALE} Run its scenario.toml with --model for today's."
    if summary.answered < 1:
        missed, ruler = percent(1 - summary.answered), Ruler.of(scoring_of(summary))
        what = "outputs did not come" if summary.everywhere else "inferences got no answer"
        yield f"{missed} of {what}. Each {ruler.if_missed}."
    if summary.overlap:
        yield (
            f"{percent(summary.overlap)} of the test samples also occur in training, so this "
            "score may not hold for new signals."
        )


def _left_out(summary: Summary, details: Details) -> Iterator[str]:
    if not any(summary.dropped.values()):
        yield "No message was dropped, so there is no figure of drops, and none of links."
    if details.film and not details.film.stills:
        yield "There are too many nodes to play an episode, or the world has no positions."
    if details.register_values is None and not summary.everywhere:
        yield "The sink filled no register, so there is no figure of one."
    if len(summary.classes) > MOST_CLASSES:
        yield "There are too many classes to draw the confusion matrix; summary.json has it."
