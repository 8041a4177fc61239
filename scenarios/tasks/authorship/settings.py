"""The `[task]` table for authorship attribution, which also makes its own graph."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, Field

from aggsim.agents.samples import Samples
from aggsim.scenarios.files.text import read_text
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.tasks.authorship import excerpts
from aggsim.scenarios.tasks.authorship.adjacency import undirected_network, word_adjacency
from aggsim.scenarios.tasks.authorship.corpus import find_texts
from aggsim.scenarios.tasks.authorship.excerpts import Part
from aggsim.scenarios.tasks.authorship.words import (
    OTHER_WORD,
    Passage,
    function_words,
    without_boilerplate,
)
from aggsim.scenarios.tasks.task import Task, TaskKeys
from aggsim.simulator.base.arrays import Ints
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.draws import stream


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
        """The seed draws the split. The graph knows only the author's training text."""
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
            parts[author] = excerpts.split(texts, self.words, stream(seed, "split", author))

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
        blocks = sum(excerpts.block_count(text, self.words) for text in texts)
        if blocks < excerpts.BLOCKS:
            raise InputError(
                f"{paths[0].parent}: these texts hold {blocks} disjoint excerpts of "
                f"{self.words:,} words, and splitting them takes {excerpts.BLOCKS}; "
                "add text or lower task.words"
            )
        return texts

    def _samples(self, parts: Parts, part: Part, kept: Ints, seed: int) -> Samples:
        """The classes alternate, so that the first few samples are balanced too."""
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
            possible = excerpts.possible_excerpts(passages, self.words)
            if possible < len(rows):
                raise InputError(
                    f"task.{part}: this takes {len(rows)} different excerpts by {author}, but "
                    f"that part of the texts has only {possible}"
                )
            drawn = excerpts.draw_excerpts(passages, self.words, len(rows), rng)
            for row, excerpt in zip(rows, drawn, strict=True):
                used = excerpt.words[excerpt.words != OTHER_WORD]
                counts = np.bincount(used, minlength=kept[-1] + 1)
                signals[row, :, 0] = 100 * counts[kept] / self.words
        return Samples.of(signals, np.arange(count) % 2)

    def _notes(self, parts: Parts, texts: int, skipped: list[Path]) -> tuple[str, ...]:
        disjoint = {
            author: excerpts.disjoint_excerpts(passages["test"], self.words)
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
