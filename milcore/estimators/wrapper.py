"""The base class of meta-estimators that wrap one estimator."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from sklearn.base import BaseEstimator
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from milcore.core import Reduction
from milcore.estimators.composition import (
    MetaEstimatorMixin,
    get_reduction,
    skip_sklearn_containers,
)
from milcore.persistence import Model
from milcore.persistence.validation import check_attribute

MethodT = TypeVar("MethodT", bound=Callable[..., object])


class Wrapper(MetaEstimatorMixin, Model):
    """A meta-estimator that has the tags and the fitted attributes of the estimator it wraps.

    Attributes:
        estimator: The unfitted estimator.
        estimator_: Its fitted clone.
    """

    def reduction(self) -> Reduction:
        """Return the reduction of the wrapped estimator, or the problem of its target type."""
        return get_reduction(self)

    def __getattr__(self, name: str) -> Any:
        """Look up fitted attributes, whose names end with an underscore, on `estimator_`."""
        is_fitted_attribute = name.endswith("_") and not name.startswith("_")
        if is_fitted_attribute and "estimator_" in vars(self):
            return getattr(self.estimator_, name)
        return object.__getattribute__(self, name)  # Raises the original `AttributeError`.

    def __sklearn_tags__(self) -> Tags:
        return get_tags(_get_wrapped_estimator(self))

    def _check_state(self) -> None:
        estimator = vars(self).get("estimator_")
        check_attribute("estimator_", isinstance(estimator, BaseEstimator))
        # Only a plugin's estimator may lack this attribute.
        default_count = None if isinstance(estimator, Model) else self.n_features_in_
        feature_count = vars(estimator).get("n_features_in_", default_count)
        check_attribute("estimator_", feature_count == self.n_features_in_)


def available_if_wrapped_has(method: MethodT) -> MethodT:
    """Make a `Wrapper` method available only if the wrapped estimator has one of that name."""

    def has_method(wrapper: Wrapper) -> bool:
        estimator = skip_sklearn_containers(_get_wrapped_estimator(wrapper))
        getattr(estimator, method.__name__)  # Its error gives the reason.
        return True

    return cast(MethodT, available_if(has_method)(method))


def unwrap_estimator(model: BaseEstimator) -> BaseEstimator:
    """Return the estimator inside any number of wrappers: the fitted one if there is one."""
    while isinstance(model, Wrapper):
        model = _get_wrapped_estimator(model)
    return model


def _get_wrapped_estimator(wrapper: Wrapper) -> BaseEstimator:
    return vars(wrapper).get("estimator_", wrapper.estimator)
