"""Applying a saved model to another cohort, mainly with `milcore evaluate --model`."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score

import milcore

EXTERNAL_DATA = "external --labels external.xlsx"
EVALUATE_SURVIVAL = "evaluate other --labels new.csv --model m"
FIT_SURVIVAL = "fit external --labels t.csv --bag case_id --time months --no-tune -o s"


def test_external_metrics_match_predict(run_cli, external_table):
    result = run_cli(f"predict m {EXTERNAL_DATA} --probability")
    y_true = external_table.groupby("case_id")["diagnosis"].first() == "cancer"
    assert result.get_column("id") == y_true.index.tolist()
    probabilities = result.get_floats("probability:cancer")
    expected_confidence = np.maximum(probabilities, 1 - probabilities)
    np.testing.assert_allclose(result.get_floats("probability"), expected_confidence)
    metrics = run_cli(f"evaluate {EXTERNAL_DATA} --model m --json").json["pooled"]
    assert metrics["auc"]["value"] == pytest.approx(roc_auc_score(y_true, probabilities))
    assert metrics["brier"]["value"] == pytest.approx(brier_score_loss(y_true, probabilities))
    assert metrics["auc"]["value"] > 0.85


def test_evaluate_excludes_training_examples(run_cli, patient_table):
    run_cli("fit d.csv --bag bag --label y --split subset -C 1 -o m")
    result = run_cli("evaluate d.csv --model m --json --report r.html")
    assert result.json["examples"] == 40
    assert len(result.json["left_out"]["trained the model"]) == 40
    # The report lists the exclusions in a table, and does not repeat the warning.
    report = Path("r.html").read_text("utf-8")
    warning = result.stderr.splitlines()[0].removeprefix("milcore: warning: ")
    assert "trained the model (40)" in report
    assert "40" in warning
    assert warning not in report


@pytest.fixture
def table_with_missing_values(external_table):
    external_table["diagnosis"] = external_table["diagnosis"].str.upper()
    external_table.loc[external_table["case_id"] == "B-002", "diagnosis"] = None
    external_table.loc[external_table["case_id"] == "B-003", "age"] = None
    external_table.to_excel("external.xlsx", index=False)


def test_evaluate_rejects_missing_values(get_cli_error, table_with_missing_values):
    assert "--skip-missing" in get_cli_error(f"evaluate {EXTERNAL_DATA} --model m")


def test_evaluate_skip_missing_reports_excluded_ids(run_cli, table_with_missing_values):
    summary = run_cli(f"evaluate {EXTERNAL_DATA} --model m --skip-missing --json").json
    assert summary["left_out"] == {"missing 'age'": ["B-003"], "missing labels": ["B-002"]}
    assert summary["examples"] == 48
    assert summary["auc"] > 0.85


def test_predict_skip_missing_excludes_missing_covariate(run_cli, table_with_missing_values):
    assert "B-003" not in run_cli(f"predict m {EXTERNAL_DATA} --skip-missing").get_column("id")


@pytest.fixture
def write_new_table(run_cli, slide_table):
    """Fit a survival model `m`, and return a function that writes new.csv for other/."""
    options = "--time months --event status=Relapsed --covariate age --covariate town"
    run_cli(f"fit slides --labels t.csv -C 1 {options} -o m")
    Path("other").mkdir()
    for path in Path("slides").iterdir():
        np.save(Path("other", path.name), np.load(path) + 0.01)
    return lambda **columns: slide_table.assign(**columns).to_csv("new.csv", index=False)


def test_fit_merges_covariate_levels_that_differ_in_case(write_new_table):
    assert list(milcore.load("m").covariate_coef_) == ["age", "town=Lyon", "town=Oslo"]


@pytest.mark.parametrize(
    ("columns", "expected_term"),
    [
        ({"age": lambda table: table["age"] * 365}, "'age'"),
        ({"town": lambda table: table["town"].replace("Oslo", "Paris")}, "Paris"),
        ({"months": lambda table: table["months"] * 30}, "same unit"),
    ],
)
def test_evaluate_out_of_range_column_requires_extrapolate(
    columns, expected_term, run_cli, get_cli_error, write_new_table
):
    write_new_table(**columns)
    message = get_cli_error(EVALUATE_SURVIVAL)
    assert expected_term in message
    assert "--extrapolate" in message
    run_cli(f"{EVALUATE_SURVIVAL} --extrapolate")


def test_evaluate_new_event_value_requires_event_option(
    run_cli, get_cli_error, write_new_table, slide_table
):
    write_new_table(status=["Recurred", *slide_table["status"][1:]])
    event_options = "--event status=Relapsed --event status=Recurred"
    assert event_options in get_cli_error(EVALUATE_SURVIVAL)
    run_cli(f"{EVALUATE_SURVIVAL} {event_options}")
    assert len(run_cli("predict m other --labels new.csv").get_column("id")) == 40


@pytest.fixture
def status_table(external_table):
    """The external table as t.csv, with the events also as text in the column `status`."""
    external_table["status"] = np.where(external_table["relapse"], "Relapsed", "free")
    external_table.to_csv("t.csv", index=False)
    return external_table


def test_fit_text_event_column_requires_value(get_cli_error, status_table):
    assert "--event status=VALUE" in get_cli_error(f"{FIT_SURVIVAL} --event status")


def test_fit_text_and_binary_event_columns_agree(run_cli, status_table):
    text_summary = run_cli(f"{FIT_SURVIVAL} --event status=relapsed --json").json
    binary_summary = run_cli(f"{FIT_SURVIVAL} --event relapse --json").json
    assert text_summary["training_accuracy"] == binary_summary["training_accuracy"] > 0.6


def test_evaluate_survival_reports_training_events_and_time_auc(run_cli, status_table):
    run_cli(f"{FIT_SURVIVAL} --event relapse")
    command = "evaluate slides --labels clinical.xlsx --model s --skip-missing --at 24"
    summary = run_cli(f"{command} --json").json
    expected_event_count = status_table.groupby("case_id")["relapse"].max().sum()
    assert summary["frozen"]["cohort"]["events"] == expected_event_count
    assert f"{summary['survival']['at']['24']['auc']['value']:.3f}" in run_cli(command).stdout


def test_predict_survival_decreases_with_time(run_cli, status_table):
    run_cli(f"{FIT_SURVIVAL} --event relapse")
    result = run_cli("predict s external --labels t.csv --at 12 --at 36")
    assert np.all(result.get_floats("survival_12") > result.get_floats("survival_36"))


def test_predict_probability_writes_survival_curves(run_cli, status_table):
    run_cli(f"{FIT_SURVIVAL} --event relapse")
    records = run_cli("predict s external --labels t.csv --probability --json").json
    curve_keys = [key for key in records[0] if key.startswith("survival:")]
    curves = np.array([[record[key] for key in curve_keys] for record in records])
    assert np.all(np.diff(curves) < 0)
    assert curves[:, 0].argmin() == np.argmax([record["score"] for record in records])
