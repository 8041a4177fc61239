"""The peers file: where each node is, and when inferences begin."""

import socket
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AwareDatetime, BeforeValidator

from aggsim.scenarios.config.loading import read_toml
from aggsim.scenarios.export.node_table import ReadingKeys
from aggsim.scenarios.migration import FORMAT, format_of
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import PositiveDuration, Settings, validate
from aggsim.simulator.topology import Label

_EPOCH = datetime.fromtimestamp(0, UTC)


def _moment(given: object) -> object:
    """Seconds since 1970, or a date and time."""
    with suppress(ValueError, OverflowError):
        return _EPOCH + timedelta(seconds=float(str(given)))
    return datetime.fromisoformat(given) if isinstance(given, str) else given


class Peers(Settings):
    format: int = FORMAT
    start: Annotated[AwareDatetime, BeforeValidator(_moment)]
    # From one inference to the next, unless they are the ticks of a stream.
    interval: PositiveDuration | None = None
    # By label: "host:port", or a port on loopback.
    nodes: dict[str, str | int]
    readings: ReadingKeys = ReadingKeys()

    @classmethod
    def read(cls, path: Path, start: str | None = None) -> "Peers":
        table = read_toml(path) | ({} if start is None else {"start": start})
        format_of(table, path)
        try:
            return validate(cls, table)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @property
    def start_ns(self) -> int:
        return (self.start - _EPOCH) // timedelta(microseconds=1) * 1000

    def address(self, label: Label, family: int = socket.AF_UNSPEC) -> tuple[Any, Any]:
        """The family of a node's address, and that address as a socket takes it."""
        if (given := self.nodes.get(str(label))) is None:
            raise InputError(f"the peers file has no address for node {label!r} under [nodes]")
        try:
            url = urlsplit(f"//:{given}" if str(given).isdecimal() else f"//{given}")
            if not url.port:
                raise ValueError("it has no port")
            host = url.hostname or "127.0.0.1"
            found = socket.getaddrinfo(host, url.port, family, socket.SOCK_DGRAM)[0]
        except (ValueError, OSError) as error:
            raise InputError(
                f"the peers file gives node {label!r} the address {given!r}, which cannot be used "
                f'({error}); write "host:port" or "[::1]:port", all IPv4 or all IPv6'
            ) from None
        return found[0], found[4]
