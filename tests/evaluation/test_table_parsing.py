"""For every target type, `compare` reproduces `cross_validate` from a file of predictions."""

import numpy as np
import pytest

import milcore
from milcore.evaluation import cross_validate
from milcore.workflows import compare_files
from milcore.workflows.output_files import write_result_table

BAG_COUNT = 48


def make_case(name, rng):
    """Return a model, its labels, and further arguments of `cross_validate`."""
    X = rng.normal(size=(BAG_COUNT, 3, 3))
    latent = X.mean(axis=1) + 0.4 * rng.normal(size=(BAG_COUNT, 3))
    value = latent[:, 0]
    tertiles = np.digitize(value, np.quantile(value, [1 / 3, 2 / 3]))
    is_missing = rng.random((BAG_COUNT, 2)) < [0.2, 0]
    signs = np.where(value > 0, "-mut", "+wt")
    words = np.where(latent[:, :2] > 0, ["mut", "yes"], ["wt", "no"]).astype(object)
    words[is_missing] = None
    grades = ["low", "mid", "high"]
    classifier = milcore.MILClassifier(pooling="mean")
    logistic = milcore.MILClassifier(pooling="mean", loss="logistic")
    regressor = milcore.MILRegressor(pooling="mean")
    cases = {
        "binary": (classifier, signs, {"pos_label": "+wt"}),
        "binary probabilities": (logistic, signs, {"pos_label": "-mut"}),
        "boolean": (logistic, value > 0, {}),
        "multiclass": (classifier, np.array(["-a", "=b", "1.0"])[tertiles], {}),
        "multiclass probabilities": (logistic, tertiles.astype(float), {}),
        "multilabel": (logistic, latent > 0, {}),
        "class columns": (logistic, words, {}),
        "two numbers": (regressor, np.where(value > 0, 1.0, 3.0), {}),
        "limits": (regressor, 100**value, {"relation": rng.choice(["=", "=", ">"], BAG_COUNT)}),
        "number columns": (regressor, np.where(is_missing, np.nan, latent[:, :2]), {}),
        "share": (milcore.ProportionClassifier(), (X[:, :, 0] > 0).mean(axis=1), {}),
        "grade": (milcore.MILOrdinalClassifier(classes=grades), np.array(grades)[tertiles], {}),
        "survival": (milcore.MILSurvival(), np.c_[latent[:, 1] < 0.5, np.exp(value)], {}),
        "choice": (milcore.Top1Ranker(), (X[:, :, 0] + latent).argmax(axis=1), {}),
    }
    model, y, options = cases[name]
    return model, milcore.Bags.from_list(X), y, options


@pytest.mark.parametrize(
    "name",
    [
        *("binary", "binary probabilities", "boolean", "multiclass", "multiclass probabilities"),
        *("multilabel", "class columns", "two numbers", "limits", "number columns", "share"),
        *("grade", "survival", "choice"),
    ],
)
def test_compare_files_reproduces_pooled_metrics(name, rng, tmp_path):
    model, bags, y, options = make_case(name, rng)
    evaluation = cross_validate(
        model,
        bags,
        y,
        folds=2,
        repeats=2,
        groups=np.arange(BAG_COUNT) // 2,
        sample_weight=rng.uniform(0.1, 2, BAG_COUNT),
        **options,
    )
    paths = [tmp_path / "a.csv", tmp_path / "b.json"]
    for path in paths:
        write_result_table([evaluation.table()], path)

    comparison = compare_files(*paths)

    expected = {name: interval.value for name, interval in evaluation.pooled.items()}
    assert next(iter(comparison.difference)) == evaluation.main
    assert comparison.first == pytest.approx(expected, rel=1e-6)
    assert comparison.second == pytest.approx(expected, rel=1e-6)
    assert comparison.groups == BAG_COUNT // 2
