"""A table of held-out predictions, from milcore or from another tool."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from milcore.core import LabeledPredictions
from milcore.data.barcodes import extract_patient_barcode
from milcore.linalg import FloatArray, IntArray
from milcore.model_selection import merge_groupings
from milcore.utils import ColumnTable, InputError, Option

# The usual names for each role, by descending priority. "label" is the true label only if no other
# name matches; otherwise it is the prediction.
DEFAULT_COLUMN_NAMES = {
    "id": ("id", "slide_id", "slide", "bag", "bag_id", "sample_id", "sample", "case_id", "patient"),
    "truth": ("truth", "y_true", "true", "y", "target", "time", "label"),
    "score": ("score", "y_score", "risk", "p_1", "prob", "probability", "y_pred", "prediction"),
    "event": ("event",),
    "fold": ("fold",),
    "patient": ("group", "patient", "patient_id", "case_id"),
}
TARGET_TYPE_COLUMN = "target_type"
POSITIVE_COLUMN = "positive_class"
WEIGHT_COLUMN = "sample_weight"
# Further columns of `Evaluation.table`, which keep their names.
_MILCORE_COLUMNS = (
    *("label", "site", "relation", "truth_rank", "label_rank", "right"),
    *(TARGET_TYPE_COLUMN, POSITIVE_COLUMN, WEIGHT_COLUMN),
)
# These describe the examples and not the model, so a table can take them from the other table.
_SHARED_COLUMN_PREFIXES = ("fold", "relation", "truth_rank", WEIGHT_COLUMN)
# The apostrophe with which `write_table` keeps a spreadsheet from evaluating a cell.
_FORMULA_ESCAPE = r"^'(?=\s*[=+\-@])"
_BOOLEAN_CODES = {"True": "1", "TRUE": "1", "true": "1", "False": "0", "FALSE": "0", "false": "0"}


def make_record_columns(
    labeled_predictions: LabeledPredictions, weights: FloatArray
) -> ColumnTable:
    """Return the columns that the metrics need in addition to `to_columns`."""
    predictions = labeled_predictions.found
    row_count = len(weights)
    columns: ColumnTable = {}
    if labeled_predictions.kind.is_nominal:
        if predictions.scores.ndim > predictions.labels.ndim:
            columns |= predictions.make_class_columns({"score": predictions.scores})
        calibrated = labeled_predictions.probabilities
        if predictions.probabilities is None and calibrated is not None:
            columns |= predictions.make_class_columns({"calibrated": calibrated})
        if predictions.positive_index is not None:
            positive_indices = np.full(row_count, predictions.positive_index)
            columns[POSITIVE_COLUMN] = predictions.get_classes()[positive_indices]
        elif predictions.labels.ndim == 2:
            positives = [classes[index] for classes, index in predictions.binary_outputs]
            for index, name in enumerate(predictions.get_classes()):
                positive = positives[index] if positives else 1
                columns[f"{POSITIVE_COLUMN}:{name}"] = np.full(row_count, positive)
    if np.any(weights != 1):
        columns[WEIGHT_COLUMN] = weights
    columns[TARGET_TYPE_COLUMN] = np.full(row_count, str(labeled_predictions.kind.name))
    return columns


class PredictionTable(NamedTuple):
    """Predictions under the column names of `Evaluation.table`, with `patient` for the group.

    Attributes:
        name: The name of the table in error messages.
        score_column: The original name of the column `score`.
    """

    frame: pd.DataFrame
    name: str
    score_column: str = "score"

    @classmethod
    def from_frame(
        cls, frame: pd.DataFrame, name: str, requested_columns: Mapping[str, list[str]]
    ) -> "PredictionTable":
        """Find the column of each role, among `requested_columns` and then the default names."""
        is_multioutput = any(column.startswith("truth:") for column in frame)
        role_columns = _assign_roles(frame, requested_columns, is_multioutput)
        other_columns = {
            column: column
            for column in frame
            if (":" in column or column in _MILCORE_COLUMNS) and column not in role_columns.values()
        }
        source_columns = other_columns | role_columns
        table = pd.DataFrame({role: frame[column] for role, column in source_columns.items()})

        required_roles = ["id"] if is_multioutput else ["id", "truth"]
        if not any(column.startswith(("truth:", "score:", "probability:")) for column in table):
            required_roles.append("score")
        for role in required_roles:
            if role not in table:
                raise InputError(
                    f"{name} has the columns {', '.join(frame)}; specify which is the {role} with ",
                    Option(role, placeholder="COLUMN"),
                )
        for role, column in role_columns.items():
            is_missing = table[role].isna()
            if role != "patient" and is_missing.any():
                raise InputError(f"{name}: row {is_missing.argmax() + 1} has no {column!r}")
        table["id"] = _unescape_cells(table["id"])
        is_duplicate = table.duplicated(["id", "fold"] if "fold" in role_columns else ["id"])
        if is_duplicate.any():
            raise InputError(
                f"{name} has {table['id'][is_duplicate].iloc[0]!r} twice in one fold; specify a "
                "column of unique ids with ",
                Option("id", placeholder="COLUMN"),
            )
        return cls(table, name, role_columns.get("score", "score"))

    @property
    def is_cross_validated(self) -> bool:
        """Whether the predictions come from more than one fold."""
        return "fold" in self.frame and self.frame["fold"].nunique() > 1

    def get_strings(self, column: str) -> NDArray[np.str_]:
        """Return a column as strings, in which 1 and 1.0 are equal."""
        return normalize_labels(self._get_column(column))

    def get_constant(self, column: str) -> str | None:
        """Return the value that `column` has in every row, or None if the table lacks it."""
        if column not in self.frame:
            return None
        values = np.unique(self.get_strings(column)).tolist()
        if len(values) > 1:
            raise InputError(
                f"{self.name}: the column {column!r} has both {values[0]!r} and {values[1]!r}; "
                "it needs one value for all rows"
            )
        return str(values[0])

    def list_suffixes(self, prefix: str) -> list[str]:
        """Return NAME for each column `prefix:NAME`."""
        columns = [column for column in self.frame if column.startswith(f"{prefix}:")]
        return [column.partition(":")[2] for column in columns]

    def get_numbers(self, column: str) -> FloatArray:
        """Return a column as finite floats, or raise `InputError`."""
        values = pd.to_numeric(self._get_column(column), errors="coerce").to_numpy(float)
        invalid_rows = np.flatnonzero(~np.isfinite(values))
        if len(invalid_rows):
            value = self.frame[column].tolist()[invalid_rows[0]]
            raise InputError(f"{self.name}: the {column} {value!r} is not a number")
        return np.asarray(values)

    def intersect(self, other: "PredictionTable") -> "PredictionTable":
        """Keep the ids of both tables, and add the shared columns that only `other` has."""
        added_columns = [
            column
            for column in other.frame
            if column.startswith(_SHARED_COLUMN_PREFIXES) and column not in self.frame
        ]
        other_frame = other.frame[["id", *added_columns]].drop_duplicates()
        return self._replace(frame=self.frame.merge(other_frame, on="id"))

    def compute_groups(self) -> IntArray:
        """Group the rows by patient, from a column or a barcode, and by held-out site."""
        frame = self.frame
        groupings = [frame["id"].map(lambda name: extract_patient_barcode(name) or name)]
        if "patient" in frame:
            groupings.append(
                frame["id"].where(frame["patient"].isna(), self.get_strings("patient"))
            )
        if "site" in frame and self.is_cross_validated:
            repeat_count = frame.groupby("id").size().max()
            # Sites were held out if each occurs in only one fold of every repeat.
            if frame.groupby("site")["fold"].nunique().max() <= repeat_count:
                groupings.append(frame["site"].astype(str))
        return merge_groupings(*(grouping.to_numpy(object) for grouping in groupings))

    def check_same_labels(self, other: "PredictionTable") -> None:
        """Raise `InputError` if the tables disagree on the true label of an example."""
        columns = self._list_label_columns()
        other_columns = other._list_label_columns()
        if columns != other_columns:
            raise InputError(
                f"{self.name} has the true labels in {columns}, and {other.name} in {other_columns}"
            )
        other_frame = other.frame.drop_duplicates("id")
        merged = self.frame.merge(other_frame, on="id", suffixes=("", "'"))
        for column in columns:
            labels = normalize_labels(merged[column])
            other_labels = normalize_labels(merged[f"{column}'"])
            numbers = pd.to_numeric(pd.Series(labels), errors="coerce")
            other_numbers = pd.to_numeric(pd.Series(other_labels), errors="coerce")
            is_close = np.isclose(numbers, other_numbers, rtol=1e-4, atol=0)
            # Of equally relevant items, the true one in a table is the one that its model chose.
            may_be_tie = merged.filter(["right", "right'"]).astype(float).any(axis=1).to_numpy()
            mismatches = np.flatnonzero((labels != other_labels) & ~is_close & ~may_be_tie)
            if len(mismatches):
                row = mismatches[0]
                raise InputError(
                    f"{merged['id'][row]!r} has the {column} {labels[row]} in {self.name}, and "
                    f"{other_labels[row]} in {other.name}"
                )

    def _get_column(self, column: str) -> pd.Series:
        if column not in self.frame:
            raise InputError(f"{self.name} has no column {column!r}")
        return self.frame[column]

    def _list_label_columns(self) -> list[str]:
        return sorted(
            column
            for column in self.frame
            if column == "event" or column.partition(":")[0] == "truth"
        )


def _assign_roles(
    frame: pd.DataFrame, requested_columns: Mapping[str, list[str]], is_multioutput: bool
) -> dict[str, str]:
    """Return the column of each role that has one. No column gets two roles."""
    normalized_columns = {re.sub(r"\W+", "_", column.strip().lower()): column for column in frame}
    role_columns: dict[str, str] = {}
    for role, default_names in DEFAULT_COLUMN_NAMES.items():
        if is_multioutput and role == "truth":
            continue
        defaults = [
            normalized_columns[name] for name in default_names if name in normalized_columns
        ]
        for column in [*requested_columns.get(role, ()), *defaults]:
            if column in frame and column not in role_columns.values():
                role_columns[role] = column
                break
    return role_columns


def normalize_labels(values: ArrayLike) -> NDArray[np.str_]:
    """Return labels as strings, in which 1, 1.0 and True are equal, and a missing one is "nan"."""
    cells = pd.Series(values, dtype=object)
    strings = _unescape_cells(cells.where(cells.notna(), "nan"))
    strings = strings.str.replace(r"^([+-]?\d+)\.0+$", r"\1", regex=True).replace(_BOOLEAN_CODES)
    return np.array(strings.tolist(), dtype=str)


def _unescape_cells(cells: pd.Series) -> pd.Series:
    return cells.astype(str).str.replace(_FORMULA_ESCAPE, "", regex=True).str.strip()
