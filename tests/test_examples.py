"""The example plugins, installed from their wheels, and the tutorials that include them."""

import html
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
SMIL_OPTIONS = "--bag molecule --label active --problem smil --loss huber_hinge --pooling halfway"


def run_python(*arguments, **options):
    """Run the interpreter, assert that it succeeds, and return its standard output."""
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run_with_example(example, directory, *arguments):
    """Build and unpack the wheel of `example` in `directory`, and run Python with it installed."""
    builder = WheelBuilder(str(EXAMPLES / example))
    (wheel,) = builder.build(directory=str(directory), versions=["standard"])
    site_directory = directory / "site"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site_directory)
    python_path = os.pathsep.join(filter(None, [str(site_directory), os.environ.get("PYTHONPATH")]))
    # -P omits the script's directory from sys.path, so that only the wheel provides the plugin.
    return run_python("-P", *arguments, cwd=directory, env=os.environ | {"PYTHONPATH": python_path})


@pytest.fixture(scope="module")
def ranges_demo(tmp_path_factory):
    """The output directory and the standard output of the demo in `examples/ranges`."""
    directory = tmp_path_factory.mktemp("ranges")
    return directory, run_with_example("ranges", directory, EXAMPLES / "ranges" / "demo.py")


@pytest.mark.parametrize(
    ("example", "min_scores"),
    [
        ("partial_labels", {"linear": 0.85, "rbf": 0.9}),
        ("lbfgs_solver", {"lbfgs": 0.99, "dca(lbfgs)": 0.95}),
        ("mean_max", {"mean_max": 0.85}),
        ("sparse_mil", {"linear": 0.9, "rbf": 0.9}),
    ],
)
def test_example_demo_reaches_min_scores(example, min_scores, tmp_path):
    stdout = run_with_example(example, tmp_path, EXAMPLES / example / "demo.py")
    scores = dict(re.findall(r"(\S+): \w+ (\S+)", stdout))
    assert scores.keys() == min_scores.keys()
    for name, min_score in min_scores.items():
        assert float(scores[name]) >= min_score, name


def test_cli_uses_plugin_problem_loss_and_pooling(tmp_path):
    commands = [
        "demo --write .",
        f"fit train.csv {SMIL_OPTIONS} -o m",
        "predict m new.csv -o predictions.csv",
    ]
    script = f"""
import milcore, milcore.cli
assert not any(milcore.cli.main(command.split()) for command in {commands})
reduction = milcore.load("m").reduction()
print(reduction.name, reduction.loss.name, reduction.pooling.name)
"""
    stdout = run_with_example("sparse_mil", tmp_path, "-c", script)
    assert stdout.endswith("smil huber_hinge halfway\n")
    cells = re.split("[,\n]", (tmp_path / "predictions.csv").read_text())
    assert {"yes", "no"} <= set(cells)


@pytest.mark.xdist_group("ranges_demo")
def test_plugin_label_kind_metric_is_reported(ranges_demo):
    directory, stdout = ranges_demo
    predictions = pd.read_csv(directory / "out_of_fold.csv")
    is_inside = predictions["label"].between(predictions["truth:low"], predictions["truth:high"])
    assert is_inside.mean() > 0.5
    expected_text = f"{is_inside.mean():.3f}"
    assert expected_text in stdout
    assert expected_text in (directory / "report.html").read_text("utf-8")


@pytest.mark.xdist_group("ranges_demo")
def test_plugin_label_kind_explanation_finds_witnesses(ranges_demo):
    directory, _ = ranges_demo
    table = pd.read_csv(directory / "bands.csv")
    explanations = pd.read_csv(directory / "conformers.csv")
    expected_witnesses = table["a"].to_numpy().reshape(60, 5).argmax(axis=1)
    witnesses = (explanations["line"] - 2) % 5  # The data starts on line 2, with 5 rows per bag.
    assert (witnesses == expected_witnesses).mean() > 0.8


@pytest.mark.parametrize(
    "path",
    [
        "partial_labels/milcore_partial_labels.py",
        "sparse_mil/milcore_halfway.py",
        "sparse_mil/milcore_huber.py",
        "sparse_mil/milcore_smil.py",
    ],
)
def test_example_plugin_is_under_forty_lines(path):
    assert len((EXAMPLES / path).read_text().splitlines()) < 40


def test_tutorials_include_complete_examples(tmp_path):
    pytest.importorskip("zensical")
    for name in ("docs", "examples"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "mkdocs.yml", tmp_path)
    (tmp_path / "docs" / "api.md").write_text("# API")  # Slow to build, and not a tutorial.

    run_python("-m", "zensical", "build", cwd=tmp_path)

    pages = (page.read_text("utf-8") for page in tmp_path.glob("site/writing-a*/index.html"))
    text = html.unescape(re.sub("<[^>]+>", "", "".join(pages)))
    assert "--8" not in text
    assert [path.name for path in EXAMPLES.glob("*/*.py") if path.read_text() not in text] == []
