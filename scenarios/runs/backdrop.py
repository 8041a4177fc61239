"""The picture that a world draws of itself, to go behind its nodes in a film or a replay."""

import io
import logging
from base64 import b64encode

from aggsim.agents.episodes import Environment, Rollout, called
from aggsim.scenarios.runs.results import Backdrop
from aggsim.simulator.base.errors import InputError

_PIXELS = 600


def backdrop_of(start: Rollout) -> Backdrop | None:
    """A world's background at the start of an episode, or None if it draws none.

    It is stored as pixels, because a report runs no user's code.
    """
    world = start.world
    if type(world).draw_background is Environment.draw_background:
        return None
    # Imported here, as most runs draw nothing.
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 6), dpi=_PIXELS / 6)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    png = io.BytesIO()
    try:
        called(world.draw_background, axes)
        axes.update_datalim(start.positions[:, :2])
        axes.autoscale_view()
        axes.set_aspect("auto")  # so that the picture's edges are the limits
        called(lambda: figure.savefig(png, format="png", dpi="figure", transparent=True))
    except InputError as error:  # no reason to lose a run's results
        logging.getLogger("aggsim").warning("The film has no background: %s", error)
        return None
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    return Backdrop(png=b64encode(png.getvalue()).decode(), extent=(left, right, bottom, top))
