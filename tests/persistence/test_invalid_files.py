"""`load` rejects damaged, edited and foreign files with milcore's own errors."""

import io
import json
import pickle
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import milcore
from milcore import Bags, InputError, MilcoreError
from milcore.core import PluginError, TooLargeError

MODEL_DIRECTORY = Path(__file__).parent / "models"

X = np.sin(np.arange(120.0) ** 2).reshape(40, 3)
BAGS = Bags(X, np.arange(0, 41, 2))
SPARSE_BAGS = Bags(sparse.csr_array(X * (X > 0)), BAGS.offsets)
FRAME = pd.DataFrame(X, columns=list("abc")).assign(site=["north", "south"] * 20)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.milcore"


def read_archive(model_name="mil"):
    """Return the JSON document of a saved model, and the bytes of its other members by name."""
    with zipfile.ZipFile(MODEL_DIRECTORY / f"{model_name}.milcore") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    return json.loads(members.pop("model.json")), members


def write_archive(path, document, members, compression=zipfile.ZIP_STORED):
    text = document if isinstance(document, str) else json.dumps(document)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in {"model.json": text, **members}.items():
            archive.writestr(name, content)


def to_npy_bytes(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n", pickle.dumps({"C": 1}), to_npy_bytes(X)])
def test_load_rejects_other_file_type(content, path):
    path.write_bytes(content)
    with pytest.raises(InputError, match="not a milcore model"):
        milcore.load(path)


def test_load_rejects_archive_without_document(tmp_path):
    np.savez(tmp_path / "data.npz", X=X)
    with pytest.raises(InputError, match="not a milcore model"):
        milcore.load(tmp_path / "data.npz")


def test_load_rejects_document_of_other_format(path):
    write_archive(path, {"layers": []}, {})
    with pytest.raises(InputError, match="not a milcore model"):
        milcore.load(path)


def test_load_rejects_truncated_file(path):
    content = (MODEL_DIRECTORY / "mil.milcore").read_bytes()
    for length in range(4, len(content), 53):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match="truncated"):
            milcore.load(path)


def test_load_names_release_of_newer_format(path):
    document, members = read_archive()
    write_archive(path, document | {"version": 99, "written_by": "milcore 9.0"}, members)
    with pytest.raises(InputError, match=r"version 99, from milcore 9\.0.*upgrade"):
        milcore.load(path)


def test_load_names_missing_plugin(path):
    document, members = read_archive()
    write_archive(path, document | {"problems": {"triplets": "milcore-triplets"}}, members)
    with pytest.raises(PluginError, match="'triplets' from the package milcore-triplets"):
        milcore.load(path)


def test_load_uses_default_for_missing_parameter(path):
    document, members = read_archive()
    del document["model"]["params"]["normalize_bags"]
    write_archive(path, document, members)
    assert milcore.load(path).normalize_bags is False


def write_oversized_array_header(path):
    document, members = read_archive()
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
    buffer = io.BytesIO()
    np.lib.format.write_array_header_1_0(buffer, header)
    members[document["model"]["state"]["weights_"]["file"]] = buffer.getvalue()
    write_archive(path, document, members)


def write_oversized_member_entry(path):
    """Overwrite the uncompressed size of the last member in the ZIP central directory."""
    content = bytearray((MODEL_DIRECTORY / "mil.milcore").read_bytes())
    entry_offset = content.rindex(b"PK\x01\x02")
    content[entry_offset + 24 : entry_offset + 28] = (2**31).to_bytes(4, "little")
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("write_file", "message"),
    [
        (write_oversized_array_header, "declares 8,000,000,000,000"),
        (write_oversized_member_entry, "declares 2,14"),
        (lambda path: write_archive(path, " " * 2**24, {}, zipfile.ZIP_DEFLATED), "compressed"),
        (lambda path: write_archive(path, " " * (2**25 + 1), {}), "limit of 32 MiB"),
        (lambda path: write_archive(path, "[" * 100_000, {}), "damaged"),
    ],
)
def test_load_rejects_oversized_content_without_allocating(write_file, message, path):
    write_file(path)
    milcore.load(MODEL_DIRECTORY / "mil.milcore")  # Lazy imports must not count toward the peak.
    tracemalloc.start()
    try:
        with pytest.raises((InputError, TooLargeError), match=message):
            milcore.load(path)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2**21


@pytest.mark.parametrize(
    ("model_name", "attribute", "array", "message"),
    [
        ("mil", "weights_", np.array([{"pickled": 1}]), "dtype object"),
        ("mil", "weights_", np.ones((1, 7)), "weights_"),
        ("mil", "weights_", np.full((1, 4), np.nan), "weights_"),
        ("mil", "classes_", np.arange(3), "classes_"),
        ("multiclass", "weights_", np.ones((5, 4)), "weights_"),
        ("rbf", "support_vectors_", np.ones((2, 3)), "weights_"),
        ("multitask", "tasks_", np.array(["a"]), "weights_"),
        ("command", "scale_", np.zeros(3), "scale_"),
    ],
)
def test_load_rejects_inconsistent_attribute(model_name, attribute, array, message, path):
    document, members = read_archive(model_name)
    members[document["model"]["state"][attribute]["file"]] = to_npy_bytes(array)
    write_archive(path, document, members)
    with pytest.raises(InputError, match=message):
        milcore.load(path)


def test_load_rejects_sparse_index_out_of_range(path):
    document, members = read_archive("sparse_poly")
    member_name = document["model"]["state"]["support_vectors_"]["indices"]["file"]
    indices = np.load(io.BytesIO(members[member_name]))
    members[member_name] = to_npy_bytes(indices + 10**6)
    write_archive(path, document, members)
    with pytest.raises(InputError, match="indices must be"):
        milcore.load(path)


def test_load_of_corrupted_bytes_raises_or_predicts_identically(path, rng):
    original_path = MODEL_DIRECTORY / "sparse_poly.milcore"
    expected = milcore.load(original_path).decision_function(SPARSE_BAGS)
    rejection_count = 0
    for _ in range(200):
        content = np.fromfile(original_path, np.uint8)
        content[rng.integers(len(content), size=2)] = rng.integers(256, size=2)
        content.tofile(path)
        try:
            scores = milcore.load(path).decision_function(SPARSE_BAGS)
        except MilcoreError:
            rejection_count += 1
        else:
            np.testing.assert_array_equal(scores, expected)
    assert rejection_count > 150


def iter_json_entries(node):
    """Yield (container, key) for every value in a JSON tree."""
    keys = list(node) if isinstance(node, dict) else range(len(node))
    for key in keys:
        yield node, key
        if isinstance(node[key], dict | list):
            yield from iter_json_entries(node[key])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("model_name", "data"),
    [
        ("rbf", BAGS),
        ("sparse_poly", SPARSE_BAGS),
        ("multitask", FRAME),
        ("ranker", BAGS),
        ("command", BAGS),
    ],
)
def test_load_of_edited_document_raises_only_milcore_errors(model_name, data, path, rng):
    replacements = [None, -1, 10**12, 0.5, "text", [], {}, {"$": "new"}, [[1]], True]
    rejection_count = 0
    for _ in range(80):
        document, members = read_archive(model_name)
        entries = list(iter_json_entries(document))
        container, key = entries[rng.integers(len(entries))]
        if rng.random() < 0.2:
            del container[key]
        else:
            container[key] = replacements[rng.integers(len(replacements))]
        write_archive(path, document, members)
        try:
            assert len(milcore.load(path).predict(data)) == len(data)
        except MilcoreError:
            rejection_count += 1
    assert rejection_count > 25
