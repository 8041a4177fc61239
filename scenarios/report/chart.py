"""What all figures share: their look, their frame, and how they become files."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from aggsim.scenarios.report.wording import fitted

# Okabe and Ito's colors without yellow and black, then two of Tol's.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#332288", "#882255")
MARKERS = ("o", "s", "^", "v", "P", "X", "<", ">")
INK, MUTED = "#1a1a1a", "#555555"
WIDTH_INCHES = 6.0

_LOOK: dict[str, Any] = {
    # Users' names are text, whatever dollar signs they hold.
    "text.parse_math": False,
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titlesize": 9.5,
    "axes.formatter.useoffset": False,
    "grid.color": "#ececec",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "legend.columnspacing": 1.4,
    "legend.handlelength": 2.4,
    "figure.constrained_layout.h_pad": 0.06,
    "figure.constrained_layout.w_pad": 0.08,
    "savefig.dpi": 250,
    "svg.fonttype": "none",
    # The same results then give the same bytes.
    "svg.hashsalt": "aggsim",
}


@dataclass(frozen=True)
class Chart:
    # The files' name, which never holds a user's text.
    name: str
    title: str
    caption: str
    figure: Figure

    def files(self) -> dict[str, bytes]:
        settle(self.figure)
        svg, png = io.BytesIO(), io.BytesIO()
        self.figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
        self.figure.savefig(png, format="png", pil_kwargs={"compress_level": 3})
        return {"svg": svg.getvalue(), "png": png.getvalue()}


@contextmanager
def house_style() -> Iterator[None]:
    """Charts are drawn and saved within this, so that a user's matplotlibrc has no say."""
    with matplotlib.style.context(["default", _LOOK]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def new_figure(height_inches: float, width_inches: float = WIDTH_INCHES) -> Figure:
    figure = Figure(figsize=(width_inches, height_inches), layout="constrained")
    FigureCanvasAgg(figure)
    return figure


def add_legend(figure: Figure, entries: Sequence[tuple[Artist, str]]) -> None:
    """Above the axes, where it hides nothing, in as few rows as fit."""
    handles, labels = [handle for handle, _ in entries], [fitted(e[1], 60, 3) for e in entries]
    for columns in dict.fromkeys(-(-len(entries) // rows) for rows in range(1, len(entries) + 1)):
        legend = figure.legend(handles, labels, loc="outside upper center", ncols=columns)
        box = legend.get_window_extent()
        if columns == 1 or box.width <= 0.97 * figure.bbox.width:
            figure.set_figheight(figure.get_figheight() + box.height / figure.dpi)
            return
        legend.remove()


def add_footnote(figure: Figure, sentences: Sequence[str]) -> None:
    """What a reader must know even where the figure travels without its caption."""
    width = int(16.5 * figure.get_figwidth())
    lines: list[str] = []
    for sentence in sentences:
        if lines and len(lines[-1]) + len(sentence) < width:
            lines[-1] += f" {sentence}"
        else:
            lines += textwrap.wrap(sentence, width)
    figure.supxlabel("\n".join(lines), fontsize=7.5, color=MUTED)
    figure.set_figheight(figure.get_figheight() + 0.13 * len(lines))


def settle(figure: Figure) -> None:
    """Fix the layout. Labels can then be placed by pixel, and saving need not work it out again."""
    if (engine := figure.get_layout_engine()) is not None:
        engine.execute(figure)
        figure.set_layout_engine(None)
