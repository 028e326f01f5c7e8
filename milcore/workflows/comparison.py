"""Compare two files of predictions."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from milcore.evaluation import ModelComparison, compare
from milcore.utils import InputError, format_list, warn
from milcore.workflows.options import FilePath


def compare_files(
    first_path: FilePath,
    second_path: FilePath,
    *,
    columns: Mapping[str, Sequence[str] | None] | None = None,
    positive: str | Mapping[str, str] | None = None,
    skip_missing: bool = False,
) -> ModelComparison:
    """Return the paired differences between two prediction files, as `milcore compare` does.

    Args:
        first_path: A CSV or JSON file of predictions.
        second_path: The predictions to subtract, for the same ids.
        columns: The column names for the roles id, truth, score, event, fold and patient, if they
            are not the standard ones.
        positive: The class that sensitivity refers to, and that high scores indicate in a file that
            does not state it. For several targets, one value or a mapping from their names.
        skip_missing: Exclude the ids that occur in only one file.
    """
    comparison = compare(
        _read_predictions(Path(first_path)),
        _read_predictions(Path(second_path)),
        names=(str(first_path), str(second_path)),
        columns=columns,
        pos_label=positive,
        skip_missing=skip_missing,
    )
    excluded_ids = comparison.left_out
    if excluded_ids:
        warn(
            f"excluded ids that occur in only one file ({len(excluded_ids):,}): "
            f"{format_list(excluded_ids)}"
        )
    return comparison


def _read_predictions(path: Path) -> pd.DataFrame:
    """Read a table without converting its cells, so that an id such as 007 keeps its zeros."""
    try:
        if path.suffix.lower() == ".json":
            with path.open(encoding="utf-8-sig") as stream:
                return pd.read_json(stream, dtype=False, convert_dates=False, precise_float=True)
        return pd.read_csv(
            path,
            sep=None,
            engine="python",
            encoding="utf-8-sig",
            dtype=str,
            keep_default_na=False,
            na_values=[""],
        )
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path} is not a table of predictions in CSV or JSON: {error}") from None
