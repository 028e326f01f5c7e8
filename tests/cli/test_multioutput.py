"""Commands on data with several label columns."""

import shutil

import numpy as np
import pandas as pd
import pytest

EVALUATE = "evaluate b.csv --model m --json"


def write_two_cohorts(**label_functions):
    """Write a.csv and b.csv. Label column j is a function of the bag maximum of feature j."""
    for seed, name in enumerate("ab"):
        X = np.random.default_rng(seed).normal(size=(40, 3, len(label_functions)))
        table = pd.DataFrame(X.reshape(120, -1)).add_prefix("f").assign(bag=np.arange(120) // 3)
        for index, (column, make_label) in enumerate(label_functions.items()):
            labels = pd.Series(map(make_label, X[:, :, index].max(axis=1)))
            table[column] = labels.mask(np.arange(40) % 9 == index).to_numpy().repeat(3)
        table.to_csv(f"{name}.csv", index=False)


def make_mutation_label(value):
    return "mutant" if value > 0.8 else "wild"


def make_censored_concentration(value):
    return ">100 nM" if value > 1 else f"{10 ** (2 * value):.4f} nM"


@pytest.mark.parametrize(
    ("first_label", "second_label", "expected_problem"),
    [("er", "msi", "multi_mil"), ("age", "months", "multi_regression")],
)
def test_fit_keeps_bags_with_some_missing_labels(
    first_label, second_label, expected_problem, run_cli, slide_table
):
    slide_table["er"] = np.where(slide_table["ill"], "+", "-")
    slide_table["msi"] = np.where(slide_table["ill"], "MSI", "MSS")
    slide_table.loc[:9, first_label] = None
    slide_table.loc[30:, second_label] = None
    slide_table.to_csv("t.csv", index=False)
    labels = f"--label {first_label} --label {second_label}"
    summary = run_cli(f"fit slides --labels t.csv {labels} -C 1 -o m --json").json
    assert summary["problem"] == expected_problem
    assert summary["examples"] == 40
    header = run_cli("predict m slides").stdout.splitlines()[0]
    assert f"label:{first_label}" in header
    assert f"label:{second_label}" in header


@pytest.fixture(params=[("--bag", 3), ("--bag", 0), ("--id", 0)], ids=str)
def text_labels(request):
    """The table of two text labels, the arguments that read it, and the count of missing `er`."""
    id_option, missing_count = request.param
    X = np.random.default_rng(0).choice([-2.0, 2.0], (40, 2)) + np.linspace(0, 1, 40)[:, None]
    table = pd.DataFrame(X, columns=["f", "g"]).rename_axis("id")
    table["er"] = np.where(X[:, 0] > 0, "Positive", "Negative")
    table["msi"] = np.where(X[:, 1] > 0, "yes", "no")
    table.assign(er=table["er"].mask(table.index < missing_count)).to_csv("t.csv")
    return table, f"t.csv {id_option} id --label er --label msi -C 10", missing_count


def test_predict_and_explain_restore_text_labels(run_cli, text_labels):
    table, arguments, missing_count = text_labels
    output = run_cli(f"fit {arguments} -o m").stdout
    assert ("msi (positive: yes)" in output) == (missing_count > 0)
    result = run_cli("predict m t.csv")
    assert result.get_column("label:er") == table["er"].tolist()
    assert result.get_column("label:msi") == table["msi"].tolist()
    expected_labels = table[["er", "msi"]].to_numpy().ravel().tolist()
    assert run_cli("explain m t.csv").get_column("label") == expected_labels


def test_evaluate_predictions_restore_text_labels(run_cli, text_labels):
    table, arguments, missing_count = text_labels
    run_cli(f"evaluate {arguments} --folds 2 --predictions p.csv")
    predictions = pd.read_csv("p.csv").set_index("id").sort_index()
    assert predictions["truth:msi"].tolist() == table["msi"].tolist()
    assert predictions["label:msi"].tolist() == table["msi"].tolist()
    assert predictions["truth:er"].isna().sum() == missing_count
    assert "1.000" in run_cli("compare p.csv p.csv").stdout


@pytest.fixture
def flat_model(run_cli, rows):
    """A multi-label model `m` of flat rows, and b.csv with nearly the same rows."""
    labels = {"p": rows.latent[:, 0] > 0, "q": rows.latent[:, 1] > 0}
    rows.write_csv("a.csv", **labels)
    rows.write_perturbed_csv("b.csv", **labels)
    run_cli("fit a.csv --label p --label q -o m")


def test_evaluate_matches_multilabel_columns_by_name(run_cli, flat_model):
    assert run_cli(f"{EVALUATE} --label q --label p").json["accuracy"] > 0.9


def test_evaluate_multilabel_requires_all_columns(get_cli_error, flat_model):
    assert "2 columns" in get_cli_error(f"{EVALUATE} --label q")


@pytest.fixture(scope="module")
def mutation_directory(run_cli, enter_new_directory):
    with enter_new_directory() as directory:
        write_two_cohorts(**dict.fromkeys(["kras", "braf", "tp53"], make_mutation_label))
        run_cli("fit a.csv --bag bag --label kras --label braf --label tp53 -o m")
    return directory


@pytest.fixture
def mutation_summary(mutation_directory, run_cli):
    """The JSON of validating a model of three mutations on b.csv."""
    shutil.copytree(mutation_directory, ".", dirs_exist_ok=True)
    return run_cli(EVALUATE).json


def test_evaluate_reports_training_classes_of_each_output(mutation_summary):
    assert "kras = mutant" in mutation_summary["frozen"]["cohort"]["classes"]


def test_evaluate_ignores_output_order_and_class_case(run_cli, mutation_summary):
    table = pd.read_csv("b.csv")
    table.assign(kras=table["kras"].str.upper()).to_csv("b.csv", index=False)
    summary = run_cli(f"{EVALUATE} --label tp53 --label kras --label braf").json
    assert summary["pooled"] == mutation_summary["pooled"]


def test_evaluate_accepts_subset_of_outputs(run_cli, mutation_summary):
    metrics = run_cli(f"{EVALUATE} --label tp53 --label kras").json["pooled"]
    expected_auc = mutation_summary["pooled"]["auc:tp53"]["value"]
    assert metrics["auc:tp53"]["value"] == pytest.approx(expected_auc)
    assert "auc:braf" not in metrics


def test_evaluate_rejects_unknown_class(get_cli_error, mutation_summary):
    pd.read_csv("b.csv").replace("wild", "WT").to_csv("b.csv", index=False)
    assert "'WT'" in get_cli_error(EVALUATE)


@pytest.fixture(scope="module")
def assay_directory(run_cli, enter_new_directory):
    with enter_new_directory() as directory:
        write_two_cohorts(ic50=make_censored_concentration, ki=lambda value: f"{5 + value:.2f} nM")
        run_cli("fit a.csv --bag bag --label ic50 --label ki -o m")
    return directory


@pytest.fixture
def assay_model(assay_directory):
    shutil.copytree(assay_directory, ".", dirs_exist_ok=True)


def test_fit_selects_log_scale_per_output(run_cli, assay_model):
    assert run_cli("inspect m").stdout.count("as logarithms") == 1


def test_evaluate_reorders_censoring_with_outputs(run_cli, assay_model):
    metrics = run_cli(f"{EVALUATE} --label ki --label ic50").json["pooled"]
    assert metrics == run_cli(EVALUATE).json["pooled"]


def test_evaluate_rejects_different_unit(get_cli_error, assay_model):
    table = pd.read_csv("b.csv")
    table["kd"] = table.pop("ki").str.replace("nM", "mM")
    table.to_csv("b.csv", index=False)
    assert "are in mM" in get_cli_error(f"{EVALUATE} --label ic50 --label kd")
