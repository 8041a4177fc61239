"""The base of every settings record, and the kinds of value that they share."""

import difflib
import re
from collections.abc import Mapping
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from aggsim.simulator.base.errors import InputError

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0}
_BITS_PER_SECOND = {
    prefix + unit: factor
    for prefix, factor in {"": 1.0, "k": 1e3, "M": 1e6, "G": 1e9}.items()
    for unit in ("bps", "b/s", "bit/s")
}
_QUANTITY = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(\S*)\s*")

# A week: sums of many such durations still fit in 64 bits of nanoseconds.
LONGEST_S = 7 * 86400.0


def quantity(value: object, units: Mapping[str, float], example: str) -> object:
    """Turn text such as "2ms" into a number, by the sizes of its `units`."""
    if not isinstance(value, str):
        return value
    match = _QUANTITY.fullmatch(value)
    if match is None or (match[2] and match[2] not in units):
        raise ValueError(f"cannot read {value!r}; write {example}")
    return float(f"{float(match[1]) * units.get(match[2], 1.0):.15g}")


def seconds(value: object) -> object:
    """Turn text such as "2ms" into seconds. Anything but text is left as it is."""
    return quantity(value, _SECONDS, 'seconds or a duration such as "2ms" (ns, us, ms, s, min, h)')


def bits_per_second(value: object) -> object:
    """Turn text such as "250kbps" into bits per second. Anything but text is left as it is."""
    return quantity(value, _BITS_PER_SECOND, 'bits per second or a rate such as "250kbps"')


def to_ns(time_s: float) -> int:
    return round(time_s * 1e9)


Duration = Annotated[float, Field(ge=0, le=LONGEST_S), BeforeValidator(seconds)]
PositiveDuration = Annotated[float, Field(ge=1e-9, le=LONGEST_S), BeforeValidator(seconds)]
Rate = Annotated[float, Field(ge=1), BeforeValidator(bits_per_second)]
Probability = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]


class Settings(BaseModel):
    """A frozen, validated record. Strict, so that `true` is not 1 and `inf` is not a number."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _know_every_key(cls, table: Any) -> Any:
        is_closed = isinstance(table, dict) and cls.model_config.get("extra") == "forbid"
        if is_closed and (complaint := unknown_key(table, [*cls.model_fields])):
            raise ValueError(complaint)
        return table

    def changed(self, **changes: object) -> Self:
        """A validated copy with some values changed (`model_copy` would not validate)."""
        given = {key: getattr(self, key) for key in self.model_fields_set}
        return validate(type(self), given | changes)


S = TypeVar("S", bound=BaseModel)


def validate(kind: type[S], table: Mapping[str, Any], prefix: str = "") -> S:
    """Build a record from a table, or raise an `InputError` that names the dotted key."""
    try:
        return kind.model_validate(dict(table))
    except ValidationError as error:
        causes: dict[str, str] = {}
        for detail in error.errors():
            causes.setdefault(_dotted_key(detail, table, prefix), _cause(detail))
        lines = [f"{key}: {cause}" if key else cause for key, cause in causes.items()]
        raise InputError("\n".join(lines)) from None


def unknown_key(table: Mapping[str, Any], known: list[str]) -> str | None:
    """The error message for the table's first unknown key, or None if all are known."""
    for key in table:
        if key not in known:
            close = difflib.get_close_matches(str(key).lower(), known, n=1)
            return f"unknown key {key!r}; " + (
                f"did you mean {close[0]!r}?" if close else _listing(known)
            )
    return None


def _listing(known: list[str]) -> str:
    return f"the keys here are {', '.join(known)}" if known else "there are no keys to set here"


def _dotted_key(detail: ErrorDetails, table: Any, prefix: str) -> str:
    """Follow the error's location through the table, leaving out pydantic's union labels."""
    parts = [prefix] if prefix else []
    for part in detail["loc"]:
        if (isinstance(table, Mapping) and part in table) or (
            isinstance(table, list) and isinstance(part, int)
        ):
            table = table[part]  # type: ignore[index]
            parts.append(str(part))
    if detail["type"] == "missing":
        parts.append(str(detail["loc"][-1]))
    return ".".join(parts)


def _cause(detail: ErrorDetails) -> str:
    if detail["type"] == "value_error":
        return str(detail["ctx"]["error"])
    if detail["type"] == "missing":
        return "this key is required"
    if detail["type"] == "union_tag_invalid":
        return f"unknown kind {detail['ctx']['tag']!r}; use one of {detail['ctx']['expected_tags']}"
    if detail["type"] in ("model_type", "model_attributes_type"):
        return f"should be a table, not {detail['input']!r}"
    return f"{detail['msg'].removeprefix('Input ')}, not {detail['input']!r}"
