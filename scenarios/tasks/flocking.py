"""Robots that are to agree on a velocity, and to keep their distance (Tolstaya et al., 2019).

A reading is a position p and a velocity v, and an action is an acceleration.
"""

from collections.abc import Mapping
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from aggsim.agents.episodes import Environment
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError

_CLOSEST_START = 0.1
# A small swarm is drawn whole up to `_WHOLE_DRAWS` times: of 100 robots, 0.6% of draws are good,
# and of 200 one in a million. After that, and in a large swarm, only misplaced robots are redrawn.
_WHOLE_DRAWS, _SMALL_SWARM, _MOST_DRAWS = 3000, 100, 6000
# Give up if over `_SMALL_SWARM` robots are too close after this many draws: a redraw then crowds
# as many as it frees.
_SETTLING_DRAWS = 200


class Flocking(Environment):
    """Point masses that choose their acceleration."""

    cost_name = "velocity spread"

    # Each component of a robot's first velocity is within this, and so is the swarm's drift.
    speed: Annotated[float, Field(ge=0, le=1e6)] = 3.0
    # The limit on each component of an acceleration.
    acceleration: Annotated[float, Field(gt=0, le=1e9)] = 100.0
    # The radius that they start in. With the authors', N^(1/4), a larger swarm is a denser one.
    disc: Annotated[float, Field(gt=0, le=1e6)] | None = None

    def reset(self, rng: np.random.Generator) -> None:
        self.p = self._places(rng)
        self.v = (
            rng.uniform(-1, 1, (self.nodes, 2)) * self.speed + rng.uniform(-1, 1, 2) * self.speed
        )
        self._closest, self._course = np.inf, self.v.mean(axis=0)

    def positions(self) -> Floats:
        return self.p

    def sense(self) -> Floats:
        return np.hstack([self.p, self.v])

    def targets(self) -> Floats:
        """The expert's accelerations: match all robots' velocities, and avoid those in range."""
        i, j = KDTree(self.p).query_pairs(self.radius, output_type="ndarray").T
        r = self.p[i] - self.p[j]
        near = 1 / (r * r).sum(axis=1, keepdims=True)
        push, u = 2 * r * (near**2 - near), self.v.sum(axis=0) - self.nodes * self.v
        np.add.at(u, i, push)
        np.subtract.at(u, j, push)
        return u.clip(-self.acceleration, self.acceleration)

    def act(self, actions: Floats) -> float:
        u, dt = actions.clip(-self.acceleration, self.acceleration), self.period
        self.p, self.v = self.p + self.v * dt + u * dt**2 / 2, self.v + u * dt
        self._closest = min(self._closest, _nearest(self.p, 1).min())
        return self.v.var(axis=0).sum()

    def measures(self) -> Mapping[str, float]:
        """What the cost does not see: near collisions, and a flock that splits, turns or stops."""
        i, j = KDTree(self.p).query_pairs(self.radius, output_type="ndarray").T
        links = coo_array((np.ones(len(i)), (i, j)), (self.nodes, self.nodes))
        return {
            "closest_pair": self._closest,
            "groups": connected_components(links, False)[0],
            "change_of_course": float(np.linalg.norm(self.v.mean(axis=0) - self._course)),
        }

    def pair(self, own: Floats, theirs: Floats) -> Floats:
        """For x and then y: v_i - v_j, r / d^4 and r / d^2, where r = p_i - p_j and d = |r|."""
        apart = own - theirs
        r, features = apart[:, :2], np.empty((len(apart), 6))
        squares = np.add.reduce(r * r, axis=1, keepdims=True)
        features[:, ::3], features[:, 2::3] = apart[:, 2:], (push := r / squares)
        features[:, 1::3] = push / squares
        return features

    def local(self, features: Floats, gain: float) -> Floats:
        """The expert's rule, over the neighbors heard."""
        u = 2 * (features[:, 1::3] - features[:, 2::3]) - gain * features[:, ::3]
        return u.clip(-self.acceleration, self.acceleration)

    def check_expert(self) -> str | None:
        if self.nodes * self.period < 2:
            return None
        return "it is stable only while graph.nodes times task.period is below 2 s"

    def _places(self, rng: np.random.Generator) -> Floats:
        """Starting positions, uniform in a disc, with none too close and two neighbors for each."""
        places, misplaced = np.zeros((self.nodes, 2)), np.ones(self.nodes, bool)
        for draw in range(_MOST_DRAWS):
            misplaced |= draw < _WHOLE_DRAWS and self.nodes <= _SMALL_SWARM
            area, turn = rng.random((2, misplaced.sum()))
            spots = (self.disc or self.nodes**0.25) * np.sqrt(area) * np.exp(2j * np.pi * turn)
            places[misplaced] = np.column_stack([spots.real, spots.imag])
            first, second = _nearest(places, 2).T
            crowded = first < _CLOSEST_START
            if not (misplaced := crowded | (second >= self.radius)).any():
                return places
            if draw >= _SETTLING_DRAWS and crowded.sum() > _SMALL_SWARM:
                break
        raise InputError(
            f"graph: no start was found in which each of {self.nodes:,} robots has two neighbors "
            f"within {self.radius:g} m, and none within {_CLOSEST_START} m; change task.disc"
        )


def _nearest(places: Floats, count: int) -> Floats:
    """[robots, count]: the distances to each one's nearest."""
    return np.asarray(KDTree(places).query(places, [*range(2, count + 2)])[0])
