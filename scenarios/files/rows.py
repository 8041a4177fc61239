"""Delimited text as rows of cells, before it is known which rows make up the table."""

import csv
import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np

from aggsim.scenarios.files.labels import brief, counted, folded
from aggsim.scenarios.files.numbers import is_number, is_word
from aggsim.scenarios.files.sheet import Sheet, TableKeys
from aggsim.simulator.base.arrays import Ints
from aggsim.simulator.base.errors import InputError

# How far down a header is looked for.
MAX_TITLE_ROWS = 30
# A column named "#", and a spreadsheet's error values, such as #DIV/0!, #N/A, #WERT! or #N/B.
_CELL_WITH_A_MARK = re.compile(
    r"#(?:[,;]|(?:NV|YOK|GETTING_DATA)\b|[^\Wa-z]{1,3}/[^\Wa-z]|[¡¿]?[^\Wa-z]+[!?])"
)


def is_comment(stripped: str, keys: TableKeys) -> bool:
    has_mark = stripped.startswith(("#", "%")) and keys.comments is not False
    return has_mark and not _CELL_WITH_A_MARK.match(stripped)


_SPREADSHEET_HINT = re.compile(r'"?sep=([,;|\t])"?', re.IGNORECASE)
_SPACED_CELL = re.compile(r'"((?:[^"]|"")*)"(?!\S)|(#\s.*)|(\S+)')
_TOTALS = ("total", "totals", "grand total")
_GLUED_COMMENT = re.compile(r"[#%][^\s#%]")


