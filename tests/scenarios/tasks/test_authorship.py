import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aggsim.scenarios.files.text import read_text
from aggsim.scenarios.graphs.settings import WordAdjacencyGraph
from aggsim.scenarios.tasks import authorship
from aggsim.scenarios.tasks.authorship import (
    AuthorshipTask,
    Passage,
    function_words,
    undirected_network,
    without_boilerplate,
    word_adjacency,
)
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import validate

# Ann's book is 20 blocks of 100 words, and block k uses "the" and MARKS[k] alone.
MARKS = function_words()[:20]


@pytest.fixture
def corpus(tmp_path):
    texts = {
        "ann/book.txt": "".join(f"the {mark} cat the. " * 25 for mark in MARKS),
        "bob/long.txt": "the dog " * 5000,
        "cy/one.txt": "the dog dog dog " * 125,
        "cy/two.TXT": "dog the dog dog " * 125,
        "cy/short.txt": "the the the",
        "cy/cover.jpg": "\0",
        "cy/._one.txt": "\0",
    }
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def build(corpus, seed=0, **changes):
    table = {"path": str(corpus), "author": "ann", "words": 20}
    table |= {"train": 800, "valid": 80, "test": 80}
    return validate(AuthorshipTask, table | changes, "task").build_with_graph(seed)


def signals(samples):
    return samples.signals(np.arange(len(samples)))[:, :, 0]


def numbered(first, count):
    """A text whose words are their own positions."""
    return Passage(np.arange(first, first + count), np.zeros(count, dtype=int))


def test_words_are_read_alike_in_every_edition():
    text = "_It_ isn\N{RIGHT SINGLE QUOTATION MARK}t to-day--it isn't: 'To' café 12"
    passage = Passage.of(text, ["it", "to", "isn't"])
    assert passage.words.tolist() == [0, 2, -1, 0, 2, 1, -1]
    assert passage.sentences.tolist() == [0, 0, 0, 0, 0, 1, 1]


@pytest.mark.parametrize(
    "text",
    [
        "story",
        "a\n*** START OF THIS PROJECT GUTENBERG A\nB ***\nstory\nEnd of Project Gutenberg's A",
        "a\n***START OF THE PROJECT GUTENBERG EBOOK***\nstory\n***END OF THE PROJECT GUTENBERG\nb",
    ],
)
def test_gutenbergs_header_and_footer_are_stripped(text):
    assert without_boilerplate(text).strip() == "story"


def test_the_function_words_are_distinct_single_words():
    words = function_words()
    assert Passage.of(" ".join(words), words).words.tolist() == list(range(len(words)))


def test_adjacency_decays_with_distance_and_stops_at_ten_words_sentences_and_passages():
    texts = ["The cat of the; of", "the", "of" + " x" * 9 + " of", "of" + " x" * 10 + " of"]
    weights = word_adjacency([Passage.of(text, ["the", "of"]) for text in texts], 2)
    np.testing.assert_allclose(weights, [[0.8**2, 0.8], [1, 0.8**9]])


def test_the_network_is_normalized_symmetrized_and_cut_to_its_largest_component():
    weights = np.array([[5, 0, 0, 0], [0, 1, 0, 3], [0, 0, 0, 0], [0, 2, 0, 0]], dtype=float)
    kept, adjacency = undirected_network(weights)
    assert kept.tolist() == [1, 3]
    assert adjacency.toarray().tolist() == [[0.25, 0.875], [0.875, 0]]


def test_tom_sawyer_comes_within_three_percent_of_the_published_network(real_data):
    folder = real_data / "authorship"
    vocabulary = (folder / "wan-check" / "functionwords_list.txt").read_text().split()
    published = np.loadtxt(folder / "wan-check" / "twain_4.txt") / 100
    text = without_boilerplate(read_text(next((folder / "books" / "mark-twain").iterdir())))
    weights = word_adjacency([Passage.of(text, vocabulary)], len(vocabulary))
    assert np.abs(weights - published).sum() / published.sum() < 0.03


