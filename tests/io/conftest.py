import numpy as np
import pytest


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes text or bytes to a temporary file and returns its path."""

    def write(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def write_slides(tmp_path):
    """Return a function that writes a directory in which slide i has two rows filled with i."""

    def write(names):
        directory = tmp_path / "slides"
        for index, name in enumerate(names.split()):
            path = directory / f"{name}.npy"
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, np.full((2, 3), index, np.float32))
        return directory

    return write
