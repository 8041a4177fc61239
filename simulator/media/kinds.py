"""The media that a scenario can ask for."""

from collections.abc import Mapping
from typing import Any

from aggsim.simulator.base.errors import InputError
from aggsim.simulator.media.point_to_point import PointToPointSettings
from aggsim.simulator.media.radio.csma import CsmaSettings
from aggsim.simulator.media.radio.tdma import TdmaSettings
from aggsim.simulator.media.radio.tsch import TschSettings

NetworkSettings = PointToPointSettings | CsmaSettings | TdmaSettings | TschSettings

_MACS: dict[str, type[NetworkSettings]] = {
    "csma": CsmaSettings,
    "tdma": TdmaSettings,
    "tsch": TschSettings,
}


def medium_settings(table: Mapping[str, Any]) -> type[NetworkSettings]:
    """The settings class for the medium and MAC that a `[network]` table names."""
    medium, mac = table.get("medium", "point-to-point"), table.get("mac", "csma")
    if medium == "point-to-point":
        return PointToPointSettings
    if medium != "radio":
        raise InputError(f"network.medium: should be 'point-to-point' or 'radio', not {medium!r}")
    if not isinstance(mac, str) or mac not in _MACS:
        raise InputError(f"network.mac: should be 'csma', 'tdma' or 'tsch', not {mac!r}")
    return _MACS[mac]
