"""Writing names beside points, wherever there is room."""

from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from aggsim.simulator.base.arrays import Floats

_DIRECTIONS = ((-1, 1), (1, -1), (0, 1), (0, -1), (1, 1), (-1, -1), (1, 0), (-1, 0))


class Tag(NamedTuple):
    x: float
    y: float
    text: str
    color: str
    # Written before the text, if there is room for both.
    prefix: str = ""


def place_tags(axes: Axes, tags: Sequence[Tag], gap: float = 4, dots: Floats | None = None) -> None:
    """Call it once the layout is settled. `gap` is in points.

    A tag is left out if it would cover a marker, a line or another tag, or if it could be taken
    for another point's. It may cover some of a graph's `dots`, but as few as it can.
    """
    if not tags:
        return
    pixel = axes.figure.dpi / 72
    spots = axes.transData.transform([(tag.x, tag.y) for tag in tags])
    crowd = np.empty((0, 2)) if dots is None else axes.transData.transform(dots)
    strokes, taken = _strokes(axes), list[Bbox]()
    waiting = deque(zip(tags, spots, strict=True))
    while waiting:
        tag, spot = waiting.popleft()
        near = np.hypot(*(spots - spot).T) < 10 * pixel
        if near.sum() > 1:
            continue
        text = axes.annotate(
            tag.prefix + tag.text,
            (tag.x, tag.y),
            (0, 0),
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize=8,
            color=tag.color,
            zorder=6,
            bbox={"fc": "white", "ec": "none", "alpha": 0.8, "pad": 1} if len(crowd) else None,
        )
        size = np.array(text.get_window_extent().size)
        places = []
        for direction in _DIRECTIONS:
            offset = np.array(direction) * (size / 2 + gap * pixel * 1.3 / np.hypot(*direction))
            box = Bbox([spot + offset - size / 2, spot + offset + size / 2])
            clear = not (
                box.padded(pixel).count_contains(strokes)
                or box.padded(gap * pixel).count_contains(spots[~near])
                or any(box.padded(2 * pixel).overlaps(other) for other in taken)
            )
            if clear and axes.bbox.count_contains(box.corners()) == 4:
                places.append((box.padded(3 * pixel).count_contains(crowd), box, offset))
        if places:
            _, box, offset = min(places, key=lambda place: place[0])
            text.xyann = tuple(offset / pixel)
            taken.append(box)
        else:
            text.remove()
            if tag.prefix:
                waiting.appendleft((tag._replace(prefix=""), spot))


def _strokes(axes: Axes) -> Floats:
    """[n, 2]: pixels along every line and error bar, and around every marker of a line."""
    paths = [line.get_transform().transform_path(line.get_path()).vertices for line in axes.lines]
    pixels = [np.empty((0, 2))]
    for line, path in zip(axes.lines, map(np.asarray, paths), strict=True):
        path = np.clip(path, axes.bbox.min, axes.bbox.max)
        if line.get_linestyle() != "None":
            for start, end in pairwise(path):
                if np.isfinite(length := np.hypot(*(end - start))):
                    pixels.append(np.linspace(start, end, 2 + int(length / 3)))
        if line.get_marker() != "None":
            radius = 0.4 * line.get_markersize() * axes.figure.dpi / 72
            pixels += [path + radius * np.array(d) / np.hypot(*d) for d in _DIRECTIONS]
    found = np.concatenate(pixels)
    return found[np.isfinite(found).all(axis=1)]
