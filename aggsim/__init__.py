"""Simulate graph neural networks that run on the network itself.

The names below are the whole public interface. Each is imported on first use, because torch
takes seconds to load and `aggsim --help` has no need of it.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aggsim.protocols.fill import FillRule as FillRule
    from aggsim.protocols.protocol import Protocol as Protocol
    from aggsim.scenarios.conformance.checking import check_protocol as check_protocol
    from aggsim.scenarios.graphs.describe import describe_graph as describe_graph
    from aggsim.scenarios.report.reporting import report as report
    from aggsim.scenarios.reproduction import reproduce as reproduce
    from aggsim.scenarios.results import Summary as Summary
    from aggsim.scenarios.run_folder import Run as Run
    from aggsim.scenarios.running import run as run
    from aggsim.scenarios.sweeps.outcome import Sweep as Sweep
    from aggsim.scenarios.sweeps.sweeping import sweep as sweep
    from aggsim.simulator.codecs import Codec as Codec
    from aggsim.simulator.errors import InputError as InputError
    from aggsim.simulator.errors import ProtocolError as ProtocolError
    from aggsim.simulator.settings import Duration as Duration

_HOMES = {
    "Codec": "simulator.codecs",
    "Duration": "simulator.settings",
    "FillRule": "protocols.fill",
    "InputError": "simulator.errors",
    "Protocol": "protocols.protocol",
    "ProtocolError": "simulator.errors",
    "Run": "scenarios.run_folder",
    "Summary": "scenarios.results",
    "describe_graph": "scenarios.graphs.describe",
    "Sweep": "scenarios.sweeps.outcome",
    "check_protocol": "scenarios.conformance.checking",
    "reproduce": "scenarios.reproduction",
    "report": "scenarios.report.reporting",
    "run": "scenarios.running",
    "sweep": "scenarios.sweeps.sweeping",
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
