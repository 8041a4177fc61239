"""Channels that alter the values of messages, as analog modulation does.

A channel is written once, on tensors. Training applies it to all links at once, and a node to the
links into it.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, field_serializer
from scipy.special import ndtri

from aggsim.protocols import plugins
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError, users_code
from aggsim.simulator.base.settings import Settings, unknown_key, validate
from aggsim.simulator.draws import mix, uniform

if TYPE_CHECKING:  # a scenario is read without torch
    from torch import Tensor

# Gives the random keys of a round's nth draw. They broadcast to [samples, links].
Keys = Callable[[int], Any]


class Draw:
    """Random numbers for the messages of one round. Each call returns [samples, links, count].

    A number depends only on the seed, the inference, the round, the link's two ends, and how many
    calls came before.
    """

    def __init__(self, like: "Tensor", keys: Keys, senders: Ints, receivers: Ints) -> None:
        self._like, self._keys, self._calls = like, keys, 0
        self._links = mix(((receivers << 32) | senders).view(np.uint64))

    def uniform(self, count: int = 1) -> "Tensor":
        """Uniform numbers strictly between 0 and 1."""
        return self._like.new_tensor(self._next(count))

    def normal(self, count: int = 1) -> "Tensor":
        return self._like.new_tensor(ndtri(self._next(count)))

    def _next(self, count: int) -> Floats:
        keys = mix(self._keys(self._calls) ^ self._links)
        self._calls += 1
        draws = uniform(keys[..., None], np.arange(count, dtype=np.uint64))
        return np.broadcast_to(draws.clip(min=2.0**-54), (*self._like.shape[:2], count))


class Channel(ABC):
    """What happens to a message's values between the sender's codec and the receiver's model.

    Annotated class attributes are parameters, which a scenario sets and validates.
    """

    @abstractmethod
    def received(self, sent: "Tensor", draw: Draw) -> "Tensor":
        """The received values, in the shape of `sent`: [samples, links, width].

        Treat each message on its own.
        """


class Fading(Channel):
    """The built-in channel: a random gain on each message, and Gaussian noise on each value."""

    fading: Literal["none", "rayleigh"] = "none"
    # The standard deviation, in the units of what the model sends.
    noise: Annotated[float, Field(ge=0, le=1e12)] = 0.0

    def received(self, sent: "Tensor", draw: Draw) -> "Tensor":
        gains = (-4 / math.pi * draw.uniform().log()).sqrt()  # Rayleigh's, scaled to a mean of 1
        faded = sent * gains if self.fading == "rayleigh" else sent
        return faded + self.noise * draw.normal(sent.shape[2]) if self.noise else faded


def through(channel: Channel, rows: "Tensor", keys: Keys, senders: Ints, receivers: Ints) -> Any:
    """Pass one round's `rows` [samples, links, width] through a channel, and check the result."""
    with users_code("network.channel"):
        received = channel.received(rows.clone(), Draw(rows, keys, senders, receivers))
    if type(received) is not type(rows) or received.shape != rows.shape:
        found = [*received.shape] if type(received) is type(rows) else type(received).__name__
        raise InputError(
            f"network.channel: {type(channel).__name__}.received should return a tensor of the "
            f"shape that was sent, {[*rows.shape]}, not {found}"
        )
    return received


class ChannelSettings(Settings):
    """The `[network.channel]` table, built with `of`. Its other keys are the class's parameters."""

    model_config = ConfigDict(extra="allow")

    kind: str | type | None = None

    @classmethod
    def of(cls, table: Mapping[str, Any]) -> Self:
        """The settings of a table, with the parameters validated and their defaults spelled out."""
        given = validate(cls, table, "network.channel")
        record, extra = _record(given.channel_class), given.model_extra or {}
        if complaint := unknown_key(extra, ["kind", *record.model_fields]):
            raise InputError(f"network.channel: {complaint}")
        return validate(cls, {**table, **dict(validate(record, extra, "network.channel"))})

    @property
    def channel_class(self) -> type[Channel]:
        if self.kind is None:
            return Fading
        return plugins.find(self.kind, Channel, "network.channel.kind", "aggsim.channels", ())

    def channel(self) -> Channel | None:
        """The channel that these settings describe, or None if it would change nothing."""
        parameters = self.model_extra or {}
        if self.kind is None and parameters == {"fading": "none", "noise": 0}:
            return None
        with users_code("network.channel"):
            channel = self.channel_class()
        vars(channel).update(parameters)
        return channel

    @field_serializer("kind", when_used="json")
    def _by_reference(self, value: str | type | None) -> str | None:
        return plugins.reference_to(value) if isinstance(value, type) else value


@lru_cache(maxsize=64)
def _record(cls: type[Channel]) -> type[Settings]:
    return plugins.parameters(cls, Channel, Settings, ChannelSettings, "network.channel.kind")
