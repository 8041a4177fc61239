"""How a link delays, loses and duplicates. Both engines and every medium use these definitions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator
from scipy.special import ndtri

from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import (
    LONGEST_S,
    Duration,
    Probability,
    Rate,
    Settings,
    seconds,
    to_ns,
)
from aggsim.simulator.draws import Draws
from aggsim.simulator.topology import Topology
from aggsim.simulator.wire.encoding import Tag


class ReplaySettings(Settings):
    """Which part of a measured trace to replay. By default all channels, at random moments."""

    channel: int | None = None
    at: Annotated[float, Field(ge=0), BeforeValidator(seconds)] | None = None


class LinkSettings(Settings):
    """The keys of `[network]` that say what a link does."""

    # Whether one frame serves all of a sender's links, which must then have the same `bandwidth`.
    is_broadcast: ClassVar[bool] = False

    latency: Duration = 0.001
    jitter: Duration = 0.0
    jitter_distribution: Literal["uniform", "exponential", "normal", "lognormal", "pareto"] = (
        "uniform"
    )
    jitter_shape: Annotated[float, Field(ge=0.1, le=20)] | None = None
    loss: Probability = 0.0
    burst: Annotated[float, Field(ge=1)] | None = None
    duplicate: Probability = 0.0
    from_graph: bool = True
    replay: ReplaySettings = ReplaySettings()
    bandwidth: Rate | None = None

    def hopping(self, measured: list[int] | None) -> list[int]:
        """The channels that frames take in turn, among any that a trace has `measured`."""
        return measured or []

    @model_validator(mode="after")
    def _settings_apply(self) -> Self:
        shaped = self.jitter_distribution in ("lognormal", "pareto")
        if shaped != (self.jitter_shape is not None):
            raise ValueError("jitter_shape goes with, and only with, lognormal and pareto jitter")
        # An explicit zero is allowed, so that a sweep can start from it.
        if self.jitter_distribution != "uniform" and "jitter" not in self.model_fields_set:
            raise ValueError("jitter_distribution has no effect without jitter")
        return self


@dataclass(frozen=True)
class DeliveryTrace:
    """Measured delivery ratios, a row per measurement. Nodes are given by their index."""

    senders: Ints
    receivers: Ints
    channels: Ints
    times_s: Floats  # since the trace began
    ratios: Floats
    # When the trace says that it ends, if it does.
    stop_s: float = 0.0


class Replay:
    """The links' delivery ratios from a measured trace. An inference sees them at one moment.

    On each channel a link keeps its latest measurement (before its first, that first one), and a
    link that was never heard there delivers nothing. Frames hop evenly over the channels.
    """

    def __init__(
        self, trace: DeliveryTrace, link_settings: LinkSettings, topology: Topology
    ) -> None:
        settings, channels = link_settings.replay, np.unique(trace.channels)
        self._length_s = _length_s(trace)
        if settings.channel is not None:
            if settings.channel not in channels:
                raise InputError(f"network.replay.channel: the trace has {channels.tolist()}")
            channels = np.array([settings.channel])
        self.measured: list[int] = channels.tolist()
        channels = np.sort(link_settings.hopping(self.measured))
        if settings.at is not None and settings.at > self._length_s:
            raise InputError(f"network.replay.at: the trace ends after {self._length_s:g} s")
        links = topology.link_numbers(trace.senders, trace.receivers)
        rows = np.flatnonzero((links >= 0) & np.isin(trace.channels, channels))
        series = links[rows] * len(channels) + np.searchsorted(channels, trace.channels[rows])
        order = np.lexsort((trace.times_s[rows], series))
        series, self._firsts = np.unique(series[order], return_index=True)
        self._link_of_series = series // len(channels)
        self._times_s = trace.times_s[rows[order]]
        self._ratios = trace.ratios[rows[order]]
        self._at_s = settings.at
        self.channels = len(channels)
        self._series = series
        self._links = len(topology.links)
        counts = np.diff(self._firsts, append=len(rows))
        self.mean_ratios = self._by_link(np.add.reduceat(self._ratios, self._firsts) / counts)

    def moment_s(self, draws: Draws) -> float:
        """Where in the trace an inference, or a stream, begins."""
        return draws.one("moment", 0) * self._length_s if self._at_s is None else self._at_s

    def ratios(self, moment_s: float) -> Floats:
        """Each link's delivery ratio at a moment, over all channels."""
        return self._by_link(self._latest(moment_s))

    def ratios_by_channel(self, moment_s: float) -> Floats:
        """[links, channels]: the delivery ratios at a moment, with channels in rising order."""
        ratios = np.zeros(self._links * self.channels)
        ratios[self._series] = self._latest(moment_s)
        return ratios.reshape(-1, self.channels)

    def _latest(self, moment_s: float) -> Floats:
        """The latest ratio of each link and channel. Past its end, the trace begins again."""
        if moment_s > self._length_s > 0:
            moment_s %= self._length_s
        so_far = np.add.reduceat((self._times_s <= moment_s).astype(np.int64), self._firsts)
        return self._ratios[self._firsts + np.maximum(so_far - 1, 0)]

    def _by_link(self, ratios: Floats) -> Floats:
        return np.bincount(self._link_of_series, ratios, self._links) / self.channels


