"""Episodes, which are what an engine runs, and the world that a closed loop's outputs act on."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike

from aggsim.agents.samples import Ends
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError, users_code
from aggsim.simulator.draws import stream


class Environment(ABC):
    """A world that the nodes' outputs act on.

    In each tick the nodes `sense`, talk to their neighbors, and `act`. In a swarm, the neighbors
    are those near their `positions`.

    Each episode has its own instance. Annotated class attributes are parameters, which a scenario
    sets and validates. `pair`, `alone` and `local` run on the nodes. They are called on an
    instance that is never reset, so they see the parameters and nothing of the world.
    """

    # Set before anything is called: `graph.nodes`, and `task.period` in seconds.
    nodes: int
    period: float
    # A swarm has a radius. A fixed graph has links: [2, links], the senders first.
    radius: float
    links: Ints

    @property
    def cost_name(self) -> str:
        """What a report calls the cost of one tick. Override it with a plain class attribute."""
        return "cost"

    @abstractmethod
    def reset(self, rng: np.random.Generator) -> None:
        """Begin an episode. Draw from `rng` alone, and keep it if `act` needs it."""

    def positions(self) -> ArrayLike:
        """[nodes, 2] or [nodes, 3], in meters. On a fixed graph, only a film needs them."""
        return np.zeros((self.nodes, 2))

    @abstractmethod
    def sense(self) -> ArrayLike:
        """[nodes, readings]: what each node observes. The built-in controller sends all of it."""

    @abstractmethod
    def targets(self) -> ArrayLike:
        """[nodes, outputs]: what an expert that sees everything would do now."""

    @abstractmethod
    def act(self, actions: Floats) -> float:
        """Move on by one tick under [nodes, outputs], and return that tick's cost."""

    def measures(self) -> Mapping[str, float]:
        """Further figures to report, by name. It is called at the end of an episode."""
        return {}

    def draw_background(self, axes: Any) -> None:  # noqa: B027
        """Draw what lies behind the nodes, such as walls, on matplotlib axes in meters.

        It is called just after `reset`, for the film and the replay.
        """

    def pair(self, own: Floats, theirs: Floats) -> Floats:
        """The features of each message, from its receiver's and its sender's readings.

        All three have a row for each message. A node adds the features up over the messages that it
        has heard, which may be none.
        """
        return theirs - own

    def alone(self, own: Floats) -> Floats:
        """Further features, from a node's own readings."""
        return own[:, :0]

    def local(self, features: Floats, gain: float) -> Floats | None:
        """The actions of a hand-made baseline controller, from a row of features for each node."""
        return None

    def check_expert(self) -> str | None:
        """Why `targets` cannot be trusted with these parameters, if they cannot."""
        return None


def has_positions(world: type[Environment]) -> bool:
    return world.positions is not Environment.positions


# Limits on an episode's film: its stills, and the nodes in all of them. With too few, it has none.
_MOST_STILLS, _MOST_NODES_SHOWN, _FEWEST_STILLS = 100, 20_000, 10


class Episode(Protocol):
    """Inferences in a row: `Samples` that were recorded, or a `Rollout` in a world."""

    # How many inferences at the start are run, but not counted.
    @property
    def warm_up(self) -> int: ...

    def __len__(self) -> int: ...

    def observe(self) -> Iterator[tuple[Floats, Any]]:
        """Each tick's readings [nodes, features], and the positions of nodes that move."""

    def link_signals_on(self, links: Ends, indices: Ints) -> Floats | None:
        """What the nodes read about their links in those ticks, if anything."""

    def act(self, outputs: Floats | None, heard: Any = None) -> None:
        """Apply a tick's outputs. `heard` has, by node, the neighbors that it heard."""


@dataclass(frozen=True)
class Episodes:
    """The training, validation or test episodes of a closed loop.

    Each starts from a state of its own, the same for every controller and network.
    """

    make: Callable[[], Environment]
    seed: int
    part: str
    count: int
    ticks: int

    def __len__(self) -> int:
        return self.count

    @property
    def inferences(self) -> int:
        return self.count * self.ticks

    def start(self, number: int) -> "Rollout":
        return Rollout(self.make(), stream(self.seed, "episode", self.part, number), self.ticks)

    def pieces(self, size: int) -> Iterator[Callable[[], "Rollout"]]:
        return (partial(self.start, number) for number in range(self.count))

    def first(self, count: int) -> "Episodes":
        return replace(self, count=min(count, self.count))


@dataclass(frozen=True)
class ClosedLoop:
    """The episodes and the controller of a task whose outputs act on a world."""

    train: Episodes
    valid: Episodes
    test: Episodes
    # Which controller acts, and its gain if it is the world's `local` one.
    pilot: Literal["learned", "expert", "local"]
    gain: float | None
    # How many features a node makes of what it hears, by the world's `pair` and `alone`.
    relations: int


