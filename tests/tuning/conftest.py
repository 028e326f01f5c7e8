import pytest

from milcore.tuning.base import Tuner
from milcore.tuning.config import SearchConfig


@pytest.fixture
def set_search_config(monkeypatch):
    """Return a function that overrides fields of every tuned estimator's `SearchConfig`."""

    def set_fields(**fields):
        monkeypatch.setattr(Tuner, "_search_config", SearchConfig(**fields))

    return set_fields
