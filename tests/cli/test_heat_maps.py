"""Heat maps of slides: GeoJSON, figures and the HTML report of `milcore predict`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import milcore

h5py = pytest.importorskip("h5py")

GRID_COORDS = 256 * np.indices((3, 2)).reshape(2, -1).T
PIXEL_ATTRIBUTES = {"patch_size_level0": 256, "level0_width": 768, "level0_height": 512}
FIT = "fit slides --labels t.csv --no-tune -o m"
WITNESS_INDEX = 4


def write_slide(path, features, coords=GRID_COORDS):
    with h5py.File(path, "w") as file:
        file["features"] = features
        if coords is not None:
            file["coords"] = coords
            file["coords"].attrs.update(PIXEL_ATTRIBUTES)


def read_tiles(path):
    return json.loads(Path(path).read_text())["features"]


def read_scores_and_colors(path):
    """Return each tile's score, of shape (n,), and RGB color, of shape (n, 3)."""
    properties = [tile["properties"] for tile in read_tiles(path)]
    scores = np.array([item["measurements"]["score"] for item in properties])
    return scores, np.array([item["color"] for item in properties])


def is_red(colors):
    return colors[:, 0] > colors[:, 2]


@pytest.fixture
def bags():
    """24 slides of 6 patches, with a multiclass, a binary and a continuous label in t.csv."""
    class_codes = np.arange(24) % 3
    bags = np.random.default_rng(0).normal(size=(24, 6, 3))
    bags[np.arange(24), WITNESS_INDEX, class_codes] += 8
    Path("slides").mkdir()
    for index, bag in enumerate(bags):
        write_slide(f"slides/s{index}.h5", bag)
    columns = {
        "slide": [f"s{index}" for index in range(24)],
        "subtype": np.array(list("abc"))[class_codes],
        "tumor": np.where(class_codes == 0, "yes", "no"),
        "level": 50 + bags[:, :, 0].max(axis=1),
    }
    pd.DataFrame(columns).to_csv("t.csv", index=False)
    return bags


@pytest.fixture
def tumor_model(run_cli, bags):
    run_cli(f"{FIT} --label tumor --positive yes")


@pytest.fixture
def explain_first_slide(run_cli):
    """A function that returns the instance scores of s0, in the order of its rows."""

    def get_instance_scores(options=""):
        result = run_cli(f"explain m slides --only s0 --top 0 {options}")
        return result.get_floats("instance_score")[np.argsort(result.get_floats("row"))]

    return get_instance_scores


def test_geojson_color_does_not_depend_on_other_patches(run_cli, bags, tumor_model):
    write_slide("slides/s1.h5", np.r_[bags[0, :4], bags[0, :2]])  # s0 without its witness.
    run_cli("explain m slides --only s0 -o a.geojson")
    run_cli("explain m slides --only s1 -o b.geojson")
    _, tumor_colors = read_scores_and_colors("a.geojson")
    _, healthy_colors = read_scores_and_colors("b.geojson")
    np.testing.assert_array_equal(tumor_colors[:4], healthy_colors[:4])
    assert np.all(healthy_colors[:, 0] < healthy_colors[:, 2])


def test_geojson_is_red_for_positive_scores(run_cli, tumor_model):
    result = run_cli("explain m slides --only s0 -o a.geojson")
    assert "red is evidence for yes" in result.stderr
    scores, colors = read_scores_and_colors("a.geojson")
    np.testing.assert_array_equal(is_red(colors), scores > 0)
    assert scores[WITNESS_INDEX] > 0
    legend = json.loads(Path("a.geojson").read_text())["legend"]
    assert legend["scales"]["score"][2] == {"score": 0, "color": [247, 247, 247]}


def test_softmax_color_scale_shifts_with_bag_size(run_cli, bags):
    run_cli(f"{FIT} --label tumor --loss logistic --pooling softmax")
    witness = bags[0, WITNESS_INDEX]
    background = np.zeros(3)
    scores = milcore.load("m").instance_scores([np.array([witness, background])])[0]
    witness_score, intercept = scores
    weak_witness = witness * (-2 - intercept) / (witness_score - intercept)  # Its score is -2.
    coords = 256 * np.indices((5, 4)).reshape(2, -1).T
    write_slide("slides/s0.h5", np.array([weak_witness] * 15 + [background] * 5), coords)
    assert run_cli("explain m slides --only s0").get_column("label") == ["yes"]
    assert "-log(n)" in run_cli("explain m slides --only s0 -o a.geojson").stderr
    scores, colors = read_scores_and_colors("a.geojson")
    assert scores.max() < 0
    np.testing.assert_array_equal(is_red(colors), np.arange(20) < 15)
    run_cli("predict m slides --report page.html")
    assert "a bag of that size undecided" in Path("page.html").read_text("utf-8")


def test_regression_color_scale_is_centered_on_training_median(run_cli, bags):
    run_cli(f"{FIT} --label level --problem regression")
    median_score = np.median(run_cli("explain m slides --top 0").get_floats("instance_score"))
    run_cli("explain m slides --only s0 -o a.geojson")
    scores, colors = read_scores_and_colors("a.geojson")
    assert median_score > 40
    np.testing.assert_array_equal(is_red(colors), scores > median_score)


def test_explain_positive_selects_class_column(run_cli, bags, explain_first_slide):
    run_cli(f"{FIT} --label subtype")
    expected_scores = milcore.load("m").instance_scores([bags[0]])[0]
    scores = [explain_first_slide(), explain_first_slide("--positive b")]
    np.testing.assert_allclose(scores, expected_scores.T[:2], atol=1e-5)


def test_explain_positive_negates_binary_scores(tumor_model, explain_first_slide):
    np.testing.assert_allclose(explain_first_slide("--positive no"), -explain_first_slide())


