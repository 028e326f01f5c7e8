"""scikit-learn tools that assume sorted classes, or that label-encode y."""

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import VotingClassifier
from sklearn.model_selection import cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline

from milcore import InputError, MILClassifier, MILOrdinalClassifier, ScaledModel
from milcore.datasets import make_witness_bags

BAGS, Y_BINARY = make_witness_bags(60, 6, 4, 1, 5.0, random_state=0)
DIAGNOSES = np.where(Y_BINARY == 1, "cancer", "normal")
GRADE_CODES = np.maximum.reduceat(BAGS.X[:, 1], BAGS.offsets[:-1]).argsort().argsort() // 20
GRADE_NAMES = np.array(["low", "moderate", "high"])
ORDERED_GRADES = pd.Categorical(GRADE_NAMES[GRADE_CODES], GRADE_NAMES, ordered=True)
AUC_OPTIONS = {"cv": 2, "scoring": "roc_auc_ovr", "error_score": "raise"}


@pytest.mark.parametrize(
    "meta_estimator",
    [
        CalibratedClassifierCV(MILClassifier(), cv=2, ensemble=False),
        VotingClassifier([("mil", MILClassifier())]),
    ],
    ids=["calibration", "voting"],
)
def test_label_encoding_meta_estimator_keeps_positive_class(meta_estimator):
    assert meta_estimator.fit(BAGS, DIAGNOSES).score(BAGS, DIAGNOSES) > 0.9


def test_cross_val_predict_scores_second_sorted_class():
    scores = cross_val_predict(MILClassifier(), BAGS, DIAGNOSES, cv=2, method="decision_function")
    assert np.mean((scores > 0) == (DIAGNOSES == "normal")) > 0.85


def test_auc_scorer_accepts_integer_grades():
    assert cross_val_score(MILOrdinalClassifier(), BAGS, GRADE_CODES, **AUC_OPTIONS).mean() > 0.8


@pytest.mark.parametrize(
    "wrap", [lambda model: model, ScaledModel, make_pipeline], ids=["direct", "scaled", "pipeline"]
)
def test_auc_scorer_accepts_named_grades(wrap):
    model = wrap(MILOrdinalClassifier(classes=GRADE_NAMES))
    assert cross_val_score(model, BAGS, GRADE_NAMES[GRADE_CODES], **AUC_OPTIONS).mean() > 0.8


def test_default_scorer_accepts_unsorted_classes():
    model = MILOrdinalClassifier(classes=GRADE_NAMES)
    assert cross_val_score(model, BAGS, GRADE_NAMES[GRADE_CODES], cv=2).mean() > 0.6


def test_sklearn_calibration_rejects_single_ordinal_score():
    # From 1.10 on, scikit-learn calibrates probabilities if they exist; the hinge loss has none.
    calibrator = CalibratedClassifierCV(MILOrdinalClassifier(loss="hinge"), cv=2)
    with pytest.raises(InputError, match="score for each of the 3"):
        calibrator.fit(BAGS, GRADE_CODES)


def test_voting_classifier_rejects_string_grades():
    with pytest.raises(InputError, match="alphabetical"):
        VotingClassifier([("mil", MILOrdinalClassifier())]).fit(BAGS, ORDERED_GRADES)


def test_cross_val_predict_rejects_string_grades():
    with pytest.raises(InputError, match="alphabetical"):
        cross_val_predict(
            MILOrdinalClassifier(), BAGS, ORDERED_GRADES, cv=2, method="predict_proba"
        )


def test_cross_val_predict_accepts_integer_grades():
    model = MILOrdinalClassifier()
    probabilities = cross_val_predict(model, BAGS, GRADE_CODES, cv=2, method="predict_proba")
    assert probabilities.shape == (60, 3)
