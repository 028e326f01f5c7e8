"""Decompression and decoding, which all text formats share."""

import gzip

import pytest

from milcore.io import read
from milcore.linalg import to_dense

SAMPLES = {
    "bags.arff": """@relation demo
@attribute id {é,'b c'}
@attribute bag relational
  @attribute 'f 1' numeric
  @attribute f2 real
@end bag
@attribute class {0,1}
@data
é,"1,2\\n3,4.5",1 % a comment
'b c','5, 6',0
""",
    "bags.data": "é,c1,1,2,1.\né,c2,3,4.5,1.\nb c,c1,5,6,0.\n",
    "bags.txt": "+1 qid:é 1:1 2:2 # a comment\n1.0 qid:é 2:4.5 1:3\n0 qid:b 1:5 2:6\n",
}
TRANSFORMS = {
    "clean": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "blank rows": lambda text: text.replace("\n", " \n\n"),
    "title": lambda text: "Exported data\n" + text,
    "tabs": lambda text: text.replace(" " if "qid" in text else ",", "\t"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_read_is_invariant_to_text_encoding(write_file, name, transform):
    path = write_file(TRANSFORMS[transform](SAMPLES[name]), name)
    data = read(path, bag="qid" if "txt" in name else None)
    assert to_dense(data.X).tolist() == [[1, 2], [3, 4.5], [5, 6]]
    assert data.offsets.tolist() == [0, 2, 3]
    assert data.y.tolist() == [1, 0]
    assert data.ids[0] == "é"


@pytest.mark.filterwarnings("error::milcore.MilcoreWarning")
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("bag_id", ["€", "µm", "É", "größe"])
def test_read_detects_encoding_of_short_file(write_file, bag_id, encoding):
    path = write_file(f"s1,1,0.78\n{bag_id},0,0.93\n".encode(encoding))
    assert read(path, bag=1).ids.tolist() == ["s1", bag_id]


@pytest.mark.filterwarnings("error::milcore.MilcoreWarning")
def test_read_accepts_uncompressed_file_with_gz_suffix(write_file):
    assert read(write_file("f\n5\n", "data.csv.gz")).X.tolist() == [[5]]