def _length_s(trace: DeliveryTrace) -> float:
    """A trace's duration: until its stop time, or else one usual interval past its last row."""
    last_s = float(trace.times_s.max())
    if trace.stop_s > last_s:
        return trace.stop_s
    series = np.stack([trace.channels, trace.receivers, trace.senders])
    order = np.lexsort((trace.times_s, *series))
    gaps_s = np.diff(trace.times_s[order])[(np.diff(series[:, order]) == 0).all(axis=0)]
    return last_s + float(np.median(gaps_s[gaps_s > 0])) if gaps_s.any() else last_s


# Each turns a uniform draw and a shape into a multiple of `jitter`.
_QUANTILES = {
    "exponential": lambda u, shape: -np.log1p(-u),
    "normal": lambda u, shape: -ndtri((1 - u) / 2),
    "lognormal": lambda u, shape: np.exp(shape * ndtri(u)),
    "pareto": lambda u, shape: np.expm1(-np.log1p(-u) / shape),
}


def delay_ns(latency_ns: Any, jitter_ns: int, multiple: Any) -> Any:
    """The latency plus a multiple of the jitter. Runs on scalars, on arrays, and under Numba."""
    return latency_ns + np.int64(jitter_ns * multiple)


def with_part(purpose: str, part: int | str) -> str:
    """The purpose of a draw for one of a message's frames. The first frame's is the message's."""
    return f"{purpose} {part}" if part else purpose


def _common_value(values: Floats | Ints) -> Any:
    """The value that all entries have, or None if they differ."""
    return values.item(0) if len(values) and (values == values[0]).all() else None


class LinkModel:
    """Every link's parameters: the scenario's, or the graph's own where it has them.

    Where links move they are all alike, and each array has one entry for all of them.
    """

    def __init__(
        self,
        settings: LinkSettings,
        topology: Topology,
        own: Mapping[str, Floats],
        trace: DeliveryTrace | None,
    ) -> None:
        if not settings.from_graph:
            own, trace = {}, None
        if trace is None and settings.replay != ReplaySettings():
            raise InputError("network.replay: needs a K7 trace as the graph, with from_graph on")
        if "bandwidth" in own and settings.is_broadcast:
            raise InputError(
                "the graph gives its links a bandwidth, but a radio has one rate for all; "
                "set network.from_graph = false, or take the attribute out"
            )
        self.settings = settings
        self.jitter_ns = to_ns(settings.jitter)
        count = 1 if topology.moves else len(topology.links)
        # How many link numbers there are.
        self.numbers = topology.nodes**2 if topology.moves else count
        self.latency_ns: Ints = np.rint(self._per_link("latency", own, count) * 1e9).astype(int)
        self.loss = self._per_link("loss", own, count)
        self.bandwidth = self._per_link("bandwidth", own, count)
        self.replay = None if trace is None else Replay(trace, settings, topology)
        self.measured_channels = self.replay.measured if self.replay else None
        self.lossy = bool(self.loss.any())
        self.one_delay_ns = None if self.jitter_ns else _common_value(self.latency_ns)
        self.one_bandwidth = _common_value(self.bandwidth)
        self.delays = bool(self.latency_ns.any() or self.jitter_ns or settings.duplicate)
        # Whether a frame is delivered within the event in which its transmission ends.
        self.instant = settings.is_broadcast and not self.delays
        if (
            settings.burst is not None
            and not self.lossy
            and "loss" not in settings.model_fields_set
        ):
            raise InputError("network.burst has no effect without network.loss")
        worst = float(self.loss[self.loss < 1].max(initial=0))
        if settings.burst is not None and settings.burst * (1 - worst) < worst - 1e-12:
            raise InputError(
                f"network.burst: at a loss of {worst:g}, bursts average at least "
                f"{worst / (1 - worst):.3g} frames"
            )

    def kill(self, links: Ints) -> None:
        """Make these links lose every frame from now on."""
        self.loss[links] = 1.0
        self.lossy = self.lossy or len(links) > 0

    @property
    def mean_loss(self) -> Floats:
        """Each link's loss, with a replayed trace's average folded in."""
        return self.loss if self.replay is None else 1 - (1 - self.loss) * self.replay.mean_ratios

    @property
    def longest_delay_s(self) -> float:
        """The longest delay on any link. For unbounded jitter, its 99.9th percentile."""
        jitter_s = self.settings.jitter
        if jitter_s and self.settings.jitter_distribution != "uniform":
            jitter_s *= float(self.jitter_multiple(0.999))
        return min(self.latency_ns.max(initial=0) / 1e9 + jitter_s, LONGEST_S / 100)

    def _per_link(self, key: str, own: Mapping[str, Floats], count: int) -> Floats:
        setting = getattr(self.settings, key)
        values = own.get(key, np.full(count, np.nan))
        missing = np.isnan(values)
        default = type(self.settings).model_fields[key].default
        if key in own and not missing.any() and setting != default:
            raise InputError(
                f"network.{key} would have no effect, because the graph gives every link its own; "
                "leave it out, or set network.from_graph = false"
            )
        return np.where(missing, np.inf if setting is None else setting, values)

    def jitter_multiple(self, u: Any) -> Any:
        if self.settings.jitter_distribution == "uniform":
            return u
        multiple = _QUANTILES[self.settings.jitter_distribution](u, self.settings.jitter_shape)
        return np.minimum(multiple, LONGEST_S / self.settings.jitter)


