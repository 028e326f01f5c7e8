"""`MulticlassClassifier`: rows with one class each."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from milcore.core import Pooling
from milcore.estimators.parameters import ClassWeightLike
from milcore.estimators.plain import PlainEstimator
from milcore.linalg import FloatArray
from milcore.persistence import stored_as


@stored_as("MulticlassClassifier")
@dataclass(eq=False, repr=False, kw_only=True)
class MulticlassClassifier(PlainEstimator, ClassifierMixin, BaseEstimator):
    """A multiclass classifier. The default is the SVM of Crammer and Singer.

    Args:
        pooling: The pooling over the incorrect classes. "softmax" with the logistic loss gives
            multinomial logistic regression.
        class_weight: None, "balanced", or a dict from class to weight.
    """

    problems: ClassVar[tuple[str, ...]] = ("multiclass",)

    pooling: str | float | Pooling = "max"
    class_weight: ClassWeightLike = None

    def _get_decoded_weights(self) -> FloatArray:
        return collapse_binary_weights(super()._get_decoded_weights())


def collapse_binary_weights(weights: FloatArray) -> FloatArray:
    """Replace the two weight rows of a binary model with their difference, as scikit-learn does."""
    return np.diff(weights, axis=0) if len(weights) == 2 else weights
