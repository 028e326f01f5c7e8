import subprocess
import sys
from pathlib import Path

import pytest

from milcore.io import ParseOptions, ReadOptions, RoleOptions, read
from milcore.io.options import JoinOptions
from milcore.utils import InputError


def list_imported_modules(module_name, candidates):
    code = f"import sys, {module_name}; print(*{candidates!r} & set(sys.modules))"
    return subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_import_io_loads_no_heavy_library():
    assert list_imported_modules("milcore.io", {"pandas", "sklearn", "h5py", "pyarrow"}) == []


def test_import_read_options_loads_no_numpy():
    assert list_imported_modules("milcore.read_options", {"numpy", "pandas"}) == []


@pytest.mark.parametrize(("separator", "expected"), [("tab", "\t"), ("space", " "), (";", ";")])
def test_parse_options_resolves_separator_alias(separator, expected):
    assert ParseOptions.from_read_options(ReadOptions(separator=separator)).separator == expected


def test_event_option_splits_into_column_and_values():
    options = ReadOptions(time="t", event=["status=Dead", "status=Relapsed"])
    assert RoleOptions.from_read_options(options).columns["event"] == ("status",)
    assert JoinOptions.from_read_options(options).targets.event_values == ("Dead", "Relapsed")


def test_split_option_separates_columns_from_files(write_file):
    path = write_file("train,test\n")
    options = ReadOptions(split=["fold", str(path)])
    assert RoleOptions.from_read_options(options).columns["split"] == ("fold",)
    assert JoinOptions.from_read_options(options).split_paths == (Path(path),)


@pytest.mark.parametrize(
    ("options", "expected_names"),
    [
        ({"time": "t"}, ["time", "event"]),
        ({"time": "t", "event": "e", "label": "y"}, ["time", "event", "label"]),
        ({"censored": "alive"}, ["censored", "event"]),
        ({"label": "y", "covariate": "Y"}, ["covariate"]),
        ({"weight": ["a", "b"]}, ["weight"]),
        ({"decimal": ";"}, ["decimal"]),
        ({"separator": "ab"}, ["separator"]),
    ],
)
def test_read_rejects_invalid_options_before_opening_file(options, expected_names):
    with pytest.raises(InputError) as error:
        read("absent.csv", **options)
    assert [option.name for option in error.value.options] == expected_names
