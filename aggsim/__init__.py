"""Simulate graph neural networks that run on the network itself.

The names below are the whole public interface. Each is imported on first use, because torch
takes seconds to load and `aggsim --help` has no need of it.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aggsim.agents.channel import Channel as Channel
    from aggsim.agents.episodes import Environment as Environment
    from aggsim.agents.model import Model as Model
    from aggsim.agents.objective import Objective as Objective
    from aggsim.protocols.fill import FillRule as FillRule
    from aggsim.protocols.protocol import Protocol as Protocol
    from aggsim.scenarios.conformance import check_protocol as check_protocol
    from aggsim.scenarios.export.exporting import export as export
    from aggsim.scenarios.graphs.describe import describe_graph as describe_graph
    from aggsim.scenarios.report.reporting import report as report
    from aggsim.scenarios.runs.results import Summary as Summary
    from aggsim.scenarios.runs.run import Run as Run
    from aggsim.scenarios.studies.reproduction import reproduce as reproduce
    from aggsim.scenarios.studies.run import run as run
    from aggsim.scenarios.studies.sweep import sweep as sweep
    from aggsim.scenarios.sweeps.sweep_result import Sweep as Sweep
    from aggsim.simulator.base.errors import InputError as InputError
    from aggsim.simulator.base.errors import ProtocolError as ProtocolError
    from aggsim.simulator.base.settings import Duration as Duration
    from aggsim.simulator.wire.codecs import Codec as Codec

_HOMES = {
    "Channel": "agents.channel",
    "Codec": "simulator.wire.codecs",
    "Duration": "simulator.base.settings",
    "Environment": "agents.episodes",
    "FillRule": "protocols.fill",
    "InputError": "simulator.base.errors",
    "Model": "agents.model",
    "Objective": "agents.objective",
    "Protocol": "protocols.protocol",
    "ProtocolError": "simulator.base.errors",
    "Run": "scenarios.runs.run",
    "Summary": "scenarios.runs.results",
    "describe_graph": "scenarios.graphs.describe",
    "Sweep": "scenarios.sweeps.sweep_result",
    "check_protocol": "scenarios.conformance",
    "export": "scenarios.export.exporting",
    "reproduce": "scenarios.studies.reproduction",
    "report": "scenarios.report.reporting",
    "run": "scenarios.studies.run",
    "sweep": "scenarios.studies.sweep",
}

__all__ = [*_HOMES]


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version("aggsim")
    if name not in _HOMES:
        raise AttributeError(f"module 'aggsim' has no attribute {name!r}")
    return getattr(import_module(f"aggsim.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
