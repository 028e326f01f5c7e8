import contextlib
import csv
import functools
import io
import json
import shutil
import tracemalloc
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer.main

from milcore import Bags
from milcore.cli import main


@dataclass(frozen=True)
class CliResult:
    """The captured output of one command."""

    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    def get_column(self, name):
        return [row[name] for row in csv.DictReader(io.StringIO(self.stdout))]

    def get_floats(self, name):
        return np.array(self.get_column(name), dtype=float)


@dataclass(frozen=True)
class SyntheticRows:
    """240 rows in 80 bags of 3.

    Attributes:
        features: The columns a, b and c, on very different scales.
        latent: The standard normal values behind `features`, of shape (240, 3).
        bag_ids: The bag id of each row.
    """

    features: pd.DataFrame
    latent: np.ndarray
    bag_ids: np.ndarray

    @property
    def bag_maxima(self):
        """The maximum of each latent feature in each bag, of shape (80, 3)."""
        return self.latent.reshape(80, 3, 3).max(axis=1)

    @property
    def first_line_numbers(self):
        """The line number of each bag's first row in a CSV file with a header."""
        return np.arange(2, 242, 3)

    def write_csv(self, path, **columns):
        self.features.assign(**columns).to_csv(path, index=False)

    def write_perturbed_csv(self, path, **columns):
        """Perturb the features slightly, so that a model does not recognize its training rows."""
        (self.features * (1 + 1e-6)).assign(**columns).to_csv(path, index=False)


@pytest.fixture(scope="session", autouse=True)
def cache_argument_parser():
    """Typer would otherwise rebuild the same parser for each of several hundred commands."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(typer.main, "get_command", functools.cache(typer.main.get_command))
        yield


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def enter_new_directory(tmp_path_factory):
    """A context manager that lets a module or session fixture work in a new directory."""

    @contextlib.contextmanager
    def enter_directory():
        directory = tmp_path_factory.mktemp("cli")
        with contextlib.chdir(directory):
            yield directory

    return enter_directory


@pytest.fixture(scope="session")
def run_cli():
    """A function that runs a command in this process, and asserts its exit code."""

    def run_command(command, expected_exit_code=0):
        with (
            contextlib.redirect_stdout(io.StringIO()) as stdout,
            contextlib.redirect_stderr(io.StringIO()) as stderr,
        ):
            exit_code = main(command.split())
        assert exit_code == expected_exit_code, stderr.getvalue()
        return CliResult(stdout.getvalue(), stderr.getvalue())

    return run_command


@pytest.fixture(scope="session")
def get_cli_error(run_cli):
    """A function that runs a command that must reject its input, and returns stderr."""
    return lambda command: run_cli(command, expected_exit_code=1).stderr


@pytest.fixture(scope="session")
def measure_peak_memory(run_cli):
    """A function that runs commands, and returns their peak allocation in bytes."""

    def measure_commands(*commands):
        tracemalloc.start()
        try:
            for command in commands:
                run_cli(command)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    return measure_commands


@pytest.fixture(scope="session")
def rows():
    latent = np.random.default_rng(0).standard_normal((240, 3))
    features = pd.DataFrame(latent * [1e-3, 1, 1e4] + [5, 0, -1e5], columns=list("abc"))
    return SyntheticRows(features, latent, np.repeat([f"b{index}" for index in range(80)], 3))


@pytest.fixture(scope="session")
def molecule_directory(enter_new_directory, run_cli):
    with enter_new_directory() as directory:
        run_cli("demo --write .")
        run_cli("fit train.csv --bag molecule --label active --no-tune -o m")
    return directory


@pytest.fixture
def molecule_files(molecule_directory, tmp_path):
    """The files of `demo --write`, and an untuned model `m` of train.csv."""
    shutil.copytree(molecule_directory, tmp_path, dirs_exist_ok=True)


@pytest.fixture(scope="session")
def read_molecules():
    """A function that returns the bags of train.csv or new.csv, and their labels or None."""

    def read_bags(path):
        table = pd.read_csv(path)
        bags = Bags.from_ids(table[["length", "width", "torsion", "charge"]], table["molecule"])
        y = table["active"][::4].to_numpy() if "active" in table else None
        return bags, y

    return read_bags


@pytest.fixture(scope="session")
def cohort_directory(enter_new_directory, run_cli):
    pytest.importorskip("h5py")
    pytest.importorskip("openpyxl")
    with enter_new_directory() as directory:
        run_cli("demo --cohort .")
        run_cli(
            "fit slides --labels clinical.xlsx --label diagnosis --bag case_id --positive cancer "
            "--covariate age --skip-missing -C 1 --calibrate -o m"
        )
    return directory


@pytest.fixture
def external_table(cohort_directory, tmp_path):
    """The table of external.xlsx. Also copies the files of `demo --cohort`, and a model `m`."""
    shutil.copytree(cohort_directory, tmp_path, dirs_exist_ok=True)
    return pd.read_excel(tmp_path / "external.xlsx")


@pytest.fixture
def slide_table(use_temporary_directory):
    """The table t.csv of 40 slides in slides/. A slide with `ill` has one outlying instance."""
    rng = np.random.default_rng(0)
    is_ill = np.arange(40) % 2
    Path("slides").mkdir()
    for index, shift in enumerate(is_ill):
        bag = rng.normal(size=(4, 2))
        bag[0, 0] += 8 * shift
        np.save(f"slides/s{index}.npy", bag)
    table = pd.DataFrame(
        {
            "slide": [f"s{index}" for index in range(40)],
            "ill": is_ill,
            "age": rng.uniform(40, 80, 40),
            "months": rng.uniform(5, 15, 40) + 20 * (1 - is_ill),
            "status": np.where(np.arange(40) % 3, "Relapsed", "free"),
            "town": ["Lyon", "Oslo", "lyon", "Oslo"] * 10,
        }
    )
    table.to_csv("t.csv", index=False)
    return table


@pytest.fixture
def patient_table(use_temporary_directory, rows):
    """The table d.csv: 80 bags of 40 patients in 3 hospitals, with a predefined split."""
    bag_indices = np.arange(240) // 3
    table = rows.features.assign(
        bag=rows.bag_ids,
        y=(rows.bag_maxima[:, 0] > 0.8).astype(int).repeat(3),
        patient=[f"p{index}" for index in bag_indices // 2],
        hospital=bag_indices // 2 % 3,
        subset=np.array(["train", "train", "val", "test"])[bag_indices // 20],
    )
    table.to_csv("d.csv", index=False)
    return table
