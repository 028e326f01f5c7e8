"""Events and times, as registries store them."""

import numpy as np
import pandas as pd
import pytest

from milcore import MILSurvival
from milcore.io import read
from milcore.utils import InputError, Option

pytestmark = pytest.mark.filterwarnings("ignore::milcore.MilcoreWarning")

REGISTRY = """id,status,death,seen,f
a,Dead,30,'--,1
b,Alive,'--,90,2
c,Dead,50,20,3
d,Alive,[Not Applicable],70,4
"""
REGISTRY_OPTIONS = {"id": "id", "event": "status=Dead"}
CENSORING_NAMES = ["censorship", "OS_censored", "CNSR", "is_alive"]
UNKNOWN_STATUSES = ["Not Reported", "Unknown", "[Discrepancy]", "lost"]


@pytest.fixture
def read_events(write_file):
    """Return a function that reads "|"-separated statuses, with the times 1, 2, 3, ..."""

    def write_and_read(cells, event, column_name="e", **options):
        rows = "".join(f"{cell},{time},0\n" for time, cell in enumerate(cells.split("|"), 1))
        return read(write_file(f"{column_name},t,f\n{rows}"), time="t", event=event, **options)

    return write_and_read


@pytest.mark.parametrize("name", CENSORING_NAMES)
def test_censoring_column_requires_event_value(read_events, name):
    with pytest.raises(InputError, match="either events or censoring") as error:
        read_events("1|0|0", name, name)
    assert error.value.options == [Option("event", f"{name}=VALUE")]


@pytest.mark.parametrize("name", CENSORING_NAMES)
def test_censoring_column_accepts_event_value(read_events, name):
    assert read_events("1|0|0", f"{name}=0", name).y["event"].tolist() == [False, True, True]


@pytest.mark.parametrize("name", CENSORING_NAMES)
def test_survival_fit_rejects_censoring_column(name):
    y = pd.DataFrame({name: [1, 0, 0], "months": [3.0, 2, 5]})
    with pytest.raises(InputError, match=name):
        MILSurvival().fit(np.ones((3, 2, 2)), y)


@pytest.mark.parametrize("name", CENSORING_NAMES)
def test_survival_fit_accepts_scikit_survival_array(name):
    y = np.array([(False, 3), (True, 2), (True, 5)], [(name, "?"), ("t", "f8")])
    assert MILSurvival().fit(np.eye(3)[:, None], y).times_.tolist() == [2, 5]


@pytest.mark.parametrize(
    ("cells", "event"),
    [
        ("1|0|1.0", "e"),
        ("Y|no|TRUE", "e"),
        ("1:DECEASED|0:LIVING|1:DECEASED", "e"),
        ("1:DECEASED|0:LIVING|1:DECEASED", "e=Dead"),
        ("Dead|Alive|deceased", "e=dead"),
        ("2|0|2", "e=2"),
        ("local|none|distant", ["e=local", "e=distant"]),
    ],
)
def test_event_column_accepts_status_variants(read_events, cells, event):
    assert read_events(cells, event).y.tolist() == [(True, 1), (False, 2), (True, 3)]


@pytest.mark.parametrize("status", UNKNOWN_STATUSES)
def test_unknown_status_is_rejected(read_events, status):
    with pytest.raises(InputError, match=r"line 3.*skip_missing"):
        read_events(f"Dead|{status}|Alive", "e=Dead", missing="lost")


@pytest.mark.parametrize("status", UNKNOWN_STATUSES)
def test_skip_missing_excludes_unknown_status(read_events, status):
    data = read_events(f"Dead|{status}|Alive", "e=Dead", missing="lost", skip_missing=True)
    assert data.y.tolist() == [(True, 1), (False, 3)]


def test_prediction_rejects_unseen_status(read_events, write_file):
    options = read_events("relapse|free", "e=relapse").options
    with pytest.raises(InputError, match=r"'recurred'.*known neither"):
        read(write_file("e,t,f\nrelapse,1,0\nrecurred,2,0\nfree,3,0\n"), **options)


@pytest.mark.parametrize(
    "cells", ["Dead|Alive|Dead of disease", "relapse|free|free|relaps", "1|0|0|9"]
)
def test_ambiguous_status_is_not_censored(read_events, cells):
    event_value, *_, ambiguous_value = cells.split("|")
    with pytest.raises(InputError, match=f"contains '{ambiguous_value}'"):
        read_events(cells, f"e={event_value}")


def test_censored_option_resolves_ambiguous_status(read_events):
    data = read_events("Dead|Dead of flu", "e=Dead", censored="dead of flu")
    assert data.y["event"].tolist() == [True, False]


@pytest.mark.parametrize(
    ("text", "time"),
    [
        (REGISTRY, ["death", "seen"]),
        # The event may precede the last follow-up, and the column order has no meaning.
        (REGISTRY.replace("50,20", "50,80"), ["seen", "death"]),
    ],
)
def test_time_columns_merge_by_status(write_file, text, time):
    data = read(write_file(text), time=time, **REGISTRY_OPTIONS)
    assert data.y.tolist() == [(True, 30), (False, 90), (True, 50), (False, 70)]


def test_time_columns_reject_ambiguous_event_time(write_file):
    path = write_file(REGISTRY.replace("'--,90", "85,90"))
    with pytest.raises(InputError, match="several times"):
        read(path, time=["death", "seen"], **REGISTRY_OPTIONS)


@pytest.mark.parametrize("skip_missing", [False, True])
def test_time_column_without_censoring_times_is_rejected(write_file, skip_missing):
    path = write_file(REGISTRY)
    with pytest.raises(InputError, match=r"ends in censoring.*pass both") as error:
        read(path, time="death", ignore="seen", skip_missing=skip_missing, **REGISTRY_OPTIONS)
    assert [option.name for option in error.value.options] == ["time"]
