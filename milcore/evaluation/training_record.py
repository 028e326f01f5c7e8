"""What a fitted model records about its training data, for external validation.

The record is stored as the dict `model.training_`. Estimators write its row hashes and risk cutoff
in `fit`. This module extends it, validates it, and returns it as a `TrainingRecord`.
"""

import hashlib
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from milcore.data import Bags, FeaturesLike
from milcore.estimators.composition import apply_pipeline_steps, get_nested_attribute
from milcore.evaluation.cohorts import CohortSummary, is_valid_cohort_summary, summarize_cohort
from milcore.inference import BagModel, ExampleSet, ModelAdapter
from milcore.linalg import BoolArray, IntArray
from milcore.model_selection import RowHashes, group_duplicate_bags
from milcore.utils import InputError, MilcoreWarning, Option, compute_file_checksum

HashArray: TypeAlias = NDArray[np.uint64]

# The rows with the lowest hashes represent a bag, whatever the order of its rows.
_HASHED_ROWS_PER_BAG = 8
# A single shared row may be a blank tile.
_MIN_SHARED_ROW_COUNT = 2
_NO_PATIENT_HASH = np.uint64(0)


class OverlapWarning(MilcoreWarning):
    """Examples were excluded from a validation because the model was trained on them."""


class TrainingHashes(NamedTuple):
    """Sorted hashes of entire bags, of a few rows of each bag, and of patient ids."""

    bags: HashArray
    rows: HashArray
    patients: HashArray


@dataclass(frozen=True, eq=False)
class TrainingRecord:
    """What a model records about its training data. Older model files have empty records.

    Attributes:
        cohort: The summary of the training cohort, if `remember_training` or the CLI added one.
        risk_cutoff: For a survival model, the median risk score of the training examples.
    """

    hashes: TrainingHashes
    cohort: CohortSummary | None
    risk_cutoff: float | None


class ModelProvenance(NamedTuple):
    """What identifies the model of an external validation.

    Attributes:
        checksum: The SHA-256 of the model file, if its path was passed.
        cohort: The summary of the training cohort, if the model stores one.
    """

    checksum: str | None
    cohort: CohortSummary | None


def remember_training(
    model: BagModel,
    X: FeaturesLike,
    y: object,
    patients: ArrayLike | None = None,
    site: ArrayLike | None = None,
    **extras: object,
) -> None:
    """Add the patients and a cohort summary to the training record of a fitted model.

    Every model of bags stores hashes of a few rows of each training bag, in `training_`. This adds
    hashes of entire bags, of more rows, and of the patient ids.
    """
    examples = ExampleSet.from_fit_arguments(model, X, y, extras, patients=patients, site=site)
    update_training_record(model, examples, compute_training_hashes(examples))


def update_training_record(
    model: BagModel,
    examples: ExampleSet,
    hashes: TrainingHashes,
    names: Sequence[str] | None = None,
) -> None:
    """Store `hashes` and a summary of `examples` in `model`. `names` label the columns of `y`."""
    adapter = ModelAdapter(model)
    cohort = summarize_cohort(examples, adapter.label_kind, names or adapter.classes)
    get_training_record(model)  # Raises if the existing record is invalid.
    model.training_ = {
        **get_nested_attribute(model, "training_", {}),
        **hashes._asdict(),
        "cohort": cohort,
    }


def compute_training_hashes(examples: ExampleSet) -> TrainingHashes:
    """Hash the bags, a few rows of each bag, and the patient ids."""
    hashes = RowHashes.from_bags(examples.bags)
    groups = group_duplicate_bags(examples.bags, examples.patient_codes, hashes)
    rows = pd.DataFrame({"hash": hashes.row_hashes, "bag": hashes.bag_indices})
    rows = rows[hashes.information >= 1]
    # A row that occurs in unrelated bags identifies none of them.
    rows["group"] = groups.codes[rows["bag"]]
    rows = rows[rows.groupby("hash")["group"].transform("nunique") == 1]
    rows_per_bag = 0 if groups.has_shared_rows else _HASHED_ROWS_PER_BAG
    selected_rows = rows.sort_values("hash").groupby("bag").head(rows_per_bag)
    return TrainingHashes(
        bags=np.unique(hashes.bag_hashes[hashes.distinctive_bag_mask]),
        rows=np.unique(selected_rows["hash"].to_numpy()),
        patients=np.setdiff1d(_hash_patient_ids(examples), _NO_PATIENT_HASH),
    )