@pytest.mark.parametrize(
    ("fit_options", "positive", "expected_term"),
    [("--label subtype", "d", "a, b, c"), ("--label level --problem regression", 3, "--positive")],
)
def test_explain_rejects_invalid_positive(
    fit_options, positive, expected_term, run_cli, get_cli_error, bags
):
    run_cli(f"{FIT} {fit_options}")
    assert expected_term in get_cli_error(f"explain m slides --positive {positive}")


def test_explain_only_matches_barcode_prefix(run_cli, bags, tumor_model):
    for name in ("P-1-DX1", "P-1.b", "P-10-DX1"):
        write_slide(f"slides/{name}.h5", bags[0])
    ids = run_cli("explain m slides --only P-1 --only s1").get_column("id")
    assert ids == ["P-1-DX1", "P-1.b", "s1"]


def test_geojson_skips_slide_without_coordinates(run_cli, bags, tumor_model):
    write_slide("slides/s1.h5", bags[1], coords=None)
    result = run_cli("explain m slides --only s0 --only s1 -o a.geojson --plot a.svg")
    assert "without coordinates: s1" in result.stderr
    assert [path.name for path in Path().glob("*.geojson")] == ["a.s0.geojson"]
    assert Path("a.svg").read_text("utf-8").count("red is evidence for yes") == 2


def test_geojson_rejects_mpp_for_pixel_coordinates(get_cli_error, tumor_model):
    assert "--mpp" in get_cli_error("explain m slides --only s0 -o b.geojson --mpp 0.25")


@pytest.fixture
def two_slide_patient(external_table):
    return external_table["case_id"][external_table["case_id"].duplicated()].iloc[0]


def test_geojson_writes_one_file_per_slide(run_cli, two_slide_patient):
    command = f"explain m external --labels external.xlsx --only {two_slide_patient}"
    run_cli(f"{command} --top 0 -o scores.csv")
    run_cli(f"{command} -o heat.geojson")
    table = pd.read_csv("scores.csv")
    assert sorted(set(table["slide"])) == [f"{two_slide_patient}-1", f"{two_slide_patient}-2"]
    for slide, slide_rows in table.groupby("slide"):
        path = f"heat.{slide}.geojson"
        rings = np.array([tile["geometry"]["coordinates"][0] for tile in read_tiles(path)])
        with h5py.File(f"external/{slide}.h5") as file:
            expected_corners = file["coords"][:][:, None] + [[0], [256]]
        np.testing.assert_array_equal(rings[:, [0, 2]], expected_corners)
        scores, _ = read_scores_and_colors(path)
        np.testing.assert_allclose(scores, slide_rows.sort_values("row")["instance_score"])


def test_geojson_applies_top_and_patch_size(run_cli, two_slide_patient):
    options = f"--only {two_slide_patient} -o best.geojson --patch-size 200 --top 1"
    run_cli(f"explain m external --labels external.xlsx {options}")
    (tile,) = [tile for path in Path().glob("best.*.geojson") for tile in read_tiles(path)]
    assert np.ptp(tile["geometry"]["coordinates"][0], axis=0).tolist() == [200, 200]


@pytest.fixture
def new_slides(bags, tumor_model):
    """An out-of-distribution and a typical slide in new/, and an empty directory images/."""
    Path("new").mkdir()
    Path("images").mkdir()
    write_slide("new/far.h5", bags[0] + 10)
    write_slide("new/near.h5", bags.mean(axis=0))


def test_predict_flags_out_of_distribution_bags(run_cli, new_slides):
    result = run_cli("predict m new")
    assert result.get_column("unfamiliar") == ["1", "0"]
    assert "1 of 2 bags (50%) is unfamiliar" in result.stderr.splitlines()[0]


def test_predict_without_detector_omits_unfamiliar_column(run_cli, tumor_model):
    model = milcore.load("m")
    del model.estimator_.training_summary_
    model.save("m")
    result = run_cli("predict m slides")
    assert result.stdout.split()[0] == "id,label,score"
    assert "cannot tell" in result.stderr


@pytest.mark.parametrize(
    ("report_option", "expected_term"), [("--report r.html", "far.png"), ("", "--report")]
)
def test_predict_rejects_unusable_thumbnails(
    report_option, expected_term, get_cli_error, new_slides
):
    assert expected_term in get_cli_error(f"predict m new --thumbnails images {report_option}")


def test_predict_report_skips_unreadable_thumbnail(run_cli, new_slides):
    Image.new("RGB", (96, 64), "pink").save("images/far.png")
    Path("images/near.png").write_text("not an image")
    command = "predict m new --report r.html --thumbnails images"
    assert "images/near.png" in run_cli(command).stderr
    report = Path("r.html").read_text("utf-8")
    assert "thumbnail of far" in report
    assert "not laid on" not in report
    assert f"milcore {command}" in report


def test_multioutput_model_explains_and_counts_each_output(run_cli, bags):
    table = pd.read_csv("t.csv")
    table["HER2"] = np.where(table["subtype"] == "b", "amplified", "wild")
    table.loc[:2, "HER2"] = None
    table.to_csv("t.csv", index=False)
    run_cli(f"{FIT} --label tumor --label HER2")
    explanation = run_cli("explain m slides --only s4")
    predictions = run_cli("predict m slides --report r.html")
    bag_score = predictions.get_floats("score:HER2")[predictions.get_column("id").index("s4")]
    assert explanation.get_column("name") == ["tumor", "HER2"]
    assert explanation.get_floats("score")[1] == pytest.approx(bag_score)
    assert bag_score > 0
    assert explanation.get_floats("instance_score")[1] > 0
    assert "= wild (14)" in Path("r.html").read_text("utf-8")
