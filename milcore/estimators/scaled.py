"""`ScaledModel`: feature scaling followed by an estimator. The CLI trains this model."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils.metadata_routing import MetadataRequest

from milcore.data import Bags, FeaturesLike, align_to_ids, as_bags
from milcore.estimators.composition import call_nested_method, check_estimator_interface
from milcore.estimators.encoding import (
    TASK_EXTRA_NAME,
    Extras,
    get_nominal_extras,
    validate_sample_weight,
)
from milcore.estimators.fitting import fit_estimator
from milcore.estimators.training_summary import make_fingerprint_record
from milcore.estimators.validation import check_columns, check_finite, check_rows
from milcore.estimators.wrapper import Wrapper, available_if_wrapped_has
from milcore.linalg import AnyArray, BoolArray, FloatArray, IntArray, Matrix, is_sparse, spread
from milcore.persistence import stored_as
from milcore.persistence.validation import check_attribute, is_finite_array
from milcore.preprocessing.scaling import compute_mean_and_scale, scale_features, to_dense_scale
from milcore.utils import InputError


@stored_as("ScaledModel")
class ScaledModel(Wrapper):
    """An estimator that takes raw features, and scales them with the statistics of training.

    It has the estimator type, the methods and the fitted attributes of the wrapped estimator.

    Args:
        estimator: The unfitted estimator.
        scale: Standardize each column, or for sparse data divide it by its maximum magnitude.
            Outlier rows, with ten times the norm of 95% of the rows, are excluded from these
            statistics.

    Attributes:
        estimator_: The fitted estimator, whose input is `(X - mean_) / scale_`. `mean_` and
            `scale_` have the shape (n_features,), or are None if that step is omitted.
        magnitudes_: For sparse data, the `scale_` of the non-empty columns as one sparse row.
        tasks_: For a problem with tasks, their names in the order of their codes.
        notes_: The input schema and training metadata as JSON values. `milcore.workflows` writes,
            validates and reads them.
    """

    def __init__(self, estimator: BaseEstimator, scale: bool = True) -> None:
        self.estimator = estimator
        self.scale = scale

    def fit(
        self,
        X: FeaturesLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        store_summary: bool = True,
        **extras: ArrayLike | None,
    ) -> Self:
        """Fit the scaling and then the estimator. Both use the sample weights.

        The arguments are those of `Estimator.fit`.
        """
        if sample_weight is not None:
            extras["sample_weight"] = sample_weight
        self.fit_and_scale(X, y, extras, store_summary=store_summary)
        return self

    def fit_and_scale(
        self,
        X: FeaturesLike,
        y: ArrayLike,
        extras: Extras,
        overwrite: bool = False,
        store_summary: bool = True,
    ) -> tuple[Bags | Matrix, dict[str, ArrayLike | None]]:
        """Fit the model, and return the result of `transform_examples` for the training data.

        `extras` contains the keyword arguments of the estimator's `fit`.
        """
        check_estimator_interface(self.estimator, "estimator")
        with self._restore_state_on_failure():
            bags = self._as_bags(X)
            self.n_features_in_ = bags.n_features
            if bags.feature_names is not None:
                self.feature_names_in_ = np.array(bags.feature_names, dtype=object)
            self._fit_scaling(bags, extras.get("sample_weight"))
            self.notes_: dict[str, Any] = {}
            # Hash the raw features before `overwrite` changes them.
            fingerprints = {}
            if store_summary and self.reduction().takes_bags:
                fingerprints = make_fingerprint_record(bags)

            scaled_X, fit_params = self.transform_examples(bags, extras, overwrite)
            options = {} if store_summary else {"store_summary": False}
            self.estimator_ = fit_estimator(
                clone(self.estimator), scaled_X, y, fit_params | options
            )
            self.training_ = getattr(self.estimator_, "training_", {}) | fingerprints
            needs_cutoff = store_summary and "risk_cutoff" not in self.training_
            if needs_cutoff and self.reduction().label_kind().is_time_to_event:
                self.training_["risk_cutoff"] = float(np.median(self.estimator_.predict(scaled_X)))
        return scaled_X, fit_params

    def _fit_scaling(self, bags: Bags, sample_weight: ArrayLike | None) -> None:
        """Set `mean_`, and `scale_` or for sparse data `magnitudes_`."""
        self.mean_: FloatArray | None = None
        if not self.scale:
            self.scale_: FloatArray | None = None
            return
        weights = validate_sample_weight(self.reduction(), bags, sample_weight)
        row_mask = spread(weights > 0, bags.offsets)
        row_weights = spread(weights, bags.offsets) if np.ptp(weights[weights > 0]) else None
        try:
            self.mean_, scale = compute_mean_and_scale(bags.X, row_mask, row_weights)
        except InputError:
            # If the cause is a NaN or an infinity, report its location instead.
            check_finite(bags, flat=not self.reduction().takes_bags)
            raise
        if is_sparse(scale):
            self.magnitudes_ = scale
        else:
            self.scale_ = scale

    def transform_examples(
        self, X: FeaturesLike, extras: Extras, overwrite: bool = False
    ) -> tuple[Bags | Matrix, dict[str, ArrayLike | None]]:
        """Return the arguments for `estimator_`: the scaled `X`, and `extras`.

        Nominal extras are converted to strings. With `overwrite`, dense features are scaled in
        place.
        """
        bags = self._as_bags(X)
        reduction = self.reduction()
        if bags.n_features != self.n_features_in_:
            raise InputError(
                f"X has {bags.n_features} features, but ScaledModel is expecting "
                f"{self.n_features_in_} features as input"
            )
        if bags.feature_names is not None and "feature_names_in_" in vars(self):
            check_columns(self, pd.DataFrame(columns=bags.feature_names), reset=False)
        if bags.covariates is not None and not reduction.takes_bags:
            raise InputError(f"the problem {reduction.name!r} takes no covariates")

        converted_extras = dict(extras)
        for name in get_nominal_extras(reduction):
            if extras.get(name) is not None:
                values = align_to_ids(extras[name], bags.ids, name)
                converted_extras[name] = np.asarray(values).astype(str)
        rows = bags.X
        scale = vars(self).get("magnitudes_", vars(self).get("scale_"))
        if scale is not None:
            rows = scale_features(rows, self.mean_, scale, overwrite)
        return (bags.with_instances(rows) if reduction.takes_bags else rows), converted_extras

    def _call_estimator(
        self, method_name: str, X: FeaturesLike, *args: object, extras: Extras
    ) -> Any:
        """Call a method of `estimator_` on the scaled `X`."""
        self._check_fitted()
        scaled_X, converted_extras = self.transform_examples(X, extras)
        return call_nested_method(self.estimator_, method_name, scaled_X, *args, **converted_extras)

    @available_if_wrapped_has
    def predict(self, X: FeaturesLike, **extras: ArrayLike | None) -> AnyArray:
        """Scale `X`, and return the estimator's predictions."""
        predictions: AnyArray = self._call_estimator("predict", X, extras=extras)
        return predictions

    @available_if_wrapped_has
    def predict_proba(
        self, X: FeaturesLike, **extras: ArrayLike | None
    ) -> FloatArray | list[FloatArray]:
        """Scale `X`, and return the estimator's probabilities."""
        probabilities: FloatArray = self._call_estimator("predict_proba", X, extras=extras)
        return probabilities

    @available_if_wrapped_has
    def predict_survival_function(
        self, X: FeaturesLike, times: ArrayLike | None = None, **extras: ArrayLike | None
    ) -> FloatArray:
        """Scale `X`, and return the estimator's survival probabilities at `times`."""
        curves: FloatArray = self._call_estimator(
            "predict_survival_function", X, times, extras=extras
        )
        return curves

    @available_if_wrapped_has
    def decision_function(
        self, X: FeaturesLike, **extras: ArrayLike | None
    ) -> FloatArray | list[FloatArray]:
        """Scale `X`, and return the estimator's decision scores."""
        scores: FloatArray = self._call_estimator("decision_function", X, extras=extras)
        return scores

    @available_if_wrapped_has
    def instance_scores(self, X: FeaturesLike, **extras: ArrayLike | None) -> list[FloatArray]:
        """Scale `X`, and return the estimator's instance scores, one array per bag."""
        scores: list[FloatArray] = self._call_estimator("instance_scores", X, extras=extras)
        return scores

    @available_if_wrapped_has
    def witnesses(self, X: FeaturesLike, **extras: ArrayLike | None) -> IntArray:
        """Scale `X`, and return the index of each bag's most influential instance."""
        indices: IntArray = self._call_estimator("witnesses", X, extras=extras)
        return indices

    @available_if_wrapped_has
    def unfamiliar(self, X: FeaturesLike) -> BoolArray:
        """Scale `X`, and return the estimator's out-of-distribution flags."""
        flags: BoolArray = self._call_estimator("unfamiliar", X, extras={})
        return flags

    @available_if_wrapped_has
    def unfamiliar_distance(self, X: FeaturesLike) -> FloatArray:
        """Scale `X`, and return the estimator's distances from the training bags."""
        distances: FloatArray = self._call_estimator("unfamiliar_distance", X, extras={})
        return distances

    @available_if_wrapped_has
    def rank(self, X: FeaturesLike) -> list[IntArray]:
        """Scale `X`, and return the estimator's ranking of the items in each set."""
        rankings: list[IntArray] = self._call_estimator("rank", X, extras={})
        return rankings

    @available_if_wrapped_has
    def score(
        self,
        X: FeaturesLike,
        y: ArrayLike,
        *args: ArrayLike | None,
        sample_weight: ArrayLike | None = None,
        **extras: ArrayLike | None,
    ) -> float:
        """Scale `X`, and return the estimator's score. `args` are its arguments after `y`."""
        if sample_weight is not None:
            extras["sample_weight"] = sample_weight
        score: float = self._call_estimator("score", X, y, *args, extras=extras)
        return score

    @property
    def coef_(self) -> FloatArray:
        """The weights of a linear model for raw features, shape (k, n_features)."""
        return np.asarray(self.estimator_.coef_ / (1 if self.scale_ is None else self.scale_))

    @property
    def intercept_(self) -> FloatArray:
        """The intercepts, shape (k,). Those of a linear model correspond to `coef_`."""
        intercept = np.asarray(self.estimator_.intercept_)
        if self.mean_ is None or not hasattr(self.estimator_, "coef_"):
            return intercept
        return np.asarray(intercept - self.coef_ @ self.mean_)

    @property
    def tasks_(self) -> AnyArray:
        """For a problem with tasks, their names in the order of their codes."""
        levels: dict[str, AnyArray] = self.encoding_.levels
        if TASK_EXTRA_NAME not in levels:
            raise AttributeError("only a model of a problem with tasks has tasks_")
        return levels[TASK_EXTRA_NAME]

    def __getattr__(self, name: str) -> Any:
        # For sparse data, `scale_` is computed on access, because its length is n_features.
        if name == "scale_" and "magnitudes_" in vars(self):
            return to_dense_scale(self.magnitudes_)
        return super().__getattr__(name)

    def get_metadata_routing(self) -> MetadataRequest:
        """Return the metadata requests of the wrapped estimator."""
        return self.estimator.get_metadata_routing()

    def _as_bags(self, X: Any) -> Bags:
        """Convert `X` to `Bags`. Flat rows become bags of one instance."""
        if self.reduction().takes_bags or isinstance(X, Bags):
            return as_bags(X)
        if isinstance(X, pd.DataFrame):
            return Bags(X, np.arange(len(X) + 1))
        # The copy records the columns, which the callers check against those of `self`.
        return check_rows(ScaledModel(self.estimator), X, reset=True)

    def _check_state(self) -> None:
        super()._check_state()
        state = vars(self)
        n_features = self.n_features_in_
        for name in ("mean_",) if "magnitudes_" in state else ("mean_", "scale_"):
            check_attribute(name, name in state)
            check_attribute(name, state[name] is None or is_finite_array(state[name], n_features))
        check_attribute("scale_", state.get("scale_") is None or bool(np.all(state["scale_"] > 0)))
        if "magnitudes_" in state:
            magnitudes = state["magnitudes_"]
            check_attribute("magnitudes_", is_sparse(magnitudes))
            check_attribute("magnitudes_", is_finite_array(magnitudes, 1, n_features))
            check_attribute("magnitudes_", magnitudes.has_canonical_format)
            check_attribute("magnitudes_", bool(np.all(magnitudes.data > 0)))
        check_attribute("notes_", isinstance(state.get("notes_"), dict))