class Rows:
    """Delimited text as rows of stripped cells, without empty rows and comments.

    The cells lie in one list: a list for each row would take several times the memory.
    """

    def __init__(self, text: str, origin: str, keys: TableKeys) -> None:
        self.origin = origin
        self.keys = keys
        lines = text.split("\n")
        skipped = keys.skip_lines
        hint = _SPREADSHEET_HINT.match(lines[0])
        if hint:
            skipped = max(skipped, 1)
        del lines[:skipped]
        self.delimiter = keys.delimiter or (hint[1] if hint else self._find_delimiter(lines))
        self._cells: list[str] = []
        self._comments: dict[int, str] = {}
        # The lines with nothing on them, and those with nothing but delimiters or quotes.
        self._blank: list[int] = []
        self._empty: list[int] = []
        layout = np.array(self._read(enumerate(lines, skipped + 1)), np.int64).reshape(-1, 3)
        self.lines: Ints = layout[:, 0]
        # How many cells each row has, with and without the empty ones at its end.
        self._sizes, self._filled = layout[:, 1], layout[:, 2]
        self._starts = np.cumsum(self._sizes) - self._sizes
        if not len(self):
            hint_text = f" (if they are data, set {keys.section}.comments = false)"
            cause = f"has only comments{hint_text}" if self._comments else "is empty"
            raise InputError(f"{origin}: the file {cause}")
        # The usual number of cells in a row. Of two that are as common, the larger.
        counts = np.bincount(self._filled)
        self.width = int(np.flatnonzero(counts == counts.max())[-1])

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, row: int) -> list[str]:
        return self._cells[self._starts[row] : self._starts[row] + self._filled[row]]

    @property
    def preamble(self) -> list[str]:
        """The comments above the first row, without their marks."""
        above = (text for line, text in self._comments.items() if line < self.lines[0])
        return [text.lstrip("#% \t") for text in above]

    def gap_after(self, row: int) -> bool:
        return row + 1 < len(self) and bool(self.lines[row + 1] > self.lines[row] + 1)

    def headed(self, is_header: Callable[[list[str]], bool]) -> Sheet | None:
        """The table under the first row that passes the test, or under a comment that does."""
        for row in range(min(len(self), MAX_TITLE_ROWS)):
            # A line of export details may hold the same word as the header, but is narrower.
            if is_header(self[row]) and self._filled[row] >= self.width - 1:
                return self.table(row, header=True)
        for line, comment in reversed(self._comments.items()):
            if line < self.lines[0]:
                bare = comment.lstrip("#% \t").replace('"', "")
                names = [name.strip() for name in bare.split(self.delimiter.strip(" ") or None)]
                if len(names) == self.width and is_header(names):
                    del self._comments[line]
                    return self._table(0, 0, names)
        return None

    def naming(self, columns: Iterable[object]) -> Sheet | None:
        """The table under its header, if any of the `columns` is given by name."""
        if not (names := [folded(name) for name in columns if isinstance(name, str)]):
            return None
        table = self.headed(lambda cells: names[0] in map(folded, cells))
        return table or self.table(self.after_title(), header=True)

    def after_title(self) -> int:
        """The index of the first row below any title. A doubtful row counts as the table's."""
        unlike = 0
        while unlike < min(len(self) - 1, MAX_TITLE_ROWS) and self._is_unlike(unlike):
            unlike += 1
        first = max((row + 1 for row in range(unlike) if self.gap_after(row)), default=0)
        while first < unlike and self._is_prose(first):
            first += 1
        return first

    def table(self, first: int, header: bool) -> Sheet:
        """The table that begins at row `first`. The rows above it are its title."""
        if not header:
            return self._table(first, first, None)
        names = self[first]
        if len(names) < self.width <= self._sizes[first]:
            names += [""] * (self.width - len(names))
        return self._table(first, first + 1, names)

    def under(self, names: list[str]) -> Sheet:
        """The table of all rows but the first, with `names` as its header."""
        return self._table(0, 1, names)

    def _table(self, title_rows: int, first: int, header: list[str] | None) -> Sheet:
        if first == len(self):
            raise InputError(f"{self.origin}: there is a header, but no rows under it")
        if header and self.has_row_names(first, header):
            header = ["", *header]
        width = len(header) if header else self.width
        self._check_widths(first, width, "the header has" if header else "most lines have")
        starts = self._starts[first:]
        if (self._sizes[first:] == width).all():
            columns = [self._cells[starts[0] + column :: width] for column in range(width)]
        else:
            columns = [[self._cells[at] for at in (starts + k).tolist()] for k in range(width)]
        used = [k for k in range(width) if (header and header[k]) or any(columns[k])]
        self._check_comments(columns[used[0]], width)
        self._check_totals(columns, header or [])

        notes = []
        if title_rows:
            title = brief(" ".join(filter(None, self[0])))
            notes.append(f"Skipped {counted(title_rows, 'line')} above the table ({title}).")
        if inner := sum(line > self.lines[first] for line in self._comments):
            notes.append(f"Skipped {counted(inner, 'comment line')} among the rows.")
        # With one column, a blank line is how a spreadsheet writes an empty cell.
        empty = self._empty + self._blank if width == 1 else self._empty
        above = self.lines[first - 1] if header and first else self.lines[first] if first else 0
        return Sheet(
            self.origin,
            self.keys,
            self.delimiter,
            header and [header[k] for k in used],
            [columns[k] for k in used],
            self.lines[first:],
            tuple(notes),
            [line for line in empty if line > above],
        )

    def _find_delimiter(self, lines: list[str]) -> str:
        def rows(source: Iterator[str]) -> list[str]:
            kept = (
                line for line in source if line.strip() and not is_comment(line.strip(), self.keys)
            )
            return [line[:10_000] for line in islice(kept, 50)]

        return find_delimiter(rows(iter(lines)) + rows(reversed(lines)) or [""])

    def _read(self, lines: Iterator[tuple[int, str]]) -> "array[int]":
        layout = array("q")
        delimiter = self.delimiter
        spaced = self.delimiter == " "
        for number, line in lines:
            stripped = line.strip()
            if not stripped:
                (self._empty if delimiter == "\t" and "\t" in line else self._blank).append(number)
                continue
            if stripped[0] in "#%" and is_comment(stripped, self.keys):
                self._comments[number] = stripped
                continue
            if spaced:
                cells = _spaced_cells(line) if '"' in line or "#" in line else line.split()
            else:
                cells = self._quoted(number, line, lines) if '"' in line else line.split(delimiter)
                cells = [cell.strip() for cell in cells]
            filled = len(cells)
            while filled and not cells[filled - 1]:
                filled -= 1
            if filled:
                self._cells += cells
                layout.extend((number, len(cells), filled))
            else:
                self._empty.append(number)
        return layout

    def _quoted(self, number: int, line: str, rest: Iterator[tuple[int, str]]) -> list[str]:
        """Split a line that has quotes. If a cell spans lines, they are taken from `rest`."""
        source = chain([line.rstrip(" ") + "\n"], (later + "\n" for _, later in rest))
        try:
            return next(
                csv.reader(source, delimiter=self.delimiter, skipinitialspace=True, strict=True)
            )
        except csv.Error:
            raise InputError(
                f"{self.origin}, line {number}: a quote is not closed, or text follows it"
            ) from None

    def _is_unlike(self, row: int) -> bool:
        """Whether a row has words and differs in shape from the table's rows, as a title does."""
        cells = self[row]
        # A header with one name left out, such as a matrix's corner.
        if len(cells) == self.width - 1 > 1 and (
            self._sizes[row] >= self.width > 3 or set(cells) == set(self._first_cells(row + 1))
        ):
            return False
        return any(map(is_word, cells)) and (len(cells) != self.width or _count(cells) == 1)

    def _is_prose(self, row: int) -> bool:
        """Whether a row of another width is a title, even with no blank line under it."""
        cells = self[row]
        words = set(filter(is_word, cells))
        if 2 * len(words) < _count(cells) or not words.isdisjoint(self._first_cells(row + 1)):
            return False
        if self.delimiter == " ":
            return self.width <= 3 or abs(len(cells) - self.width) > 1
        return _count(cells) == 1 or (_count(cells) == 2 and self.width > 3)

    def _first_cells(self, first: int) -> list[str]:
        return [self._cells[start] for start in self._starts[first:].tolist()]

    def has_row_names(self, first: int, header: list[str]) -> bool:
        """Whether the rows begin with names that the header has no cell for, as R writes."""
        if len(header) != self.width - 1:
            return False
        names = self._first_cells(first)
        return set(names) == set(header) or names == [str(k + 1) for k in range(len(names))]

    def _check_widths(self, first: int, width: int, others: str) -> None:
        ragged = (self._filled[first:] > width) | (self._sizes[first:] < width)
        for row in (first + np.flatnonzero(ragged)[:1]).tolist():
            size = self._filled[row] if self._filled[row] > width else self._sizes[row]
            hint = ""
            if row == len(self) - 1 and size < width:
                hint = "; is the file cut short?"
            elif (row == 0 and any(map(is_word, self[row]))) or (row == first and size < width):
                skip = f"{self.keys.section}.skip_lines = {self.lines[row]}"
                hint = f"; if it is a title or a count, set {skip}"
            elif self.delimiter in " ," and size > width:
                mark = "spaces" if self.delimiter == " " else "commas"
                hint = f"; a name or number with {mark} in it needs quotes"
            raise InputError(
                f"{self.origin}, line {self.lines[row]}: this line has "
                f"{counted(int(size), 'cell')}, but {others} {width}{hint}"
            )

    def _check_totals(self, columns: list[list[str]], header: list[str]) -> None:
        for cells in columns:
            name = cells[-1]
            if name.lower() in _TOTALS and name not in header and cells.count(name) == 1:
                raise InputError(
                    f"{self.origin}, line {self.lines[-1]}: this looks like a row of totals "
                    f"({name!r}); remove it, or move it up if it is data"
                )

    def _check_comments(self, first_column: list[str], width: int) -> None:
        """Refuse a comment that may be a row of names, such as "#ai,#ml"."""
        if self.keys.comments is not None:
            return
        separator = self.delimiter.strip(" ") or None
        for line, comment in self._comments.items():
            if _GLUED_COMMENT.match(comment) and len(comment.split(separator)) == width:
                if all(map(is_number, first_column)):
                    return
                raise InputError(
                    f"{self.origin}, line {line}: {brief(comment)} may be a comment or a row; "
                    f"set {self.keys.section}.comments to true or false"
                )


