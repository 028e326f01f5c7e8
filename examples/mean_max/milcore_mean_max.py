"""An estimator plugin: logistic regression on each feature's mean and maximum in the bag."""

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression

from milcore.core import hookimpl


def summarize_bags(bags):
    """Return each bag's means followed by its maxima, shape (n_bags, 2 * n_features)."""
    return np.array([np.append(bag.mean(axis=0), bag.max(axis=0)) for bag in bags])


class MeanMaxClassifier(ClassifierMixin, BaseEstimator):
    """Logistic regression on each feature's mean and maximum."""

    def __init__(self, C=1.0):
        self.C = C

    def fit(self, X, y, sample_weight=None):
        model = LogisticRegression(C=self.C, max_iter=1000)
        model.fit(summarize_bags(X), y, sample_weight)
        # Only arrays are kept, so a model file can store this estimator.
        self.classes_ = model.classes_
        self.coef_ = model.coef_
        self.intercept_ = model.intercept_
        return self

    def predict_proba(self, X):
        logits = summarize_bags(X) @ self.coef_.T + self.intercept_
        if len(self.classes_) == 2:
            logits = np.column_stack([np.zeros(len(logits)), logits])
        return softmax(logits, axis=1)

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


@hookimpl
def register_estimators():
    return {"mean_max": MeanMaxClassifier}
