"""`Bags`: the instances of many bags in one array."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from types import EllipsisType
from typing import Any, Literal, TypeAlias, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from milcore.data.covariates import CovariatesLike, as_covariates, collapse_to_bag_rows
from milcore.data.edges import EdgesLike, parse_edges, select_induced_edges
from milcore.data.ids import as_label_array, describe_example
from milcore.data.instance_extras import validate_instance_extras
from milcore.data.matrices import LazyRows, as_matrix, get_column_names, select_rows
from milcore.data.padding import check_zero_padding
from milcore.data.stacking import FLAT_ARRAY_MESSAGE, make_empty_bag_error, stack_bags
from milcore.linalg import BoolArray, FloatArray, IntArray, Matrix, gather, offsets_of
from milcore.utils import InputError

ScalarT = TypeVar("ScalarT", bound=np.generic)

MatrixLike: TypeAlias = ArrayLike | Matrix | LazyRows
_BagSelector: TypeAlias = slice | list[int] | IntArray | BoolArray


class Bags:
    """Bags of instances: bag i is `X[offsets[i]:offsets[i + 1]]`.

    `bags[i]` is the array of one bag. Indexing with a slice, an index array or a mask returns
    `Bags` with the covariates and marks of the selected bags and the edges among them, so
    cross-validation splits all of these correctly.

    Args:
        X: All instances, shape (n_instances, n_features): a NumPy, sparse, memory-mapped or Dask
            array, or a DataFrame. Dense and CSR arrays of float32 or float64 are not copied.
        offsets: The first row of each bag, followed by n_instances; shape (n_bags + 1,).
        edges: Undirected links between bags: pairs of positions or of ids, or a sparse adjacency
            matrix. Self-loops are dropped, and duplicate edges keep their largest weight.
        edge_weights: One weight per pair; 1 by default.
        ids: One name per bag, used in outputs and error messages.
        feature_names: The column names; by default those of a DataFrame `X`.
        edges_by: Whether `edges` contains "position"s or "id"s. It is required only if integer
            pairs are valid under both interpretations.
        covariates: Bag-level variables such as age and site: an array or a DataFrame with one row
            per bag. String and Categorical columns are categorical.
        marks: For each instance, 1 if it is a witness, 0 if it is not, and NaN if unknown: one
            flat array, or one array per bag. Marks are used in training only.
        instance_extras: Other per-instance arrays by name, for a reduction that declares them.
    """

    def __init__(
        self,
        X: MatrixLike,
        offsets: ArrayLike,
        edges: EdgesLike | None = None,
        edge_weights: ArrayLike | None = None,
        ids: ArrayLike | None = None,
        *,
        feature_names: Iterable[str] | None = None,
        edges_by: Literal["position", "id"] | None = None,
        covariates: CovariatesLike | None = None,
        marks: ArrayLike | None = None,
        instance_extras: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        self.X = as_matrix(X, "X")
        self.offsets = _validate_offsets(offsets, self.X.shape[0])
        self.ids = None if ids is None else as_label_array(ids)
        if self.ids is not None and self.ids.shape != self.shape:
            raise InputError(f"there are {self.ids.size} ids for {len(self)} bags")
        empty_bags = np.flatnonzero(self.sizes == 0)
        if len(empty_bags):
            raise make_empty_bag_error(int(empty_bags[0]), self.ids)
        self.feature_names = get_column_names(X) if feature_names is None else tuple(feature_names)
        if self.feature_names is not None and len(self.feature_names) != self.n_features:
            raise InputError(
                f"feature_names has {len(self.feature_names)} names for {self.n_features} features"
            )
        self.edges, self.edge_weights = parse_edges(
            edges, edge_weights, len(self), self.ids, edges_by
        )
        self.covariates = as_covariates(covariates, len(self), self.ids)
        self.instance_extras = validate_instance_extras(
            _merge_marks(instance_extras, marks), self.offsets, self.describe_bag
        )

    @classmethod
    def from_list(
        cls,
        arrays: Iterable[MatrixLike] | MatrixLike,
        edges: EdgesLike | None = None,
        edge_weights: ArrayLike | None = None,
        ids: ArrayLike | None = None,
        *,
        edges_by: Literal["position", "id"] | None = None,
        covariates: CovariatesLike | None = None,
        marks: ArrayLike | None = None,
        instance_extras: Mapping[str, ArrayLike] | None = None,
    ) -> "Bags":
        """Create bags from one 2-D array, DataFrame or sparse matrix per bag.

        A 3-D array of shape (n_bags, bag_size, n_features) is reshaped without a copy. The other
        arguments are those of `Bags`.
        """
        if getattr(arrays, "ndim", 1) == 2:
            raise InputError(FLAT_ARRAY_MESSAGE)
        X: Matrix
        offsets: IntArray
        if isinstance(arrays, np.ndarray) and arrays.ndim == 3:
            n_bags, bag_size, n_features = arrays.shape
            if arrays.size and arrays.dtype.kind in "biuf":
                check_zero_padding(arrays, f"the array of shape {arrays.shape}")
            X = arrays.reshape(n_bags * bag_size, n_features)
            offsets = np.arange(n_bags + 1) * bag_size
            feature_names = None
        elif isinstance(arrays, Iterable) and not isinstance(arrays, str | dict):
            X, offsets, feature_names = stack_bags(list(arrays), ids)
        else:
            raise InputError(f"expected a list of bags, not {type(arrays).__name__}")
        return cls(
            X,
            offsets,
            edges,
            edge_weights,
            ids,
            feature_names=feature_names,
            edges_by=edges_by,
            covariates=covariates,
            marks=marks,
            instance_extras=instance_extras,
        )

    @classmethod
    def from_ids(
        cls,
        X: MatrixLike,
        bag_ids: ArrayLike,
        edges: EdgesLike | None = None,
        edge_weights: ArrayLike | None = None,
        *,
        edges_by: Literal["position", "id"] | None = None,
        covariates: CovariatesLike | None = None,
        marks: ArrayLike | None = None,
        instance_extras: Mapping[str, ArrayLike] | None = None,
    ) -> "Bags":
        """Group the rows of `X` by `bag_ids`. Bags are ordered by first appearance.

        Args:
            X: Shape (n_instances, n_features).
            bag_ids: The bag id of each row, shape (n_instances,).
            covariates: One row per bag, or that row repeated for each of the bag's rows in `X`.
            marks: One entry per row of `X`, as for each array in `instance_extras`.
        """
        import pandas as pd

        feature_names = get_column_names(X)
        matrix = as_matrix(X, "X")
        n_rows = matrix.shape[0]
        bag_ids = np.asarray(bag_ids, dtype=object if isinstance(bag_ids, list | tuple) else None)
        if bag_ids.shape != (n_rows,):
            raise InputError(f"bag_ids has the shape {bag_ids.shape}, for {n_rows} rows")
        bag_indices, ids = pd.factorize(bag_ids)
        if np.any(bag_indices < 0):
            raise InputError(f"row {np.argmin(bag_indices)} has no bag id")
        if ids.dtype == object and len(set(map(type, ids))) == 1 and np.isscalar(ids[0]):
            ids = np.array(ids.tolist())  # Ids of a single type get a native dtype.

        extras = _merge_marks(instance_extras, marks)
        if np.any(np.diff(bag_indices) < 0):
            row_order = np.argsort(bag_indices, kind="stable")
            matrix = select_rows(matrix, row_order)
            for name, values in extras.items():
                if np.shape(values)[:1] != row_order.shape:
                    raise InputError(f"{name} needs one entry for each of the {n_rows} rows")
                extras[name] = np.asarray(values)[row_order]
        if isinstance(covariates, Sized) and len(ids) < len(covariates) == n_rows:
            covariates = collapse_to_bag_rows(covariates, bag_indices, ids)
        return cls(
            matrix,
            offsets_of(np.bincount(bag_indices)),
            edges,
            edge_weights,
            ids,
            feature_names=feature_names,
            edges_by=edges_by,
            covariates=covariates,
            instance_extras=extras,
        )

    @property
    def shape(self) -> tuple[int]:
        """`(n_bags,)`, so that scikit-learn splits by bag."""
        return (len(self),)

    @property
    def sizes(self) -> IntArray:
        """The number of instances in each bag, shape (n_bags,)."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def marks(self) -> FloatArray | None:
        """1, 0 or NaN for each instance, shape (n_instances,); None if there are no marks."""
        return self.instance_extras.get("marks")

    @property
    def n_features(self) -> int:
        """The number of features per instance."""
        return int(self.X.shape[1])

    def describe_bag(self, index: int, example_type: str = "bag") -> str:
        """Return "bag 3", or "bag 'MUSK-188'" if the bags have ids, for use in messages."""
        return describe_example(index, self.ids, example_type)

    def split(self, values: NDArray[ScalarT]) -> list[NDArray[ScalarT]]:
        """Split an array of length n_instances into one view per bag."""
        return np.split(values, self.offsets[1:-1])

    def with_instances(self, X: MatrixLike) -> "Bags":
        """Return bags with the instances `X`, and the same ids, edges, covariates and marks."""
        bags = Bags(X, self.offsets, ids=self.ids)
        bags.edges = self.edges
        bags.edge_weights = self.edge_weights
        bags.covariates = self.covariates
        bags.instance_extras = self.instance_extras
        return bags

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[Matrix]:
        return (self[index] for index in range(len(self)))

    @overload
    def __getitem__(self, key: int | np.integer) -> Matrix: ...

    @overload
    def __getitem__(self, key: _BagSelector | tuple[_BagSelector, EllipsisType]) -> "Bags": ...

    def __getitem__(self, key: Any) -> "Matrix | Bags":
        if isinstance(key, tuple) and len(key) == 2 and key[1] is Ellipsis:
            key = key[0]  # scikit-learn indexes with `X[indices, ...]`.
        if isinstance(key, int | np.integer):
            index = range(len(self))[int(key)]
            return self.X[self.offsets[index] : self.offsets[index + 1]]
        return self._select_bags(np.arange(len(self))[key])

    def _select_bags(self, indices: IntArray) -> "Bags":
        rows, offsets = gather(self.offsets, indices)
        edges, edge_weights = select_induced_edges(
            self.edges, self.edge_weights, indices, len(self)
        )
        bags = Bags(
            select_rows(self.X, rows),
            offsets,
            edges,
            edge_weights,
            ids=None if self.ids is None else self.ids[indices],
            feature_names=self.feature_names,
            edges_by="position",
        )
        if self.covariates is not None:
            bags.covariates = self.covariates.take(indices, axis=0)
        bags.instance_extras = {name: values[rows] for name, values in self.instance_extras.items()}
        return bags

    def __repr__(self) -> str:
        edges = f", {len(self.edges)} edges" if len(self.edges) else ""
        return f"<Bags: {len(self)} bags, {self.X.shape[0]} x {self.n_features} instances{edges}>"


