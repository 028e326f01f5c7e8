"""`milcore predict`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import milcore

TRAINING_DATA = "train.csv --bag molecule --label active"


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_predict_matches_scaled_pipeline(kernel, run_cli, molecule_files, read_molecules):
    run_cli(f"fit {TRAINING_DATA} --kernel {kernel} -C 3 -o m")
    scaler = milcore.InstanceTransformer(StandardScaler())
    pipeline = make_pipeline(scaler, milcore.MILClassifier(kernel=kernel, C=3))
    pipeline.fit(*read_molecules("train.csv"))
    bags, _ = read_molecules("new.csv")
    result = run_cli("predict m new.csv")
    assert result.stdout.splitlines()[0] == "id,label,score,unfamiliar,unfamiliar_distance"
    assert result.get_column("id") == bags.ids.tolist()
    assert result.get_column("label") == pipeline.predict(bags).tolist()
    expected_scores = pipeline.decision_function(bags)
    np.testing.assert_allclose(result.get_floats("score"), expected_scores, atol=0.02)


def test_predict_json_has_same_scores_as_csv(run_cli, molecule_files):
    scores = [row["score"] for row in run_cli("predict m new.csv --json").json]
    assert scores == run_cli("predict m new.csv").get_floats("score").tolist()


def test_predict_output_suffix_selects_format(run_cli, molecule_files):
    for suffix in ("csv", "tsv", "json"):
        run_cli(f"predict m new.csv -o p.{suffix}")
    pd.testing.assert_frame_equal(pd.read_csv("p.tsv", sep="\t"), pd.read_csv("p.csv"))
    pd.testing.assert_frame_equal(pd.read_json("p.json"), pd.read_csv("p.csv"))


def test_predict_preserves_ids_and_escapes_formulas(run_cli, molecule_files):
    text = Path("new.csv").read_text()
    for old_id, new_id in {"m61": "007", "m62": "7", "m63": "=1+1", "m64": "é"}.items():
        text = text.replace(old_id, new_id)
    Path("new.csv").write_text(text, encoding="utf-8")
    assert run_cli("predict m new.csv").get_column("id")[:4] == ["007", "7", "'=1+1", "é"]
    assert run_cli("predict m new.csv --json").json[2]["id"] == "=1+1"


def test_saved_model_takes_raw_features_in_python(run_cli, molecule_files, read_molecules):
    model = milcore.load("m")
    bags, _ = read_molecules("new.csv")
    arrays = [bag.copy() for bag in bags]
    expected_scores = run_cli("predict m new.csv").get_floats("score")
    np.testing.assert_allclose(model.decision_function(bags), expected_scores)
    np.testing.assert_allclose(model.decision_function(arrays), expected_scores)
    np.testing.assert_array_equal(bags.X, np.concatenate(arrays))
    linear_scores = [(array @ model.coef_[0] + model.intercept_).max() for array in arrays]
    np.testing.assert_allclose(linear_scores, expected_scores)


def test_saved_model_rejects_reordered_columns_in_python(molecule_files):
    model = milcore.load("m")
    bag = pd.DataFrame(np.ones((4, 4)), columns=model.feature_names_in_[::-1])
    with pytest.raises(milcore.InputError, match="same order"):
        model.predict([bag])


def test_predict_probability_is_for_predicted_class(run_cli, molecule_files):
    run_cli(f"fit {TRAINING_DATA} --loss logistic --pooling softmax -o m")
    result = run_cli("predict m new.csv --probability")
    expected = expit(abs(result.get_floats("score")))
    np.testing.assert_allclose(result.get_floats("probability"), expected)


def test_predict_probability_is_for_predicted_choice(run_cli, molecule_files):
    run_cli("fit choices.csv --group trip --choice chosen --loss logistic --pooling softmax -o m")
    ranked_scores = run_cli("explain m choices.csv --top 0").get_floats("instance_score")
    odds = np.exp(ranked_scores).reshape(-1, 3)
    probabilities = run_cli("predict m choices.csv --probability").get_floats("probability")
    np.testing.assert_allclose(probabilities, odds[:, 0] / odds.sum(axis=1))


@pytest.mark.parametrize("has_feature_names", [True, False])
def test_predict_with_python_model_needs_only_bag_column(
    has_feature_names, run_cli, molecule_files, read_molecules
):
    training_bags, y = read_molecules("train.csv")
    new_bags, _ = read_molecules("new.csv")
    if not has_feature_names:
        training_bags = list(training_bags)
        new_bags = list(new_bags)
    model = milcore.MILClassifier().fit(training_bags, y == "yes")
    model.save("p")
    result = run_cli("predict p new.csv --bag molecule")
    np.testing.assert_allclose(result.get_floats("score"), model.decision_function(new_bags))
    assert "warning" not in result.stderr
    assert "--bag" in run_cli("predict p new.csv", expected_exit_code=1).stderr


def test_inspect_python_model_has_no_bound(run_cli, molecule_files, read_molecules):
    milcore.MILClassifier().fit(*read_molecules("train.csv")).save("p")
    assert "needs the training data" in run_cli("inspect p").stdout


@pytest.mark.parametrize("tasks", [["x", "y"], [3, 10]])
def test_predict_with_python_model_finds_task_column(tasks, run_cli, rows):
    table = pd.DataFrame({"a": rows.latent[:, 0], "site": tasks * 120, "b": rows.latent[:, 1]})
    model = milcore.MultitaskClassifier(task_column="site").fit(table, rows.latent[:, 0] > 0)
    model.save("p")
    table[["b", "a", "site"]].to_csv("d.csv", index=False)
    scores = run_cli("predict p d.csv").get_floats("score")
    np.testing.assert_allclose(scores, model.decision_function(table))


def test_predict_without_task_column_names_option(get_cli_error, slide_table):
    X = slide_table[["age", "months"]]
    milcore.Learner("multitask").fit(X, slide_table["ill"], task=np.arange(40) % 2).save("m")
    X.to_csv("new.csv", index=False)
    assert "--task COLUMN" in get_cli_error("predict m new.csv")


@pytest.fixture
def patient_model(run_cli, slide_table):
    """A model `m` whose bags are patients with two slides each."""
    slide_table.assign(patient=np.arange(40) % 20).to_csv("t.csv", index=False)
    run_cli("fit slides --labels t.csv --bag patient --label ill -C 1 -o m")


def test_predict_with_patient_model_rejects_ungrouped_slides(get_cli_error, patient_model):
    message = get_cli_error("predict m slides")
    assert "--labels FILE" in message
    assert "--each-slide" in message


@pytest.mark.parametrize(
    ("command", "expected_row_count"),
    [
        ("predict m slides --labels t.csv", 20),
        ("predict m slides --each-slide", 40),
        ("explain m slides", 40),
    ],
)
def test_patient_model_groups_slides_as_requested(
    command, expected_row_count, run_cli, patient_model
):
    assert len(run_cli(command).get_column("id")) == expected_row_count


def test_predict_requires_training_covariates(get_cli_error, external_table):
    assert "covariate 'age'" in get_cli_error("predict m external --each-slide")


def test_predict_reads_directory_in_batches(run_cli, measure_peak_memory, monkeypatch):
    rng = np.random.default_rng(0)
    Path("small").mkdir()
    Path("large").mkdir()
    for index in range(40):
        np.save(f"small/s{index}.npy", rng.random((3, 512), np.float32) + index % 2)
        np.save(f"large/s{index}.npy", rng.random((500, 512), np.float32) + index % 2)
    np.save("large/empty.npy", np.empty((0, 512), np.float32))
    label_lines = "".join(f"s{index},{index % 2}\n" for index in range(40))
    Path("small/labels.csv").write_text(f"slide,label\n{label_lines}")
    run_cli("fit small --no-tune -o m")
    monkeypatch.setattr("milcore.inference.examples.BATCH_VALUE_COUNT", 2**19)
    directory_bytes = 40 * 500 * 512 * 4
    assert measure_peak_memory("predict m large") < directory_bytes / 3
    result = run_cli("predict m large")
    ids = result.get_column("id")
    assert result.get_column("label") == [str(int(name[1:]) % 2) for name in ids]
    assert len(ids) == 40
    assert "empty" in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "musk1.data",
        "musk1.arff",
        "musk1norm_matlab.mat",
        "musk1_prtools.mat",
        "emotions.arff",
        "heart_scale",
        "mq2008_S5_first40.txt",
        "modechoice.csv --group individual --choice choice --interact hinc --interact psize",
    ],
)
def test_predict_public_file_needs_no_options(arguments, run_cli, data_dir):
    for path in (data_dir / "files").iterdir():
        Path(path.name).symlink_to(path)
    summary = run_cli(f"fit {arguments} --no-tune -o m --json").json
    ids = run_cli(f"predict m {arguments.split()[0]}").get_column("id")
    assert len(ids) >= summary["examples"] >= 20
