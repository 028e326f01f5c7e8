import shutil

import pytest

from milcore.workflows import DataOptions, TrainingOptions, fit_file
from milcore.workflows.sample_files import write_sample_files


@pytest.fixture(scope="session")
def sample_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("samples")
    write_sample_files(table_directory=directory)
    data_options = DataOptions(bag="molecule", label="active")
    model_path = directory / "model.milcore"
    fit_file(directory / "train.csv", model_path, data_options, TrainingOptions(tune=False))
    return directory


@pytest.fixture
def sample_files(sample_directory, tmp_path, monkeypatch):
    """The files of `milcore demo --write`, and an untuned model.milcore of train.csv."""
    shutil.copytree(sample_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
