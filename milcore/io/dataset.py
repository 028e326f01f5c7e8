"""The result of reading a file or a directory, in any format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from milcore.data.bags import Bags
from milcore.data.matrices import LazyRows
from milcore.io.array_types import ObjectArray
from milcore.io.column_roles import make_column_option
from milcore.io.limits import check_memory
from milcore.io.provenance import Provenance
from milcore.linalg import AnyArray, FloatArray, IntArray, Matrix
from milcore.utils import InputError, MilcoreWarning


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """The contents of a data file. An *example* is a bag, a choice set or a flat row.

    Attributes:
        X: Array or CSR array of shape (n_rows, n_features); an example's rows are contiguous.
            Accessing it loads an entire directory, which `rows` and `bags` leave on disk.
        offsets: Shape (n_examples + 1,); example i is `X[offsets[i]:offsets[i + 1]]`. None for flat
            rows.
        ids: Each example's id, verbatim; None for flat rows without an id column.
        y: One label per example (None if missing), a matrix of shape (n_examples, n_labels) (NaN or
            None if missing), or (event, time) pairs. None if the data has no labels.
        relation: "<", "=" or ">" for each label, if some labels are censored.
        label_names: The column names of a matrix `y`.
        label_words: Each label column's spelling of 0 and 1, if all label columns are binary.
        label_order: The classes in the order in which the file declares them, if it does.
        winner: The index of the chosen row within each choice set; in prediction, -1 if none is.
        grades: Shape (n_rows,); the choice column, which shows the rows that tie with a winner.
        tasks: Each example's task, verbatim.
        weights: Each example's weight, if the file has weights.
        extra: The columns named by the option `extra`, in that order, with one value per example.
        covariates, subgroups: Likewise, for the options `covariate` and `subgroup`.
        splits: For each predefined split, each example's "train", "val", "test", fold name or None.
        marks: Shape (n_rows,); instance labels, each 1, 0 or NaN.
        coords: Shape (n_rows, n_axes); the top left corner of each patch, or NaN.
        feature_names: None if the file does not name its features.
        files: The file that was read, or the files of a directory in the order of their rows.
        lines: Shape (n_rows,); each row's one-based location in its file.
        unit: What `lines` counts, "line" or "row".
        format: The name of the format that was read.
        options: JSON-compatible keywords with which `read` loads new data for a model of this data.
        left_out: Maps each reason for exclusion to the names of the excluded items.
        assumption_warnings: A warning for each ambiguity that was resolved by a default;
            `assumptions` has the same as strings.
        named_columns: Whether options such as `label` can refer to columns in this format.
        instance_ids: Each row's id, from the column `instance`.
        slides, slide_index: The slide names, and each row's index into them. For a directory they
            correspond to `files`. None for a table without a `slide` column.
        patients, patient_column: Each example's patient, and the source: a column name or
            "barcode".
        sites: Each example's hospital.
        groups, kept_together: An integer per example, equal for examples that share a patient or a
            value of `keep_together`, and the columns that caused this. None and () without groups.
        patch_sizes: For each of `files`, the side length of a patch in the unit of `coords`, or
            NaN.
        slide_sizes: For each of `files`, the width and the height of the slide in that unit.
        coord_unit: "px" or "um" if the files record it, "unknown" if the scale of `coords` is
            ambiguous, and otherwise None.
        centred: Whether the files stored patch centers, which were shifted by half a patch.
        provenance: What the files record about the computation of their features.
    """

    storage: Matrix | LazyRows
    offsets: IntArray | None
    ids: ObjectArray | None
    files: tuple[Path, ...]
    lines: IntArray
    unit: str
    options: Mapping[str, Any]
    format: str = ""
    y: AnyArray | None = None
    relation: AnyArray | None = None
    label_names: tuple[str, ...] | None = None
    label_words: dict[str, list[Any]] | None = None
    label_order: tuple[Any, ...] | None = None
    winner: IntArray | None = None
    grades: FloatArray | None = None
    tasks: ObjectArray | None = None
    weights: FloatArray | None = None
    extra: Mapping[str, AnyArray] = field(default_factory=dict)
    covariates: Mapping[str, AnyArray] = field(default_factory=dict)
    subgroups: Mapping[str, AnyArray] = field(default_factory=dict)
    splits: Sequence[ObjectArray] = ()
    marks: FloatArray | None = None
    coords: FloatArray | None = None
    feature_names: tuple[str, ...] | None = None
    left_out: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    assumption_warnings: tuple[MilcoreWarning, ...] = ()
    named_columns: bool = True
    instance_ids: ObjectArray | None = None
    slides: tuple[str, ...] | None = None
    slide_index: IntArray | None = None
    patients: ObjectArray | None = None
    patient_column: str | None = None
    sites: ObjectArray | None = None
    groups: IntArray | None = None
    kept_together: tuple[str, ...] = ()
    patch_sizes: FloatArray | None = None
    slide_sizes: FloatArray | None = None
    coord_unit: str | None = None
    centred: bool = False
    provenance: Provenance = field(default_factory=Provenance)

    @cached_property
    def X(self) -> Matrix:
        if not isinstance(self.storage, LazyRows):
            return self.storage
        row_count, feature_count = self.storage.shape
        check_memory(self.files[0].parent, row_count * feature_count * self.storage.dtype.itemsize)
        return self.storage[:]

    @property
    def encoder(self) -> str | None:
        """The name of the feature extractor, if the files record it."""
        return self.provenance.encoder

    @property
    def assumptions(self) -> tuple[str, ...]:
        return tuple(map(str, self.assumption_warnings))

    def __len__(self) -> int:
        return len(self.lines) if self.offsets is None else len(self.offsets) - 1

    def __repr__(self) -> str:
        row_count, feature_count = self.rows.shape
        shape = f"{row_count} rows x {feature_count}"
        return f"<Dataset from {self.format}: {len(self)} examples, {shape}>"

    @property
    def names(self) -> AnyArray:
        """`ids`, or the line numbers of flat rows that have no ids."""
        return self.lines if self.ids is None else self.ids

    @property
    def rows(self) -> Matrix | LazyRows:
        """`X` without loading it: for a large directory, rows are read when they are indexed."""
        is_loaded = "X" in vars(self)
        return self.X if is_loaded else self.storage

    @property
    def bags(self) -> Bags:
        """The bags or choice sets, backed by `rows`."""
        if self.offsets is None:
            raise InputError(
                f"{self.files[0]} was read as flat rows; specify the column that groups them with ",
                make_column_option("bag"),
                ", or for choice sets ",
                make_column_option("group"),
            )
        return Bags(
            self.rows,
            self.offsets,
            ids=self.ids,
            feature_names=self.feature_names,
            covariates=dict(self.covariates) or None,
            marks=self.marks,
        )

    @property
    def file_index(self) -> IntArray:
        """Each row's index into `files`."""
        if len(self.files) == 1 or self.slide_index is None:
            return np.broadcast_to(0, len(self.lines))
        return self.slide_index

    def source(self, row: int) -> tuple[Path, int]:
        """Return the file that contains `X[row]`, and the line or row number in that file."""
        return self.files[self.file_index[row]], int(self.lines[row])
