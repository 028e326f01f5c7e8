"""`MultilabelClassifier`: rows with several labels each."""

from dataclasses import dataclass
from typing import ClassVar, Self

from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags

from milcore.estimators.multiclass import collapse_binary_weights
from milcore.estimators.parameters import ProblemLike
from milcore.estimators.plain import PlainEstimator
from milcore.linalg import FloatArray
from milcore.persistence import stored_as


@stored_as("MultilabelClassifier")
@dataclass(eq=False, repr=False, kw_only=True)
class MultilabelClassifier(PlainEstimator, ClassifierMixin, BaseEstimator):
    """A classifier for a 0/1 label matrix. A 1-D y is treated as classes, fitted one-vs-rest.

    The loss of a row is the mean loss of its k labels, so each label has the weight C / k.

    Args:
        perfectionistic: Use the maximum loss over a row's labels instead of the mean.
    """

    problems: ClassVar[tuple[str, ...]] = ("multilabel", "multilabel_perfectionistic")

    perfectionistic: bool = False

    @classmethod
    def from_problem(cls, problem: str) -> Self:
        _, max_loss_problem = cls.problems
        return cls(perfectionistic=problem == max_loss_problem)

    def _get_problem(self) -> ProblemLike:
        mean_loss_problem, max_loss_problem = self.problems
        problem = max_loss_problem if self.perfectionistic else mean_loss_problem
        return vars(self).get("problem_") or problem

    def _get_decoded_weights(self) -> FloatArray:
        weights = super()._get_decoded_weights()
        return weights if self.multilabel_ else collapse_binary_weights(weights)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        tags.target_tags.multi_output = True
        return tags
