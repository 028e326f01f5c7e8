"""Lookup of the built-in estimator for a problem name."""

from milcore.estimators.complementary import ComplementaryClassifier
from milcore.estimators.graph import GraphMILClassifier
from milcore.estimators.learner import Learner
from milcore.estimators.mil import MILClassifier
from milcore.estimators.multiclass import MulticlassClassifier
from milcore.estimators.multilabel import MultilabelClassifier
from milcore.estimators.ordinal import MILOrdinalClassifier
from milcore.estimators.plain import PlainEstimator
from milcore.estimators.proportions import ProportionClassifier
from milcore.estimators.ranker import Top1Ranker
from milcore.estimators.regressor import MILRegressor
from milcore.estimators.survival import MILSurvival

# `MultitaskClassifier` is omitted: it reads its extra from a column of X, not from a keyword.
BUILTIN_ESTIMATORS: tuple[type[PlainEstimator], ...] = (
    MILClassifier,
    GraphMILClassifier,
    MILRegressor,
    MILOrdinalClassifier,
    MILSurvival,
    ProportionClassifier,
    MulticlassClassifier,
    ComplementaryClassifier,
    MultilabelClassifier,
    Top1Ranker,
)


def make_estimator_for_problem(problem: str) -> PlainEstimator:
    """Return the built-in estimator for `problem`, or a `Learner` if there is none.

    An estimator with several `problems` may select another of them from the arguments of `fit`.
    """
    for estimator_class in BUILTIN_ESTIMATORS:
        if problem in estimator_class.problems:
            return estimator_class.from_problem(problem)
    return Learner(problem)
