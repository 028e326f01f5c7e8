import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.model_selection import train_test_split

from milcore import Bags, InputError

X = np.arange(12.0).reshape(6, 2)
OFFSETS = [0, 1, 3, 4, 6]
IDS = ["a", "b", "c", "d"]


def to_nested_lists(bags):
    return [(bag.toarray() if sparse.issparse(bag) else bag).tolist() for bag in bags]


def get_edge_weights(bags):
    return dict(zip(map(tuple, bags.edges.tolist()), bags.edge_weights.tolist(), strict=True))


@pytest.mark.parametrize("rows", [X, X.astype(np.float32), sparse.csr_array(X)])
def test_bags_do_not_copy_float_rows(rows):
    assert Bags(rows, OFFSETS).X is rows


def test_constructors_return_views_of_contiguous_bags():
    assert np.shares_memory(Bags.from_list(X.reshape(3, 2, 2)).X, X)
    assert np.shares_memory(Bags.from_ids(X, [7, 7, 3, 3, 3, 5]).X, X)


def test_from_list_sums_sparse_duplicates_in_a_copy():
    rows = sparse.csr_array(([1.0, 2.0], [0, 0], [0, 2]), shape=(1, 2))
    bags = Bags.from_list([rows, X[:1]])
    assert sparse.issparse(bags.X)
    assert to_nested_lists(bags) == [[[3, 0]], [[0, 1]]]
    assert rows.nnz == 2


@pytest.mark.parametrize("container", [list, np.array, pd.Series, pd.Categorical])
@pytest.mark.parametrize("matrix", [np.asarray, sparse.coo_array, pd.DataFrame])
def test_from_ids_groups_rows_in_order_of_first_appearance(container, matrix):
    bags = Bags.from_ids(matrix(X), container(["7", "007", "7", "NA", "007", "7"]))
    assert bags.ids.tolist() == ["7", "007", "NA"]
    assert to_nested_lists(bags) == [X[[0, 2, 5]].tolist(), X[[1, 4]].tolist(), X[[3]].tolist()]


def test_from_ids_preserves_id_types():
    assert Bags.from_ids(X, [1, "1", 1, "1", 2, 2]).ids.tolist() == [1, "1", 2]
    index = pd.MultiIndex.from_arrays([list("aaabbb"), [1, 2, 1, 1, 1, 1]])
    assert Bags.from_ids(X, index).ids.tolist() == [("a", 1), ("a", 2), ("b", 1)]


@pytest.mark.parametrize(
    "key", [slice(1, 3), slice(None, None, -1), [3, 0, 0], [True, False, False, True], []]
)
def test_getitem_matches_numpy_indexing(key):
    bags = Bags(X, OFFSETS, ids=IDS)
    selected_indices = np.arange(4)[key]
    assert to_nested_lists(bags[key]) == [
        X[OFFSETS[i] : OFFSETS[i + 1]].tolist() for i in selected_indices
    ]
    assert bags[key].ids.tolist() == [IDS[i] for i in selected_indices]


def test_getitem_with_integer_returns_one_bag():
    assert Bags(X, OFFSETS)[-1].tolist() == X[4:].tolist()


def test_getitem_rejects_index_out_of_range():
    with pytest.raises(IndexError):
        Bags(X, OFFSETS)[4]


def test_split_and_pickle_preserve_metadata():
    bags = Bags(pd.DataFrame(X, columns=["u", "v"]), OFFSETS, [(0, 1), (1, 2), (2, 3)], ids=IDS)
    _, test = pickle.loads(pickle.dumps(train_test_split(bags, test_size=2, shuffle=False)))
    assert (test.ids.tolist(), test.feature_names) == (["c", "d"], ("u", "v"))
    assert get_edge_weights(test) == {(0, 1): 1}


@pytest.mark.parametrize(
    ("make_invalid_bags", "message"),
    [
        (lambda: Bags(X, [0, 2, 2, 6], ids=IDS[:3]), "bag 'b' is empty"),
        (lambda: Bags.from_list([X, []]), "bag 1 is empty"),
        (lambda: Bags.from_list([X, X[:0]]), "bag 1 is empty"),
        (lambda: Bags.from_list([X, X[:, :1]], ids=IDS[:2]), "bag 'b' has 1 features; .* has 2"),
        (lambda: Bags.from_list([X, [[1, 2], [3]]]), "rows of bag 1 differ"),
        (lambda: Bags.from_list([X, [[1, "x"]]]), "bag 1 contains 'x' in row 0, column 1"),
        (lambda: Bags.from_list([X, X[0]]), "bag 1 has the shape"),
        (lambda: Bags.from_list([X, X * 1j]), "bag 1 must contain real numbers"),
        (lambda: Bags.from_list([]), "no bags"),
        (lambda: Bags.from_list({"a": X}), "not dict"),
        (lambda: Bags(X, [0, 0, 1, 1, 2, 2]), "from_ids"),
        (lambda: Bags(X, OFFSETS, ids=IDS[:3]), "3 ids for 4 bags"),
        (lambda: Bags.from_ids(X, [1, 1, None, 2, 2, 2]), "row 2 has no bag id"),
        (lambda: Bags.from_ids(X, [1, 2]), "for 6 rows"),
    ],
)
def test_constructors_locate_invalid_input(make_invalid_bags, message):
    with pytest.raises(InputError, match=message):
        make_invalid_bags()


