"""The page: what it holds, and its HTML."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from aggsim.scenarios.report.chart import Chart, house_style

PAGE, FIGURES = "report.html", "figures"


@dataclass(frozen=True)
class Listing:
    """A table. Its first `text_columns` columns are words, and the others figures."""

    title: str
    rows: Sequence[Sequence[str]]
    header: Sequence[str] = ()
    text_columns: int = 2
    note: str = ""
    folded: bool = False


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    # What a reader should know before trusting a figure.
    notices: Sequence[str]
    above: Sequence[Listing]
    # Drawn one at a time, as they are asked for.
    charts: Iterable[Chart]
    legend: Sequence[str]
    below: Sequence[Listing]

    def files(self) -> dict[str, bytes]:
        """By their paths within the folder. The page comes last."""
        made: dict[str, bytes] = {}
        shown = []
        with house_style():
            for chart in self.charts:
                formats = chart.files()
                made |= {f"{FIGURES}/{chart.name}.{kind}": data for kind, data in formats.items()}
                # As an image, an SVG can run nothing and shares no ids with its neighbors.
                kind, media = ("gif", "gif") if chart.playing else ("svg", "svg+xml")
                image = f"data:image/{media};base64,{b64encode(formats[kind]).decode()}"
                shown.append((chart.name, chart.title, chart.caption, image, [*formats]))
        environment = Environment(
            autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        source = (files("aggsim.scenarios.report") / "page.html").read_text(encoding="utf-8")
        html = environment.from_string(source).render(page=self, charts=shown, figures=FIGURES)
        return made | {PAGE: html.encode(errors="replace") + b"\n"}
