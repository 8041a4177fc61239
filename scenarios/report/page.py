"""A report's page: what it holds, its HTML, and writing it without touching a user's files."""

import hashlib
import zlib
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FunctionLoader, StrictUndefined

from aggsim.scenarios.files.saving import check_writable, write_atomically
from aggsim.scenarios.report.chart import Chart, house_style
from aggsim.scenarios.report.maps import laid_out
from aggsim.scenarios.runs.replay import Replay
from aggsim.simulator.base.errors import InputError

PAGE, FIGURES = "report.html", "figures"


@dataclass(frozen=True)
class Listing:
    """A table. Its first `text_columns` columns are words, and the others numbers."""

    title: str
    rows: Sequence[Sequence[str]]
    header: Sequence[str] = ()
    text_columns: int = 2
    note: str = ""
    folded: bool = False


@dataclass(frozen=True)
class Page:
    """The content of a report."""

    title: str
    subtitle: str
    # What a reader should know before trusting a figure.
    notices: Sequence[str] = ()
    # What a sweep has found, in paragraphs.
    answer: Sequence[str] = ()
    above: Sequence[Listing] = ()
    replay: Replay | None = None
    # Drawn one at a time, as they are asked for.
    charts: Iterable[Chart] = ()
    legend: Sequence[str] = ()
    below: Sequence[Listing] = ()

    def files(self) -> dict[str, bytes]:
        """The report's files by their paths within the folder, with the page last."""
        made: dict[str, bytes] = {}
        shown = []
        with house_style():
            for chart in self.charts:
                formats = chart.files()
                made |= {f"{FIGURES}/{chart.name}.{kind}": data for kind, data in formats.items()}
                shown.append(Shown.of(chart, formats))
        script = _source("replay.js")
        html = render(
            "page.html",
            page=self,
            charts=shown,
            script=script,
            # The page may run this script, and no other.
            script_digest=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            record=_packed(self.replay) if self.replay and self.replay.scenes else None,
        )
        return made | {PAGE: html.encode(errors="replace") + b"\n"}


class Shown(NamedTuple):
    """A chart as a page holds it, with the paths of its files by their kind."""

    name: str
    title: str
    caption: str
    is_folded: bool
    image: str
    links: dict[str, str]

    @classmethod
    def of(cls, chart: Chart, formats: Mapping[str, bytes]) -> "Shown":
        # As an image, an SVG can run nothing and shares no ids with its neighbors.
        kind, media = ("gif", "gif") if chart.playing else ("svg", "svg+xml")
        image = f"data:image/{media};base64,{b64encode(formats[kind]).decode()}"
        links = {kind: f"{FIGURES}/{chart.name}.{kind}" for kind in formats}
        return cls(chart.name, chart.title, chart.caption, chart.is_folded, image, links)


def render(template: str, **values: object) -> str:
    environment = Environment(
        loader=FunctionLoader(_source),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(values)


def _source(name: str) -> str:
    return (files("aggsim.scenarios.report") / name).read_text(encoding="utf-8")


def _packed(replay: Replay) -> str:
    """The replay with a position for every node, in base64 so that no label becomes markup."""
    if replay.positions is None and any(scene.positions is None for scene in replay.scenes):
        places = laid_out(len(replay.labels), frozenset(map(frozenset, replay.edges)))
        replay = replay.model_copy(update={"positions": places.round(4).tolist()})
    return b64encode(replay.packed()).decode()


# Writing a report's files, without touching any that a user made or edited.
#
# Each file ends in a seal: a digest of its name and content. A copy under another name and an
# edited figure both fail the check, and so count as the user's.

# A PNG file's closing chunk, which has to stay last.
_PNG_END = 12


def publish(folder: Path, files: Mapping[str, bytes]) -> None:
    """Replace the folder's report with `files`, or else change nothing."""
    paths = {folder / name: content for name, content in files.items()}
    for path in paths:
        check_writable(path.parent)
        if (path.exists() or path.is_symlink()) and not _is_ours(path):
            raise InputError(
                f"{path}: aggsim did not write this file, or it has been edited since; "
                f"move or rename it, then run: aggsim report {folder}"
            )
    for path, content in paths.items():
        write_atomically(path, _sealed(path, content))
    for path in (folder / FIGURES).glob("*"):
        if path not in paths and path.suffix in (".svg", ".png", ".gif") and _is_ours(path):
            path.unlink(missing_ok=True)


def _seal(path: Path, content: bytes) -> bytes:
    digest = hashlib.sha256(path.name.encode(errors="replace") + content).hexdigest()[:16].encode()
    if path.suffix != ".png":
        return b"<!-- aggsim %s -->\n" % digest
    chunk = b"tEXtaggsim\0" + digest
    return (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)


def _place(path: Path, content: bytes) -> int:
    return len(content) - (_PNG_END if path.suffix == ".png" else 0)


def _sealed(path: Path, content: bytes) -> bytes:
    place = _place(path, content)
    return content[:place] + _seal(path, content) + content[place:]


def _is_ours(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    try:
        found = path.read_bytes()
    except OSError:
        return False
    end = _place(path, found)
    return _sealed(path, found[: end - len(_seal(path, b""))] + found[end:]) == found
