"""The keys that settle how a table is read, where the file itself does not."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from aggsim.scenarios.files.text import decode
from aggsim.scenarios.files.times import DateOrder
from aggsim.simulator.base.settings import Settings


class TableKeys(Settings):
    # The scenario table that holds these keys, so that a message can name one in full.
    section: ClassVar[str]

    # " " stands for any run of spaces and tabs.
    delimiter: Literal[",", ";", "\t", "|", " "] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    # Whether a line that begins with # or % is a comment.
    comments: bool | None = None
    skip_lines: Annotated[int, Field(ge=0)] = 0
    # The order of day, month and year in dates such as 01/02/2024.
    date_order: DateOrder | None = None

    def text(self, data: bytes, path: Path, more: str = "") -> str:
        fix = f'set {self.section}.encoding, for example to "cp1252" for Western Windows{more}'
        return decode(data, path, self.encoding, fix)