# The `X` argument of an estimator: `Bags`, one matrix per bag, or one matrix of flat rows.
FeaturesLike: TypeAlias = Bags | Iterable[MatrixLike] | MatrixLike


def as_bags(bags: FeaturesLike) -> Bags:
    """Return `Bags` unchanged, and convert any other input with `Bags.from_list`."""
    return bags if isinstance(bags, Bags) else Bags.from_list(bags)


def _merge_marks(
    instance_extras: Mapping[str, ArrayLike] | None, marks: ArrayLike | None
) -> dict[str, ArrayLike]:
    """Return a copy of `instance_extras` that includes `marks`, unless it is None."""
    extras = dict(instance_extras or {})
    if marks is not None:
        extras["marks"] = marks
    return extras


def _validate_offsets(offsets: ArrayLike, n_rows: int) -> IntArray:
    array = np.asarray(offsets)
    if array.ndim != 1 or array.size == 0 or array.dtype.kind not in "iu":
        raise InputError(
            f"offsets must be a 1-D array of integers, but has the shape {array.shape} "
            f"and the dtype {array.dtype}"
        )
    array = array.astype(np.int64)
    if array[0] != 0 or array[-1] != n_rows or (array[1:] < array[:-1]).any():
        raise InputError(
            f"offsets must increase from 0 to the number of rows ({n_rows}), but range from "
            f"{array[0]} to {array[-1]}; to pass one bag id per row, use Bags.from_ids"
        )
    return array
