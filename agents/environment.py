"""The interface of a world that the nodes' outputs act on."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from aggsim.simulator.base.arrays import Floats


class Environment(ABC):
    """In each tick the nodes `sense`, talk to those near their `positions`, and `act`.

    Each episode has its own instance. Annotated class attributes are parameters, which a scenario
    sets and validates. `pair`, `alone` and `local` run on the nodes. They are called on an
    instance that is never reset, so they see the parameters and nothing of the world.
    """

    # Set before anything is called: `graph.nodes`, `graph.radius`, and `task.period` in seconds.
    nodes: int
    radius: float
    period: float

    @property
    def cost_name(self) -> str:
        """What a report calls the cost of one tick. Override it with a plain class attribute."""
        return "cost"

    @abstractmethod
    def reset(self, rng: np.random.Generator) -> None:
        """Begin an episode. Draw from `rng` alone, and keep it if `act` needs it."""

    @abstractmethod
    def positions(self) -> ArrayLike:
        """[nodes, 2] or [nodes, 3], in meters."""

    @abstractmethod
    def sense(self) -> ArrayLike:
        """[nodes, readings]: what each node knows of itself, and tells its neighbors."""

    @abstractmethod
    def targets(self) -> ArrayLike:
        """[nodes, outputs]: what an expert that sees everything would do now."""

    @abstractmethod
    def act(self, actions: Floats) -> float:
        """Move on by one tick under [nodes, outputs], and return that tick's cost."""

    def measures(self) -> Mapping[str, float]:
        """At an episode's end, whatever else is worth reporting."""
        return {}

    def pair(self, own: Floats, theirs: Floats) -> Floats:
        """From a receiver's and a sender's readings, a row for each message, to its features.

        A node adds them up over the messages that it has heard, which may be none.
        """
        return theirs - own

    def alone(self, own: Floats) -> Floats:
        """Further features, from a node's own readings."""
        return own[:, :0]

    def local(self, features: Floats, gain: float) -> Floats | None:
        """A hand-made controller to compare with, from a row of features for each node."""
        return None

    def check_expert(self) -> str | None:
        """Why `targets` cannot be trusted with these parameters, if they cannot."""
        return None
