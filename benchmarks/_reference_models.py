"""The models that the tuned model is compared with: gated attention, and bag-level models."""

import numpy as np
from scipy import sparse
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from milcore import Bags, get_estimator


def make_attention():
    return get_estimator("attention")


class BagMeanModel:
    """A model of the standardized bag means; by default, a cross-validated logistic regression."""

    def __init__(self, estimator=None) -> None:
        if estimator is None:
            grid = {"C": np.logspace(-4, 1, 8)}
            estimator = GridSearchCV(LogisticRegression(max_iter=500), grid, scoring="neg_log_loss")
        self.pipeline = make_pipeline(StandardScaler(), estimator)

    def fit(self, bags: Bags, y: np.ndarray) -> "BagMeanModel":
        self.pipeline.fit([bag.mean(axis=0) for bag in bags], y)
        return self

    def predict(self, bags: Bags) -> np.ndarray:
        return self.pipeline.predict([bag.mean(axis=0) for bag in bags])

    def predict_proba(self, bags: Bags) -> np.ndarray:
        return self.pipeline.predict_proba([bag.mean(axis=0) for bag in bags])

    def instance_scores(self, bags: Bags) -> list[np.ndarray]:
        return [self.pipeline.decision_function(bag) for bag in bags]


class BagStatisticsForest:
    """300 extra trees on each feature's mean, minimum and maximum over the bag."""

    def fit(self, bags: Bags, y: np.ndarray) -> "BagStatisticsForest":
        self.columns = np.unique(bags.X.indices) if sparse.issparse(bags.X) else slice(None)
        self.forest = ExtraTreesClassifier(300, random_state=0)
        self.forest.fit(self._compute_statistics(bags), y)
        return self

    def predict_proba(self, bags: Bags) -> np.ndarray:
        probabilities = self.forest.predict_proba(self._compute_statistics(bags))
        if isinstance(probabilities, list):  # One array per label.
            return np.column_stack([array[:, -1] for array in probabilities])
        return probabilities

    def _compute_statistics(self, bags: Bags) -> np.ndarray:
        statistics = []
        for bag in bags:
            rows = bag[:, self.columns].toarray() if sparse.issparse(bag) else bag
            statistics.append(np.r_[rows.mean(axis=0), rows.min(axis=0), rows.max(axis=0)])
        return np.array(statistics, np.float32)
