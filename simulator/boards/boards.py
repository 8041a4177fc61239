"""Which tags are on the fast path."""

from collections.abc import Callable, Collection

from aggsim.simulator.boards.board import Board
from aggsim.simulator.topology import Wiring
from aggsim.simulator.wire.tags import Tag


class Boards:
    """`make` opens a tag's board, unless it is None. `hand_over` empties one that is to close."""

    def __init__(
        self, make: Callable[[int, Wiring], Board] | None, hand_over: Callable[[Board], None]
    ) -> None:
        self._make, self._hand_over = make, hand_over
        # None marks a tag that goes through the mailboxes.
        self.by_tag: dict[Tag, Board | None] = {}
        self._first_round = 0

    def find(self, tag: Tag, wiring: Wiring) -> Board | None:
        """The board of a tag on these links, if it has or can have one."""
        if tag not in self.by_tag:
            if self._make is None or type(tag) is not int or tag < self._first_round:
                return None
            self.by_tag[tag] = self._make(tag, wiring)
        if (board := self.by_tag[tag]) is not None and board.wiring is not wiring:
            self.close((tag,))
        return self.by_tag[tag]

    def close(self, tags: Collection[Tag] | None) -> None:
        """From now on, messages under these tags, or under all, go through the mailboxes."""
        if tags is None:
            tags, self._make = [*self.by_tag], None
        for tag in tags:
            if type(tag) is int:
                board, self.by_tag[tag] = self.by_tag.get(tag), None
                if board is not None:
                    self._hand_over(board)

    @property
    def open(self) -> list[Board]:
        return [*filter(None, self.by_tag.values())]

    def begin_tick(self, first_round: int) -> None:
        self._first_round = first_round
        for tag, board in [*self.by_tag.items()]:
            if board or not (isinstance(tag, int) and tag >= first_round):
                del self.by_tag[tag]