def get_training_record(model: BagModel) -> TrainingRecord:
    """Return the validated contents of `model.training_`."""
    stored = get_nested_attribute(model, "training_", {})
    if not isinstance(stored, Mapping):
        raise _make_invalid_record_error("training_")
    hash_arrays = []
    for key in TrainingHashes._fields:
        hashes = stored.get(key, np.empty(0, dtype=np.uint64))
        if getattr(hashes, "dtype", None) != np.uint64:
            raise _make_invalid_record_error(f"training_[{key!r}]")
        hash_arrays.append(hashes)
    if not is_valid_cohort_summary(stored.get("cohort", {})):
        raise _make_invalid_record_error("training_['cohort']")
    if not isinstance(stored.get("risk_cutoff", 0.0), float):
        raise _make_invalid_record_error("training_['risk_cutoff']")
    return TrainingRecord(
        hashes=TrainingHashes(*hash_arrays),
        cohort=stored.get("cohort"),
        risk_cutoff=stored.get("risk_cutoff"),
    )


def get_model_provenance(model: BagModel, path: str | os.PathLike[str] | None) -> ModelProvenance:
    """Return the checksum of the model file at `path`, and the model's training cohort."""
    checksum = None if path is None else compute_file_checksum(path)
    return ModelProvenance(checksum, get_training_record(model).cohort)


def exclude_training_examples(
    model: BagModel, dataset: ExampleSet, hashes: RowHashes, other_patients: bool
) -> tuple[IntArray, dict[str, tuple[str, ...]]]:
    """Exclude the bags and patients on which `model` was trained, with an `OverlapWarning`.

    Args:
        hashes: The hashes of `dataset.bags`.
        other_patients: Whether equal patient ids denote different people than in training.

    Returns:
        The indices of the remaining labeled examples, and the excluded ids by reason.
    """
    training_hashes = get_training_record(model).hashes
    bags = dataset.bags
    if not hasattr(model, "training_") and len(training_hashes.rows):
        # The last step of a pipeline has recorded the transformed bags.
        _, transformed = apply_pipeline_steps(model, dataset.X)
        if isinstance(transformed, Bags) and transformed is not bags:
            bags = transformed
            hashes = RowHashes.from_bags(bags)
    is_training_bag = _match_training_bags(training_hashes, hashes, bags.sizes)
    is_excluded = np.isin(dataset.patient_codes, dataset.patient_codes[is_training_bag])
    hint: tuple[str | Option, ...] = ()
    if not other_patients:
        has_training_id = np.isin(_hash_patient_ids(dataset), training_hashes.patients)
        if (has_training_id & ~is_excluded).any():
            hint = (
                "; if these patient ids denote other people than in training, pass ",
                Option("other_patients", True),
            )
        is_excluded |= has_training_id

    labeled_indices = dataset.labeled_indices
    remaining_indices = labeled_indices[~is_excluded[labeled_indices]]
    if not len(remaining_indices):
        raise InputError(
            "the model was trained on all of these examples or their patients, so they cannot "
            "evaluate it",
            *hint,
        )
    if is_excluded.any():
        message = (
            f"excluded {is_excluded.sum():,} examples, because the model was trained on them or "
            "their patients"
        )
        warnings.warn(OverlapWarning(message, *hint), stacklevel=3)
    masks = {
        "trained the model": is_training_bag,
        "patient trained the model": is_excluded & ~is_training_bag,
    }
    excluded_ids = {
        reason: tuple(map(str, dataset.ids[mask])) for reason, mask in masks.items() if mask.any()
    }
    return remaining_indices, excluded_ids


def _match_training_bags(
    training_hashes: TrainingHashes, hashes: RowHashes, bag_sizes: IntArray
) -> BoolArray:
    """Return whether each bag equals a training bag, or shares enough rows with training bags."""
    is_match = np.isin(hashes.bag_hashes, training_hashes.bags)
    is_shared_row = np.isin(hashes.row_hashes, training_hashes.rows) & (hashes.information >= 1)
    shared_hashes = pd.Series(hashes.row_hashes[is_shared_row])
    shared_counts = shared_hashes.groupby(hashes.bag_indices[is_shared_row]).nunique()
    required_counts = np.minimum(_MIN_SHARED_ROW_COUNT, bag_sizes[shared_counts.index])
    is_match[shared_counts.index[shared_counts >= required_counts]] = True
    return is_match


def _hash_patient_ids(examples: ExampleSet) -> HashArray:
    """Return a case-insensitive hash of each example's patient id."""
    hashes = np.full(len(examples), _NO_PATIENT_HASH)
    if examples.patients is None:
        return hashes
    for index, patient in enumerate(examples.patients):
        if not pd.isna(patient):
            encoded_id = str(patient).strip().casefold().encode("utf-8", "replace")
            digest = hashlib.blake2b(encoded_id, digest_size=8).digest()
            hashes[index] = int.from_bytes(digest, "big")
    return hashes


def _make_invalid_record_error(location: str) -> InputError:
    return InputError(
        f"the model's training record is damaged: {location} has an invalid value; refit the model"
    )