class Links:
    """The links during one inference or stream. `nth` counts a link's earlier uses of a tag."""

    def __init__(self, model: LinkModel, draws: Draws) -> None:
        self._model = model
        self._draws = draws
        self._start_s = 0.0 if model.replay is None else model.replay.moment_s(draws)
        self._moment_s = self._start_s
        self._ratios = None if model.replay is None else model.replay.ratios(self._moment_s)
        self._by_channel: Floats | None = None
        self._bursts: dict[int, tuple[int, bool]] = {}
        self._latency_ns: Ints = np.broadcast_to(model.latency_ns, model.numbers)
        self._loss: Floats = np.broadcast_to(model.loss, model.numbers)
        self.bandwidth: Floats = np.broadcast_to(model.bandwidth, model.numbers)
        self.instant = model.instant
        self.measured_channels = model.measured_channels
        self.jitters = model.jitter_ns > 0
        # The delay that all messages share, if they do.
        self.one_delay_ns = model.one_delay_ns
        self.one_bandwidth = model.one_bandwidth
        # Links that move have a number for every pair of nodes, and most are never used.
        self.count = model.numbers if model.numbers == len(model.loss) else None
        self._losses = draws.lots(self.count, self._is_lost)
        self._delays_ns = draws.lots(self.count, self._delay_ns)
        self.duplicating = model.settings.duplicate > 0
        self.lossy = model.lossy or model.replay is not None
        self._is_memoryless = model.settings.burst is None and model.replay is None

    def begin_tick(self, now_ns: int) -> None:
        """Advance a replayed trace to the present time. Bursts carry over between ticks."""
        if (replay := self._model.replay) is not None:
            self._moment_s = self._start_s + now_ns / 1e9
            self._by_channel = None
            self._ratios = replay.ratios(self._moment_s)

    def loses(
        self, link: int, tag: Tag, nth: int, part: int | str = 0, channel: int | None = None
    ) -> bool:
        """Whether a link loses a frame. With `burst`, each call steps the link's chain.

        `part` tells a message's frames apart. With no `channel`, a replayed trace's ratio is the
        mean over all channels.
        """
        if self._is_memoryless and not part:
            return self._losses["loss", tag, nth][link]
        model = self._model
        if model.settings.burst is not None:
            lost = self._step_burst(link, model.settings.burst)
        else:
            lost = model.lossy and self._losses[with_part("loss", part), tag, nth][link]
        if lost or self._ratios is None or model.replay is None:
            return lost
        ratio = self._ratios[link]
        if channel is not None:
            if self._by_channel is None:
                self._by_channel = model.replay.ratios_by_channel(self._moment_s)
            ratio = self._by_channel[link, channel]
        return self._draws.one(with_part("replay", part), link, tag, nth) >= ratio

    def delays_ns(self, tag: Tag, nth: int, purpose: str = "delay") -> Sequence[int]:
        """By link, the delay of the `nth` message under a tag."""
        if self._model.jitter_ns:
            return self._delays_ns[purpose, tag, nth]
        return self._latency_ns.data

    def duplicates(self, link: int, tag: Tag, nth: int) -> bool:
        return self._draws.one("duplicate", link, tag, nth) < self._model.settings.duplicate

    def first_losses(self, links: Ints, tag: Tag) -> Mask:
        """`loses` for the first use of a tag on many links, where there is no burst or replay."""
        return self._is_lost(self._draws.block("loss", links, tag), links)

    def first_delays_ns(self, links: Ints, tag: Tag) -> Ints:
        """`delays_ns` for the first use of a tag, on some links."""
        if not self._model.jitter_ns:
            return self._latency_ns[links]
        return self._delay_ns(self._draws.block("delay", links, tag), links)

    def _is_lost(self, draw: Any, link: Any) -> Any:
        return draw < self._loss[link]

    def _delay_ns(self, draw: Any, link: Any) -> Any:
        model = self._model
        return delay_ns(self._latency_ns[link], model.jitter_ns, model.jitter_multiple(draw))

    def _step_burst(self, link: int, burst: float) -> bool:
        """Step a link's Gilbert-Elliott chain by one frame. Returns whether that frame is lost."""
        loss = self._loss.item(link)
        frames, bad = self._bursts.get(link, (0, False))
        if frames == 0 or loss == 1:
            chance = loss  # start in the steady state
        else:
            chance = 1 - 1 / burst if bad else loss / (1 - loss) / burst
        bad = self._draws.one("burst", link, nth=frames) < chance
        self._bursts[link] = frames + 1, bad
        return bad