class Rollout:
    """One episode in a world. `positions`, `readings` and `targets` are the present tick's.

    The expert's `targets` are computed under every controller, so that all meet the same draws.
    """

    warm_up = 0

    def __init__(self, world: Environment, rng: np.random.Generator, ticks: int) -> None:
        self.world, self._ticks = world, ticks
        self._widths: dict[str, int] = {}
        # By tick: the readings, positions and targets.
        self.states: list[tuple[Floats, Floats, Floats]] = []
        self.costs: list[float] = []
        # For the ticks that are filmed: whom each node heard.
        self.heard: dict[int, Any] = {}
        stills = min(_MOST_STILLS, _MOST_NODES_SHOWN // world.nodes)
        if stills < _FEWEST_STILLS or not has_positions(type(world)):
            stills = 0
        self._filmed = {*np.linspace(0, ticks - 1, stills).round()}
        called(world.reset, rng)
        self._read_state()
        self._actions = np.zeros_like(self.targets)

    def __len__(self) -> int:
        return self._ticks

    def observe(self) -> Iterator[tuple[Floats, Floats]]:
        while len(self.costs) < self._ticks:
            yield self.readings, self.positions

    def link_signals_on(self, links: Ends, indices: Ints) -> None:
        pass

    def act(self, outputs: Floats | None, heard: Any = None) -> None:
        """Advance the world by one tick under these outputs.

        A node with no output, or with a row of NaN, keeps its last action, which at first is zero.
        """
        self.states.append((self.readings, self.positions, self.targets))
        if (tick := len(self.costs)) in self._filmed:
            self.heard[tick] = heard
        if outputs is not None:
            self._actions = np.where(np.isnan(outputs), self._actions, outputs)
        self.costs.append(_number(self.world.act, called(self.world.act, self._actions.copy())))
        if self.costs[-1] < 0:
            raise _refusal(self.world.act, f"should return no cost below 0: {self.costs[-1]:g}")
        self._read_state()

    def measures(self) -> dict[str, float]:
        method = self.world.measures
        found = called(lambda: dict(method()))
        return {str(name): _number(method, value) for name, value in found.items()}

    def _read_state(self) -> None:
        """Read and check the current tick's positions, readings and targets."""
        self.positions = self._rows(self.world.positions)
        self.readings = self._rows(self.world.sense)
        self.targets = self._rows(self.world.targets)
        if self.positions.shape[1] not in (2, 3):
            raise _refusal(self.world.positions, "should return 2 or 3 coordinates for each node")

    def _rows(self, method: Callable[[], Any]) -> Floats:
        rows = rows_of(method, self.world.nodes)
        if not 0 < rows.shape[1] == self._widths.setdefault(method.__name__, rows.shape[1]):
            raise _refusal(method, "should always return the same number of columns, one or more")
        return rows


class Laws:
    """An environment's methods that run on the nodes.

    They come from an instance that is never reset.
    """

    def __init__(self, world: Environment) -> None:
        self.pair, self.alone, self.local = (
            partial(_on_a_node, method) for method in (world.pair, world.alone, world.local)
        )


def _on_a_node(method: Callable[..., Any], *arguments: Any) -> Floats:
    """Call an environment's method on copies of the arguments.

    A result that is not finite is refused, unless an argument was not finite either.
    """
    copies = [part.copy() if type(part) is np.ndarray else part for part in arguments]
    rows = np.asarray(method(*copies), np.float64)
    if not math.isfinite(np.add.reduce(rows, None)) and all(
        np.isfinite(a).all() for a in arguments
    ):
        raise _refusal(method, "returned a value that is not finite; are two nodes in one place?")
    return rows


def rows_of(method: Callable[..., Any], count: int, *arguments: Any) -> Floats:
    """Call an environment's method, and return its result as a new array of `count` finite rows."""
    returned = called(method, *arguments)
    try:
        rows = np.array(returned, np.float64)
    except (TypeError, ValueError):
        raise _refusal(method, f"should return an array of numbers: {returned!r:.80}") from None
    if rows.ndim != 2 or len(rows) != count:
        raise _refusal(method, f"should return an array of shape ({count}, ...), not {rows.shape}")
    if not (np.abs(rows) < 1e100).all():
        raise _refusal(method, "returned a value that is not finite, or too large to compute with")
    return rows


def called(method: Callable[..., Any], *arguments: Any) -> Any:
    with users_code("task.environment"):
        return method(*arguments)


def _number(method: Callable[..., Any], value: Any) -> float:
    if not (isinstance(value, int | float | np.number) and math.isfinite(value)):
        raise _refusal(method, f"should give a finite number, not {value!r:.80}")
    return float(value)


def _refusal(method: Callable[..., Any], complaint: str) -> InputError:
    return InputError(f"task.environment: {method.__qualname__} {complaint}")
