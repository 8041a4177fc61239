"""Replay of measured delivery ratios."""

import numpy as np

from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.draws import Draws
from aggsim.simulator.links.delivery_trace import DeliveryTrace
from aggsim.simulator.links.settings import LinkSettings
from aggsim.simulator.topology import Topology


class Replay:
    """An inference is short beside a trace, so it sees the trace frozen at one moment.

    On each channel a link keeps its latest measurement (before its first, that first one), and
    a link that was never heard there delivers nothing. Frames hop evenly over the channels.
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
        """[links, channels], the channels in rising order."""
        ratios = np.zeros(self._links * self.channels)
        ratios[self._series] = self._latest(moment_s)
        return ratios.reshape(-1, self.channels)

    def _latest(self, moment_s: float) -> Floats:
        """Past its end, the trace begins again."""
        if moment_s > self._length_s > 0:
            moment_s %= self._length_s
        so_far = np.add.reduceat((self._times_s <= moment_s).astype(np.int64), self._firsts)
        return self._ratios[self._firsts + np.maximum(so_far - 1, 0)]

    def _by_link(self, ratios: Floats) -> Floats:
        return np.bincount(self._link_of_series, ratios, self._links) / self.channels


def _length_s(trace: DeliveryTrace) -> float:
    """Where it names no later end, its last measurements hold for the usual interval."""
    last_s = float(trace.times_s.max())
    if trace.stop_s > last_s:
        return trace.stop_s
    series = np.stack([trace.channels, trace.receivers, trace.senders])
    order = np.lexsort((trace.times_s, *series))
    gaps_s = np.diff(trace.times_s[order])[(np.diff(series[:, order]) == 0).all(axis=0)]
    return last_s + float(np.median(gaps_s[gaps_s > 0])) if gaps_s.any() else last_s
