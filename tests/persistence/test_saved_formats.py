"""The files in `models` were written by earlier releases. Never regenerate them."""

import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import milcore
from milcore.persistence import registry

MODEL_DIRECTORY = Path(__file__).parent / "models"
EXPECTED_OUTPUTS = {
    f"{path.parent.name}/{name}": outputs
    for path in sorted(MODEL_DIRECTORY.glob("*/expected.json"))
    for name, outputs in json.loads(path.read_text()).items()
}
PREDICTION_METHODS = [
    "predict",
    "decision_function",
    "predict_proba",
    "predict_survival_function",
    "instance_scores",
    "witnesses",
]

X = np.sin(np.arange(54.0) ** 3).reshape(18, 3)
COVARIATES = pd.DataFrame({"age": np.arange(50.0, 56), "site": ["north", "south"] * 3})
TASKS_BY_MODEL = {"rows_task_by_name": ["north", "south"], "rows_task_scaled": [10, 9]}

LEAST_SQUARES_PLUGIN = """
from milcore.core import Reduction, hookimpl

class LeastSquares(Reduction):
    name = "least_squares"
    target = "any"
    original_loss = alpha = lambda *arguments: None

register_problems = hookimpl(lambda: [LeastSquares])
"""


def make_input(model_name):
    """Return the input of a saved model, whose name states the input type."""
    if model_name.startswith("rows"):
        return X
    if model_name.startswith("frame"):
        return pd.DataFrame(X[:, :2], columns=["a", "b"]).assign(site=["north", "south"] * 9)
    rows = sparse.csr_array(X * (X > 0)) if "sparse" in model_name else X
    covariates = COVARIATES if "covariates" in model_name else None
    return milcore.Bags(rows, np.arange(0, 19, 3), covariates=covariates)


def compute_outputs(model, model_name):
    extras = {"task": TASKS_BY_MODEL[model_name] * 9} if model_name in TASKS_BY_MODEL else {}
    return {
        method: np.array(getattr(model, method)(make_input(model_name), **extras)).tolist()
        for method in PREDICTION_METHODS
        if hasattr(model, method)
    }


@pytest.mark.parametrize("save_again", [False, True], ids=["original", "saved_again"])
@pytest.mark.parametrize("name", EXPECTED_OUTPUTS)
def test_saved_model_reproduces_outputs(name, save_again, tmp_path):
    model = milcore.load(MODEL_DIRECTORY / f"{name}.milcore")
    if save_again:
        model.save(tmp_path / "model")
        model = milcore.load(tmp_path / "model")
    outputs = compute_outputs(model, Path(name).name)
    for method, expected in EXPECTED_OUTPUTS[name].items():
        if np.array(expected).dtype.kind == "f":
            np.testing.assert_allclose(outputs[method], expected, atol=1e-6, err_msg=method)
        else:
            assert outputs[method] == expected


def test_saved_plugin_model_with_raw_targets_reproduces_predictions(install_plugin):
    install_plugin("squares", LEAST_SQUARES_PLUGIN)
    predictions = milcore.load(MODEL_DIRECTORY / "2" / "plugin.milcore").predict(X[:3])
    np.testing.assert_allclose(predictions, [-0.57239339, 1.81839156, 2.44244311], atol=1e-6)


def test_saved_models_cover_all_stored_classes():
    for name in milcore.__all__:
        getattr(milcore, name)  # Registers the stored classes.
    saved_names = set()
    for path in MODEL_DIRECTORY.glob("*/*.milcore"):
        with zipfile.ZipFile(path) as archive:
            document = archive.read("model.json").decode()
        saved_names.update(re.findall(r'"(?:class|name)": "(\w+)"', document))
    assert set(registry._CLASS_BY_STORED_NAME) <= saved_names
