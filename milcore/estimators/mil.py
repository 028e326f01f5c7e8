"""`MILClassifier`: bags with a class or several labels each."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags

from milcore.core import Pooling
from milcore.estimators.encoding import Extras
from milcore.estimators.parameters import ClassWeightLike
from milcore.estimators.plain import PlainEstimator
from milcore.linalg import is_sparse, to_dense
from milcore.persistence import stored_as
from milcore.targets.validation import has_multiple_outputs


@stored_as("MILClassifier")
@dataclass(eq=False, repr=False, kw_only=True)
class MILClassifier(PlainEstimator, ClassifierMixin, BaseEstimator):
    """A multiple-instance SVM. The default is MI-SVM: a bag's score is its maximum instance score.

    Mean pooling with a kernel gives the set kernel. More than two classes are fitted one-vs-rest.

    Args:
        pooling: The map from instance scores to a bag score: "max", "mean", "softmax",
            "logmeanexp", top-k as in "top3" or "top5%", an exponent p, the name of a plugin's
            pooling, or a `Pooling`.
        pos_label: The positive class, to which thresholds, metrics and instance scores refer. The
            default is the customary one (1, true, yes, mutated; not normal, control or wild type),
            or else the greater. For several outputs: one value, a dict by column, or a list.
        background: The class without witnesses. For two classes, the default is inferred.
        class_weight: None, "balanced", or a dict from class to weight. For several outputs, it
            applies to each.
        n_init: The number of DCA initializations. The first four are heuristic, the rest random.
        normalize_bags: With mean pooling, scale each bag's mean to unit norm in the kernel's
            feature space. This gives the normalized set kernel.
        shared: Whether outputs with missing values share weights according to their correlation.

    Attributes:
        pos_label_: The class that `instance_scores` and `coef_` refer to; None unless
            there are two classes.
        pos_label_inferred_: Whether `pos_label_` is arbitrary, because nothing determined it.
        witness_label_: Which of two classes has the witnesses. It need not be `pos_label_`.
        background_: The background class, or None.
    """

    problems: ClassVar[tuple[str, ...]] = ("mil", "miml", "multi_mil")

    pooling: str | float | Pooling = "max"
    pos_label: object = None
    background: object = None
    class_weight: ClassWeightLike = None
    n_init: int = 3
    normalize_bags: bool = False
    shared: bool = True

    def _select_problem(self, y: ArrayLike, extras: Extras) -> str:
        return select_classification_problem(y, self.pos_label, self.class_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = True
        return tags


def select_classification_problem(
    y: ArrayLike, pos_label: object = None, class_weight: object = None
) -> str:
    """Return the name of the reduction for the classification target `y`.

    That is "mil" for two classes, "miml" for more classes or a complete indicator matrix, and
    "multi_mil" for several binary outputs with class names, missing values, a `pos_label` or a
    `class_weight`.
    """
    binary_problem, multilabel_problem, multioutput_problem = MILClassifier.problems
    if is_binary(y):
        return binary_problem
    if is_sparse(y) or not has_multiple_outputs(y):
        return multilabel_problem
    import pandas as pd

    entries = np.ravel(y)
    if pos_label is not None or class_weight is not None or pd.isna(entries).any():
        return multioutput_problem
    values = set(entries.tolist())
    return multilabel_problem if values <= {0, 1} or values <= {-1, 1} else multioutput_problem


def is_binary(y: ArrayLike) -> bool:
    """Return True if `y` has at most two classes, or is invalid, which `fit` then reports."""
    import pandas as pd

    try:
        labels = to_dense(y) if is_sparse(y) else np.atleast_1d(np.asarray(y))
        if labels.dtype.names:
            return True
        return labels.shape[1:] in ((), (1,)) and len(pd.unique(labels[~pd.isna(labels)])) <= 2
    except (ValueError, TypeError):
        return True
