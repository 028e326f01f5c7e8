"""Cross-validation with `milcore evaluate`, and `milcore compare`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import milcore

PATIENT_DATA = "d.csv --bag bag --label y"
EVALUATE_SITES = f"evaluate {PATIENT_DATA} --site hospital --subgroup subset"
EVALUATE_COHORT = "evaluate external --labels external.xlsx --label diagnosis --folds 2"


def test_evaluate_matches_cross_val_score(run_cli, molecule_files, read_molecules):
    options = "--ignore length --ignore width --no-tune --folds 4 --seed 7 --json"
    summary = run_cli(f"evaluate train.csv --bag molecule --label active {options}").json
    bags, y = read_molecules("train.csv")
    scaler = milcore.InstanceTransformer(StandardScaler())
    pipeline = make_pipeline(scaler, milcore.MILClassifier(random_state=7))
    folds = StratifiedKFold(4, shuffle=True, random_state=7)
    expected_scores = cross_val_score(pipeline, bags.with_instances(bags.X[:, 2:]), y, cv=folds)
    assert summary["accuracy_by_fold"] == pytest.approx(expected_scores)
    assert summary["accuracy"] < 0.8  # The two remaining features are noise.


def test_evaluate_keep_together_prevents_leakage(run_cli, rows):
    # Clusters of 40 rows are too large to be detected as near-duplicates.
    originals = rows.features[:14].assign(source=range(14), y=np.arange(14) % 2)
    variants = [originals.assign(b=originals["b"] + index / 1000) for index in range(40)]
    pd.concat(variants).to_csv("d.csv", index=False)
    command = "evaluate d.csv --label y --kernel rbf --gamma 50 -C 10 --json"
    assert run_cli(f"{command} --ignore source").json["accuracy"] > 0.9
    assert run_cli(f"{command} --keep-together source").json["accuracy"] < 0.7


@pytest.fixture
def flat_rows(rows):
    """The labels of the flat rows in d.csv. The class "ill" sorts first."""
    y = np.where(rows.latent[:, :2].sum(axis=1) > 1, "ill", "well")
    rows.features.assign(y=y).to_csv("d.csv")
    return y


def test_evaluate_positive_selects_class_of_flat_rows(run_cli, flat_rows):
    command = "evaluate d.csv --label y --ignore b --json"
    default_metrics = run_cli(command).json["pooled"]
    metrics = run_cli(f"{command} --positive well").json["pooled"]
    assert metrics["sensitivity"] == default_metrics["specificity"]
    assert metrics["sensitivity"] != default_metrics["sensitivity"]


def test_sensitivity_applies_to_positive_class_of_flat_rows(run_cli, flat_rows):
    run_cli("fit d.csv --label y --ignore b --positive ill --sensitivity 0.9 -o m")
    result = run_cli("predict m d.csv")
    is_positive = result.get_floats("score") > 0
    assert is_positive.tolist() == [label == "ill" for label in result.get_column("label")]
    assert is_positive[flat_rows == "ill"].mean() >= 0.88


def test_evaluate_rare_third_class_has_no_positive_class(run_cli, patient_table):
    y = np.where(patient_table["y"], "ductal", "lobular")
    y[patient_table["bag"] == "b0"] = "rare"
    patient_table.assign(y=y).to_csv("d.csv", index=False)
    result = run_cli(f"evaluate {PATIENT_DATA} --ignore subset -C 1 --folds 2 --json")
    assert result.json["positive"] is None
    assert "positive class" not in result.stderr


@pytest.fixture
def site_summary(run_cli, patient_table):
    """The JSON of an evaluation by site, which also writes a.csv and instances.csv."""
    outputs = "--predictions a.csv --instance-scores instances.csv --json"
    return run_cli(f"{EVALUATE_SITES} -C 1 {outputs}").json


def test_evaluate_site_holds_out_each_site(site_summary):
    predictions = pd.read_csv("a.csv")
    assert predictions.groupby("site")["fold"].nunique().tolist() == [1, 1, 1]
    expected_accuracy = np.mean(predictions.query("site == 1").eval("label == truth"))
    assert site_summary["by_site"]["1"]["accuracy"]["value"] == expected_accuracy
    assert site_summary["by_subgroup"]["subset"]["train"]["examples"] == 40


def test_evaluate_instance_scores_match_bag_scores(site_summary, patient_table):
    predictions = pd.read_csv("a.csv")
    instances = pd.read_csv("instances.csv")
    assert patient_table["bag"][instances["line"] - 2].tolist() == instances["id"].tolist()
    max_scores = instances.groupby("id")["instance_score"].max()
    np.testing.assert_allclose(max_scores[predictions["id"]], predictions["score"])


def test_evaluate_prints_verdict_and_grouping(run_cli, patient_table):
    output = run_cli(f"{EVALUATE_SITES} --pooling mean").stdout
    assert "model is" in output.splitlines()[0]
    assert "kept together  patients" in output


def test_compare_pairs_csv_and_json_predictions(run_cli, site_summary):
    run_cli(f"{EVALUATE_SITES} --pooling mean --predictions b.json")
    comparison = run_cli("compare a.csv b.json --json").json
    assert comparison["first"]["auc"] == site_summary["pooled"]["auc"]["value"]
    assert comparison["groups"] == 3
    difference = comparison["difference"]["auc"]
    assert 0 < difference["value"] < difference["high"]


def test_fit_and_evaluate_use_same_predefined_split(run_cli, patient_table):
    run_cli(f"evaluate {PATIENT_DATA} --split subset -C 1 --predictions p.csv")
    assert run_cli(f"fit {PATIENT_DATA} --split subset -C 1 -o m --json").json["examples"] == 40
    run_cli("evaluate d.csv --model m --split subset --predictions q.csv")
    predictions = pd.read_csv("p.csv")
    pd.testing.assert_frame_equal(predictions, pd.read_csv("q.csv").iloc[:, :-1])
    assert predictions["id"].tolist() == [f"b{index}" for index in range(60, 80)]


@pytest.mark.parametrize("subcommand", ["evaluate", "fit -o m"])
def test_empty_split_is_rejected(subcommand, get_cli_error, patient_table):
    patient_table.assign(subset=None).to_csv("d.csv", index=False)
    message = get_cli_error(f"{subcommand} {PATIENT_DATA} --split subset -C 1")
    assert "--split assigns no example" in message


@pytest.mark.parametrize("subcommand", ["evaluate", "fit -o m"])
def test_split_with_patient_leakage_requires_option(subcommand, run_cli, patient_table):
    patient_table.loc[patient_table["bag"] == "b1", "subset"] = "test"
    patient_table.to_csv("d.csv", index=False)
    command = f"{subcommand} {PATIENT_DATA} --split subset -C 1"
    message = run_cli(command, expected_exit_code=1).stderr
    assert "p0" in message
    assert "--allow-split-patients" in message
    run_cli(f"{command} --allow-split-patients")


@pytest.fixture(scope="module")
def cohort_run(run_cli, cohort_directory, enter_new_directory):
    """The result of cross-validating the external cohort, its predictions, and its report."""
    with enter_new_directory():
        for name in ("external", "external.xlsx"):
            Path(name).symlink_to(cohort_directory / name)
        outputs = "--json --predictions p.csv --report r.html"
        result = run_cli(f"{EVALUATE_COHORT} --no-tune {outputs}")
        return result, pd.read_csv("p.csv"), Path("r.html").read_text("utf-8")


def test_evaluate_keeps_patients_in_one_fold(cohort_run, external_table):
    result, predictions, _ = cohort_run
    assert predictions.columns.tolist()[:6] == ["id", "fold", "truth", "label", "score", "group"]
    assert predictions["fold"].groupby(external_table["case_id"]).nunique().max() == 1
    assert result.json["groups"] == 50


def test_evaluate_reports_customary_positive_class(cohort_run):
    result, _, _ = cohort_run
    assert result.json["positive"] == "cancer"
    assert result.json["positive_inferred"] is False
    assert "--positive" not in result.stderr


def test_evaluate_pooled_metrics_match_predictions(cohort_run):
    result, predictions, _ = cohort_run
    fold_aucs = []
    pair_counts = []
    for _, fold in predictions.groupby("fold"):
        is_cancer = fold["truth"] == "cancer"
        fold_aucs.append(roc_auc_score(is_cancer, fold["score"]))
        pair_counts.append(is_cancer.sum() * (~is_cancer).sum())
    metrics = result.json["pooled"]
    assert metrics["auc"]["value"] == pytest.approx(np.average(fold_aucs, weights=pair_counts))
    expected_sensitivity = np.mean(predictions.query("truth == 'cancer'")["label"] == "cancer")
    assert metrics["sensitivity"]["value"] == expected_sensitivity


def test_evaluate_report_records_command(cohort_run):
    _, _, report = cohort_run
    assert "milcore evaluate external --labels external.xlsx" in report


def test_evaluate_groups_slides_by_patient_by_default(run_cli, external_table):
    summary = run_cli(f"{EVALUATE_COHORT} --positive cancer --pooling mean --json").json
    assert summary["groups"] == external_table["case_id"].nunique() < len(external_table)


def test_evaluate_patient_bags_prints_no_diagnostics(run_cli, external_table):
    result = run_cli(f"{EVALUATE_COHORT} --positive cancer --pooling mean --bag case_id")
    assert result.stderr == ""


@pytest.mark.parametrize(
    ("directory", "expected_term"), [("t.csv/figures", "is a file"), ("slides", "already in use")]
)
def test_evaluate_rejects_invalid_figure_directory(
    directory, expected_term, get_cli_error, slide_table
):
    command = f"evaluate slides --labels t.csv --label ill --figures {directory}"
    assert expected_term in get_cli_error(command)
