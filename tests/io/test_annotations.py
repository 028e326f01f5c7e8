"""Instance marks from QuPath outlines."""

import json

import numpy as np
import pytest

from milcore import InputError
from milcore.io.annotations import UNCLASSIFIED, class_marks, patch_marks, read_outlines

pytest.importorskip("shapely")

NAN = np.nan
PATCH_SIZE = 100
PATCH_COORDS = [(PATCH_SIZE * index, 0) for index in range(5)]


def make_box(left, right, class_name=None, top=0, bottom=100, object_type="annotation"):
    ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
    properties = {"objectType": object_type}
    if class_name:
        properties["classification"] = {"name": class_name}
    geometry = {"type": "Polygon", "coordinates": [ring]}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def make_tile(left, right, class_name=None):
    return make_box(left, right, class_name, object_type="tile")


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        ([make_box(100, 300, "Tumor")], [0, 1, 1, 0, 0]),
        ([make_box(80, 300, "Tumor: Invasive")], [NAN, 1, 1, 0, 0]),
        ([make_box(210, 220, "Lesion", 10, 20)], [0, 0, 1, 0, 0]),
        ([make_box(100, 200, "Stroma"), make_box(0, 300, "Tumor")], [1, 0, 1, NAN, NAN]),
        ([make_box(0, 100, "Tumor"), make_box(300, 500, "Ignore*")], [1, 0, 0, NAN, NAN]),
        ([make_tile(0, 100), make_tile(100, 200, "Negative")], [NAN, 0, NAN, NAN, NAN]),
        ([make_tile(0, 100, "Tumor")], [1, NAN, NAN, NAN, NAN]),
        ([make_box(0, 500, "Region*"), make_box(0, 100, "Tumor")], [1, 0, 0, 0, 0]),
        ([make_box(0, 300, "Region*"), make_box(0, 100, "Tumor")], [1, 0, 0, NAN, NAN]),
        ([make_box(0, 200, "Region*"), make_box(400, 500, "Tumor")], [0, 0, NAN, NAN, 1]),
    ],
)
def test_patch_marks_use_smallest_enclosing_outline(features, expected, tmp_path):
    path = tmp_path / "a.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    outlines = read_outlines(path)
    mark_by_class = class_marks(outline.name for outline in outlines)
    marks = patch_marks(outlines, mark_by_class, PATCH_COORDS, PATCH_SIZE)
    np.testing.assert_array_equal(marks, expected)


@pytest.mark.parametrize(
    "names",
    [["Tumor", "Vessel"], ["Stroma", "Necrosis", "Artifact"], ["Epithelium"], [UNCLASSIFIED]],
)
def test_class_marks_rejects_unknown_class(names):
    with pytest.raises(InputError, match=names[-1]) as error:
        class_marks(names)
    assert [option.name for option in error.value.options] == ["annotation_class"]


def test_class_marks_matches_witness_class_in_any_case():
    assert class_marks(["Tumor", "Vessel"], ["tumor"]) == {"Tumor": 1, "Vessel": 0}


@pytest.mark.parametrize(
    ("witnesses", "expected"),
    [([], [1, 1, 0]), (["Tumor"], [1, 1, 0]), (["Tumor: Invasive"], [0, 1, 0])],
)
def test_class_marks_include_derived_classes(witnesses, expected):
    names = ["Tumor", "Tumor: Invasive", "Stroma: Positive"]
    assert class_marks(names, witnesses) == dict(zip(names, expected, strict=True))


@pytest.mark.parametrize(("witness", "expected"), [("Tumor", NAN), (UNCLASSIFIED, 1)])
def test_class_marks_use_unclassified_outlines_only_on_request(witness, expected):
    marks = class_marks(["Tumor", UNCLASSIFIED], [witness])
    np.testing.assert_equal(marks[UNCLASSIFIED], expected)


def test_read_outlines_does_not_take_name_for_class(tmp_path):
    feature = make_box(0, 100)
    feature["properties"]["name"] = "Tumor"
    path = tmp_path / "a.geojson"
    path.write_text(json.dumps([feature]))
    with pytest.raises(InputError, match="without a class"):
        class_marks(outline.name for outline in read_outlines(path))
