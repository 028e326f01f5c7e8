import pytest

from milcore.io.formats import matlab
from milcore.utils import translate_read_errors


@pytest.fixture(autouse=True)
def parse_matlab_in_process(monkeypatch):
    """A subprocess takes a second per file; test_limits.py covers it."""

    def parse_in_process(parse, path):
        with translate_read_errors(path, Exception):
            return parse(path)

    monkeypatch.setattr(matlab, "parse_in_subprocess", parse_in_process)
