"""Examples together with their labels and metadata, so that a subset stays aligned."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import _safe_indexing

from milcore.core import RawTargets, Target
from milcore.data import Bags, FeaturesLike, align_to_ids, as_bags, as_label_array, is_dask
from milcore.estimators.composition import check_estimator_interface, resolve_target_type
from milcore.estimators.fitting import has_fit_parameter, standardize_targets
from milcore.inference.model_adapter import BagModel, ModelAdapter
from milcore.linalg import AnyArray, FloatArray, IntArray, gather
from milcore.model_selection import encode_groups
from milcore.targets.validation import validate_targets, validate_vector
from milcore.utils import InputError

# Feature values that are read and scaled at a time, unless a single bag has more.
BATCH_VALUE_COUNT = 2**24
_PER_EXAMPLE_FIELDS = ("X", "y", "ids", "groups", "patients", "site")


@dataclass(frozen=True, eq=False)
class ExampleSet:
    """Bags or flat rows, with everything that is recorded for each example.

    Attributes:
        X: `Bags`, or an array, sparse matrix or DataFrame with one row per example.
        y: The labels in the user's container, or None for prediction.
        extras: Keyword arguments of `fit` with one value per example, such as `sample_weight`.
        ids: The name of each example.
        groups: One value per example. Examples with equal values stay in one fold.
        grades: For choice sets, the relevance of each row. Rows of equal relevance tie.
        patients: The patient of each example.
        site: The hospital, scanner or batch of each example.
        subgroups: Named columns. Metrics are also computed for each value of each column.
        target_type: The type of `y`, if the model has no reduction that declares it.
    """

    X: Any
    y: Any
    extras: Mapping[str, Any]
    ids: AnyArray
    groups: Any = None
    grades: AnyArray | None = None
    patients: AnyArray | None = None
    site: AnyArray | None = None
    subgroups: Mapping[str, AnyArray] = field(default_factory=dict)
    target_type: str | None = None

    @classmethod
    def from_fit_arguments(
        cls,
        model: BagModel,
        X: FeaturesLike,
        y: object,
        extras: Mapping[str, object],
        *,
        ids: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        grades: ArrayLike | None = None,
        patients: ArrayLike | None = None,
        site: ArrayLike | None = None,
        subgroups: Mapping[str, ArrayLike] | None = None,
    ) -> "ExampleSet":
        """Validate the arguments of `model.fit` and the metadata, and align them with `X`."""
        check_estimator_interface(model)
        target_type = resolve_target_type(model, X, y)
        adapter = ModelAdapter(model, target_type)
        features = _convert_features(X, adapter.takes_bags)
        example_count = features.shape[0]
        bag_ids = features.ids if isinstance(features, Bags) else None
        aligner = _Aligner(example_count, bag_ids)

        labels = aligner.align_values(_densify_labels(y), "y")
        aligned_extras = {
            name: aligner.align_values(values, name)
            for name, values in extras.items()
            if values is not None
        }
        if ids is not None:
            example_ids = aligner.align_column(ids, "ids")
        else:
            example_ids = np.arange(example_count) if bag_ids is None else bag_ids
        patient_ids = None if patients is None else aligner.align_column(patients, "patients")
        sites = None if site is None else aligner.align_column(site, "site")
        if sites is not None and pd.isna(sites).any():
            example_id = example_ids[pd.isna(sites)].tolist()[0]
            raise InputError(f"the example {example_id!r} has no site; every example needs one")
        label_kind = adapter.declared_label_kind
        if labels is not None and label_kind.column_names:
            ones = np.ones(example_count, dtype=int)
            targets = validate_targets(labels, example_count, "bag")
            labels = label_kind.checked(
                RawTargets(targets, ones, ones, lambda index: f"bag {example_ids[index]}")
            )
        elif labels is not None and target_type in (Target.CLASS, Target.NUMBER):
            labels = standardize_targets(labels, target_type)
        elif label_kind.is_single_label and getattr(labels, "shape", ())[1:] == (1,):
            labels = validate_vector(as_label_array(labels))
        subgroup_columns = {} if subgroups is None else subgroups
        return cls(
            X=features,
            y=labels,
            extras=aligned_extras,
            ids=example_ids,
            grades=None if grades is None else _validate_grades(grades, features),
            subgroups={
                str(name): aligner.align_column(values, str(name))
                for name, values in subgroup_columns.items()
            },
            groups=aligner.align_values(groups, "groups"),
            patients=patient_ids,
            site=sites,
            target_type=target_type,
        )

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def __getitem__(self, indices: IntArray) -> "ExampleSet":
        extras = {name: _take(values, indices) for name, values in self.extras.items()}
        grades = None
        if self.grades is not None:
            row_indices, _ = gather(self.offsets, indices)
            grades = self.grades[row_indices]
        subgroups = {name: values[indices] for name, values in self.subgroups.items()}
        fields = {name: _take(getattr(self, name), indices) for name in _PER_EXAMPLE_FIELDS}
        return replace(self, extras=extras, grades=grades, subgroups=subgroups, **fields)

    def select(self, indices: IntArray) -> "ExampleSet":
        """Return the examples at `indices`, without a copy if those are all examples in order."""
        return self if np.array_equal(indices, np.arange(len(self))) else self[indices]

    @cached_property
    def bags(self) -> Bags:
        """The examples as bags. A flat row is a bag of one instance, without its text columns."""
        if isinstance(self.X, Bags):
            return self.X
        rows = self.X
        if isinstance(rows, pd.DataFrame):
            rows = rows.infer_objects().select_dtypes(["number", "bool"]).to_numpy(float)
        elif rows.dtype.kind in "OU":
            rows = pd.DataFrame(rows).apply(pd.to_numeric, errors="coerce").fillna(0).to_numpy()
        return Bags(rows, self.offsets)

    @cached_property
    def patient_codes(self) -> IntArray:
        """Each example's patient, numbered from 0. A missing patient gets a code of its own."""
        if self.patients is None:
            return np.arange(len(self))
        codes, _ = pd.factorize(self.patients)
        codes = np.where(codes < 0, -1 - np.arange(len(self)), codes)
        return np.asarray(pd.factorize(codes)[0])

    @cached_property
    def site_codes(self) -> IntArray:
        """Each example's site, numbered from 0. Without `site`, all examples have the code 0."""
        if self.site is None:
            return np.zeros(len(self), dtype=int)
        return encode_groups(self.site, len(self))

    @property
    def offsets(self) -> IntArray:
        """The first row of each example, of shape (n_examples + 1,)."""
        return self.X.offsets if isinstance(self.X, Bags) else np.arange(len(self) + 1)

    @property
    def feature_count(self) -> int:
        """The number of columns of an instance or a row."""
        return self.X.n_features if isinstance(self.X, Bags) else int(self.X.shape[1])

    @property
    def has_multiple_instances(self) -> bool:
        """Whether any example has more than one row."""
        return bool(self.offsets[-1] > len(self))

    @property
    def weights(self) -> FloatArray:
        """The sample weights, of shape (n_examples,)."""
        return np.asarray(self.extras.get("sample_weight", np.ones(len(self))), dtype=float)

    @property
    def relation(self) -> AnyArray | None:
        """The censoring sign of each continuous target: "<", "=" or ">". None if all are exact."""
        return np.asarray(self.extras["relation"]) if "relation" in self.extras else None

    @cached_property
    def y_true(self) -> AnyArray:
        """The labels as an array."""
        return as_label_array(self.y)

    @property
    def labeled_indices(self) -> IntArray:
        """The indices of the examples that have a label for at least one output."""
        if self.y_true.dtype.names:
            return np.arange(len(self))
        is_unlabeled = pd.isna(self.y_true).reshape(len(self), -1).all(axis=1)
        return np.flatnonzero(~is_unlabeled)

    def resolve_tied_choices(
        self, y_pred: AnyArray, indices: IntArray | slice = slice(None)
    ) -> AnyArray:
        """Return `y_true[indices]`, with the predicted item wherever it ties with the true one."""
        y_true = self.y_true[indices]
        if self.grades is None:
            return y_true
        row_starts = self.offsets[:-1][indices]
        is_tie = self.grades[row_starts + y_pred] == self.grades[row_starts + y_true]
        return np.where(is_tie, y_pred, y_true)

    def iter_batches(self) -> Iterator["ExampleSet"]:
        """Yield the examples in order, in batches of at most `BATCH_VALUE_COUNT` values."""
        bags = self.X
        if not isinstance(bags, Bags) or not _can_batch(bags):
            yield self
            return
        max_row_count = BATCH_VALUE_COUNT // bags.n_features
        start = 0
        while start < len(bags):
            row_limit = bags.offsets[start] + max_row_count
            stop = max(start + 1, int(np.searchsorted(bags.offsets, row_limit, "right")) - 1)
            yield self[np.arange(start, stop)]
            start = stop

    def fit(
        self, model: BagModel, dataset: "ExampleSet | None" = None, *, store_summary: bool = True
    ) -> BagModel:
        """Return a clone of `model` that is fitted to these examples.

        Args:
            dataset: The examples from which these were selected. If the selection made a copy,
                that copy may be scaled in place, and must not be used again.
            store_summary: Whether the model stores a summary of its training data.
        """
        rows = getattr(self.X, "X", None)
        is_copy = False
        if dataset is not None and type(rows) is np.ndarray:
            is_copy = not np.may_share_memory(rows, dataset.X.X)
        fit_params = self.get_fit_params(model)
        return ModelAdapter(model).fit_clone(
            self.X, self.y, fit_params, overwrite=is_copy, store_summary=store_summary
        )

    def get_fit_params(self, model: BagModel) -> dict[str, Any]:
        """Return the extras, plus `groups` and `site` if `fit` accepts them."""
        optional_params = {"groups": self.groups, "site": self.site}
        accepted_params = {
            name: value
            for name, value in optional_params.items()
            if value is not None and has_fit_parameter(model, name)
        }
        return {**self.extras, **accepted_params}


