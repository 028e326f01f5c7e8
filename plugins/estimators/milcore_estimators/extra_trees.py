"""`extra_trees`: extremely randomized trees on the mean and quantiles of each feature.

Geurts, Ernst and Wehenkel, "Extremely randomized trees", Machine Learning 63, 2006.
"""

from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.utils import Tags

from milcore.core import InputError, Target
from milcore.data import Bags, EncodedTargets
from milcore.estimators.bag_estimator import BagEstimator
from milcore.linalg import AnyArray, FloatArray, IntArray, Matrix, is_sparse
from milcore_estimators._columns import select_columns

QUANTILES = (0.0, 0.1, 0.25, 0.5, 0.75, 0.9, 1.0)
_STATISTIC_COUNT = 1 + len(QUANTILES)
# A leaf of one bag would store that bag's value or residual.
_DEFAULT_REGRESSION_LEAF_SIZE = 3
_BAGS_PER_CHUNK = 256  # Bounds the memory of prediction.


class ExtraTrees(BagEstimator):
    """Extra trees on each feature's mean and seven quantiles. It has no instance scores.

    The trees regress on one-hot classes, cumulative indicators of grades, values or martingale
    residuals.

    Args:
        n_estimators: The number of trees.
        max_features: The number or fraction of the statistics that each split tries, or "sqrt".
        min_samples_leaf: The fewest bags in a leaf; by default 1 for classes, and otherwise 3.
        random_state: The seed of the splits.
        target_type: "class", "number", "grade" or "survival". None infers it from `y`.

    Attributes:
        roots_: The first node of each tree, shape (n_estimators,).
        children_: Each node's left and right child, shape (n_nodes, 2). A leaf has -1.
        split_columns_: The statistic that each node tests: 8 * feature + 0 for the mean, or + 1
            to 7 for the quantiles.
        thresholds_: A bag goes to the left child if its statistic is at most this value.
        values_: The output of each leaf, shape (n_nodes, n_outputs).
    """

    has_array_state = True
    has_grade_logits = True

    def __init__(
        self,
        n_estimators: int = 300,
        max_features: float | str = "sqrt",
        min_samples_leaf: int | None = None,
        random_state: int | None = 0,
        target_type: str | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_features = max_features
        self.min_samples_leaf = min_samples_leaf
        self.random_state = random_state
        self.target_type = target_type

    def fit_scores(
        self,
        bags: Bags,
        targets: EncodedTargets,
        sample_weight: FloatArray,
        groups: AnyArray | None,
    ) -> None:
        leaf_size = self.min_samples_leaf
        if leaf_size is None:
            leaf_size = 1 if targets.target_type == Target.CLASS else _DEFAULT_REGRESSION_LEAF_SIZE
        if not isinstance(self.n_estimators, Integral) or self.n_estimators < 1:
            raise InputError(f"n_estimators must be a positive integer, not {self.n_estimators!r}")
        forest = ExtraTreesRegressor(
            self.n_estimators,
            max_features=self.max_features,
            min_samples_leaf=leaf_size,
            random_state=self.random_state,
        )
        statistics = compute_bag_statistics(bags)
        if is_sparse(statistics):
            # Empty columns would count towards max_features.
            columns = np.union1d(statistics.indices, [0])
            statistics = select_columns(statistics, columns)
        else:
            columns = np.arange(statistics.shape[1])
        outputs = targets.to_regression_targets()
        if targets.target_type == Target.GRADE:
            outputs = (outputs <= np.arange(len(self.classes_))).astype(float)
        try:
            forest.fit(
                statistics, outputs.squeeze(1) if outputs.shape[1] == 1 else outputs, sample_weight
            )
        except ValueError as error:
            raise InputError(f"cannot fit extra_trees: {error}") from None
        self._store_trees([estimator.tree_ for estimator in forest.estimators_], columns)

    def _store_trees(self, trees: list[Any], columns: IntArray) -> None:
        node_counts = [tree.node_count for tree in trees]
        self.roots_ = np.cumsum([0, *node_counts[:-1]])
        children = np.vstack([np.c_[tree.children_left, tree.children_right] for tree in trees])
        is_leaf = children[:, 0] < 0
        children += np.repeat(self.roots_, node_counts)[:, None]
        self.children_ = np.where(is_leaf[:, None], -1, children).astype(np.int32)
        features = np.concatenate([tree.feature for tree in trees])
        self.split_columns_ = columns[np.where(is_leaf, 0, features)]
        self.thresholds_ = np.concatenate([tree.threshold for tree in trees])
        values = np.vstack([tree.value[:, :, 0] for tree in trees])
        self.values_ = np.where(is_leaf[:, None], values, 0)

    def compute_scores(self, bags: Bags) -> FloatArray:
        columns, node_columns = np.unique(self.split_columns_, return_inverse=True)
        chunks = []
        for start in range(0, len(bags), _BAGS_PER_CHUNK):
            indices = range(start, min(start + _BAGS_PER_CHUNK, len(bags)))
            statistics = select_columns(compute_bag_statistics(bags, indices), columns)
            if is_sparse(statistics):
                statistics = statistics.toarray()
            chunks.append(self._average_leaves(statistics, node_columns))
        outputs = np.vstack(chunks)
        if self.target_type_ == Target.GRADE:
            outputs = np.diff(outputs, axis=1, prepend=0)
        elif self.target_type_ != Target.CLASS:
            return outputs
        # Half a vote for each class keeps the logits finite.
        return np.asarray(np.log(outputs + 0.5 / len(self.roots_)))

    def _average_leaves(self, statistics: FloatArray, node_columns: IntArray) -> FloatArray:
        """Descend all trees at once, one level per iteration."""
        tree_count = len(self.roots_)
        nodes = np.tile(self.roots_, len(statistics))
        active = np.flatnonzero(self.children_[nodes, 0] >= 0)
        while len(active):
            parents = nodes[active]
            values = statistics[active // tree_count, node_columns[parents]]
            sides = (values > self.thresholds_[parents]).astype(int)
            nodes[active] = self.children_[parents, sides]
            active = active[self.children_[nodes[active], 0] >= 0]
        return np.asarray(self.values_[nodes.reshape(-1, tree_count)].mean(axis=1))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _check_state(self) -> None:
        super()._check_state()
        state = vars(self)
        node_count = np.size(state.get("thresholds_", ()))
        output_count = len(self.classes_) if "classes_" in state else 1
        for name, shape, dtype_kind in (
            ("roots_", (np.size(state.get("roots_", ())),), "i"),
            ("children_", (node_count, 2), "i"),
            ("split_columns_", (node_count,), "i"),
            ("thresholds_", (node_count,), "f"),
            ("values_", (node_count, output_count), "f"),
        ):
            array: Any = state.get(name)
            is_array = isinstance(array, np.ndarray) and array.dtype.kind == dtype_kind
            if not is_array or array.shape != shape or 0 in shape:
                raise InputError(f"the attribute {name} is missing or inconsistent with the others")
        # Children follow their parents, so every descent terminates.
        is_leaf = self.children_[:, 0] < 0
        is_forward = self.children_.min(axis=1) > np.arange(node_count)
        if not (
            (is_leaf | is_forward).all()
            and self.children_.max() < node_count
            and 0 <= self.roots_.min() <= self.roots_.max() < node_count
            and self.split_columns_.min() >= 0
            and self.split_columns_.max() < _STATISTIC_COUNT * self.n_features_in_
            and np.isfinite(self.values_).all()
        ):
            raise InputError("the trees have an invalid node index, column index or leaf value")


def compute_bag_statistics(bags: Bags, indices: range | None = None) -> Matrix:
    """Return the mean and `QUANTILES` of each feature, shape (n_bags, 8 * n_features).

    One bag is in memory at a time. The result is float32, and is sparse if the bags are.
    """
    indices = range(len(bags)) if indices is None else indices
    column_count = _STATISTIC_COUNT * bags.n_features
    if not is_sparse(bags.X):
        statistics = np.empty((len(indices), column_count), np.float32)
        for row, index in enumerate(indices):
            statistics[row] = _summarize_instances(np.asarray(bags[index]))
        return statistics
    values = []
    columns = []
    for index in indices:
        bag = sparse.csr_array(bags[index])
        features = np.unique(bag.indices).astype(np.int64)
        summary = _summarize_instances(select_columns(bag, features).toarray())
        nonzero = np.flatnonzero(summary)
        values.append(summary[nonzero])
        feature_indices, statistic_indices = np.divmod(nonzero, _STATISTIC_COUNT)
        columns.append(_STATISTIC_COUNT * features[feature_indices] + statistic_indices)
    row_starts = np.cumsum([0, *map(len, values)])
    arrays = (np.concatenate(values), np.concatenate(columns), row_starts)
    matrix: Matrix = sparse.csr_array(arrays, (len(indices), column_count), np.float32)
    return matrix


def _summarize_instances(instances: FloatArray) -> FloatArray:
    # One sort is several times faster than the repeated partitioning of np.quantile.
    ordered = np.array(instances.T, order="C")
    ordered.sort(axis=1)
    lower, fractions = np.divmod(np.multiply(QUANTILES, len(instances) - 1), 1)
    lower_values = ordered[:, lower.astype(int)]
    upper_values = ordered[:, np.ceil(lower + fractions).astype(int)]
    quantiles = lower_values + fractions * (upper_values - lower_values)
    return np.column_stack([ordered.mean(axis=1, dtype=float), quantiles]).ravel()
