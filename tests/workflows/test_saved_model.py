"""The input schema and the training metadata in model files."""

import json
from pathlib import Path
from zipfile import ZipFile

import pytest

import milcore
from milcore.cli import main
from milcore.workflows import DataOptions, InputSchema, fit_file, load_model

pytestmark = pytest.mark.usefixtures("sample_files")

FORMAT_1_MODEL = Path(__file__).parents[1] / "persistence" / "models" / "command.milcore"
REPLACEMENT_VALUES = [None, "x", -1, 1.5, True, [], ["x"], [[1]], {}, {"x": None}]
UNSET_READ_OPTIONS = ("labels", "categorical", "extra", "separator", "unknown")


def write_edited_model(key_path, value):
    """Copy model.milcore to edited.milcore, with `value` at `key_path` in its `notes_`."""
    with ZipFile("model.milcore") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(members["model.json"])
    parent = document["model"]["state"]["notes_"]
    for key in key_path[:-1]:
        parent = parent[key]
    parent[key_path[-1]] = value
    members["model.json"] = json.dumps(document)
    with ZipFile("edited.milcore", "w") as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)


def test_load_model_round_trips_schema_and_metadata():
    data_options = DataOptions(bag="molecule", label="active", positive="yes")
    expected = fit_file("train.csv", "new.milcore", data_options, params={"C": 2.0})
    saved_model = load_model("new.milcore")
    assert saved_model.input_schema == expected.input_schema
    assert saved_model.training_metadata == expected.training_metadata
    assert saved_model.training_metadata.pos_label == "yes"


def test_load_model_reads_format_1():
    saved_model = load_model(FORMAT_1_MODEL)
    expected_options = {"bag": ["bag"], "label": ["y"], "features": ["a", "b", "c"]}
    assert saved_model.input_schema == InputSchema(expected_options)
    assert saved_model.training_metadata.example_count == 20
    assert saved_model.training_metadata.excluded_counts == {}
    assert saved_model.training_metadata.bound.delta == 0.05


def test_load_model_from_python_has_no_metadata():
    bags, y = milcore.datasets.make_witness_bags(20, 3, 2, 1, random_state=0)
    milcore.MILClassifier().fit(bags, y).save("python.milcore")
    saved_model = load_model("python.milcore")
    assert saved_model.input_schema == InputSchema()
    assert saved_model.training_metadata is None


def test_input_schema_upgrades_event_stored_as_label():
    stored_options = {"label": ["relapse"], "extra": ["months"], "features": 3}
    schema = InputSchema(stored_options, time_column="months", event_column="relapse")
    expected_options = stored_options | {"label": None, "time": ["months"], "event": ["relapse"]}
    assert schema.get_current_read_options() == expected_options


@pytest.mark.parametrize(
    ("key_path", "value"),
    [
        (("read", "labels"), ["other.csv"]),
        (("read", "bag"), 1),
        (("read", "ignore"), "x"),
        (("read", "classes"), {"y": "x"}),
        (("read", "unknown"), "x"),
        (("extras",), {"x": None}),
        (("label_names",), ["only one"]),
        (("label_words",), {"y": ["no"]}),
        (("left_out",), {"x": "y"}),
        (("examples",), None),
        (("bound", "delta"), "x"),
    ],
    ids=str,
)
def test_load_model_rejects_invalid_field(key_path, value):
    write_edited_model(key_path, value)
    with pytest.raises(milcore.InputError, match=f"'{key_path[0]}'"):
        load_model("edited.milcore")


def test_edited_metadata_never_causes_unexpected_error():
    stored = milcore.load("model.milcore").notes_
    key_paths = [(key,) for key in stored]
    key_paths += [(section, key) for section in ("read", "bound") for key in stored[section]]
    key_paths += [("read", key) for key in UNSET_READ_OPTIONS]
    all_exit_codes = set()
    for index, key_path in enumerate(key_paths):
        for value in REPLACEMENT_VALUES[index % 5 :: 5]:
            write_edited_model(key_path, value)
            exit_codes = {
                main(["inspect", "edited.milcore"]),
                main(["predict", "edited.milcore", "new.csv"]),
            }
            assert exit_codes <= {0, 1}, (key_path, value)
            all_exit_codes |= exit_codes
    assert all_exit_codes == {0, 1}
