"""`ComplementaryClassifier`: rows labeled with a class that they do not belong to."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags

from milcore.core import Pooling
from milcore.data import FeaturesLike
from milcore.estimators.multiclass import collapse_binary_weights
from milcore.estimators.parameters import ClassWeightLike
from milcore.estimators.plain import PlainEstimator
from milcore.linalg import FloatArray
from milcore.persistence import stored_as
from milcore.utils import warn


@stored_as("ComplementaryClassifier")
@dataclass(eq=False, repr=False, kw_only=True)
class ComplementaryClassifier(PlainEstimator, ClassifierMixin, BaseEstimator):
    """A multiclass classifier that learns from "not this class" labels, and any true labels.

    Args:
        pooling: "max", "mean", "softmax" or an exponent p. "softmax" with the logistic loss
            maximizes the likelihood of the labels.
        classes: All classes, in order. Required if some class never occurs in y.
        class_weight: None, "balanced", or a dict; it applies to the values in y.
        n_init: The number of DCA initializations.

    Attributes:
        true_label_fraction_: The fraction of the training labels that were true labels.
    """

    problems: ClassVar[tuple[str, ...]] = ("complementary",)

    pooling: str | float | Pooling = "max"
    classes: ArrayLike | None = None
    class_weight: ClassWeightLike = None
    n_init: int = 3

    def _get_decoded_weights(self) -> FloatArray:
        return collapse_binary_weights(super()._get_decoded_weights())

    def fit(  # type: ignore[override]
        self,
        X: FeaturesLike,
        y: ArrayLike,
        is_true: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Fit the model. Row i is not in the class `y[i]`, unless `is_true[i]` is true."""
        super().fit(X, y, sample_weight, is_true=is_true)
        self.true_label_fraction_ = (
            0.0 if is_true is None else float(np.mean(np.asarray(is_true) == 1))
        )
        return self

    def score(  # type: ignore[override]
        self,
        X: FeaturesLike,
        y: ArrayLike,
        is_true: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """Estimate the accuracy from labels like those of `fit`. No true label is required.

        The estimate is unbiased if each complementary label is uniform over the incorrect classes.
        On few rows it is noisy, and can be negative.
        """
        if is_true is None and getattr(self, "true_label_fraction_", 0) > 0:
            warn(
                "the model was fitted with is_true, but score got none and treats every label as "
                "complementary; in a parameter search, forward it with "
                "sklearn.set_config(enable_metadata_routing=True)",
            )
        return super().score(X, y, sample_weight, is_true=is_true)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # It does not predict its training labels.
        return tags
