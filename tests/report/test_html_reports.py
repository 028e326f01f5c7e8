"""A report describes the study, is self-contained, and escapes user text."""

import base64
import io
import os
import shutil
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import r2_score

import milcore
from lesion_bags import BAG_SIZE, make_lesion_bags, make_softmax_classifier
from milcore import Bags, InputError
from milcore.evaluation import cross_validate, remember_training, validate
from milcore.inspection import Slides
from milcore.report import format_interval, write_prediction_report, write_report
from milcore.report.images import encode_data_url

# Markup for HTML, Jinja and matplotlib, which must all appear as literal text.
MARKUP = '<script>alert("x")</script>{{ 7*7 }}$\\frac$'
BAG_IDS = [f'="><img src=x onerror=alert(1)>{"W" * 40}{index}' for index in range(40)]
USER_TEXT = {
    "left_out": {"empty files": [f"a{MARKUP}"]},
    "command": f"b{MARKUP}",
    "title": f"c{MARKUP}",
    "warnings": [f"d{MARKUP}"],
}
# One row of patches, on a slide of 500 by 200.
PATCH_COORDS = np.c_[np.arange(BAG_SIZE) * 100, np.zeros(BAG_SIZE)]
SLIDES = Slides(np.tile(PATCH_COORDS, (40, 1)))
BROWSER_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
FIND_OVERFLOWING_ELEMENTS = """[...document.querySelectorAll('body *:not(svg *)')]
    .filter(e => e.getBoundingClientRect().right > innerWidth).map(e => e.outerHTML)"""


class ParsedReport(HTMLParser):
    """The tags, URLs, images and text in the body of an HTML file."""

    def __init__(self, path):
        super().__init__()
        self.path = path
        self.tags = set()
        self.urls = []
        self.images = []
        self.text = ""
        self.feed(path.read_text("utf-8").partition("<body>")[2])

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name.endswith(("src", "href"))]
        if tag == "img":
            self.images.append(dict(attributes))

    def handle_data(self, data):
        self.text += data


def decode_image(data_url):
    return Image.open(io.BytesIO(base64.b64decode(data_url.partition(",")[2]))).convert("RGB")


def compute_feature_maxima(bags):
    return bags.X.reshape(len(bags), BAG_SIZE, -1).max(axis=1)


def make_bags_with_age():
    bags, y = make_lesion_bags(40, shift=2.5)
    return Bags(bags.X, bags.offsets, covariates=pd.DataFrame({"age": np.arange(40.0) % 7})), y


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("reports")


@pytest.fixture(scope="module")
def binary_evaluation():
    bags, y = make_bags_with_age()
    return cross_validate(
        make_softmax_classifier(),
        bags,
        np.where(y == "cancer", MARKUP, y),
        folds=2,
        pos_label=MARKUP,
        ids=BAG_IDS,
        patients=np.arange(40) // 2,
        subgroups={MARKUP: compute_feature_maxima(bags)[:, 1] > 1},
    )


@pytest.fixture(scope="module")
def binary_report(binary_evaluation, output_directory):
    path = output_directory / "binary.html"
    write_report(path, binary_evaluation, slides=SLIDES, **USER_TEXT)
    return ParsedReport(path)


@pytest.fixture(scope="module")
def survival_report(output_directory):
    bags, _ = make_bags_with_age()
    maxima = compute_feature_maxima(bags)
    y = np.c_[maxima[:, 1] > 0.7, np.exp(2 - maxima[:, 0])]
    evaluation = cross_validate(milcore.MILSurvival(), bags, y, folds=2, at=[1])
    path = output_directory / "survival.html"
    write_report(path, evaluation, time="months", slides=SLIDES)
    return ParsedReport(path)


@pytest.fixture(scope="module")
def regression_report(output_directory):
    bags, _ = make_lesion_bags(40, shift=2.5)
    y = compute_feature_maxima(bags)[:, 0]
    evaluation = cross_validate(milcore.MILRegressor(), bags, y, folds=2)
    path = output_directory / "regression.html"
    write_report(path, evaluation, figures=output_directory / "figures")
    return ParsedReport(path)


@pytest.fixture(scope="module")
def figure_directory(regression_report):
    return regression_report.path.with_name("figures")


@pytest.fixture(scope="module")
def fitted_model():
    bags, y = make_lesion_bags(40)
    model = make_softmax_classifier().fit(bags, y)
    remember_training(model, bags, y)
    return model


