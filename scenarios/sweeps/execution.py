"""How and where trials are run. None of it changes a result."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from aggsim.agents.engines.choice import Engine
from aggsim.scenarios.sweeps.jobs import Done, Job
from aggsim.simulator.base.errors import InputError


@dataclass(frozen=True)
class Execution:
    engine: Engine = "auto"
    workers: int | None = None
    cluster: str | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        if self.engine == "sockets":
            raise InputError("engine: sockets is for one run, as trials would delay each other")
        if self.workers is not None and (self.cluster is not None or self.workers < 1):
            raise InputError("workers is at least 1, and cannot be set together with a cluster")


@dataclass(frozen=True)
class Workers:
    submit: Callable[[Job], Future[Any]]
    # How many jobs to keep under way. A cluster can grow and shrink.
    capacity: Callable[[], int]
    # What came of a job that has ended. An `InputError` ends the whole sweep.
    result: Callable[[Future[Any]], Done]
    share_our_disk: bool = True
