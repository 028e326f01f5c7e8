"""Helpers for all benchmarks: the public data sets, command-line arguments and output tables."""

import argparse
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import StandardScaler

MULTICLASS_DATASETS = (
    "satimage",
    "waveform",
    "yeast",
    "letter",
    "pendigits",
    "covertype_sample",
    "reuters_r8",
)
SOFTMAX_PARAMS = {"loss": "logistic", "pooling": "softmax"}


def load_dataset(name: str) -> dict | None:
    """Return the arrays of `$MILCORE_DATA/NAME.npz`; if it is missing, say so and return None."""
    directory = os.environ.get("MILCORE_DATA", "")
    path = Path(directory, f"{name}.npz")
    if not directory or not path.is_file():
        print(f"Skipped {name}: set MILCORE_DATA to a directory that contains {name}.npz.\n")
        return None
    with np.load(path, allow_pickle=False) as file:
        arrays = dict(file)
    if "indptr" in arrays:
        components = (arrays["data"], arrays["indices"], arrays["indptr"])
        arrays["X"] = sparse.csr_array(components, shape=arrays["shape"])
    arrays["X"] = arrays["X"].astype(np.float64)
    return arrays


def scale_features(X):
    """Standardize dense features, or apply tf-idf weighting to sparse word counts."""
    if sparse.issparse(X):
        return sparse.csr_matrix(TfidfTransformer().fit_transform(X))
    return StandardScaler().fit_transform(X)


def parse_arguments(description: str, names: Iterable[str], trials: int = 0) -> argparse.Namespace:
    """Parse `names`, the subset to run (all by default), and `--trials` if `trials` is nonzero."""
    names = list(names)
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(names)}")
    if trials:
        parser.add_argument("--trials", type=int, default=trials)
    arguments = parser.parse_args()
    unknown_names = set(arguments.names) - set(names)
    if unknown_names:
        parser.error(f"unknown name {min(unknown_names)!r}; choose from {', '.join(names)}")
    arguments.names = arguments.names or names
    return arguments


def print_table(header: list[str], rows: Iterable[Iterable]) -> None:
    """Print a Markdown table, each row as soon as it is computed."""
    for row_index, row in enumerate(rows):
        if row_index == 0:
            print(f"| {' | '.join(header)} |\n|{' --- |' * len(header)}")
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
    print()
