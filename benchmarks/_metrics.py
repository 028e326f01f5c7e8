"""The metrics of the accuracy benchmarks. `probabilities` has shape (n_bags, n_classes)."""

import numpy as np
from sklearn.metrics import roc_auc_score


def compute_bag_auc(y: np.ndarray, probabilities: np.ndarray) -> float:
    """Return the AUC; for several classes or labels, the macro average of one-vs-rest AUCs."""
    if y.ndim == 1 and probabilities.shape[1] == 2:
        return roc_auc_score(y, probabilities[:, 1])
    indicators = y if y.ndim == 2 else np.eye(probabilities.shape[1])[y]
    return roc_auc_score(indicators, probabilities)


def compute_accuracy(y: np.ndarray, probabilities: np.ndarray) -> float:
    """Return the accuracy; for multilabel targets, the mean over the labels."""
    y_pred = probabilities > 0.5 if y.ndim == 2 else probabilities.argmax(axis=1)
    return np.mean(y == y_pred)


def compute_calibration_error(y: np.ndarray, probabilities: np.ndarray) -> float:
    """Return the expected calibration error over ten bins of equal width.

    It uses the probability of class 1 if there are two classes, and otherwise the largest one.
    """
    if probabilities.shape[1] == 2:
        confidences = probabilities[:, 1]
        outcomes = y
    else:
        confidences = probabilities.max(axis=1)
        outcomes = probabilities.argmax(axis=1) == y
    bin_indices = np.minimum(10 * confidences, 9).astype(int)
    return np.abs(np.bincount(bin_indices, confidences - outcomes)).sum() / len(y)


def predict_class_scores(model, bags) -> np.ndarray:
    """Return `predict_proba`, or else decision scores mapped monotonically to (0, 1)."""
    if hasattr(model, "predict_proba"):
        return model.predict_proba(bags)
    scores = model.decision_function(bags)
    if scores.ndim == 1:
        scores = np.column_stack([-scores, scores])
    return 0.5 + np.arctan(scores) / np.pi
