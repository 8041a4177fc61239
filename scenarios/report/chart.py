"""What all figures share: their look, their frame, and how they become files."""

import io
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
import textalloc
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image
from scipy.spatial.distance import cdist

from aggsim.scenarios.report.wording import fitted
from aggsim.simulator.base.arrays import Floats

# Okabe and Ito's colors without yellow and black, then some of Tol's.
COLORS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#332288", "#882255"),
    *("#999933", "#117733", "#AA4499", "#44AA99", "#663333", "#EE3377", "#225555", "#997700"),
)
# The usual markers, then stars and crosses as matplotlib's (points, style, angle).
MARKERS: tuple[Any, ...] = (*"os^vPX<>", *((n, kind, 0) for kind in (1, 2) for n in (4, 3, 6, 8)))
INK, MUTED = "#1a1a1a", "#555555"
WIDTH_INCHES = 6.0
_MOST_AVOIDED = 300
# The resolution of an SVG file's rasterized parts. It is low, as the page embeds them.
_SVG_DPI = 150
_FILM_DPI, _FILM_MS = 110, 7000
_NAME_LOOK: dict[str, Any] = {
    "textsize": 8,
    "zorder": 6,
    "margin": 0.006,
    "direction": ["northwest", "southeast", "north", "south", "northeast", "southwest"],
    "draw_lines": False,
    "draw_all": False,
}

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


class Playing(NamedTuple):
    """An animation. `show(frame)` changes the `moving` artists of a figure, and nothing else."""

    show: Callable[[int], None]
    frames: int
    moving: Sequence[Artist]

    def gif(self, figure: Figure) -> bytes:
        canvas: Any = figure.canvas
        figure.set_dpi(_FILM_DPI)
        for artist in self.moving:
            artist.set_visible(False)
        canvas.draw()
        background = canvas.copy_from_bbox(figure.bbox)
        pictures = []
        for frame in range(self.frames):
            self.show(frame)
            canvas.restore_region(background)
            for artist in self.moving:
                artist.set_visible(True)
                figure.draw_artist(artist)
            pictures.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
        # One palette for all frames, so that nothing flickers.
        palette = Image.fromarray(
            np.vstack([*map(np.array, pictures[:: max(1, self.frames // 4)])])
        ).quantize(32, Image.Quantize.FASTOCTREE)
        first, *others = (p.quantize(palette=palette, dither=Image.Dither.NONE) for p in pictures)
        waits_ms = [_FILM_MS // self.frames] * len(others) + [1500]
        first.save(
            file := io.BytesIO(),
            "GIF",
            save_all=True,
            append_images=others,
            duration=waits_ms,
            loop=0,
        )
        return file.getvalue()


Drawing = Callable[[], Figure]


@dataclass(frozen=True)
class Chart:
    """A figure with its name and caption. It can be left undrawn until it is wanted."""

    # The stem of its files' names. It never holds a user's text.
    name: str
    title: str
    caption: str
    drawn: Figure | Drawing
    playing: Playing | None = None
    # Whether a page shows it only on request.
    is_folded: bool = False

    @cached_property
    def figure(self) -> Figure:
        return self.drawn if isinstance(self.drawn, Figure) else self.drawn()

    def files(self) -> dict[str, bytes]:
        settle(self.figure)
        svg, png = io.BytesIO(), io.BytesIO()
        self.figure.savefig(
            svg, format="svg", dpi=_SVG_DPI, metadata={"Date": None, "Creator": None}
        )
        self.figure.savefig(png, format="png", pil_kwargs={"compress_level": 3})
        files = {"svg": svg.getvalue(), "png": png.getvalue()}
        return files | {"gif": self.playing.gif(self.figure)} if self.playing else files


@contextmanager
def house_style() -> Iterator[None]:
    """Apply aggsim's matplotlib style, in place of the user's, while drawing and saving."""
    with matplotlib.style.context(["default", _LOOK]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


class _Figure(Figure):
    """A figure that shows itself in a notebook, also where pyplot has not been set up."""

    def _repr_png_(self) -> bytes:
        self.savefig(png := io.BytesIO(), format="png", dpi=120)
        return png.getvalue()


def new_figure(height_inches: float, width_inches: float = WIDTH_INCHES) -> Figure:
    figure = _Figure(figsize=(width_inches, height_inches), layout="constrained")
    FigureCanvasAgg(figure)
    return figure


def add_legend(figure: Figure, entries: Sequence[tuple[Artist, str]]) -> None:
    """Add a legend above the axes, where it hides nothing, in as few rows as fit."""
    handles, labels = [handle for handle, _ in entries], [fitted(e[1], 60, 3) for e in entries]
    for columns in dict.fromkeys(-(-len(entries) // rows) for rows in range(1, len(entries) + 1)):
        legend = figure.legend(handles, labels, loc="outside upper center", ncols=columns)
        box = legend.get_window_extent()
        if columns == 1 or box.width <= 0.97 * figure.bbox.width:
            figure.set_figheight(figure.get_figheight() + box.height / figure.dpi)
            return
        legend.remove()


def add_footnote(figure: Figure, sentences: Sequence[str]) -> None:
    """Add a note under the axes, for what a reader must know even without the caption."""
    lines = textwrap.wrap(" ".join(sentences), int(16.5 * figure.get_figwidth()))
    figure.supxlabel("\n".join(lines), fontsize=7.5, color=MUTED)
    figure.set_figheight(figure.get_figheight() + 0.13 * len(lines))


def settle(figure: Figure) -> None:
    """Fix the layout. Labels can then be placed by pixel, and saving need not work it out again."""
    if (engine := figure.get_layout_engine()) is not None:
        engine.execute(figure)
        figure.set_layout_engine(None)


class PointName(NamedTuple):
    """A label to be put beside a point."""

    x: float
    y: float
    text: str
    color: str


def name_points(axes: Axes, names: Sequence[PointName], dots: Floats | None = None) -> None:
    """Label points, clear of the lines and of a graph's `dots`. Call it after `settle`.

    A name is left out where there is no room, or where it could be taken for another point's.
    """
    if not names:
        return
    spots = axes.transData.transform(np.array([name[:2] for name in names]).reshape(-1, 2))
    alone = (cdist(spots, spots) < 10 * axes.figure.dpi / 72).sum(axis=1) == 1
    if not alone.any():
        return
    xs, ys, texts, colors = map(list, zip(*compress(names, alone), strict=True))
    lines = [line for line in axes.lines if line.get_linestyle() != "None"]
    paths = [(ln.get_transform() - axes.transData).transform(ln.get_xydata()) for ln in lines]
    # Among very many dots a name has to cover some.
    crowd = dots if dots is not None and len(dots) <= _MOST_AVOIDED else np.column_stack([xs, ys])
    gap = 0.012 if dots is None else 0.018
    options: dict[str, Any] = {
        "x_scatter": crowd[:, 0],
        "y_scatter": crowd[:, 1],
        "x_lines": [path[:, 0] for path in paths],
        "y_lines": [path[:, 1] for path in paths],
        "min_distance": gap,
        "max_distance": 1.5 * gap,
        "bbox": None if dots is None else {"fc": "white", "ec": "none", "alpha": 0.8, "pad": 1},
    }
    textalloc.allocate(axes, xs, ys, texts, textcolor=colors, **options, **_NAME_LOOK)
