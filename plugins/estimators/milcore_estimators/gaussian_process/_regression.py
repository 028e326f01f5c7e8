"""Gaussian process regression on one row per bag.

The marginal likelihood selects the penalty. The out-of-fold scores have a closed form in the
inverse of the kernel matrix. Large training sets are covered by overlapping local models.
"""

import numpy as np

from milcore.linalg import FloatArray, IntArray, Matrix
from milcore.preprocessing.bag_regression import RegressionTask
from milcore.preprocessing.clustering import find_nearest_centers, refine_centers
from milcore.preprocessing.random_features import RandomFeatureRegression
from milcore.preprocessing.scaling import compute_squared_row_norms
from milcore_estimators.gaussian_process._approximation import ApproximateModel
from milcore_estimators.gaussian_process._kernels import Kernel
from milcore_estimators.gaussian_process._ridge import LocalModel, OutputGroup, select_penalty

# The bags per local model, whose time is cubic in them. Few features need fewer bags.
BAGS_PER_FEATURE = 16
MIN_LOCAL_BAG_COUNT = 800
MAX_LOCAL_BAG_COUNT = 2400
LOCAL_MODEL_OVERLAP = 2.0  # The mean number of local models that train on a bag.
MIN_CLUSTER_GROUP_COUNT = 10  # Model files store the centers, so each must average many patients.
MAX_LIKELIHOOD_BAG_COUNT = 500  # Sufficient to estimate the noise-to-signal ratio.


class GaussianProcessFit:
    """The penalties and local training sets for `task`; an implementation of `RegressionFit`."""

    def __init__(self, kernel: Kernel, task: RegressionTask) -> None:
        self.kernel = kernel
        self.task = task
        self.centers, self.neighborhoods = _make_neighborhoods(kernel.features, task)
        self.output_groups = _make_output_groups(kernel, task)
        self.penalty = float(np.mean([outputs.penalty for outputs in self.output_groups]))

    def predict_out_of_fold(self) -> FloatArray:
        """Return the (n_bags, n_scores) out-of-fold scores under the exact kernel."""
        assignments = find_nearest_centers(self.kernel.features, self.centers)
        scores = np.zeros(self.task.targets.shape)
        for outputs in self.output_groups:
            for model_index, train_indices in enumerate(self.neighborhoods):
                model = LocalModel(self.kernel, train_indices, outputs)
                is_assigned = assignments == model_index
                scores[:, outputs.columns] += model.predict_out_of_fold(self.task, is_assigned)
                del model  # Releases its factorization before the next one is allocated.
        return scores

    def make_transform(self, input_name: str) -> RandomFeatureRegression:
        """Return the model of all bags, under an approximation of the kernel that stores no bag."""
        bag_order = np.random.default_rng(0).permutation(self.task.canonical_order)
        feature_map = self.kernel.make_feature_map(bag_order)
        models = [
            ApproximateModel(self.kernel, feature_map, train_indices).fit(self.output_groups)
            for train_indices in self.neighborhoods
        ]
        weights = [np.array(arrays) for arrays in zip(*models, strict=True)]
        return RandomFeatureRegression(input_name, feature_map, self.centers, *weights)


def estimate_negative_log_likelihood(kernel: Kernel, task: RegressionTask) -> float:
    """Return the negative log marginal likelihood of a sample of the bags."""
    weights = task.weights.mean(axis=1)
    sample_indices = _sample_independent_bags(task, weights)
    selection = select_penalty(kernel, task.targets, np.sqrt(weights), sample_indices)
    return selection.negative_log_likelihood


def _make_output_groups(kernel: Kernel, task: RegressionTask) -> list[OutputGroup]:
    patterns = np.unique(task.weights > 0, axis=1, return_inverse=True)[1].ravel()
    output_groups = []
    for pattern in np.unique(patterns):
        columns = np.flatnonzero(patterns == pattern)
        targets = task.targets[:, columns]
        weights = task.weights[:, columns].mean(axis=1)
        sqrt_weights = weights
        if weights.any():
            sqrt_weights = np.sqrt(weights / weights[weights > 0].mean())
        sample_indices = _sample_independent_bags(task, weights)
        penalty = select_penalty(kernel, targets, sqrt_weights, sample_indices).penalty
        output_groups.append(OutputGroup(columns, targets, sqrt_weights, penalty))
    return output_groups


def _make_neighborhoods(features: Matrix, task: RegressionTask) -> tuple[FloatArray, IntArray]:
    """Return the center of each local model, and the indices of the bags nearest to it."""
    order = task.canonical_order
    bag_count, feature_count = features.shape
    size = min(MAX_LOCAL_BAG_COUNT, max(MIN_LOCAL_BAG_COUNT, BAGS_PER_FEATURE * feature_count))
    if bag_count <= size:
        return np.zeros((1, feature_count)), order[None]
    from sklearn.cluster import kmeans_plusplus

    model_count = int(LOCAL_MODEL_OVERLAP * bag_count / size)
    centers = kmeans_plusplus(features[order], model_count, random_state=0)[0]
    centers = refine_centers(features, centers, iteration_count=9)
    memberships = np.unique([find_nearest_centers(features, centers), task.groups], axis=1)
    group_counts = np.bincount(memberships[0], minlength=len(centers))
    # The last iteration assigns the bags of the dropped clusters to the others.
    is_retained = group_counts >= min(MIN_CLUSTER_GROUP_COUNT, group_counts.max())
    centers = refine_centers(features, centers[is_retained], iteration_count=1)
    # Squared distances, up to a constant for each center.
    distances = compute_squared_row_norms(features)[order, None] - 2 * features[order] @ centers.T
    return centers, order[np.argsort(distances, axis=0, kind="stable")[:size].T]


def _sample_independent_bags(task: RegressionTask, weights: FloatArray) -> IntArray:
    """Sample at most one bag per group, since similarity within a group would look like signal."""
    order = task.canonical_order
    shuffled_indices = np.random.default_rng(0).permutation(order[weights[order] > 0])
    first_indices = np.unique(task.groups[shuffled_indices], return_index=True)[1]
    return np.asarray(shuffled_indices[np.sort(first_indices)][:MAX_LIKELIHOOD_BAG_COUNT])
