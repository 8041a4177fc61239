"""The `[protocol]` table of a scenario, and the classes that it names."""

import copy
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pydantic import ConfigDict, field_serializer

from aggsim.protocols import plugins
from aggsim.protocols.deadline import Deadline
from aggsim.protocols.fill import FILLS, FillRule
from aggsim.protocols.gossip import Gossip
from aggsim.protocols.protocol import Options, Protocol
from aggsim.protocols.reliable import Reliable
from aggsim.protocols.sync import Sync
from aggsim.protocols.triggered import Triggered
from aggsim.simulator.base.errors import USER_ERRORS, InputError
from aggsim.simulator.base.settings import Duration, Settings, validate
from aggsim.simulator.wire.codecs import CODECS, Codec

PROTOCOLS: dict[str, type[Protocol]] = {
    "sync": Sync,
    "deadline": Deadline,
    "reliable": Reliable,
    "gossip": Gossip,
    "triggered": Triggered,
}


@dataclass(frozen=True)
class Stack:
    """A protocol with its parameters, and the codec and fill rule that go with it."""

    protocol: type[Protocol]
    parameters: Mapping[str, Any]
    codec: Codec
    fill: FillRule
    prune: bool
    spread_s: float
    options: Options

    @property
    def readout_retries(self) -> int | None:
        """The most repeats of a hop in the readout. None if hops are not acknowledged."""
        if self.options.readout_retries is not None:
            return self.options.readout_retries
        if issubclass(self.protocol, Reliable):
            return self.parameters["retries"]
        retries = self.parameters["retries"] if issubclass(self.protocol, Deadline) else 0
        return retries if retries or self.options.reroute else None

    def instance(self) -> Protocol:
        """A new instance of the protocol with its parameters set. It has no node yet."""
        protocol = self.protocol()
        for name, value in self.parameters.items():
            shared = isinstance(value, int | float | str)
            setattr(protocol, name, value if shared else copy.deepcopy(value))
        return protocol


class ProtocolSettings(Settings):
    """The `[protocol]` table, built with `of`. A key not listed here is a parameter."""

    model_config = ConfigDict(extra="allow")

    name: str | type = "sync"
    codec: str | type = "float32"
    fill: str | type = "renormalize"
    prune: bool = False
    spread: Duration = 0.0

    @classmethod
    def of(cls, table: Mapping[str, Any]) -> "ProtocolSettings":
        """Validate a table, and add the defaults that the protocol itself declares."""
        given = validate(cls, table, "protocol")
        stack = given.stack()
        declared = stack.instance().fill
        if declared is not None and table.get("fill", declared) != declared:
            raise InputError(
                f"protocol.fill: {stack.protocol.__name__} works only with {declared!r}, which "
                "it sets itself"
            )
        return validate(cls, {**table, **dict(given._given()), "fill": declared or given.fill})

    @classmethod
    def defaults_for(cls, table: Mapping[str, Any]) -> dict[str, Any]:
        """The keys that go with the protocol that a table names, each with its default."""
        protocol = _protocol(validate(cls, {"name": table.get("name", "sync")}, "protocol").name)
        fields = cls.model_fields | _parameters(protocol).model_fields
        defaults = {key: field.default for key, field in fields.items()}
        return defaults | {"fill": protocol().fill or defaults["fill"]}

    def _given(self) -> Settings:
        return validate(_parameters(_protocol(self.name)), self.model_extra or {}, "protocol")

    def stack(self) -> Stack:
        protocol, given = _protocol(self.name), self._given()
        codec = _instance(self.codec, Codec, "codec", CODECS)
        fill = _instance(self.fill, FillRule, "fill", FILLS)
        own = plugins.declared(protocol, Protocol)
        parameters = {name: value for name, value in given if name in own}
        options = Options(**{name: value for name, value in given if name not in own})
        return Stack(protocol, parameters, codec, fill, self.prune, self.spread, options)

    @field_serializer("name", "codec", "fill", when_used="json")
    def _by_reference(self, value: str | type) -> str:
        return value if isinstance(value, str) else plugins.reference_to(value)


def _protocol(name: str | type) -> type[Protocol]:
    if isinstance(name, str) and name in PROTOCOLS:
        return PROTOCOLS[name]
    protocol = plugins.find(name, Protocol, "protocol.name", "aggsim.protocols", PROTOCOLS)
    for method in ("exchange", "readout", "start"):
        if inspect.iscoroutinefunction(getattr(protocol, method)) == (method == "start"):
            kind = "a plain def" if method == "start" else "an async def"
            raise InputError(f"protocol.name: {protocol.__name__}.{method} must be {kind}")
    return protocol


def _instance(name: str | type, base: type, key: str, built_in: Mapping[str, Any]) -> Any:
    if isinstance(name, str) and name in built_in:
        return built_in[name]
    return _construct(plugins.find(name, base, f"protocol.{key}", f"aggsim.{key}s", built_in), key)


def _construct(cls: type, key: str) -> Any:
    try:
        return cls()
    except USER_ERRORS as error:
        raise InputError(
            f"protocol.{key}: {cls.__name__}() raised {type(error).__name__}: {error}"
            + ("; set up state in start(), where self.node exists" if key == "name" else "")
        ) from error


@lru_cache(maxsize=64)
def _parameters(protocol: type[Protocol]) -> type[Settings]:
    """A settings record with the options, and a field for each annotated attribute of the class."""
    _construct(protocol, "name")
    return plugins.parameters(protocol, Protocol, Options, ProtocolSettings, "protocol.name")
