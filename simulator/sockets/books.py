"""What one node can count by itself. Neighbors are given by their numbers in the whole graph."""

from collections import Counter
from dataclasses import dataclass, field

from aggsim.simulator.ledger import Ledger


@dataclass
class Book:
    """Of the messages that were sent in one inference, whenever they left or came."""

    # Its own messages. One counts as delivered once it is handed to the socket.
    sent: Ledger
    handed: Counter[int] = field(default_factory=Counter)
    # Its neighbors' messages, as far as they came: delivered, late, or missed while asleep.
    came: Ledger = field(default_factory=Ledger)
    heard: Counter[int] = field(default_factory=Counter)
