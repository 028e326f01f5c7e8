"""Classification metrics agree with scikit-learn, with ties, and with weights as repeats."""

from functools import partial

import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics

from milcore.metrics import (
    compute_auc,
    compute_average_precision,
    compute_brier_score,
    compute_quadratic_kappa,
    compute_roc_curve,
    compute_sensitivity,
    compute_specificity,
)

EXAMPLE_COUNT = 90
RNG = np.random.default_rng(0)
VALUES = RNG.normal(size=EXAMPLE_COUNT).round(1)
SCORES = (VALUES + RNG.normal(size=EXAMPLE_COUNT)).round(1)
Y_TRUE = VALUES > 0.4
Y_PRED = SCORES > 0
BOOTSTRAP_COUNTS = RNG.multinomial(EXAMPLE_COUNT, np.full(EXAMPLE_COUNT, 1 / EXAMPLE_COUNT), size=3)

REFERENCE_CASES = {
    "auc": (compute_auc, sklearn_metrics.roc_auc_score, (Y_TRUE, SCORES)),
    "average_precision": (
        compute_average_precision,
        sklearn_metrics.average_precision_score,
        (Y_TRUE, SCORES),
    ),
    "sensitivity": (compute_sensitivity, sklearn_metrics.recall_score, (Y_TRUE, Y_PRED)),
    "specificity": (
        compute_specificity,
        partial(sklearn_metrics.recall_score, pos_label=False),
        (Y_TRUE, Y_PRED),
    ),
    "brier": (
        compute_brier_score,
        sklearn_metrics.brier_score_loss,
        (Y_TRUE, 1 / (1 + np.exp(-SCORES))),
    ),
    "quadratic_kappa": (
        compute_quadratic_kappa,
        partial(sklearn_metrics.cohen_kappa_score, weights="quadratic"),
        (np.digitize(VALUES, [-1, 0, 1]), np.digitize(SCORES, [-1, 0, 1])),
    ),
}


@pytest.fixture
def fold_predictions(rng):
    """Return folds, labels and scores. Each fold's scores have a different offset."""
    fold = np.arange(60) // 25
    y_true = rng.random(60) < 0.5
    return fold, y_true, rng.normal(size=60) + y_true + 10 * fold


@pytest.mark.parametrize("name", REFERENCE_CASES)
def test_metric_matches_sklearn(name):
    metric, reference, arrays = REFERENCE_CASES[name]
    assert metric(*arrays) == pytest.approx(reference(*arrays))


@pytest.mark.parametrize("name", REFERENCE_CASES)
def test_metric_treats_weight_rows_as_resamples(name):
    metric, reference, arrays = REFERENCE_CASES[name]
    expected = [reference(*np.repeat(arrays, counts, axis=1)) for counts in BOOTSTRAP_COUNTS]
    assert metric(*arrays, BOOTSTRAP_COUNTS) == pytest.approx(expected)


def test_roc_curve_matches_sklearn():
    expected = sklearn_metrics.roc_curve(Y_TRUE, SCORES, drop_intermediate=False)[:2]
    np.testing.assert_allclose(compute_roc_curve(Y_TRUE, SCORES), expected)


def test_auc_is_nan_for_one_class():
    assert np.isnan(compute_auc(np.ones(EXAMPLE_COUNT), SCORES))


def test_auc_compares_pairs_within_folds(fold_predictions):
    fold, y_true, scores = fold_predictions
    is_comparable = (fold[:, None] == fold) & y_true[:, None] & ~y_true
    expected = (scores[:, None] > scores)[is_comparable].mean()
    assert compute_auc(y_true, scores, fold=fold) == pytest.approx(expected)


def test_average_precision_weights_folds_by_positive_count(fold_predictions):
    fold, y_true, scores = fold_predictions
    fold_values = [
        sklearn_metrics.average_precision_score(y_true[fold == index], scores[fold == index])
        for index in range(3)
    ]
    expected = np.average(fold_values, weights=np.bincount(fold, y_true))
    assert compute_average_precision(y_true, scores, fold=fold) == pytest.approx(expected)
