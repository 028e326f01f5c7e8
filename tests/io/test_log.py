from pathlib import Path

import pytest

from milcore.io import ReadLog
from milcore.utils import MilcoreWarning


def test_warn_assumption_reports_message_once_across_files():
    log = ReadLog(Path("slides"))

    def warn_for_each_file():
        for name in ("a.csv", "b.csv"):
            log.with_path(Path(name)).warn_assumption("no header")

    with pytest.warns(MilcoreWarning) as warnings:
        warn_for_each_file()
    assert len(warnings) == 1
    assert list(map(str, log.assumptions)) == ["a.csv: no header"]


@pytest.mark.filterwarnings("ignore::milcore.MilcoreWarning")
def test_record_exclusion_accumulates_new_names():
    log = ReadLog(Path("slides"))
    log.record_exclusion("empty files", ["a", "b"])
    log.record_exclusion("empty files", ["b", "c"])
    log.record_exclusion("missing labels", [])
    assert log.exclusions == {"empty files": ("a", "b", "c")}
