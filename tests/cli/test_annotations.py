"""Instance marks from a column, and from QuPath outlines."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("shapely")

OPTIONS = "--bag slide --label sick --coords x --coords y -C 1"
FIT_WITH_ANNOTATIONS = f"fit unmarked.csv {OPTIONS} -o m --annotations"


def write_tumor_outline(path, left=0):
    """Write a GeoJSON file with one rectangle that covers a row of three patches."""
    right = left + 300
    ring = [[left, 0], [right, 0], [right, 100], [left, 100], [left, 0]]
    feature = {
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": [ring]},
        "properties": {"objectType": "annotation", "classification": {"name": "Tumor"}},
    }
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))


@pytest.fixture(autouse=True)
def write_slides(use_temporary_directory):
    """12 slides of 3 x 3 patches. The top row of a sick slide is tumor; four slides have marks."""
    slide_indices, y, x = np.indices((12, 3, 3)).reshape(3, -1)
    is_sick = slide_indices % 2 == 1
    is_tumor = is_sick & (y == 0)
    noise = np.random.default_rng(0).normal(size=(2, len(x)))
    table = pd.DataFrame(
        {
            "slide": [f"s{index}" for index in slide_indices],
            "sick": is_sick.astype(int),
            "x": 100 * x,
            "y": 100 * y,
            "a": noise[0] + 5 * is_tumor,
            "b": noise[1],
        }
    )
    table.to_csv("unmarked.csv", index=False)
    marks = np.where(is_sick & (slide_indices < 8), is_tumor, np.nan)
    table.assign(mark=marks).to_csv("marked.csv", index=False)
    for name in ("s1", "s3.svs", "scores.s5", "S7"):
        write_tumor_outline(f"outlines/{name}.geojson")


def test_annotations_and_marks_column_give_same_metrics(run_cli):
    options = f"{OPTIONS} --folds 2 --json"
    result = run_cli(f"evaluate unmarked.csv --annotations outlines {options}")
    expected = run_cli(f"evaluate marked.csv --marks mark {options}")
    assert "mark 12 patches as witnesses" in result.stderr
    assert result.json["pooled"] == expected.json["pooled"]
    assert result.json["pooled"]["instance_auc"]["value"] > 0.95


def test_predict_ignores_marks_column(run_cli):
    run_cli(f"fit marked.csv --marks mark {OPTIONS} -o m")
    expected_scores = run_cli("predict m unmarked.csv").get_column("score")
    assert run_cli("predict m marked.csv").get_column("score") == expected_scores


def test_annotations_reject_files_of_unknown_slides(get_cli_error):
    write_tumor_outline("other/t1.geojson")
    assert "matches a slide name" in get_cli_error(f"{FIT_WITH_ANNOTATIONS} other")


def test_annotations_reject_outlines_outside_patches(get_cli_error):
    write_tumor_outline("other/s1.geojson", left=9000)
    assert "mark no patch" in get_cli_error(f"{FIT_WITH_ANNOTATIONS} other")


def test_annotations_reject_invalid_geojson(get_cli_error):
    Path("outlines/s1.geojson").write_text("<Annotations/>")
    assert "s1.geojson is not GeoJSON" in get_cli_error(f"{FIT_WITH_ANNOTATIONS} outlines")