@dataclass(frozen=True)
class _Aligner:
    """Aligns per-example arguments with the bag ids, and checks their length."""

    example_count: int
    bag_ids: AnyArray | None

    def align_values(self, values: Any, name: str) -> Any:
        """Return `values` in the order of the examples and in the same type of container."""
        aligned = align_to_ids(values, self.bag_ids, name)
        if aligned is not None and len(aligned) != self.example_count:
            raise InputError(
                f"{name} has {len(aligned)} entries, for {self.example_count} examples"
            )
        return aligned

    def align_column(self, values: ArrayLike, name: str) -> AnyArray:
        """Return `values` as an array of shape (n_examples,)."""
        column = as_label_array(align_to_ids(values, self.bag_ids, name))
        if column.shape != (self.example_count,):
            raise InputError(
                f"{name} has the shape {column.shape}, for {self.example_count} examples"
            )
        return column


def _convert_features(X: Any, takes_bags: bool) -> Any:
    """Return `X` in a container that has a shape and supports row indexing."""
    if takes_bags:
        return as_bags(X)
    if sparse.issparse(X):
        return X.tocsr()
    return X if hasattr(X, "shape") else np.asarray(X)


def _densify_labels(y: Any) -> object:
    if sparse.issparse(y):
        return y.toarray()
    return y if y is None or hasattr(y, "__len__") else np.asarray(y)


def _validate_grades(grades: ArrayLike, features: object) -> AnyArray:
    values = np.asarray(grades)
    if not isinstance(features, Bags) or len(values) != features.offsets[-1]:
        raise InputError(
            f"grades has {len(values)} entries; it applies to choice sets, and needs one per item"
        )
    return values


def _take(values: object, indices: IntArray) -> Any:
    if isinstance(values, np.ndarray | Bags | pd.Categorical):
        return values[indices]
    return None if values is None else _safe_indexing(values, indices)


def _can_batch(bags: Bags) -> bool:
    """Sparse and Dask features need no batching, and edges may connect different bags."""
    return not (sparse.issparse(bags.X) or is_dask(bags.X) or len(bags.edges))
