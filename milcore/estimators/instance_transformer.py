"""`InstanceTransformer`: applies a scikit-learn transformer to the instances of bags."""

from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from milcore.data import Bags, FeaturesLike, align_to_ids
from milcore.estimators.validation import check_bags
from milcore.linalg import AnyArray, Matrix, spread
from milcore.targets.validation import validate_targets

if TYPE_CHECKING:
    import pandas as pd


class InstanceTransformer(BaseEstimator):
    """Transforms the instances of all bags, and preserves their ids, edges, covariates and marks.

    Args:
        transformer: A scikit-learn transformer that preserves the rows, such as
            `StandardScaler()`. A supervised one receives each bag's label for all its instances.
    """

    def __init__(self, transformer: TransformerMixin) -> None:
        self.transformer = transformer

    def fit(self, X: FeaturesLike, y: ArrayLike | None = None) -> Self:
        """Fit a clone of the transformer to the instances."""
        bags = check_bags(self, X, reset=True)
        instance_labels = _make_instance_labels(bags, y)
        self.transformer_ = clone(self.transformer).fit(_get_instances(bags), instance_labels)
        return self

    def transform(self, X: FeaturesLike) -> Bags:
        """Return the bags with transformed instances."""
        check_is_fitted(self, "transformer_")
        bags = check_bags(self, X, reset=False)
        return bags.with_instances(self.transformer_.transform(_get_instances(bags)))

    def fit_transform(self, X: FeaturesLike, y: ArrayLike | None = None) -> Bags:
        """Fit a clone of the transformer, and return the bags with transformed instances."""
        bags = check_bags(self, X, reset=True)
        self.transformer_ = clone(self.transformer)
        instance_labels = _make_instance_labels(bags, y)
        instances = self.transformer_.fit_transform(_get_instances(bags), instance_labels)
        return bags.with_instances(instances)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Set the output container of the transformer. The result is `Bags` in any case.

        With "pandas", the transformed bags have the transformer's feature names.
        """
        for transformer in (self.transformer, getattr(self, "transformer_", None)):
            if transformer is not None and hasattr(transformer, "set_output"):
                transformer.set_output(transform=transform)
        return self


def _get_instances(bags: Bags) -> "Matrix | pd.DataFrame":
    """Return `bags.X`, as a DataFrame if it is dense and has feature names."""
    if bags.feature_names is None or not isinstance(bags.X, np.ndarray):
        return bags.X
    import pandas as pd

    return pd.DataFrame(bags.X, columns=bags.feature_names, copy=False)


def _make_instance_labels(bags: Bags, y: ArrayLike | None) -> AnyArray | None:
    """Repeat each bag's label for its instances."""
    if y is None:
        return None
    bag_labels = validate_targets(align_to_ids(y, bags.ids, "y"), len(bags), "bag")
    return spread(bag_labels, bags.offsets)
