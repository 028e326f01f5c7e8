import pytest
from hypothesis import given
from hypothesis import strategies as st

from milcore.io import read_edges
from milcore.utils import InputError

NODE_IDS = st.text("07aé", min_size=1)


@pytest.fixture
def edges(write_file):
    return read_edges(write_file("weight;to;from\n0,5;007;7\n2;7;b\n"))


@given(
    rows=st.lists(st.tuples(NODE_IDS, NODE_IDS, st.integers(0, 9)), min_size=1),
    separator=st.sampled_from(",;\t "),
    has_header=st.booleans(),
    width=st.sampled_from([2, 3]),
)
def test_read_edges_round_trip(tmp_path_factory, rows, separator, has_header, width):
    header = [("Source", "Target", "Weight")] if has_header else []
    lines = [separator.join(map(str, row[:width])) + "\n" for row in header + rows]
    path = tmp_path_factory.getbasetemp() / "edges"
    path.write_text("# a graph\n" + "".join(lines), encoding="utf-8")
    result = read_edges(path)
    assert result.ids.tolist() == [list(row[:2]) for row in rows]
    if width == 3:
        assert result.weights.tolist() == [row[2] for row in rows]
    else:
        assert result.weights is None


def test_read_edges_finds_columns_by_name(edges):
    assert edges.weights.tolist() == [0.5, 2]
    assert edges.positions(["007", "b", "7"]).tolist() == [[2, 0], [1, 2]]


def test_positions_reports_line_of_unknown_bag(edges):
    with pytest.raises(InputError, match=r"line 3.*from 'b' to '7'.*bag 'b'"):
        edges.positions(["007", "7"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,1\nb,c,-1\n", r"line 2.*0 or more"),
        ("target,weight\na,1\n", "two columns of ids"),
        ("source,target,strength,year\na,b,0.5,2001\n", "'strength', 'year'"),
        ("source,target,Unnamed: 2\na,b,0.5\nb,c,3\n", "column 3 has values and no name"),
    ],
)
def test_read_edges_rejects_invalid_file(write_file, text, message):
    with pytest.raises(InputError, match=message):
        read_edges(write_file(text))


def test_read_edges_ignores_text_columns(write_file):
    assert read_edges(write_file("source,target,kind,note\na,b,cites,none\n")).weights is None


def test_read_edges_accepts_empty_graph(write_file):
    assert read_edges(write_file("source,target\n")).positions(["a"]).shape == (0, 2)