@pytest.fixture(scope="module")
def shifted_cohort():
    """12 bags, of which the first 6 are out of distribution."""
    bags, y = make_lesion_bags(12, seed=1)
    bags.X[: 6 * BAG_SIZE, 1] += 20
    return bags, y


@pytest.fixture(scope="module")
def external_report(fitted_model, shifted_cohort, output_directory):
    path = output_directory / "external.html"
    write_report(path, validate(fitted_model, *shifted_cohort))
    return ParsedReport(path)


@pytest.fixture(scope="module")
def prediction_report(fitted_model, shifted_cohort, output_directory):
    bags, _ = shifted_cohort
    path = output_directory / "prediction.html"
    write_prediction_report(path, fitted_model, bags, ids=BAG_IDS[:12], **USER_TEXT)
    return ParsedReport(path)


@pytest.mark.parametrize("report_name", ["binary_report", "prediction_report"])
def test_report_escapes_user_text(report_name, request):
    report = request.getfixturevalue(report_name)
    assert not {"script", "link"} & report.tags
    assert all(url.startswith(("data:", "#")) for url in report.urls)
    assert all(f"{prefix}{MARKUP}" in report.text for prefix in "abcd")


def test_report_starts_with_verdict_and_design(binary_report, binary_evaluation):
    opening = binary_report.text.partition("Cohort")[0]
    assert opening.index(binary_evaluation.verdict) < opening.index("Design")
    assert opening.index("Design") < opening.index("patients")
    assert "the covariate age" in opening


def test_report_shows_main_metric(binary_report, binary_evaluation):
    results = binary_report.text.partition("Cohort")[2]
    assert format_interval(binary_evaluation.pooled["auc"]) in results


@pytest.mark.parametrize(
    "phrase", ["40 bags from 20 patients", "2-fold", "logistic loss", "empty files (1)"]
)
def test_report_methods_describe_study(phrase, binary_report):
    assert phrase in binary_report.text.partition("Methods")[2]


def test_report_ends_with_command(binary_report):
    assert binary_report.text.rstrip().endswith(USER_TEXT["command"])


def test_report_lists_worst_error(binary_report, binary_evaluation):
    table = binary_evaluation.table()
    worst_index = np.argmax(np.abs(table["score"]) * (table["label"] != table["truth"]))
    assert BAG_IDS[worst_index] in binary_report.text.partition("The worst errors")[2]


@pytest.mark.parametrize(
    "phrase", ["at risk", "months", "Log-rank", "age, adjusted", "red means a higher risk"]
)
def test_survival_report_has_curves_cox_table_and_legend(phrase, survival_report):
    assert phrase in survival_report.text


def test_report_without_coords_shows_sorted_scores(regression_report):
    image_types = {image["alt"].partition(" of ")[0] for image in regression_report.images}
    assert image_types == {"sorted scores"}
    assert "Heat maps" not in regression_report.text


@pytest.mark.parametrize("report_name", ["external_report", "prediction_report"])
def test_report_starts_with_unfamiliar_count(report_name, request):
    assert "6 of 12 bags (50%) are unfamiliar" in request.getfixturevalue(report_name).text[:200]


def test_external_report_shows_training_cohort(external_report):
    assert "training cohort" in external_report.text


def test_prediction_report_tags_unfamiliar_bags(prediction_report):
    assert "Unfamiliar: do not rely" in prediction_report.text


def test_figures_are_written_in_three_formats(figure_directory):
    paths = list(figure_directory.iterdir())
    expected = {f"{path.stem}.{suffix}" for path in paths for suffix in ("svg", "pdf", "csv")}
    assert {path.name for path in paths} == expected


def test_figures_have_editable_text(figure_directory):
    svg = ElementTree.parse(figure_directory / "figure-predicted.svg")
    assert "predicted" in {text.text for text in svg.iter("{http://www.w3.org/2000/svg}text")}
    assert b"/Type3" not in (figure_directory / "figure-predicted.pdf").read_bytes()


def test_figure_data_reproduces_reported_metric(figure_directory, regression_report):
    table = pd.read_csv(figure_directory / "figure-predicted.csv")
    assert f"{r2_score(table['true'], table['predicted']):.3f}" in regression_report.text


