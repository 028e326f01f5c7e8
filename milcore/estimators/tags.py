"""scikit-learn tags and conditional methods, derived from an estimator's reduction."""

from typing import Protocol, TypeVar, cast

from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if

from milcore.core import Reduction

MethodT = TypeVar("MethodT")


class HasReduction(Protocol):
    """An estimator that learns through a reduction."""

    def reduction(self) -> Reduction: ...


def available_for_bags(method: MethodT) -> MethodT:
    """Make `method` available only if the estimator takes bags."""
    return cast(MethodT, available_if(_takes_bags)(method))


def available_if_probabilistic(method: MethodT) -> MethodT:
    """Make `method` available only if the loss is a negative log-likelihood."""
    return cast(MethodT, available_if(_has_probabilities)(method))


def available_for_survival(method: MethodT) -> MethodT:
    """Make `method` available only if the targets are times to an event."""
    return cast(MethodT, available_if(_has_survival_targets)(method))


def update_tags(tags: Tags, estimator: HasReduction) -> Tags:
    """Set the tags that follow from the estimator's reduction, and return `tags`."""
    tags.input_tags.sparse = True
    tags.target_tags.required = True
    reduction = _get_valid_reduction(estimator)
    if reduction is None:
        return tags
    tags.input_tags.two_d_array = not reduction.takes_bags
    tags.input_tags.three_d_array = reduction.takes_bags
    tags.estimator_type = reduction.label_kind().estimator_type
    if tags.estimator_type == "classifier":
        tags.classifier_tags = ClassifierTags(multi_class=not reduction.binary)
    elif tags.estimator_type == "regressor":
        tags.regressor_tags = RegressorTags()
    # scikit-learn stratifies a classifier's folds, which fails on the NaN of an unlabeled bag.
    if reduction.takes_links and "n_features_in_" not in vars(estimator):
        tags.estimator_type = None
    return tags


def _has_survival_targets(estimator: HasReduction) -> bool:
    reduction = _get_valid_reduction(estimator)
    return reduction is not None and reduction.label_kind().is_time_to_event


def _takes_bags(estimator: HasReduction) -> bool:
    reduction = _get_valid_reduction(estimator)
    return reduction is not None and reduction.takes_bags


def _has_probabilities(estimator: HasReduction) -> bool:
    reduction = _get_valid_reduction(estimator)
    if reduction is None or not reduction.label_kind().discrete:
        return False
    if not reduction.probabilistic:
        raise AttributeError(
            "predict_proba needs loss='logistic', and pooling='softmax' if the estimator has that "
            "parameter; for other models use CalibratedClassifierCV"
        )
    return True


def _get_valid_reduction(estimator: HasReduction) -> Reduction | None:
    """Return the estimator's reduction, or None if a parameter is invalid, which `fit` reports."""
    try:
        reduction = estimator.reduction()
        reduction.label_kind()
    except (ValueError, TypeError):
        return None
    return reduction