@given(st.lists(st.integers(10, 400), max_size=5), st.integers(0, 1000))
def test_parts_share_no_word_and_no_excerpt_crosses_a_border(lengths, seed):
    texts = [numbered(1000 * k, length) for k, length in enumerate([*lengths, 200])]
    rng, seen = np.random.default_rng(seed), []
    for passages in authorship.split(texts, 10, rng).values():
        own = [word for passage in passages for word in passage.words.tolist()]
        windows = {tuple(range(word, word + 10)) for word in own}
        inside = set(filter(set(own).issuperset, windows))
        drawn = authorship.draw_excerpts(
            passages, 10, authorship.possible_excerpts(passages, 10), rng
        )
        assert sorted(tuple(excerpt.words) for excerpt in drawn) == sorted(inside)
        seen += own
    assert sorted(seen) == np.concatenate([text.words for text in texts]).tolist()


def test_every_book_is_split_70_10_20():
    parts = authorship.split(
        [numbered(0, 1000), numbered(1000, 1000)], 10, np.random.default_rng(0)
    )
    for part, share in {"train": 700, "valid": 100, "test": 200}.items():
        books = np.concatenate([passage.words for passage in parts[part]]) // 1000
        assert np.bincount(books).tolist() == [share, share]


def test_the_graph_knows_only_training_text_and_each_seed_splits_anew(corpus):
    graphs = set()
    for seed in range(5):
        graph, task = build(corpus, seed)
        marks = [node for node, word in enumerate(graph.labels) if word != "the"]
        assert len(marks) == 14
        assert signals(task.train)[:, marks].any(axis=0).all()
        assert not signals(task.valid)[:, marks].any()
        assert not signals(task.test)[:, marks].any()
        graphs.add(graph.labels)
    assert len(graphs) == 5
    assert np.array_equal(signals(build(corpus, 4)[1].test), signals(task.test))


def test_signals_are_percentages_and_classes_and_other_authors_are_balanced(corpus):
    graph, task = build(corpus)
    assert task.classes == ("other authors", "ann")
    assert task.train.labels.tolist() == [0, 1] * 400
    assert set(signals(task.train)[1::2].sum(axis=1)) == {75}
    the = signals(task.train)[::2, graph.labels.index("the")]
    assert sorted(the) == [25] * 200 + [50] * 200


def test_the_notes_count_disjoint_test_excerpts_and_texts_left_out(corpus):
    notes = " ".join(build(corpus)[1].notes)
    assert "4 texts by 3 authors" in notes
    assert "holds 20 disjoint excerpts by ann" in notes
    assert "left out: 1, the first being cy/short.txt" in notes


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"author": "anne"}, "task.author: .* 'anne'; the authors are ann, bob, cy"),
        ({"train": 11}, "task.train: should be even"),
        ({"valid": 1000}, "task.valid: this takes 500 different excerpts by ann"),
        ({"words": 100}, "cy: these texts hold 10 disjoint excerpts"),
        ({"author": "bob"}, "too few English function words"),
        ({"path": "no-such-folder"}, "task.path: no-such-folder is not a folder"),
    ],
)
def test_bad_input_is_named(corpus, changes, message):
    with pytest.raises(InputError, match=message):
        build(corpus, **changes)


def test_a_second_copy_of_a_text_is_refused(corpus):
    shutil.copy(corpus / "ann" / "book.txt", corpus / "ann" / "copy.txt")
    with pytest.raises(InputError, match=r"copy\.txt: this is the same text as book\.txt"):
        build(corpus)


def test_one_author_is_not_enough(corpus):
    shutil.rmtree(corpus / "bob")
    shutil.rmtree(corpus / "cy")
    with pytest.raises(InputError, match="at least two authors"):
        build(corpus)


def test_the_graph_kind_alone_points_to_its_task():
    with pytest.raises(InputError, match=r'task\.kind = "authorship"'):
        WordAdjacencyGraph().build(0)


def test_the_real_corpus_has_the_papers_sizes(real_data):
    graph, task = AuthorshipTask(path=str(real_data)).build_with_graph(0)
    assert (task.train.labels.sum(), len(task.train), len(task.test)) == (546, 1092, 272)
    assert 190 <= graph.nodes == task.train.nodes
    assert graph.adjacency.has_canonical_format
    # "The" is 3% to 8% of English prose.
    assert 3 < signals(task.train)[:, graph.labels.index("the")].mean() < 8
