"""The option --positive, with one label column and with several."""

import numpy as np
import pandas as pd
import pytest

import milcore

BOTH_LABELS = "genes.csv --bag bag --label type --label TP53 --no-tune"
ONE_LABEL = "genes.csv --bag bag --label type --ignore TP53 --no-tune"


@pytest.fixture(autouse=True)
def gene_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    codes = rng.integers(2, size=(60, 2))
    bags = rng.normal(size=(60, 4, 3))
    bags[:, 0, :2] += 4 * codes
    pd.DataFrame(bags.reshape(-1, 3)).add_prefix("f").assign(
        bag=np.repeat(np.arange(60), 4),
        type=np.array(["lobular", "ductal"])[codes[:, 0]].repeat(4),
        TP53=np.array(["wildtype", "mutated"])[codes[:, 1]].repeat(4),
    ).to_csv("genes.csv", index=False)


@pytest.mark.parametrize("data", [ONE_LABEL, BOTH_LABELS])
def test_sensitivity_requires_positive_for_neutral_names(run_cli, data):
    assert "--positive" in run_cli(f"fit {data} --sensitivity 0.9 -o m", 1).stderr


def test_positive_assigns_class_to_column(run_cli):
    run_cli(f"fit {BOTH_LABELS} --positive type=ductal --sensitivity 0.9 -o m")
    assert milcore.load("m").pos_labels_ == ["ductal", "mutated"]


def test_positive_rejects_value_that_a_column_lacks(run_cli):
    assert "TP53=mutated" in run_cli(f"fit {BOTH_LABELS} --positive ductal -o m", 1).stderr


def test_evaluate_names_class_of_each_dependent_metric(run_cli):
    lines = run_cli(f"evaluate {ONE_LABEL} --folds 2").stdout.splitlines()
    for name in ("pooled sensitivity", "pooled average precision", "positive predictive value"):
        assert next(line for line in lines if line.startswith(name)).endswith("for lobular")


def test_inspect_lists_named_grades_in_ascending_order(run_cli):
    run_cli(f"fit {ONE_LABEL} --order lobular,ductal -o m")
    assert "lobular < ductal" in run_cli("inspect m").stdout
