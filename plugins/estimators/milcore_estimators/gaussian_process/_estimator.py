"""The estimator: a `BagEstimator` by itself, and a `BagRegressor` for the tuner."""

from functools import partial
from numbers import Real

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.utils import Tags

from milcore.core import InputError, Target
from milcore.data import Bags, EncodedTargets, make_points
from milcore.estimators.bag_estimator import BagEstimator
from milcore.linalg import AnyArray, FloatArray, IntArray, Matrix
from milcore.model_selection import encode_groups
from milcore.model_selection.inner_folds import InnerFolds
from milcore.persistence.validation import check_attribute, is_finite_array
from milcore.preprocessing.bag_regression import RegressionTask
from milcore.preprocessing.bag_statistics import make_averaging_matrix
from milcore.preprocessing.feature_map_cache import FeatureMapCache
from milcore.preprocessing.feature_maps import BagMeanMap, StandardizedMap
from milcore.preprocessing.feature_transforms import FeatureTransform, TransformOutputs, Transforms
from milcore.preprocessing.subsampling import TrainingBags
from milcore_estimators.gaussian_process import _regression
from milcore_estimators.gaussian_process._kernels import KERNELS, Kernel

STANDARDIZED_MEANS = StandardizedMap("standard mean", BagMeanMap("mean"))
OUTPUT_NAME = "scores"  # The key of the last transform. Model files store it.
SLOPE_PENALTY = 0.01  # Keeps the slope of the logits finite if the classes are separable.
MIN_SLOPE = 0.05  # Without signal, the bags keep their ranking.


class GaussianProcess(BagEstimator):
    """A Gaussian process on each bag's standardized mean. It has no instance scores.

    It regresses on one-hot classes, ranks, values or martingale residuals, with the noise level of
    highest marginal likelihood. Class probabilities are calibrated on leave-one-group-out scores.
    The fitted model has weights of random Fourier features, and no training bag.

    Args:
        kernel: "rbf", "laplacian" or "linear".
        width: The kernel's gamma, times the total variance of the features (rbf) or their mean L1
            distance (laplacian). None selects 0.25 for rbf, and otherwise 1.
        target_type: "class", "number", "grade" or "survival". None infers it from `y`.

    Attributes:
        penalty_: The ratio of the noise variance to the signal variance.
        transforms_: The fitted transforms from instances to centered scores, by name.
        slope_: The factor of those scores.
        intercept_: Shape (n_outputs,).
    """

    has_array_state = True

    def __init__(
        self, kernel: str = "rbf", width: float | None = None, target_type: str | None = None
    ) -> None:
        self.kernel = kernel
        self.width = width
        self.target_type = target_type

    def fit_features(
        self, features: Matrix, task: RegressionTask
    ) -> _regression.GaussianProcessFit:
        """Fit `task` to the (n_bags, n_features) matrix `features`. `self` does not change."""
        return _regression.GaussianProcessFit(self._make_kernel(features, task), task)

    def estimate_negative_log_likelihood(self, features: Matrix, task: RegressionTask) -> float:
        """Return the negative log marginal likelihood of a sample of the bags."""
        return _regression.estimate_negative_log_likelihood(self._make_kernel(features, task), task)

    def fit_scores(
        self,
        bags: Bags,
        targets: EncodedTargets,
        sample_weight: FloatArray,
        groups: AnyArray | None,
    ) -> None:
        if len(bags) < 2:
            raise InputError(f"gaussian_process needs at least 2 bags, but X has {len(bags)}")
        group_codes = np.arange(len(bags)) if groups is None else encode_groups(groups, len(bags))
        training_bags = TrainingBags(bags, make_points(bags.X), row_budget=0)
        cache = FeatureMapCache(training_bags, group_codes, seed=0)
        weights = sample_weight / sample_weight.mean()
        outputs = targets.to_regression_targets()
        output_means = np.average(outputs, axis=0, weights=weights)
        unit_weights = np.ones((len(bags), 1))
        folds = InnerFolds(unit_weights, unit_weights, group_codes, is_random=True)
        task = RegressionTask(
            targets=outputs - output_means,
            weights=np.broadcast_to(weights[:, None], outputs.shape),
            groups=group_codes,
            holdout_sets=folds.make_holdout_sets(),
            canonical_order=training_bags.canonical_order,
        )
        regression = self.fit_features(cache.get_features(STANDARDIZED_MEANS), task)

        self.penalty_ = regression.penalty
        self.transforms_ = cache.fit_chain(STANDARDIZED_MEANS)
        self.transforms_[OUTPUT_NAME] = regression.make_transform(STANDARDIZED_MEANS.name)
        self.slope_ = 1.0
        self.intercept_ = output_means
        if targets.target_type == Target.CLASS:
            scores = regression.predict_out_of_fold()
            self.slope_, self.intercept_ = _calibrate_logits(scores, outputs, weights)

    def compute_scores(self, bags: Bags) -> FloatArray:
        task = partial(_score_chunk, self.transforms_)
        scores = np.vstack(make_points(bags.X).map_bag_chunks(task, bags.offsets))
        return np.asarray(self.slope_ * scores + self.intercept_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _make_kernel(self, features: Matrix, task: RegressionTask) -> Kernel:
        if not isinstance(self.kernel, str) or self.kernel not in KERNELS:
            raise InputError(f"kernel must be one of {list(KERNELS)}, got {self.kernel!r}")
        kernel_class = KERNELS[self.kernel]
        width = kernel_class.default_width if self.width is None else self.width
        if not isinstance(width, Real) or not 0 < width < np.inf:
            raise InputError(f"width must be a positive number or None, got {self.width!r}")
        return kernel_class.from_features(features.astype(float), width, task.canonical_order)

    def _check_state(self) -> None:
        super()._check_state()
        state = vars(self)
        transforms = state.get("transforms_")
        check_attribute(
            "transforms_",
            isinstance(transforms, dict)
            and OUTPUT_NAME in transforms
            and all(isinstance(transform, FeatureTransform) for transform in transforms.values()),
        )
        check_attribute("slope_", isinstance(state.get("slope_"), float))
        check_attribute("intercept_", is_finite_array(state.get("intercept_"), None))


def _score_chunk(transforms: Transforms, rows: Matrix, offsets: IntArray) -> FloatArray:
    outputs = TransformOutputs(transforms, rows, make_averaging_matrix(offsets))
    return np.asarray(outputs[OUTPUT_NAME])


def _calibrate_logits(
    scores: FloatArray, one_hot_labels: FloatArray, weights: FloatArray
) -> tuple[float, FloatArray]:
    """Return the slope and the intercepts of least log loss for (n_bags, n_classes) `scores`."""

    def compute_objective(params: FloatArray) -> tuple[float, FloatArray]:
        slope = params[0]
        log_probabilities = log_softmax(slope * scores + params[1:], axis=1)
        loss = -weights @ np.sum(one_hot_labels * log_probabilities, axis=1)
        errors = weights[:, None] * (np.exp(log_probabilities) - one_hot_labels)
        gradient = np.r_[np.sum(errors * scores) + SLOPE_PENALTY * slope, errors.sum(axis=0)]
        return loss + SLOPE_PENALTY * slope**2 / 2, gradient

    class_count = scores.shape[1]
    bounds = [(MIN_SLOPE, None)] + [(None, None)] * class_count
    initial_params = np.r_[1.0, np.zeros(class_count)]
    params = minimize(compute_objective, initial_params, jac=True, bounds=bounds).x
    return float(params[0]), params[1:]