@pytest.mark.parametrize("leading_bags", [[], [X]])
def test_from_list_rejects_inconsistent_columns(leading_bags):
    frames = [pd.DataFrame(X, columns=columns) for columns in (["u", "v"], ["v", "u"])]
    with pytest.raises(InputError, match="column 'v' where"):
        Bags.from_list(leading_bags + frames)


@pytest.mark.parametrize(
    "edges",
    [
        [(1, 0), (0, 1), (2, 2), (3, 1), (3, 1)],
        [("b", "a"), ("c", "c"), ("b", "d")],
        pd.DataFrame({"from": ["a", "d"], "to": ["b", "b"]}),
        np.array([[0.0, 1], [1, 3]]),
        {(0, 1), (1, 3)},
        sparse.coo_array(([1, 1, 1, 0], ([0, 1, 3, 2], [1, 0, 1, 3])), shape=(4, 4)),
        sparse.csr_matrix(([True, True], ([0, 1], [1, 3])), shape=(4, 4)),
    ],
)
def test_edges_drop_self_loops_and_duplicates(edges):
    assert get_edge_weights(Bags(X, OFFSETS, edges, ids=IDS)) == {(0, 1): 1, (1, 3): 1}


def test_duplicate_edges_keep_largest_weight():
    assert get_edge_weights(Bags(X, OFFSETS, [(0, 1), (1, 0), (2, 3)], [2, 5, 0])) == {(0, 1): 5}


def test_ambiguous_integer_edges_require_edges_by():
    ids = [3, 2, 1, 0]
    with pytest.raises(InputError, match="edges_by"):
        Bags(X, OFFSETS, [(0, 1)], ids=ids)


@pytest.mark.parametrize(("edges_by", "expected"), [("id", (2, 3)), ("position", (0, 1))])
def test_edges_by_resolves_integer_edges(edges_by, expected):
    bags = Bags(X, OFFSETS, [(0, 1)], ids=[3, 2, 1, 0], edges_by=edges_by)
    assert get_edge_weights(bags) == {expected: 1}


def test_edges_accept_ids_of_mixed_types():
    bags = Bags.from_ids(X, [1, "1", 1, "1", "x", "x"], [(1, "x")])
    assert get_edge_weights(bags) == {(0, 2): 1}


@pytest.mark.parametrize(
    ("edges", "weights", "message"),
    [
        ([(0, 1), (2, 4)], None, r"edge 1, \(2, 4\), names the bag 4"),
        ([(0, -1)], None, "edge 0.* the bag -1"),
        ([(0, 1.5)], None, "edge 0.* the bag 1.5"),
        ([(0, np.nan)], None, "edge 0.* the bag nan"),
        ([("a", "b"), ("c", "z")], None, "edge 1.* the bag 'z'"),
        ([(0, 1), (1, 2)], [1, -1], "edge 1.* weight -1"),
        ([(0, 1)], [1, 1], "2 edge weights for 1 edges"),
        ([(0, 1)], ["heavy"], "edge_weights must be numbers"),
        ([(0, 1, 2)], None, "pairs of bags"),
        (sparse.eye_array(3), None, "for 4 bags"),
    ],
)
def test_bags_reject_invalid_edge(edges, weights, message):
    with pytest.raises(InputError, match=message):
        Bags(X, OFFSETS, edges, weights, ids=IDS)


bag_indices = st.integers(0, 3)


@given(st.lists(st.tuples(bag_indices, bag_indices)), st.lists(bag_indices, max_size=6))
def test_getitem_keeps_induced_subgraph(edges, selected_indices):
    linked = {frozenset(edge) for edge in edges if edge[0] != edge[1]}
    pairs = [(p, q) for q in range(len(selected_indices)) for p in range(q)]
    expected = {(p, q): 1 for p, q in pairs if {selected_indices[p], selected_indices[q]} in linked}
    assert get_edge_weights(Bags(X, OFFSETS, edges)[selected_indices]) == expected
