"""Damaged and malicious files raise `MilcoreError`, within time and memory limits."""

import gzip
import io
import json
import os
import random
import runpy
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from scipy.io import savemat
from scipy.sparse import csc_matrix

from milcore.io import isolation, read, read_edges
from milcore.utils import InputError, MilcoreError

ROUND_COUNT = int(os.environ.get("MILCORE_DAMAGE_ROUNDS", "120"))
X = np.arange(12.0).reshape(4, 3)
CSV = b'bag,y,u,v\n"a",1,0.5,2\na,1,1.5,3\n\nb,0,2.5,4\n'
ATTRIBUTES = b"@attribute u real\n@attribute v real\n"
TEXT_FILES = {
    "bags.csv": CSV,
    "bags.csv.gz": gzip.compress(CSV, mtime=0),
    "headerless.csv": b"1;0,5;2\n0;1,5;3\n1;2,5;4\n",
    "musk.data": b"a,c1,1,2,1.\na,c2,3,4,1.\nb,c1,5,6,0.\n",
    "letor": b"1 qid:1 1:0.5 2:1 # c\n0 qid:1 2:3\n2 qid:2 1:1\n",
    "multi": b"1,2 1:0.5 3:1\n2 2:3\n",
    "sparse.arff": b"@relation r\n" + ATTRIBUTES + b"@data\n{0 1,1 2}\n3,4\n",
    "bags.arff": b"@relation r\n@attribute id {a}\n@attribute b relational\n"
    + ATTRIBUTES
    + b"@end b\n@attribute c {0,1}\n@data\na,'1,2\\n3,4',1\n",
    "edges": b"source target weight\na b 1\nb c 0.5\n",
    "labels.csv": b"slide,label\na,1\nb,0\n",
}


def make_valid_file(name):
    if name in TEXT_FILES:
        return TEXT_FILES[name]
    file = io.BytesIO()
    if name.endswith(".mat"):
        variables = {"features": csc_matrix(X), "bag_ids": [1, 1, 2, 2], "labels": [1, 1, 0, 0]}
        savemat(file, variables)
    elif name.endswith(".npy"):
        np.save(file, X)
    else:
        table = pytest.importorskip("pyarrow").table({"bag": [*"aabb"], "y": [1] * 4, "u": X[:, 0]})
        pytest.importorskip("pyarrow.parquet").write_table(table, file)
    return file.getvalue()


def corrupt_bytes(content, rng):
    data = bytearray(content)
    for _ in range(rng.randint(1, 4)):
        start = rng.randrange(len(data) + 1)
        length = rng.randint(1, 12)
        selector = rng.random()
        if selector < 0.35:
            data[start : start + 1] = rng.randbytes(1)
        elif selector < 0.7:
            data[start : start + 1] = bytes([rng.choice(b"\"',;:{}\n\t -.0#\xff")])
        elif selector < 0.8:
            del data[start : start + length]
        elif selector < 0.95:
            data[start:start] = data[start : start + length]
        else:
            del data[start:]
    return bytes(data)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*TEXT_FILES, "m.mat", "a.npy", "bags.parquet"])
def test_read_corrupted_file_raises_only_milcore_errors(write_file, tmp_path, name):
    for bag in "ab":
        np.save(tmp_path / f"{bag}.npy", X)
    options = {"bag": "bag", "label": "y"} if name.startswith(("bags.c", "bags.p")) else {}
    reader = read_edges if name == "edges" else read

    def read_content(content):
        path = write_file(content, name)
        return reader(tmp_path if name == "labels.csv" else path, **options)

    content = make_valid_file(name)
    rng = random.Random(name)
    # Each MATLAB file starts a subprocess.
    round_count = ROUND_COUNT // 60 if name == "m.mat" else ROUND_COUNT
    error_count = 0
    read_content(content)
    for _ in range(round_count):
        try:
            read_content(corrupt_bytes(content, rng))
        except MilcoreError:
            error_count += 1
    assert error_count


@pytest.mark.parametrize("parser_code", ["import os; os._exit(139)", "sum(range(10**12))"])
def test_parse_in_subprocess_reports_crash_and_timeout(write_file, monkeypatch, parser_code):
    monkeypatch.setattr(isolation, "BASE_TIMEOUT_SECONDS", 2)
    with pytest.raises(InputError, match="crashed, or timed out"):
        isolation.parse_in_subprocess(runpy.run_path, write_file(parser_code, "parser.py"))


MEMORY_LIMITED_READ_SCRIPT = """
import json, resource, sys, time
import pandas
from milcore.utils import MilcoreError
from milcore.io import read
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
for path in sys.argv[1:]:
    start = time.perf_counter()
    try:
        read(path)
    except MilcoreError as error:
        print(json.dumps([str(error), time.perf_counter() - start]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's RLIMIT_DATA")
def test_read_rejects_bombs_quickly_under_memory_limit(write_file, tmp_path):
    h5py = pytest.importorskip("h5py")
    header = io.BytesIO()
    oversized_header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
    np.lib.format.write_array_header_1_0(header, oversized_header)
    with h5py.File(tmp_path / "oversized.h5", "w") as file:
        file.create_dataset("features", (10**6, 10**6), "f8", chunks=True)
    # A MATLAB matrix whose header declares 4 GB, in a compressed element.
    matrix = struct.pack(
        "<14I", 14, 2**32 - 8, 6, 8, 6, 0, 5, 8, 2**14, 2**15 - 1, 65537, 120, 9, 2**32 - 2**17
    )
    compressed = zlib.compress(matrix + bytes(2**20))
    mat_content = (
        make_valid_file("m.mat")[:128] + struct.pack("<2I", 15, len(compressed)) + compressed
    )
    write_file('<!DOCTYPE l [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><l>&b;</l>', "entity.xml")
    bombs = {
        write_file(gzip.compress(b"0" * 2**24) * 640, "ten-gigabytes.gz"): "would unpack",
        write_file("1 1000000000000:1\n", "index"): "past the limit",
        write_file(header.getvalue(), "oversized.npy"): "damaged",
        tmp_path / "oversized.h5": "would unpack",
        write_file(mat_content, "oversized.mat"): "more memory",
        write_file("1," * 10**6, "wide.csv"): "columns",
        write_file(("1," * 4999 + "1\n") * 300 + "1\n" * 10**6, "ragged.csv"): "too short",
        write_file("@attribute a relational\n" * 10**5, "nested.arff"): "the limit is one",
        write_file(TEXT_FILES["sparse.arff"], "entity.arff"): "entities",
    }
    output = subprocess.check_output(
        [sys.executable, "-c", MEMORY_LIMITED_READ_SCRIPT, *bombs],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        timeout=100,
    )
    for expected_text, line in zip(bombs.values(), output.splitlines(), strict=True):
        message, seconds = json.loads(line)
        assert expected_text in message
        assert seconds < 10
