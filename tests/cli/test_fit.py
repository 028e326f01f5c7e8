"""`milcore fit`, and `milcore inspect`, which prints the same summary."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import milcore
from milcore.bounds import generalization_bound

TRAINING_DATA = "train.csv --bag molecule --label active"
FIT_SLIDES = "fit slides --labels t.csv -C 1 -o m"


@pytest.mark.parametrize(
    ("options", "expected_estimator"),
    [
        ("--seed 1 --class-weight balanced --set cv=2", "MILClassifierCV"),
        ("--tune --solver quasi_newton --pooling mean --site hospital", "MILClassifierCV"),
        ("--solver auto", "MILClassifier"),
        ("--no-scale", "MILClassifier"),
    ],
)
def test_fit_tunes_unless_hyperparameter_is_set(
    options, expected_estimator, run_cli, patient_table
):
    summary = run_cli(f"fit d.csv --bag bag --label y --ignore subset {options} -o m --json").json
    assert summary["estimator"] == expected_estimator
    assert ("quasi_newton" in options) == (summary["settings"]["solver"] == "quasi_newton")


@pytest.fixture
def tuned_reference(run_cli, molecule_files, read_molecules):
    """Fit a tuned model `m` with the CLI, and return the equivalent estimator from Python."""
    table = pd.read_csv("train.csv")[:120]
    table.assign(series=np.arange(120) // 8).to_csv("train.csv", index=False)
    run_cli(f"fit {TRAINING_DATA} --set cv=3 --keep-together series -o m")
    bags, y = read_molecules("train.csv")
    return milcore.MILClassifierCV(cv=3).fit(bags, y, groups=np.arange(30) // 2)


def test_fit_default_selects_same_model_as_tuned_estimator(run_cli, tuned_reference):
    assert run_cli("inspect m --json").json["chosen"] == tuned_reference.best_params_
    output = run_cli("inspect m").stdout
    assert "chosen on the same data" in output
    assert tuned_reference.summary_ in output


def test_fit_default_predicts_like_tuned_estimator(run_cli, tuned_reference, read_molecules):
    bags, _ = read_molecules("new.csv")
    result = run_cli("predict m new.csv --probability")
    expected_scores = tuned_reference.decision_function(bags)
    np.testing.assert_allclose(result.get_floats("score"), expected_scores, atol=0.05)
    expected_probabilities = milcore.load("m").predict_proba(bags).max(axis=1)
    np.testing.assert_allclose(result.get_floats("probability"), expected_probabilities)
    expected_lines = tuned_reference.witnesses(bags) + bags.offsets[:-1] + 2
    np.testing.assert_array_equal(run_cli("explain m new.csv").get_floats("line"), expected_lines)


@pytest.fixture
def renamed_classes(molecule_files):
    """Replace yes and no in train.csv by names that do not imply a positive class."""
    text = Path("train.csv").read_text()
    Path("train.csv").write_text(text.replace(",yes,", ",binds,").replace(",no,", ",inert,"))


def test_fit_names_default_positive_class(run_cli, renamed_classes):
    expected = run_cli("explain m new.csv")
    output = run_cli(f"fit {TRAINING_DATA} --no-tune -o m").stdout
    assert "inert (by default; --positive overrides it)" in output
    result = run_cli("explain m new.csv")
    assert result.get_column("line") == expected.get_column("line")
    np.testing.assert_allclose(result.get_floats("instance_score"), -expected.get_floats("score"))
    np.testing.assert_allclose(result.get_floats("score"), -expected.get_floats("score"))


def test_fit_positive_does_not_fix_witness_class(run_cli, renamed_classes):
    summary = run_cli(f"fit {TRAINING_DATA} --positive inert -C 1 -o m --json").json
    assert (summary["positive"], summary["direction"]) == ("inert", "lowest")
    assert summary["training_accuracy"] == 1


def test_fit_matches_class_options_to_labels(run_cli, rows):
    rows.write_csv("train.csv", y=rows.latent[:, :2].argmin(axis=1) + 1.0)
    options = "--problem complementary --classes 1,2,3 --class-weight 2.0=4"
    run_cli(f"fit train.csv --label y {options} -o m")
    model = milcore.load("m")
    assert model.classes_.tolist() == [1, 2, 3]
    assert model.estimator_.class_weight == {2: 4}


def test_fit_warns_of_empty_edge_list(run_cli, molecule_files):
    Path("edges.csv").write_text("Ends,,Values\nsource,target,weight\n")
    result = run_cli(f"fit {TRAINING_DATA} --edges edges.csv -o x")
    assert "edges.csv contains no edges" in result.stderr


def test_fit_regression_without_bag_column_uses_single_row_bags(run_cli, rows):
    y = rows.latent[:, 0] * 3 + 50
    rows.write_csv("d.csv", y=y)
    result = run_cli("fit d.csv --label y --problem regression -C 100 --allow-feature a -o m")
    assert "bag of one" in result.stderr
    np.testing.assert_allclose(run_cli("predict m d.csv").get_floats("label"), y, atol=0.05)


@pytest.fixture
def labels_with_units(slide_table):
    concentrations = [f"{value:.2f} nM" for value in slide_table["months"]]
    slide_table.assign(ic50=concentrations).to_csv("t.csv", index=False)


def test_fit_selects_regression_for_labels_with_units(run_cli, labels_with_units):
    run_cli(f"{FIT_SLIDES} --label ic50")
    y_pred = run_cli("predict m slides").get_floats("label")
    assert 5 < y_pred.min() < 15
    assert 25 < y_pred.max() < 40


def test_fit_rejects_classifier_for_labels_with_units(get_cli_error, labels_with_units):
    assert "--categorical" in get_cli_error(f"{FIT_SLIDES} --label ic50 --problem mil")


@pytest.mark.parametrize(
    ("options", "expected_term"),
    [
        ("--label diagnosis --bag case_id --covariate aeg", "no column 'aeg'"),
        ("--label diagnosis --bag case_id --covariate diagnosis", "is a target"),
        ("--time months --event relapse --covariate months", "is a target"),
    ],
)
def test_fit_rejects_invalid_covariate(options, expected_term, get_cli_error, external_table):
    assert expected_term in get_cli_error(f"fit external --labels external.xlsx {options} -o x")


def test_fit_does_not_amplify_constant_column(run_cli, molecule_files):
    table = pd.read_csv("train.csv").assign(constant=0.1)
    rounding_error = table["constant"].to_numpy().reshape(-1, 1).repeat(2, 1).std(axis=0)[0]
    assert 0 < rounding_error < 1e-15
    table.to_csv("train.csv", index=False)
    expected_scores = run_cli("predict m new.csv").get_floats("score")
    run_cli(f"fit {TRAINING_DATA} --no-tune -o m")
    pd.read_csv("new.csv").assign(constant=0.2).to_csv("new.csv", index=False)
    scores = run_cli("predict m new.csv").get_floats("score")
    np.testing.assert_allclose(scores, expected_scores, atol=0.02)


def test_fit_memory_does_not_grow_with_sparse_index(run_cli, measure_peak_memory):
    Path("d.svm").write_text("1 1:4 99999999:2\n0 2:1\n1 1:2\n0 2:2\n")
    run_cli("fit d.svm -o m")  # Loads the solver before the measurement.
    assert measure_peak_memory("fit d.svm -o m", "predict m d.svm") < 10**7
    assert Path("m").stat().st_size < 10**5
    assert run_cli("predict m d.svm").get_column("label") == ["1", "0", "1", "0"]


def test_fit_keeps_sparse_data_sparse(run_cli, measure_peak_memory):
    y = np.arange(2000) % 2
    noise_columns = np.random.default_rng(0).integers(2, 50_000, 2000)
    indices = np.column_stack([y, noise_columns]).ravel().astype(np.int32)
    X = sparse.csr_matrix((np.full(4000, 7.0), indices, np.arange(0, 4001, 2, dtype=np.int32)))
    dump_svmlight_file(X, y, "d.svm")
    run_cli("fit d.svm -o m")  # Loads the solver before the measurement.
    dense_bytes = 8 * np.prod(X.shape)
    assert measure_peak_memory("fit d.svm -o m") < dense_bytes / 20
    np.testing.assert_array_equal(run_cli("predict m d.svm").get_floats("label"), y)
    assert milcore.load("m").scale_[0] == pytest.approx(7)


def test_fit_loads_directory_once(run_cli, measure_peak_memory, molecule_files):
    bags, y, is_witness = milcore.datasets.make_witness_bags(
        40, 800, 256, 400, 12.0, return_witnesses=True, random_state=0
    )
    names = [f"s{index:02}" for index in range(40)]
    Path("slides").mkdir()
    for name, bag in zip(names, bags, strict=True):
        np.save(f"slides/{name}.npy", bag)
    pd.DataFrame({"slide": names, "label": y}).to_csv("slides/labels.csv", index=False)
    assert measure_peak_memory("fit slides --no-tune -o m") < 1.7 * bags.X.nbytes
    result = run_cli("explain m slides")
    assert result.get_column("file")[0] == str(Path("slides/s00.npy"))
    top_rows = bags.offsets[:-1] + result.get_floats("row").astype(int) - 1
    np.testing.assert_array_equal(is_witness[top_rows], y)


def test_inspect_reports_objective_gap_and_bound(run_cli, rows):
    X = rows.latent
    y = X.argmax(axis=1)
    weights = np.arange(240) % 3 + 1
    pd.DataFrame(X, columns=list("abc")).assign(y=y, w=weights).to_csv("d.csv", index=False)
    run_cli("fit d.csv --label y --weight w --no-scale -o m")
    summary = run_cli("inspect m --json").json
    reference_model = milcore.MulticlassClassifier().fit(X, y, weights)
    expected_bound = generalization_bound(reference_model, X, y, sample_weight=weights).bound
    assert summary["objective"] == pytest.approx(reference_model.solution_.objective, 1e-3)
    assert summary["bound"]["bound"] == pytest.approx(expected_bound, 1e-2)
    assert f"{summary['gap']:.3g} (optimal)" in run_cli("inspect m").stdout


def test_inspect_reports_local_optimum(run_cli, molecule_files):
    assert "none (local optimum)" in run_cli("inspect m").stdout


def test_inspect_plot_writes_figure(run_cli, molecule_files):
    run_cli("inspect m --plot fit.svg")
    assert "local optimum" in Path("fit.svg").read_text()


@pytest.mark.parametrize(
    "expected_text",
    [
        "left out rows without a file (1), missing labels (1)",
        "covariates age",
        "positive cancer settings",
    ],
)
def test_inspect_describes_training_cohort(expected_text, run_cli, cohort_directory, monkeypatch):
    monkeypatch.chdir(cohort_directory)
    assert expected_text in " ".join(run_cli("inspect m").stdout.split())
