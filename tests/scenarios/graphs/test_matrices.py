import io

import numpy as np
import pytest
from scipy import sparse
from scipy.io import mmwrite, savemat

from aggsim.simulator.base.errors import InputError

MATRIX = np.array([[0, 1.5, 0, 0], [0, 0, 2, 0], [1, 0, 0, 3], [4, 0, 1, 0]])
BARE = "0,1.5,0,0\n0,0,2,0\n1,0,0,3\n4,0,1,0\n"
SIDE = "a,0,1.5,0,0\nb,0,0,2,0\nc,1,0,0,3\nd,4,0,1,0\n"

LABELED = {
    "both": ",a,b,c,d\n" + SIDE,
    "corner": "node,a,b,c,d\n" + SIDE,
    "no corner": "a,b,c,d\n" + SIDE,
    "no corner, set apart": "b a c d\n\na 1.5 0 0 0\nb 0 0 2 0\nc 0 1 0 3\nd 0 4 1 0\n",
    "columns": "a,b,c,d\n" + BARE,
    "rows": SIDE,
    "title": "Who calls whom,,,,\n,,,,\n,a,b,c,d\n" + SIDE,
    "capitals": ",A,B,C,D\n" + SIDE,
    "semicolons": (",a,b,c,d\n" + SIDE).replace(",", ";").replace(".", ","),
    "shuffled": "d,b,a,c,\n0,0,4,1,d\n0,1.5,0,0,a\n3,0,1,0,c\n0,0,0,2,b\n",
}


def saved(write):
    stream = io.BytesIO()
    write(stream)
    return stream.getvalue()


UNLABELED = {
    "csv": (0, BARE),
    "savetxt": (0, saved(lambda file: np.savetxt(file, MATRIX, header="weights"))),
    "npy": (0, saved(lambda file: np.save(file, np.asfortranarray(MATRIX)))),
    "npz": (0, saved(lambda file: np.savez_compressed(file, A=MATRIX, years=[1, 2]))),
    "csr": (0, saved(lambda file: sparse.save_npz(file, sparse.csr_array(MATRIX)))),
    "coo": (0, saved(lambda file: sparse.save_npz(file, sparse.coo_matrix(MATRIX)))),
    "mtx": (1, saved(lambda file: mmwrite(file, sparse.coo_array(MATRIX)))),
    "dense mtx": (1, saved(lambda file: mmwrite(file, MATRIX))),
    "mat": (1, saved(lambda file: savemat(file, {"W": MATRIX, "n": 4}, do_compression=True))),
    "struct": (1, saved(lambda file: savemat(file, {"Problem": {"A": sparse.csc_array(MATRIX)}}))),
}


@pytest.mark.parametrize("form", LABELED)
def test_row_i_and_column_j_is_the_edge_from_i_to_j(read, form):
    graph = read(LABELED[form])
    assert (graph.labels, graph.labeled, graph.directed) == (tuple("abcd"), True, True)
    assert np.array_equal(graph.adjacency.toarray(), MATRIX)


@pytest.mark.parametrize("form", UNLABELED)
def test_unlabeled_nodes_count_as_their_format_does(read, form):
    first, content = UNLABELED[form]
    graph = read(content)
    assert (graph.labels, graph.labeled) == (tuple(range(first, first + 4)), False)
    assert np.array_equal(graph.adjacency.toarray(), MATRIX)


@pytest.mark.parametrize("form", UNLABELED)
def test_a_file_that_is_cut_short_is_refused(read, form):
    content = UNLABELED[form][1]
    with pytest.raises(InputError):
        read(content[: len(content) * 4 // 5])


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        (",x,y\nx,0,1\ny,1,0\n", ("x", "y")),
        (",7,5,6\n7,0,1,0\n5,1,0,0\n6,0,0,0\n", (5, 6, 7)),
        ("id,1,2,3\n1,0,1,0\n2,1,0,0\n3,0,0,0\n", (1, 2, 3)),
        ("9,8,7,6\n0,1,0,0\n1,0,0,0\n0,0,0,0\n0,0,0,0\n", (6, 7, 8, 9)),
    ],
)
def test_labels_may_be_numbers_or_look_like_a_header(read, content, labels):
    graph = read(content)
    assert (graph.labels, graph.links, graph.directed) == (labels, 2, False)


