"""Unslotted CSMA/CA, as in IEEE 802.15.4: back off, check the channel, and send if it is clear."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from aggsim.simulator.base.settings import PositiveDuration, to_ns
from aggsim.simulator.clock import DELIVERY, WAKE
from aggsim.simulator.links import LinkModel
from aggsim.simulator.media.medium import Medium, NetworkView, Port
from aggsim.simulator.media.radio.radio import Radio, Transfer
from aggsim.simulator.media.radio.settings import RadioSettings, Retries
from aggsim.simulator.topology import Topology

# Of two random neighbors of a node in the plane, the chance that they cannot hear each other.
_HIDDEN = 0.41


class CsmaSettings(RadioSettings):
    """The keys of `mac = "csma"`."""

    mac: Literal["csma"] = "csma"
    backoff_unit: PositiveDuration = 320e-6
    min_exponent: Annotated[int, Field(ge=0, le=16)] = 3
    max_exponent: Annotated[int, Field(ge=0, le=16)] = 5
    max_backoffs: Annotated[int, Field(ge=0, le=1000)] = 4
    channel_check: PositiveDuration = 128e-6
    acks: bool = False
    max_retries: Retries = 3
    upkeep: Literal["keep-alives", "none"] = "keep-alives"

    def open(self, port: Port) -> Medium:
        return Radio(port, self, Csma(port, self), self.ack_wait_ns)

    @property
    def ack_wait_ns(self) -> int:
        return to_ns(self.turnaround) + self.ack_ns + to_ns(self.backoff_unit)

    @property
    def windows(self) -> list[int]:
        """The backoff window in units, by the number of busy channel checks so far."""
        exponents = range(self.min_exponent, self.min_exponent + self.max_backoffs + 1)
        return [2 ** min(exponent, self.max_exponent) for exponent in exponents]

    @property
    def drops(self) -> bool:
        return True

    @property
    def acknowledges(self) -> bool:
        return self.acks

    @property
    def attempts(self) -> int:
        return 1 + self.max_retries

    def turn_s(self, topology: Topology, links: LinkModel, size: int) -> float:
        """An estimate, as CSMA has no bound: every neighbor goes first, after a full backoff."""
        frame_s = self.airtime_ns(min(size, self.max_payload)) / 1e9 + 2 * self.turnaround
        ack_s = self.ack_ns / 1e9 if self.acks else 0.0
        frame_s += 2**self.min_exponent * self.backoff_unit + ack_s
        return self.fragments(size) * frame_s * (1 + int(topology.out_degrees.max()))

    def round_s(self, site: NetworkView, size: int, messages: int) -> float:
        """An estimate, as CSMA has no bound: two backoffs a frame, and one repeat with `acks`."""
        windows = sum(2 ** min(self.min_exponent + n, self.max_exponent) for n in range(2))
        frame_s = windows * self.backoff_unit + 2 * (self.channel_check + self.turnaround)
        frame_s += self.airtime_ns(min(size, self.max_payload)) / 1e9
        return messages * self.fragments(size) * frame_s * (2 if self.acks else 1)

    def spread_s(self, site: NetworkView, sizes: Sequence[int], colliding: float) -> float:
        """Assumes that a frame collides with any hidden node's that begins within one airtime."""
        on_air = sum(size + self.fragments(size) * self.header_bytes for size in sizes)
        return _HIDDEN * site.degree * 2 * (8 * on_air / self.bandwidth) / colliding

    @model_validator(mode="after")
    def _exponents_rise(self) -> Self:
        if self.min_exponent > self.max_exponent:
            raise ValueError("min_exponent cannot exceed max_exponent")
        return self


class Csma:
    """The MAC that backs off and checks the channel."""

    waiting = "backing off"

    def __init__(self, port: Port, settings: CsmaSettings) -> None:
        self._clock, self._draws = port.clock, port.draws.lots(port.topology.nodes)
        self._unit_ns = to_ns(settings.backoff_unit)
        self._check_ns = to_ns(settings.channel_check)
        self._windows = settings.windows

    def contend(self, radio: Radio, transfer: Transfer, backoffs: int = 0) -> None:
        packet, turn = transfer.packet, transfer.turn
        occasion = backoff_purpose(transfer.fragment, backoffs, turn), packet.tag, transfer.nth
        units = int(self._draws[occasion][packet.sender] * self._windows[backoffs])
        delay_ns = units * self._unit_ns + self._check_ns
        if (turning_ns := radio.listening_ns[packet.sender] - self._clock.now_ns) > 0:
            delay_ns += turning_ns
        # Before any frame that begins just as the check ends, which the check cannot have heard.
        self._clock.call(delay_ns, DELIVERY, self._checked, radio, transfer, backoffs, turn)

    def _checked(self, radio: Radio, transfer: Transfer, backoffs: int, turn: int) -> None:
        if transfer.abandoned or transfer.turn != turn:
            return
        if radio.was_clear(transfer.packet.sender, self._clock.now_ns - self._check_ns):
            radio.turn_to_transmit(transfer, radio.turnaround_ns)
            self._clock.call(radio.turnaround_ns, WAKE, radio.begin, transfer)
        elif backoffs + 1 < len(self._windows):
            self.contend(radio, transfer, backoffs + 1)
        else:
            radio.give_up(transfer)


@lru_cache(maxsize=256)
def backoff_purpose(fragment: int, backoffs: int, turn: int) -> str:
    """The purpose that keys a backoff's random draw."""
    return f"backoff {fragment} {backoffs} {turn}" if turn else f"backoff {fragment} {backoffs}"
