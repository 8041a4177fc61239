"""Authorship attribution: from texts to excerpts, and the graph of their function words."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, Field
from scipy.sparse import csr_array

from aggsim.agents.samples import Samples
from aggsim.agents.selection import in_largest_component
from aggsim.scenarios.datasets import BOOKS_FOLDER, fetch_books
from aggsim.scenarios.files.text import read_text
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.tasks.task import Task, TaskKeys
from aggsim.simulator.base.arrays import Floats, Ints, Sparse
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.draws import stream


def find_texts(path: str | None) -> dict[str, list[Path]]:
    """Each author's files, in an order that does not depend on the file system.

    `path` has a subfolder for each author, or is a data folder. None is the built-in corpus.
    """
    texts: dict[str, list[Path]] = {}
    for file in sorted(fetch_books() if path is None else _files(Path(path)), key=_names):
        texts.setdefault(file.parent.name, []).append(file)
    if len(texts) < 2:
        raise InputError(
            f"task.path: {path} should have a subfolder of .txt files for each of at least two "
            f"authors, there or under {BOOKS_FOLDER}, but it has {len(texts)}. "
            "Leave the key out to download the built-in books."
        )
    return texts


def _files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"task.path: {folder} is not a folder")
    if (folder / BOOKS_FOLDER).is_dir():
        folder /= BOOKS_FOLDER
    try:
        return [
            file
            for author in _visible(folder)
            if author.is_dir()
            for file in _visible(author)
            if file.name.lower().endswith((".txt", ".txt.gz"))
        ]
    except OSError as error:
        raise InputError(f"task.path: {error.filename}: {error.strerror}") from None


def _visible(folder: Path) -> list[Path]:
    return [entry for entry in folder.iterdir() if not entry.name.startswith(".")]


def _names(file: Path) -> tuple[str, str]:
    return file.parent.name, file.name


# A text as a sequence of words, of which only the function words are told apart.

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


# Cut texts into training, validation and test parts, and only then take excerpts from them.

Part = Literal["train", "valid", "test"]

# A text is cut into as many blocks as there are cards here, and each block is dealt one.
_CARDS: dict[Part, int] = {"train": 14, "valid": 2, "test": 4}
BLOCKS = sum(_CARDS.values())


def block_count(text: Passage, length: int) -> int:
    """How many blocks to cut a text into: `BLOCKS`, or fewer so that each holds an excerpt."""
    return min(BLOCKS, len(text) // length)


def split(
    texts: Sequence[Passage], length: int, rng: np.random.Generator
) -> dict[Part, list[Passage]]:
    """One author's parts, as unbroken passages. Every text has at least `length` words.

    The deal goes on from text to text, so that many short ones are shared out as a long one is.
    """
    parts: dict[Part, list[Passage]] = {part: [] for part in _CARDS}
    cards = _deal(rng)
    for text in texts:
        blocks = block_count(text, length)
        first = 0
        for part, run in itertools.groupby(itertools.islice(cards, blocks)):
            last = first + len(list(run))
            parts[part].append(text[len(text) * first // blocks : len(text) * last // blocks])
            first = last
    return parts


def _deal(rng: np.random.Generator) -> Iterator[Part]:
    deck = [part for part, count in _CARDS.items() for _ in range(count)]
    while True:
        yield from (deck[card] for card in rng.permutation(BLOCKS))


def possible_excerpts(passages: Sequence[Passage], length: int) -> int:
    return sum(len(passage) - length + 1 for passage in passages)


def disjoint_excerpts(passages: Sequence[Passage], length: int) -> int:
    return sum(len(passage) // length for passage in passages)


def draw_excerpts(
    passages: Sequence[Passage], length: int, count: int, rng: np.random.Generator
) -> list[Passage]:
    """`count` different windows of `length` words, each within one passage, in random order."""
    bounds = np.cumsum([0, *(len(passage) - length + 1 for passage in passages)])
    drawn = rng.choice(bounds[-1], count, replace=False)
    owners = np.searchsorted(bounds, drawn, side="right") - 1
    starts = drawn - bounds[owners]
    return [
        passages[owner][start : start + length] for owner, start in zip(owners, starts, strict=True)
    ]


# Word adjacency networks (Segarra, Eisen and Ribeiro, 2015).

REACH = 10
DECAY = 0.8


def word_adjacency(passages: Iterable[Passage], vocabulary_size: int) -> Floats:
    """W[i, j] gains DECAY^(d - 1) wherever word j comes d <= REACH words after i in a sentence."""
    weights = np.zeros((vocabulary_size, vocabulary_size))
    for passage in passages:
        for distance in range(1, REACH + 1):
            first, second = passage[:-distance], passage[distance:]
            counted = (
                (first.sentences == second.sentences)
                & (first.words != OTHER_WORD)
                & (second.words != OTHER_WORD)
            )
            pairs = first.words[counted], second.words[counted]
            np.add.at(weights, pairs, DECAY ** (distance - 1))
    return weights


def undirected_network(weights: Floats) -> tuple[Ints, Sparse]:
    """Normalize the rows, symmetrize, and keep the largest component: its words and its matrix."""
    totals = weights.sum(axis=1, keepdims=True)
    shares = np.divide(weights, totals, out=np.zeros_like(weights), where=totals > 0)
    symmetric = (shares + shares.T) / 2
    kept = np.flatnonzero(in_largest_component(csr_array(symmetric)))
    return kept, csr_array(symmetric[np.ix_(kept, kept)])


def _even(count: int) -> int:
    if count % 2:
        raise ValueError(f"should be even, since half the excerpts are the author's, not {count}")
    return count


Balanced = Annotated[int, Field(ge=2, le=100_000), AfterValidator(_even)]
# Each author's passages in each part.
Parts = dict[str, dict[Part, list[Passage]]]


class AuthorshipTask(TaskKeys):
    """Tell excerpts by `author` (class 1) from excerpts by the other authors (class 0)."""

    kind: Literal["authorship"] = "authorship"
    # A folder with a subfolder of texts for each author, or a data folder. None downloads.
    path: str | None = None
    author: str = "emily-bronte"
    # The length of an excerpt.
    words: Annotated[int, Field(ge=10)] = 1000
    train: Balanced = 1092
    valid: Balanced = 136
    test: Balanced = 272

    def files(self) -> list[Path]:
        return [file for files in find_texts(self.path).values() for file in files]

    def build_with_graph(self, seed: int) -> tuple[Graph, Task]:
        """The word graph of the author's training text, and the task. The seed draws the split."""
        files = find_texts(self.path)
        if self.author not in files:
            raise InputError(
                f"task.author: there are no texts by {self.author!r}; "
                f"the authors are {', '.join(files)}"
            )
        vocabulary = function_words()
        parts: Parts = {}
        skipped: list[Path] = []
        for author, paths in files.items():
            texts = self._read(paths, vocabulary, skipped)
            parts[author] = split(texts, self.words, stream(seed, "split", author))

        weights = word_adjacency(parts[self.author]["train"], len(vocabulary))
        kept, adjacency = undirected_network(weights)
        if len(kept) < 2:
            raise InputError(
                f"task.author: the texts by {self.author!r} have too few English function words "
                "to make a graph"
            )
        origin = (
            f"The graph links the {len(kept)} of {len(vocabulary)} function words that are "
            f"connected in the training text by {self.author}."
        )
        graph = Graph(tuple(vocabulary[word] for word in kept), adjacency, notes=(origin,))
        task = Task(
            ("other authors", self.author),
            self._samples(parts, "train", kept, seed),
            self._samples(parts, "valid", kept, seed),
            self._samples(parts, "test", kept, seed),
            self._notes(parts, sum(map(len, files.values())), skipped),
        )
        return graph, task

    def _read(self, paths: list[Path], vocabulary: list[str], skipped: list[Path]) -> list[Passage]:
        """One author's texts. Those too short for an excerpt are added to `skipped`."""
        texts = []
        seen: dict[bytes, Path] = {}
        for path in paths:
            text = Passage.of(without_boilerplate(read_text(path)), vocabulary)
            if len(text) < self.words:
                skipped.append(path)
                continue
            first = seen.setdefault(text.words.tobytes(), path)
            if first != path:
                raise InputError(
                    f"{path}: this is the same text as {first.name}, which would put test "
                    "excerpts in the training part; remove one of them"
                )
            texts.append(text)
        blocks = sum(block_count(text, self.words) for text in texts)
        if blocks < BLOCKS:
            raise InputError(
                f"{paths[0].parent}: these texts hold {blocks} disjoint excerpts of "
                f"{self.words:,} words, and splitting them takes {BLOCKS}; "
                "add text or lower task.words"
            )
        return texts

    def _samples(self, parts: Parts, part: Part, kept: Ints, seed: int) -> Samples:
        """One part's samples. The classes alternate, so that the first few are balanced too."""
        count: int = getattr(self, part)
        rng = stream(seed, "excerpts", part)
        # The other authors take turns, so that a long book does not stand for all of them.
        others = [author for author in parts if author != self.author]
        authors = [self.author] * count
        authors[::2] = [others[i] for i in np.resize(rng.permutation(len(others)), count // 2)]

        signals = np.zeros((count, len(kept), 1))
        for author in parts:
            rows = [row for row, name in enumerate(authors) if name == author]
            passages = parts[author][part]
            possible = possible_excerpts(passages, self.words)
            if possible < len(rows):
                raise InputError(
                    f"task.{part}: this takes {len(rows)} different excerpts by {author}, but "
                    f"that part of the texts has only {possible}"
                )
            drawn = draw_excerpts(passages, self.words, len(rows), rng)
            for row, excerpt in zip(rows, drawn, strict=True):
                used = excerpt.words[excerpt.words != OTHER_WORD]
                counts = np.bincount(used, minlength=kept[-1] + 1)
                signals[row, :, 0] = 100 * counts[kept] / self.words
        return Samples.of(signals, np.arange(count) % 2)

    def _notes(self, parts: Parts, texts: int, skipped: list[Path]) -> tuple[str, ...]:
        disjoint = {
            author: disjoint_excerpts(passages["test"], self.words)
            for author, passages in parts.items()
        }
        own = disjoint.pop(self.author)
        notes = [
            f"The corpus has {texts - len(skipped)} texts by {len(parts)} authors.",
            "Excerpts overlap within a part, never across parts. The test part holds "
            f"{own} disjoint excerpts by {self.author} and {sum(disjoint.values())} by the others, "
            f"so its {self.test} samples are not independent and an interval over them is too "
            "narrow: compare over seeds.",
        ]
        if skipped:
            notes.append(
                f"Texts of fewer than {self.words:,} words are left out: {len(skipped)}, "
                f"the first being {skipped[0].parent.name}/{skipped[0].name}."
            )
        return tuple(notes)