@pytest.mark.parametrize("dense", [True, False])
def test_a_symmetric_matrix_market_file_holds_one_triangle(read, dense):
    matrix = MATRIX + MATRIX.T + np.diag([0, 5, 0, 0])
    content = saved(
        lambda file: mmwrite(
            file, matrix if dense else sparse.coo_array(matrix), symmetry="symmetric"
        )
    )
    graph = read(content[1:], repeats="sum")  # Network Repository's banner has one %
    assert not graph.directed
    assert np.array_equal(graph.adjacency.toarray(), matrix)


def test_a_triangle_can_be_mirrored(read):
    content = "0,1,2,0\n0,0,0,0\n0,0,0,3\n0,0,0,0\n"
    assert "triangle" in read(content).notes[0]
    assert read(content, directed=False).links == 6


def test_one_of_several_matrices_must_be_chosen(read):
    names = ["d", "c", "b", "a"]
    content = saved(lambda file: savemat(file, {"A": MATRIX, "B": MATRIX.T, "names": names}))
    with pytest.raises(InputError, match=r"graph\.variable to one of 'A', 'B'"):
        read(content)
    graph = read(content, variable="B", labels="names")
    assert graph.labels == tuple(names)
    assert np.array_equal(graph.adjacency.toarray(), MATRIX.T)


def npy_header(shape):
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    return saved(lambda file: np.lib.format.write_array_header_1_0(file, header))


def sparse_parts(**parts):
    return saved(lambda file: np.savez(file, data=[1.0], **parts))


BANNER = "%%MatrixMarket matrix coordinate real general\n"
REFUSALS = [
    (BARE.replace("0,0,2,0", "0,0,2"), "line 2: this line has 3 cells, but most lines have 4"),
    (BARE.replace("2", "nan"), "line 2, column 3: a weight .* not 'nan'"),
    (BARE.replace("2", ""), "line 2, column 3: .*0 for no edge"),
    (BARE[:-8], "3 rows of 4 columns"),
    ("a,b,c,d\n" + BARE[:-8], "3 rows of 4 columns"),
    ("1,2,3,4\n" + BARE[:-8], "may be labels or weights"),
    (",a,b,c,d\n" + SIDE[:-10], "a column 'd', but no such row"),
    (",a,b,c,e\n" + SIDE, "a row 'd', but no such column"),
    ("a,b,b,d\n" + BARE, "'b' is there twice"),
    ("b,a,c,d\n1.5,0,0,0\n0,0,2,0\n0,1,0,3\n0,4,1,0\n", "seems to be in another order"),
    (BANNER + f"{10**12} {10**12} 1\n1 2 1\n", "line 2: 1,000,000,000,000 nodes are over"),
    (BANNER + f"3 3 {10**12}\n1 2 1\n", "links are over the limit"),
    (BANNER + "3 3 2\n1 2 1\n", "declares 2 entries, but 1 follow"),
    (BANNER + "3 3 1\n0 2 1\n", "line 3, column 1: an index is a whole number from 1 to 3"),
    (BANNER + "3 4 1\n1 2 1\n", "not 3 by 4"),
    (BANNER.replace("real", "complex") + "3 3 1\n1 2 1 1\n", "expected the banner"),
    (npy_header((10**12, 10**12)), "declares the shape"),
    (saved(lambda file: np.save(file, np.array([{}]))), "Python objects"),
    (saved(lambda file: np.save(file, MATRIX * np.nan)), "has weight nan"),
    (saved(lambda file: np.save(file, MATRIX * 1j)), "real numbers"),
    (saved(lambda file: np.save(file, MATRIX[:3])), "expected a square matrix"),
    (sparse_parts(format="coo", shape=[10**12] * 2, row=[0], col=[1]), "over the limit"),
    (sparse_parts(format="csr", shape=[2, 2], indices=[99], indptr=[0, 1, 1]), "damaged"),
    (b"MATLAB 7.3 MAT-file" + bytes(200), "-v7"),
]


@pytest.mark.parametrize(("content", "message"), REFUSALS, ids=[m for _, m in REFUSALS])
def test_damage_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_matlab_file_with_a_wrong_byte_cannot_crash_the_process(read):
    content = bytearray(saved(lambda file: savemat(file, {"A": MATRIX})))
    content[-MATRIX.nbytes - 8] = 14  # the type of the values
    with pytest.raises(InputError, match="damaged"):
        read(bytes(content))