def _count(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _spaced_cells(line: str) -> list[str]:
    found = _SPACED_CELL.findall(line)
    return [bare or quoted.replace('""', '"') for quoted, comment, bare in found if not comment]


# Which character separates the cells of a table.

_QUOTED = re.compile(r'"[^"]*"')
_COMMA_OUTSIDE_NUMBER = re.compile(r"(?<!\d),|,(?!\d)")
_SPACED_NUMBERS = re.compile(r"[-+.\deE]*\d +[-+.]?\d[-+.\deE ]*")


def find_delimiter(sample: Sequence[str]) -> str:
    """The delimiter of some lines of a table; " " if they are split by white space.

    A delimiter must be on at least half of the lines, which leaves room for a title. The comma
    comes last, since it also occurs in numbers and names.
    """
    lines = [_QUOTED.sub("q", line) for line in sample]
    found = [mark for mark in "\t;|," if 2 * sum(mark in line for line in lines) >= len(lines)]
    if not found:
        return " "
    best = found[0]
    rows = [line for line in lines if best in line]
    if "," in found and any(map(_COMMA_OUTSIDE_NUMBER.search, rows)):
        padded = best == "\t" and all(",\t" in line for line in rows)
        if padded or _agreement(lines, ",") > _agreement(lines, best):
            best = ","
    if best == "," and all(map(_has_spaced_decimal_commas, rows)):
        return " "
    if best == "\t" and _mixes_tabs_and_spaces(lines):
        return " "
    return best


def _agreement(lines: Sequence[str], mark: str) -> int:
    """How many lines share the most common number of cells."""
    return max(Counter(line.count(mark) for line in lines if mark in line).values())


def _has_spaced_decimal_commas(line: str) -> bool:
    cells = line.split()
    return len(cells) > 2 and all(is_number(c) and c.strip(",") == c for c in cells if "," in c)


def _mixes_tabs_and_spaces(lines: Sequence[str]) -> bool:
    if len({len(line.split()) for line in lines}) > 1:
        return False
    cells = [cell.strip() for line in lines for cell in line.split("\t")]
    uneven = len({line.strip().count("\t") for line in lines}) > 1
    return uneven or any(map(_SPACED_NUMBERS.fullmatch, cells))
