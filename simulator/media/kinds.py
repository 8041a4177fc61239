"""The media that a scenario can ask for."""

from collections.abc import Mapping
from typing import Any

from aggsim.simulator.base.errors import InputError
from aggsim.simulator.media.point_to_point import PointToPointSettings
from aggsim.simulator.media.radio.csma import CsmaSettings
from aggsim.simulator.media.radio.tdma import TdmaSettings

NetworkSettings = PointToPointSettings | CsmaSettings | TdmaSettings


def medium_settings(table: Mapping[str, Any]) -> type[NetworkSettings]:
    """The record that a `[network]` table asks for."""
    medium, mac = table.get("medium", "point-to-point"), table.get("mac", "csma")
    if medium == "point-to-point":
        return PointToPointSettings
    if medium != "radio":
        raise InputError(f"network.medium: should be 'point-to-point' or 'radio', not {medium!r}")
    if mac not in ("csma", "tdma"):
        raise InputError(f"network.mac: should be 'csma' or 'tdma', not {mac!r}")
    return CsmaSettings if mac == "csma" else TdmaSettings