@pytest.mark.parametrize(
    ("model", "make_labels", "expected_text"),
    [
        pytest.param(
            milcore.MILOrdinalClassifier(),
            lambda maxima: np.digitize(maxima[:, 0], [1, 3]),
            "Confusion",
            id="ordinal",
        ),
        pytest.param(
            make_softmax_classifier(),
            lambda maxima: (maxima - np.median(maxima, axis=0)).argmax(axis=1),
            "Here red is",
            id="multiclass",
        ),
        pytest.param(
            make_softmax_classifier(),
            lambda maxima: np.where(maxima > 2.2, np.nan, maxima > 1)[:, 1:],
            "ROC",
            id="multilabel with missing values",
        ),
        pytest.param(
            milcore.MILRegressor(),
            lambda maxima: np.where(maxima < 0.5, np.nan, maxima),
            "against true: 2",
            id="multioutput regression with missing values",
        ),
        pytest.param(
            milcore.Top1Ranker(), lambda maxima: np.full(len(maxima), 2), "item 3", id="choice"
        ),
    ],
)
def test_report_supports_target_type(model, make_labels, expected_text, tmp_path):
    bags, _ = make_lesion_bags(30, shift=5)
    evaluation = cross_validate(model, bags, make_labels(compute_feature_maxima(bags)), folds=2)
    write_report(tmp_path / "report.html", evaluation)
    text = ParsedReport(tmp_path / "report.html").text
    assert expected_text in text
    assert "nan" not in text.replace(",", " ").split()


def write_thumbnail_report(model, directory, sizes_row):
    """Report on one bag with a black thumbnail, in which only the fourth patch scores high."""
    Image.new("RGB", (250, 100), "black").save(directory / "s0.svs.png")
    (directory / "sizes.csv").write_text(f"slide,width,height\n{sizes_row}\n")
    bag = Bags(np.outer([-9, -9, -9, 9, -9], [1.0, 0, 0]), [0, 5], ids=["s0"])
    path = directory / "report.html"
    write_prediction_report(path, model, bag, slides=Slides(PATCH_COORDS), thumbnails=directory)
    return ParsedReport(path)


def test_heat_map_overlays_thumbnail_of_known_size(fitted_model, tmp_path):
    report = write_thumbnail_report(fitted_model, tmp_path, "s0,500,200")
    heat_map = decode_image(report.images[1]["src"])

    def get_pixel(x, y):
        # The view is 500 units wide, and ends slightly below the patches.
        return heat_map.getpixel((x * heat_map.width // 500, y * heat_map.width // 500))

    assert "not laid on" not in report.text
    red, _, blue = get_pixel(320, 20)
    assert red > 3 * blue
    red, _, blue = get_pixel(120, 20)
    assert blue > 3 * red
    assert max(get_pixel(250, 115)) < 20


@pytest.mark.parametrize(
    ("sizes_row", "reason"),
    [("other,500,200", "neither in its file"), ("s0,500,500", "proportions")],
)
def test_heat_map_caption_explains_missing_overlay(sizes_row, reason, fitted_model, tmp_path):
    assert reason in write_thumbnail_report(fitted_model, tmp_path, sizes_row).text


def test_report_rejects_directory_without_thumbnails(binary_evaluation, tmp_path):
    with pytest.raises(InputError, match="none of the slides"):
        write_report(tmp_path / "report.html", binary_evaluation, thumbnails=tmp_path)


def test_encode_data_url_downscales_to_byte_limit(rng):
    noise = Image.fromarray(rng.integers(256, size=(200, 100, 3), dtype=np.uint8))
    data_url = encode_data_url(noise, max_bytes=2000, is_photo=True)
    image = decode_image(data_url)
    assert len(data_url) < 2000 * 4 / 3 + 30
    assert image.height == pytest.approx(2 * image.width, abs=4)


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    executable = shutil.which("chromium") or shutil.which("google-chrome")
    if executable is None:
        assert not os.environ.get("MILCORE_NEEDS_BROWSER")
        pytest.skip("neither chromium nor google-chrome is on the path")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=executable, args=BROWSER_FLAGS)


@pytest.fixture(
    scope="module", params=["binary", "survival", "regression", "external", "prediction"]
)
def report_url(request):
    return request.getfixturevalue(f"{request.param}_report").path.as_uri()


@pytest.fixture
def page(browser):
    page = browser.new_page()
    yield page
    page.close()


def test_report_loads_without_errors_or_requests(page, report_url):
    messages = []
    requested_urls = []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda message: messages.append(str(message)))
    page.on("request", lambda request: requested_urls.append(request.url))

    page.goto(report_url)

    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert messages == []
    assert [url for url in requested_urls if not url.startswith("data:")] == [report_url]


def test_report_fits_phone_and_desktop(page, report_url):
    page.goto(report_url)
    for width in (375, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(FIND_OVERFLOWING_ELEMENTS) == [], width
        assert page.evaluate("document.documentElement.scrollWidth") == width
