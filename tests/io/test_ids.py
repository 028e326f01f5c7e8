"""Ids are exact strings, except where they name files."""

import csv
import os
import sys

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from milcore.io import read, read_splits, write_table
from milcore.utils import InputError

pytestmark = pytest.mark.filterwarnings("ignore::milcore.MilcoreWarning")

# In each pair, path rules or prefixes would take one id for the other.
SIMILAR_ID_PAIRS = [
    ("CCC/C=C/C(=O)O", "c1ccccc1/C=C/C(=O)O"),
    ("F/C=C/F", "F/C=C\\F"),
    ("c1ccccc1", "C1CCCCC1"),
    ("CCN.SCN", "CCN"),
    ("CCN.Cl", "CCN"),
    ("007", "7"),
    ("1.0", "1"),
    ("x/a", "y/a"),
    ("s.9f3e", "s"),
]
ID_STRATEGY = st.one_of(
    st.sampled_from([item_id for pair in SIMILAR_ID_PAIRS for item_id in pair]),
    st.text("Cc01/\\.=-", min_size=1, max_size=4),
    st.text(st.characters(categories=("L", "M", "N", "P", "S")), min_size=1, max_size=6),
)


def write_rows(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return path


def read_joined(directory, ids, bag_ids, row_ids, **options):
    """Join two tables in which both the feature and the label of an id are its index in `ids`."""
    instances = [("compound", "f"), *((name, ids.index(name)) for name in bag_ids)]
    labels = [("compound", "y"), *((name, ids.index(name)) for name in row_ids)]
    instance_path = write_rows(directory / "instances.csv", instances)
    label_path = write_rows(directory / "labels.csv", labels)
    return read(instance_path, labels=label_path, bag="compound", label="y", **options)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(ID_STRATEGY, min_size=3, max_size=8, unique=True), st.booleans(), st.booleans())
@example([*SIMILAR_ID_PAIRS[0], "N"], True, False)
@example([*SIMILAR_ID_PAIRS[2], "N"], True, True)
def test_join_gives_each_bag_its_own_label_or_raises(
    tmp_path_factory, ids, has_unmatched_ids, skip_missing
):
    bag_ids = ids[1:] if has_unmatched_ids else ids
    row_ids = [ids[0], *ids[2:]] if has_unmatched_ids else ids
    directory = tmp_path_factory.getbasetemp()
    try:
        data = read_joined(directory, ids, bag_ids, row_ids[::-1], skip_missing=skip_missing)
    except InputError:
        return
    expected_ids = [name for name in bag_ids if name in row_ids]
    assert data.ids.tolist() == expected_ids
    assert data.X[:, 0].tolist() == data.y.tolist() == list(map(ids.index, expected_ids))


@pytest.mark.parametrize("pair", SIMILAR_ID_PAIRS)
def test_join_distinguishes_similar_ids(tmp_path, pair):
    data = read_joined(tmp_path, pair, pair, pair[::-1])
    assert data.X[:, 0].tolist() == data.y.tolist() == [0, 1]


@pytest.mark.parametrize("pair", SIMILAR_ID_PAIRS)
def test_join_rejects_similar_id(tmp_path, pair):
    with pytest.raises(InputError, match="has no bag"):
        read_joined(tmp_path, pair, pair[:1], pair[1:])


def test_table_join_distinguishes_letter_case(write_slides, write_file):
    slides = write_file("file,case_id\na,p\nb,q\n", "slides.csv")
    labels = write_file("case_id,label\np,0\nQ,1\n", "labels.csv")
    with pytest.raises(InputError, match="'Q'"):
        read(write_slides("a b"), labels=labels, slides=slides)


@pytest.mark.parametrize("extension", ["wav", "MP4", "nii.gz", "webp", "nrrd", "opus"])
def test_id_with_media_extension_matches_file(write_slides, write_file, extension):
    table = write_file(f"file,label\nclips/b.{extension},1\na.{extension},0\n")
    data = read(write_slides("a b"), labels=table)
    assert data.ids.tolist() == ["b", "a"]


def test_smiles_does_not_match_file_named_like_its_end(write_slides, write_file):
    table = write_file("smiles,label\nCCC/C=C/C(=O)O,1\nN,0\n")
    with pytest.raises(InputError, match="has no file"):
        read(write_slides("C(=O)O N"), labels=table)


@pytest.mark.parametrize("other_id", ["\xe9 1\u200b", "\xe9\xa01", "e\u0301 1", "\xe9\xad 1"])
def test_read_rejects_ids_that_look_identical(write_file, other_id):
    path = write_file(f"bag,label,f\n\xe9 1,1,1\n{other_id},0,2\n")
    with pytest.raises(InputError, match="differ only in invisible characters"):
        read(path, bag="bag", label="label")


def test_skip_missing_does_not_hide_invisible_characters(write_slides, write_file):
    table = write_file("slide,label\na,0\nb,1\nc\u200b,1\n")
    with pytest.raises(InputError, match=r"'c' and 'c\\u200b' differ only in invisible"):
        read(write_slides("a b c"), labels=table, skip_missing=True)


@pytest.fixture
def split_options(write_slides, write_file):
    return {
        "path": write_slides("a b NA"),
        "labels": write_file("slide,label\na,0\nb,1\nNA,1\n"),
        "split": write_file("train,test\na,NA\nb,c_HE\n", "split.csv"),
    }


def test_split_rejects_unmatched_id(split_options):
    with pytest.raises(InputError, match=r"'c_HE'.*skip_missing=True"):
        read(**split_options)


def test_skip_missing_records_unmatched_split_id(split_options):
    data = read(**split_options, skip_missing=True)
    assert data.splits[0].tolist() == ["train", "train", "test"]
    assert data.left_out == {"split ids without an example": ("c_HE",)}


def test_read_splits_rejects_unmatched_id(split_options):
    split_path = split_options.pop("split")
    with pytest.raises(InputError, match="'c_HE'"):
        read_splits(split_path, read(**split_options))


@pytest.mark.parametrize(
    ("label_text", "options", "expected_features"),
    [
        ("a,0\nb,1\n", {"label": 2}, ("volume", "potency", "area")),
        ("compound,potency\na,0\nb,1\n", {"label": 2}, ("volume", "area")),
        ("0,a\n1,b\n", {"label": 1, "bag": 1, "ignore": 2}, ("potency", "area")),
    ],
)
def test_column_number_refers_to_one_table(write_file, label_text, options, expected_features):
    instances = write_file("compound,volume,potency,area\na,1.5,0,2.5\nb,3.5,1,4.5\n")
    labels = write_file(label_text, "labels.csv")
    data = read(instances, labels=labels, **{"bag": "compound", **options})
    assert data.feature_names == expected_features
    assert data.y.tolist() == [0, 1]


def test_column_number_of_two_clinical_tables_is_rejected(write_slides, write_file):
    slides = write_file("file,case_id\na,p\nb,q\n", "slides.csv")
    labels = write_file("case_id,status\np,0\nq,1\n", "labels.csv")
    with pytest.raises(InputError, match="is a column of both"):
        read(write_slides("a b"), labels=labels, slides=slides, label=2)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems require Unicode file names")
def test_file_name_that_is_not_utf8_is_escaped(tmp_path):
    np.save(tmp_path / os.fsdecode(b"caf\xe9.npy"), np.ones((2, 3)))
    data = read(tmp_path, features=3)
    write_table(tmp_path / "out.csv", ["id", "file"], [(data.ids[0], data.files[0].name)])
    assert (tmp_path / "out.csv").read_text() == "id,file\ncaf\\xe9,caf\\udce9.npy\n"
