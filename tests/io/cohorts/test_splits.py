"""Predefined splits in the layouts of CLAM, Patho-Bench and others."""

import pytest

from milcore.io import read, read_splits
from milcore.utils import InputError

pytestmark = pytest.mark.filterwarnings("ignore::milcore.MilcoreWarning")

SPLIT_LAYOUTS = {
    "clam": {
        "splits_0.csv": ",train,val,test\n0,a,c,d\n1,b.svs,,\n",
        "splits_0_descriptor.csv": "x",
    },
    "clam booleans": {
        "splits_0_bool.csv": ",train,val,test\na,True,False,False\nb,True,False,False\n"
        "c,False,True,False\nd,False,False,True\n"
    },
    "patho-bench": {
        "k=all.tsv": "case_id\tslide_id\ty\tfold_0\np\ta\t1\ttrain\np\tb\t1\ttrain\n"
        "q\tc\t0\tval\nr\td\t0\ttest\n"
    },
    "patient ids": {"s.csv": "patient,set\np,Training\nq,validation\nr,test\n"},
    "one file per subset": {"train.csv": "id\na\nb\n", "val.txt": "c\n", "test.csv": "d,1\n"},
}


@pytest.fixture
def cohort(write_slides, write_file):
    table = write_file("slide,patient,label,cv\na,p,1,1\nb,p,1,1\nc,q,0,2\nd,r,0,2\ne,s,1,\n")
    return read(write_slides("a b c d e"), labels=table, split="cv")


@pytest.mark.parametrize("layout", SPLIT_LAYOUTS)
def test_read_splits_assigns_subsets(cohort, write_file, tmp_path, layout):
    for name, text in SPLIT_LAYOUTS[layout].items():
        write_file(text, f"splits/{name}")
    (split,) = read_splits(tmp_path / "splits", cohort)
    assert split.tolist() == ["train", "train", "val", "test", None]


def test_split_column_assigns_folds(cohort):
    assert cohort.splits[0].tolist() == ["1", "1", "2", "2", None]


def test_read_splits_returns_one_split_per_column(cohort, write_file):
    splits = read_splits(write_file("slide,fold_0,fold_1\na,train,test\nc,test,train\n"), cohort)
    assert [split[[0, 2]].tolist() for split in splits] == [["train", "test"], ["test", "train"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [("train,test\nx,y\n", "none of the examples"), ("train,test\na,a\n", "several subsets")],
)
def test_read_splits_rejects_invalid_split(cohort, write_file, text, message):
    with pytest.raises(InputError, match=message):
        read_splits(write_file(text), cohort)
