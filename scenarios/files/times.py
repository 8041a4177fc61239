"""Dates and times, in ISO 8601 only: 01/02/2024 could be either of two days."""

from datetime import UTC, datetime


def moment_s(text: str) -> float | None:
    """Seconds since 1970, or None if this is no such date. A time with no zone is in UTC."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
