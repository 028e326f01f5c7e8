import importlib
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from scipy import sparse

from milcore.core import load_plugins

settings.register_profile(
    "milcore",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("milcore")


def pytest_configure(config):
    if getattr(config.option, "numprocesses", None):  # Avoids oversubscribing the cores.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def data_dir():
    """The directory of public data sets. Tests that request it are skipped if it is not set."""
    directory = os.environ.get("MILCORE_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("set MILCORE_DATA to the directory of public data sets")
    return Path(directory)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def make_bags(rng):
    """Return a factory of bags of 2 to 5 instances.

    Class c > 0 shifts feature c - 1 of a bag's last instance.
    """

    def make(n=40, n_classes=2, shift=6):
        y = np.arange(n) % n_classes
        bags = [rng.normal(size=(rng.integers(2, 6), 4)) for _ in y]
        for bag, label in zip(bags, y, strict=True):
            bag[-1, label - 1] += shift * (label > 0)
        return bags, y

    return make


@pytest.fixture
def make_rows(rng):
    """Return a factory of rows of five features, in which class c shifts feature c."""

    def make(n=90, n_classes=3, shift=3):
        y = rng.permutation(n) % n_classes
        return rng.normal(size=(n, 5)) + shift * np.eye(5)[y], y

    return make


@pytest.fixture
def make_sets(rng):
    """Return a factory of sets of 2 to 5 items. The chosen item has the largest x0 - x1."""

    def make(n=60):
        sets = [rng.normal(size=(rng.integers(2, 6), 3)) for _ in range(n)]
        return sets, np.array([np.argmax(items[:, 0] - items[:, 1]) for items in sets])

    return make


@pytest.fixture
def load_public_dataset(data_dir):
    def load(name):
        data = dict(np.load(data_dir / f"{name}.npz"))
        if "indptr" in data:
            components = (data["data"], data["indices"], data["indptr"])
            data["X"] = sparse.csr_matrix(components, shape=data["shape"])
        return data | {"X": data["X"].astype(float)}

    return load


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    """Return a function that installs a one-module package and returns its metadata directory."""
    modules = []

    def install(package, source):
        module = package.replace("-", "_")
        modules.append(module)
        (tmp_path / f"{module}.py").write_text(source)
        metadata_directory = tmp_path / f"{module}-1.2.dist-info"
        metadata_directory.mkdir()
        (metadata_directory / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.2"
        )
        (metadata_directory / "entry_points.txt").write_text(f"[milcore]\n{module} = {module}\n")
        monkeypatch.syspath_prepend(tmp_path)
        importlib.invalidate_caches()
        load_plugins.cache_clear()
        return metadata_directory

    yield install
    load_plugins.cache_clear()
    for module in modules:
        sys.modules.pop(module, None)
