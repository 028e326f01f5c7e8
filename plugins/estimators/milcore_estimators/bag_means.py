"""`bag_means`: a ridge regression on each bag's mean instance. It is the default baseline."""

from typing import Self

import numpy as np
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.utils import Tags

from milcore.core import Target
from milcore.data import Bags, EncodedTargets, FeaturesLike, make_points
from milcore.estimators.bag_estimator import BagEstimator
from milcore.linalg import AnyArray, FloatArray, Matrix, is_sparse
from milcore.persistence.validation import check_attribute, is_finite_array
from milcore_estimators._columns import select_columns
from milcore_estimators._ridge import LinearMap, fit_tuned_ridge

# With more bags and more features than this, the features are hashed to this many columns.
_MAX_FEATURE_COUNT = 3000
# The logits are shrunk by a factor in this range. It is positive, to preserve their ranking.
_SHRINKAGE_BOUNDS = (1e-6, 1.0)
_MIN_RANK_SPREAD = 1e-9  # A smaller spread of the fitted ranks is rounding error.


class BagMeans(BagEstimator):
    """A linear model of the bag means, with a ridge penalty that grouped inner folds select.

    It regresses on one-hot classes, ranks, values or martingale residuals.

    Args:
        target_type: "class", "number", "grade" or "survival". None infers it from `y`.

    Attributes:
        columns_: The features that have weights: all, except the empty columns of sparse bags.
        weights_: Shape (len(columns_), n_outputs).
        intercepts_: Shape (n_outputs,).
    """

    has_array_state = True

    def fit_scores(
        self,
        bags: Bags,
        targets: EncodedTargets,
        sample_weight: FloatArray,
        groups: AnyArray | None,
    ) -> None:
        outputs = targets.to_regression_targets()
        if groups is None:
            groups = np.arange(len(bags))
        fitted, held_out = self._fit_ridge(bags, outputs, sample_weight, groups)
        if targets.target_type == Target.CLASS:
            discriminant = _fit_discriminant_analysis(fitted, outputs)
            self._append_map(_shrink_logits(discriminant, held_out, outputs, sample_weight))
        elif targets.target_type == Target.GRADE and fitted.std() > _MIN_RANK_SPREAD:
            # Shrunken ranks would never reach the lowest and the highest grade.
            slope = outputs.std() / fitted.std()
            intercepts = outputs.mean(axis=0) - slope * fitted.mean(axis=0)
            self._append_map(LinearMap(np.full((1, 1), slope), intercepts))

    def fit_outputs(
        self,
        bags: Bags,
        outputs: FloatArray,
        sample_weight: FloatArray,
        groups: AnyArray,
        is_one_hot: bool = False,
    ) -> Self:
        """Fit `compute_scores` to any real targets. The default baselines call this method.

        Args:
            outputs: Shape (n_bags, n_outputs), with NaN for missing values.
            sample_weight: Positive weights, of shape (n_bags,).
            groups: Shape (n_bags,).
            is_one_hot: Whether `outputs` indicates classes, whose logits the scores are to be.
        """
        fitted, _ = self._fit_ridge(bags, outputs, sample_weight, groups)
        if is_one_hot:
            self._append_map(_fit_discriminant_analysis(fitted, outputs))
        return self

    def compute_scores(self, bags: Bags) -> FloatArray:
        means = select_columns(_compute_means(bags), self.columns_)
        return LinearMap(self.weights_, self.intercepts_).apply(means)

    def instance_scores(self, X: FeaturesLike) -> list[FloatArray]:
        """Return the score of each instance as a bag of its own. A bag's score is their mean."""
        bags = self.validate_bags(X)
        weights = self.weights_
        intercepts = self.intercepts_
        if len(intercepts) == 2:
            weights = np.diff(weights, axis=1)
            intercepts = np.diff(intercepts)
        scores = []
        for bag in bags:
            bag_scores = LinearMap(weights, intercepts).apply(select_columns(bag, self.columns_))
            scores.append(bag_scores[:, 0] if len(intercepts) == 1 else bag_scores)
        return scores

    def _fit_ridge(
        self, bags: Bags, outputs: FloatArray, sample_weight: FloatArray, groups: AnyArray
    ) -> tuple[FloatArray, FloatArray]:
        """Set the fitted attributes. Return the in-sample and the held-out predictions."""
        means = _compute_means(bags)
        if is_sparse(means):
            self.columns_ = np.union1d(means.indices, [0])
        else:
            self.columns_ = np.arange(means.shape[1])
        features = select_columns(means, self.columns_)
        hashing = _make_hashing_matrix(*features.shape)
        if hashing is not None:
            features = features @ hashing
        solution, held_out = fit_tuned_ridge(features, outputs, sample_weight, groups)
        self.weights_ = solution.weights if hashing is None else hashing @ solution.weights
        self.intercepts_ = solution.intercepts
        return solution.apply(features), held_out

    def _append_map(self, output_map: LinearMap) -> None:
        self.weights_ = self.weights_ @ output_map.weights
        self.intercepts_ = output_map.apply(self.intercepts_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _check_state(self) -> None:
        super()._check_state()
        state = vars(self)
        columns = np.asarray(state.get("columns_"))
        check_attribute("columns_", columns.ndim == 1 and columns.dtype.kind == "i")
        bounded_columns = np.r_[-1, columns, self.n_features_in_]
        check_attribute("columns_", bool((np.diff(bounded_columns) > 0).all()))
        output_count = len(self.classes_) if self.target_type_ == Target.CLASS else 1
        is_valid = is_finite_array(state.get("weights_"), len(columns), output_count)
        check_attribute("weights_", is_valid)
        check_attribute("intercepts_", is_finite_array(state.get("intercepts_"), output_count))


def _compute_means(bags: Bags) -> Matrix:
    means: Matrix = make_points(bags.X).compute_bag_means(bags.offsets).astype(float)
    return means


def _make_hashing_matrix(bag_count: int, feature_count: int) -> Matrix | None:
    """Return the matrix of signed feature hashing, or None if the problem is small enough."""
    if min(bag_count, feature_count) <= _MAX_FEATURE_COUNT:
        return None
    rng = np.random.default_rng(0)
    buckets = rng.permutation(feature_count) % _MAX_FEATURE_COUNT
    signs = rng.choice([-1.0, 1.0], feature_count)
    hashing: Matrix = sparse.csr_array((signs, (np.arange(feature_count), buckets)))
    return hashing


def _fit_discriminant_analysis(scores: FloatArray, one_hot_targets: FloatArray) -> LinearMap:
    """Return the map from regression scores, of shape (n, n_classes), to logits.

    The regression alone would never predict a class that lies between two others.
    """
    counts = one_hot_targets.sum(axis=0)
    centroids = one_hot_targets.T @ scores / np.maximum(counts, 1)[:, None]
    variance = np.mean((scores - one_hot_targets @ centroids) ** 2) + 1e-6
    intercepts = np.log(counts + 1e-300) - np.sum(centroids**2, axis=1) / (2 * variance)
    return LinearMap(centroids.T / variance, intercepts)


def _shrink_logits(
    discriminant: LinearMap, held_out: FloatArray, one_hot_targets: FloatArray, weights: FloatArray
) -> LinearMap:
    """Shrink the in-sample logits towards the class priors, to minimize the held-out log loss."""
    log_priors = np.log(one_hot_targets.sum(axis=0) + 1e-300)

    def make_shrunken_map(log_factor: float) -> LinearMap:
        factor = np.exp(log_factor)
        intercepts = log_priors + factor * (discriminant.intercepts - log_priors)
        return LinearMap(factor * discriminant.weights, intercepts)

    def compute_log_loss(log_factor: float) -> float:
        log_probabilities = log_softmax(make_shrunken_map(log_factor).apply(held_out), axis=1)
        return float(-weights @ (one_hot_targets * log_probabilities).sum(axis=1))

    low, high = np.log(_SHRINKAGE_BOUNDS)
    return make_shrunken_map(float(minimize_scalar(compute_log_loss, bounds=(low, high)).x))
