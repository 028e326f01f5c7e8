"""Write the synthetic data files that the manual uses."""

import io
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile, is_zipfile

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from milcore.datasets import make_choice_sets, make_witness_bags
from milcore.linalg import FloatArray, IntArray
from milcore.utils import InputError, write_atomically
from milcore.workflows.sample_cohort import make_sample_cohort


class SampleFile(NamedTuple):
    """The contents of a file, and a description if it is to be listed."""

    contents: bytes
    description: str = ""


def write_sample_files(
    table_directory: Path | None = None, cohort_directory: Path | None = None
) -> dict[str, str]:
    """Write the sample CSV files, the sample cohorts, or both.

    Returns:
        A description of each of the main files, by its path.

    Raises:
        InputError: Before anything is written, if a file exists with other contents.
    """
    files: dict[Path, SampleFile] = {}
    if table_directory is not None:
        files |= {table_directory / name: file for name, file in _make_table_files().items()}
    if cohort_directory is not None:
        files |= {cohort_directory / name: file for name, file in _make_cohort_files().items()}
    for path, file in files.items():
        if path.exists() and _strip_timestamps(path.read_bytes()) != _strip_timestamps(
            file.contents
        ):
            raise InputError(f"{path} exists and would be overwritten; choose another directory")
    for path, file in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(file.contents)
    return {str(path): file.description for path, file in files.items() if file.description}


def _strip_timestamps(contents: bytes) -> bytes | dict[str, int]:
    """Return `contents`, or for a workbook the checksums of the members that hold its data."""
    if not is_zipfile(io.BytesIO(contents)):
        return contents
    members = ZipFile(io.BytesIO(contents)).infolist()
    return {member.filename: member.CRC for member in members if member.filename.startswith("xl/")}


def _make_table_files() -> dict[str, SampleFile]:
    unlabeled_molecules = _make_molecules(61, 6).drop(columns="active")
    unlabeled_compounds = _make_compounds(121, 4).drop(columns="pIC50")
    tables = {
        "train.csv": (_make_molecules(1, 60), "60 made-up molecules of 4 conformers, with labels"),
        "new.csv": (unlabeled_molecules, "6 more, without"),
        "choices.csv": (_make_trips(), "100 made-up trips, each a choice among 3 routes"),
        "conformers.csv": (_make_compounds(1, 120), "120 made-up compounds, with potencies"),
        "candidates.csv": (unlabeled_compounds, "4 more, without"),
    }
    return {
        name: SampleFile(table.to_csv(index=False, lineterminator="\n").encode(), description)
        for name, (table, description) in tables.items()
    }


def _make_cohort_files() -> dict[str, SampleFile]:
    """Return the patch embeddings, workbooks and thumbnails of two hospitals."""
    if not (find_spec("h5py") and find_spec("openpyxl")):
        raise InputError(
            "the sample cohort has HDF5 files and workbooks, which require the extras "
            "hdf5 and excel"
        )
    internal = make_sample_cohort("A", patient_count=90, seed=0)
    external = make_sample_cohort("B", patient_count=50, seed=1)
    # As in a real cohort, one slide file and one diagnosis are missing.
    del internal.feature_files[internal.table["slide_id"][10]]
    internal.table.loc[internal.table["case_id"] == "A-040", "diagnosis"] = None

    contents_by_pattern = {
        "slides/{}.h5": internal.feature_files,
        "external/{}.h5": external.feature_files,
        "thumbnails/{}.jpg": internal.thumbnails | external.thumbnails,
    }
    files = {
        pattern.format(slide_name): SampleFile(contents)
        for pattern, contents_by_slide in contents_by_pattern.items()
        for slide_name, contents in contents_by_slide.items()
    }
    files["clinical.xlsx"] = SampleFile(
        _encode_workbook(internal.table),
        f"90 made-up patients; slides/ has {len(internal.feature_files)} files",
    )
    files["external.xlsx"] = SampleFile(
        _encode_workbook(external.table),
        f"50 from elsewhere; external/ has {len(external.feature_files)}",
    )
    return files


def _make_molecules(first_number: int, count: int) -> pd.DataFrame:
    """Return conformers of molecules that are active if one conformer is long and narrow."""
    bags, y = make_witness_bags(count, 4, 4, 1, shift=[4, -3, 0, 0], random_state=first_number)
    bag_columns: dict[str, ArrayLike] = {
        "molecule": [f"m{first_number + index}" for index in range(count)],
        "active": np.array(["no", "yes"])[y],
    }
    table = _repeat_bag_columns(bag_columns, bags.sizes)
    return pd.concat([table, _make_descriptors(np.asarray(bags.X))], axis=1)


def _make_compounds(first_number: int, count: int) -> pd.DataFrame:
    """Return conformers of compounds whose potency is that of the longest, narrowest conformer."""
    rng = np.random.default_rng(first_number)
    sizes = rng.integers(3, 9, count)
    latent = rng.standard_normal((sizes.sum(), 4))
    max_scores = np.maximum.reduceat(latent @ [0.9, -0.7, 0, 0.3], sizes.cumsum() - sizes)
    bag_columns: dict[str, ArrayLike] = {
        "compound": [f"c{first_number + index}" for index in range(count)],
        "pIC50": rng.normal(5 + max_scores, 0.25).round(2),
    }
    table = _repeat_bag_columns(bag_columns, sizes)
    conformer_numbers = table.groupby("compound").cumcount() + 1
    table.insert(1, "conformer", table["compound"] + "-" + conformer_numbers.astype(str))
    return pd.concat([table, _make_descriptors(latent)], axis=1)


def _make_descriptors(latent: FloatArray) -> pd.DataFrame:
    """Scale standard normal values of shape (n_conformers, 4) to plausible descriptors."""
    values = (latent * [0.8, 0.4, 30, 0.1] + [9, 5, 180, 0]).round(2)
    values += 0.0  # Converts -0.0 to 0.0.
    return pd.DataFrame(values, columns=["length", "width", "torsion", "charge"])


def _make_trips() -> pd.DataFrame:
    """Return choice sets of routes, where travelers prefer low times, fares and waits."""
    sets, winners = make_choice_sets(100, 3, 3, coef=[-3, -2, -1], random_state=0)
    table = _repeat_bag_columns({"trip": [f"t{index + 1}" for index in range(100)]}, sets.sizes)
    table["chosen"] = np.eye(3, dtype=int)[winners].ravel()
    table[["minutes", "fare", "wait"]] = (np.asarray(sets.X) * [8, 1.5, 2] + [40, 7, 8]).round(1)
    return table


def _repeat_bag_columns(columns: Mapping[str, ArrayLike], sizes: IntArray) -> pd.DataFrame:
    return pd.DataFrame({name: np.repeat(values, sizes) for name, values in columns.items()})


def _encode_workbook(table: pd.DataFrame) -> bytes:
    buffer = io.BytesIO()
    table.to_excel(buffer, index=False, engine="openpyxl")
    return buffer.getvalue()
