"""What a sweep's folder stores."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import Field

from aggsim.scenarios.migration import FORMAT
from aggsim.scenarios.runs.results import Record, Summary
from aggsim.scenarios.sweeps.axes import Name
from aggsim.simulator.base.errors import InputError


def short_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


class PointRecord(Record):
    """One combination of the varied values, or a baseline."""

    values: dict[str, Name]
    baseline: str | None
    # Every setting but the seed, by dotted key, with a digest of its content in place of a file.
    identity: dict[str, Any]
    # For each key that names the user's code, a digest of the values that the code can read.
    reads: dict[str, str] = Field(default_factory=dict)
    # With a seed, it names the file of the point's model. It never changes once it is stored.
    models: Any = None

    def model_name(self, seed: int) -> str:
        return short_digest([seed, self.models])

    @property
    def id(self) -> str:
        return short_digest([self.values, self.baseline])

    @property
    def title(self) -> str:
        values = [f"{key}={_written(name)}" for key, name in self.values.items()]
        return ", ".join([self.baseline, *values] if self.baseline else values) or "the scenario"


@contextmanager
def named_by_point(values: dict[str, Name], baseline: str | None = None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        title = PointRecord(values=values, baseline=baseline, identity={}).title
        raise InputError(f"at {title}: {error}" if values else str(error)) from None


class Manifest(Record):
    """sweep.json"""

    format: int = FORMAT
    name: str
    # The scenario as it is before any value is varied.
    scenario: dict[str, Any]
    # For each varied key, its (name, value) pairs.
    axes: dict[str, list[tuple[Name, Any]]]
    seeds: list[int]
    points: list[PointRecord]
    # Every version of each library that has run trials here.
    versions: dict[str, str]
    notes: list[str] = Field(default_factory=list)
    # Digests that stand for the same thing as one in `points`, each with that one.
    aliases: dict[str, str] = Field(default_factory=dict)


class Trial(Record):
    """One point with one seed. The coarsening baseline has no network, so only an accuracy."""

    format: int = FORMAT
    point: str
    seed: int
    test: Summary | None = None
    validation: Summary | None = None
    central_accuracy: float | None = None
    error: str | None = None


def _written(name: Name) -> str:
    return str(name).lower() if isinstance(name, bool) else str(name)
