"""Every built-in problem can be trained from a file, and learns the rule behind its labels."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import r2_score

import milcore

BUILTIN_PROBLEMS = [
    name
    for plugin in milcore.core.load_plugins()
    if plugin.distribution == "milcore"
    for name in plugin.problems
]
PROBLEMS_WITHOUT_BOUND = {"graph_mil"}
NON_LABEL_COLUMNS = ("a", "b", "c", "bag", "set", "site")


@dataclass(frozen=True)
class ProblemCase:
    """The non-feature columns of a table, the options that read them, and the true predictions."""

    columns: dict
    options: str
    y_true: np.ndarray
    metric: str = "accuracy"


def make_bag_cases(rows):
    maxima = rows.bag_maxima
    tags = (maxima[:, :2] > 0.8).astype(int)
    binary = tags[:, 0]
    grades = 2 - np.digitize(maxima[:, 0], [0.5, 1.2])
    proportions = (rows.latent[:, 0] > 0).reshape(80, 3).mean(axis=1)
    is_observed = np.arange(80) % 4 > 0

    def make_case(options, y_true, metric="accuracy", **bag_columns):
        columns = {name: np.repeat(values, 3) for name, values in bag_columns.items()}
        return ProblemCase({"bag": rows.bag_ids, **columns}, f"--bag bag {options}", y_true, metric)

    two_labels = "--label p --label q"
    return {
        "mil": make_case("--label y", binary, y=binary),
        "instance_mil": make_case("--label y --problem instance_mil", binary, y=binary),
        "ordinal": make_case("--label y --order 2,1,0", grades, y=grades),
        "regression": make_case(
            "--label y --problem regression", maxima[:, 0] + 50, "r2", y=maxima[:, 0] + 50
        ),
        "proportions": make_case(
            "--label y --problem proportions", proportions, "r2", y=proportions
        ),
        "survival": make_case(
            "--time t --event seen",
            maxima[:, 0],
            "concordance",
            t=np.exp(-maxima[:, 0]),
            seen=is_observed,
        ),
        "miml": make_case(two_labels, tags, p=tags[:, 0], q=tags[:, 1]),
        "multi_mil": make_case(
            two_labels, tags, p=np.where(is_observed, tags[:, 0], np.nan), q=tags[:, 1]
        ),
        "multi_regression": make_case(
            two_labels,
            maxima[:, :2],
            "r2",
            p=np.where(is_observed, maxima[:, 0], np.nan),
            q=maxima[:, 1],
        ),
        "graph_mil": make_case(
            "--label y --unlabelled --edges edges.csv --mu 0.01",
            binary,
            y=np.where(np.arange(80) < 60, binary, np.nan),
        ),
    }


def make_flat_cases(rows):
    row_indices = np.arange(240)
    classes = rows.latent.argmax(axis=1)
    is_true = row_indices % 3 == 0
    complementary_labels = np.where(is_true, classes, rows.latent.argmin(axis=1))
    signs = (rows.latent[:, :2] > 0).astype(int)
    sign_columns = {"p": signs[:, 0], "q": signs[:, 1]}
    tasks = row_indices % 2
    task_labels = signs[row_indices, tasks]
    return {
        "multiclass": ProblemCase({"y": classes}, "--label y", classes),
        "complementary": ProblemCase(
            {"y": complementary_labels, "checked": is_true},
            "--label y --extra is_true=checked",
            classes,
        ),
        "multilabel": ProblemCase(sign_columns, "--label p --label q", signs),
        "multilabel_perfectionistic": ProblemCase(
            sign_columns, "--label p --label q --problem multilabel_perfectionistic", signs
        ),
        "multitask": ProblemCase(
            {"site": np.array(["south", "north"])[tasks], "y": task_labels},
            "--label y --task site",
            task_labels,
        ),
    }


def make_choice_cases(rows):
    utilities = rows.latent[:, 0].reshape(80, 3)
    best_items = utilities.argmax(axis=1)
    is_best = np.arange(80) % 4 > 0
    labeled_items = np.where(is_best, best_items, utilities.argmin(axis=1))
    one_hot = np.eye(3, dtype=bool)
    options = "--group set --choice y"
    return {
        "top1": ProblemCase(
            {"set": rows.bag_ids, "y": one_hot[best_items].ravel()}, options, best_items
        ),
        "top1_feedback": ProblemCase(
            {
                "set": rows.bag_ids,
                "y": one_hot[labeled_items].ravel(),
                "is_best": is_best.repeat(3),
            },
            f"{options} --problem top1_feedback",
            best_items,
        ),
    }


@pytest.fixture(scope="module")
def cases(rows):
    return make_bag_cases(rows) | make_flat_cases(rows) | make_choice_cases(rows)


@pytest.fixture(scope="module", params=BUILTIN_PROBLEMS)
def fitted_problem(request, cases, rows, run_cli, enter_new_directory):
    """The name of a problem, a directory with its files and model `m`, and the JSON of `fit`."""
    case = cases[request.param]
    with enter_new_directory() as directory:
        table = rows.features.assign(**case.columns)
        table.to_csv("train.csv", index=False)
        reversed_columns = [name for name in table if name in NON_LABEL_COLUMNS][::-1]
        table[reversed_columns].to_csv("new.csv", index=False)
        rows.write_perturbed_csv("other.csv", **case.columns)
        Path("edges.csv").write_text("source,target\nb0,b70\nb1,b71\n")
        summary = run_cli(f"fit train.csv {case.options} -C 10 -o m --json").json
    return request.param, directory, summary


@pytest.fixture
def case(fitted_problem, cases, monkeypatch):
    """The case of `fitted_problem`, whose directory becomes the working directory."""
    problem, directory, _ = fitted_problem
    monkeypatch.chdir(directory)
    return cases[problem]


def predict_labels(run_cli, case):
    """Return the predicted labels of new.csv, flattened in row-major order."""
    result = run_cli("predict m new.csv")
    names = ["label"] if case.y_true.ndim == 1 else ["label:p", "label:q"]
    return np.column_stack([result.get_floats(name) for name in names]).ravel()


def test_fit_summary_describes_problem(run_cli, fitted_problem, case):
    problem, _, summary = fitted_problem
    assert summary["problem"] == problem
    assert summary["features"] == ["a", "b", "c"]
    assert ("reason" in summary["bound"]) == (problem in PROBLEMS_WITHOUT_BOUND)
    assert summary == run_cli("inspect m --json").json


def test_predict_recovers_true_labels(run_cli, case):
    y_pred = predict_labels(run_cli, case).reshape(case.y_true.shape)
    if case.metric == "accuracy":
        assert np.mean(y_pred == case.y_true) > 0.9
    elif case.metric == "r2":
        assert r2_score(case.y_true, y_pred) > 0.85
    else:
        assert np.corrcoef(case.y_true, y_pred)[0, 1] > 0.9


def test_explain_agrees_with_predict(run_cli, fitted_problem, case):
    problem, _, _ = fitted_problem
    result = run_cli("explain m new.csv")
    np.testing.assert_array_equal(result.get_floats("label"), predict_labels(run_cli, case))
    instance_scores = result.get_floats("instance_score")
    bag_scores = result.get_floats("score")
    if case.metric == "accuracy" and problem != "ordinal":
        np.testing.assert_allclose(instance_scores, bag_scores)
    else:
        assert np.corrcoef(instance_scores, bag_scores)[0, 1] > 0.6


def test_cross_validation_score_is_high(run_cli, case):
    summary = run_cli(f"evaluate train.csv {case.options} -C 10 --folds 2 --json").json
    assert summary[case.metric] > 0.7


def test_external_score_matches_training_score(run_cli, fitted_problem, case):
    _, _, fit_summary = fitted_problem
    summary = run_cli("evaluate other.csv --model m --skip-missing --report r.html --json").json
    assert summary[case.metric] == pytest.approx(fit_summary["training_accuracy"], abs=0.02)


@pytest.mark.parametrize("problem", ["ordinal", "regression", "survival", "proportions"])
def test_fit_tunes_non_classification_problem(problem, run_cli, rows, cases):
    case = cases[problem]
    rows.write_csv("d.csv", **case.columns, age=np.repeat(np.arange(80) % 7, 3))
    age_option = "--ignore age" if problem == "proportions" else "--covariate age"
    summary = run_cli(f"fit d.csv {case.options} {age_option} --set cv=2 -o m --json").json
    assert summary["problem"] == problem
    assert summary["estimator"].endswith("CV")
    assert np.corrcoef(run_cli("predict m d.csv").get_floats("label"), case.y_true)[0, 1] > 0.8
    assert len(run_cli("explain m d.csv").get_column("line")) == 80


@pytest.fixture
def fit_multitask_command(rows, cases):
    """The command that fits a multi-task model. The rows of new.csv have an unseen task."""
    rows.write_csv("train.csv", **cases["multitask"].columns)
    rows.write_csv("new.csv", site="east")
    return f"fit train.csv {cases['multitask'].options} -o m"


def test_predict_rejects_unseen_task(run_cli, get_cli_error, fit_multitask_command):
    run_cli(fit_multitask_command)
    assert "task 'east'" in get_cli_error("predict m new.csv")


def test_predict_uses_shared_model_for_unseen_task(run_cli, rows, fit_multitask_command):
    run_cli(f"{fit_multitask_command} --shared 1")
    expected_scores = milcore.load("m").decision_function(rows.features, task=["west"] * 240)
    scores = run_cli("predict m new.csv").get_floats("score")
    np.testing.assert_allclose(scores, expected_scores, atol=1e-9)
