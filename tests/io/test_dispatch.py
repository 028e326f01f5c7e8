"""Readers from plugins."""

import numpy as np
import pandas as pd
import pytest

from milcore.io import Instances, Reader, dispatch, read

pytestmark = pytest.mark.filterwarnings("error::milcore.MilcoreWarning")


class JsonLinesReader(Reader):
    name = "jsonl"
    suffixes = (".jsonl",)

    def read(self, source, request):
        return pd.read_json(source.path, lines=True)


class ByteReader(Reader):
    name = "bytes"
    suffixes = (".u8",)
    one_bag = True

    def read(self, source, request):
        return Instances(np.fromfile(source.path, np.uint8).reshape(-1, 2))


@pytest.fixture(autouse=True)
def register_readers(monkeypatch):
    readers = {"jsonl": JsonLinesReader(), "bytes": ByteReader()}
    monkeypatch.setattr(dispatch, "get_registered", lambda plugin_type: readers)


def test_read_assigns_roles_to_plugin_dataframe(write_file):
    path = write_file('{"b":"a","y":1,"f":5}\n{"b":"a","f":6}\n', "d.jsonl")
    data = read(path, bag="b", label="y")
    assert data.format == "jsonl"
    assert data.X.tolist() == [[5], [6]]
    assert data.y.tolist() == [1]


def test_read_directory_uses_one_bag_plugin(write_file, tmp_path):
    write_file('{"b":"a","y":1,"f":5}\n', "d.jsonl")
    write_file(bytes([1, 2, 3, 4]), "a.u8")
    assert read(tmp_path).X.tolist() == [[1, 2], [3, 4]]
