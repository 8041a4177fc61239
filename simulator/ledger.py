"""The one place where traffic is counted."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Ledger:
    """The counts of one inference. docs/measures.md defines each."""

    messages: int = 0
    frames: int = 0
    payload_bytes: int = 0
    header_bytes: int = 0
    delivered: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    in_flight: int = 0
    late: int = 0
    filled: int = 0
    # What protocols counted for themselves.
    counters: dict[str, float] = field(default_factory=dict)
    # Only a radio has these.
    airtime_s: float | None = None
    energy_j: float | None = None
    worst_node_energy_j: float | None = None

    def drop(self, cause: str, count: int = 1) -> None:
        if count:
            self.dropped[cause] += count

    def check_balance(self) -> None:
        """Each term is counted on its own, so a message that went astray shows up here."""
        if self.messages != self.delivered + self.dropped.total() + self.in_flight:
            raise RuntimeError(f"the ledger does not balance, which is a bug in aggsim: {self}")
