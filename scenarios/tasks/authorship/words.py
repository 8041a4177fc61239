"""A text as a sequence of words, of which only the function words are told apart."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aggsim.simulator.base.arrays import Ints

OTHER_WORD = -1
_SENTENCE_END = -2
_STOPS = ".?!;:"
# A stop, or a word such as "don't" or "to-day". Underscores mark italics in plain text.
_TOKEN = re.compile(rf"[^\W\d_]+(?:['-][^\W\d_]+)*|[{_STOPS}]")

_HEADER_END = re.compile(r"\*\*\* ?START OF TH(?:E|IS) PROJECT GUTENBERG[^*]*\*\*\*", re.IGNORECASE)
_FOOTER_START = re.compile(r"\n(?:\*\*\* ?)?END OF (?:THE |THIS )?PROJECT GUTENBERG", re.IGNORECASE)


def function_words() -> list[str]:
    lines = Path(__file__).with_name("function_words.txt").read_text(encoding="utf-8").splitlines()
    return sorted(word for line in lines if not line.startswith("#") for word in line.split())


def without_boilerplate(text: str) -> str:
    """The text between Project Gutenberg's header and footer, where it has them."""
    if header := _HEADER_END.search(text):
        text = text[header.end() :]
    if footer := _FOOTER_START.search(text):
        text = text[: footer.start()]
    return text


@dataclass(frozen=True, eq=False)
class Passage:
    """For each word, its place in the vocabulary or `OTHER_WORD`, and its sentence's number."""

    words: Ints
    sentences: Ints

    @classmethod
    def of(cls, text: str, vocabulary: Sequence[str]) -> "Passage":
        codes = {word: code for code, word in enumerate(vocabulary)}
        codes |= dict.fromkeys(_STOPS, _SENTENCE_END)
        # Editions differ in their apostrophes, and that must not give a book away.
        found = _TOKEN.findall(text.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))
        tokens = np.array([codes.get(token, OTHER_WORD) for token in found], dtype=np.int64)
        ends = tokens == _SENTENCE_END
        return cls(tokens[~ends], np.cumsum(ends)[~ends])

    def __len__(self) -> int:
        return len(self.words)

    def __getitem__(self, span: slice) -> "Passage":
        return Passage(self.words[span], self.sentences[span])
