"""The options --estimator, --baseline and --candidate, and per-instance extras."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

import milcore
from milcore.core import PluginError, load_plugins

EXAMPLE_PATH = Path(__file__).parents[2] / "examples" / "mean_max" / "milcore_mean_max.py"
MOLECULES = "train.csv --bag molecule --label active"
TREES = "--estimator extra_trees --set n_estimators=5 --set max_features=0.5"
PLUGIN_SOURCE = """
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from milcore.core import LOGMEANEXP, Reduction, hookimpl

FITTED_BAG_COUNTS = []

class Nested(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        FITTED_BAG_COUNTS.append(len(X))
        self.model_ = LogisticRegression().fit([bag.max(axis=0) for bag in X], y)
        self.classes_ = self.model_.classes_
        return self
    def decision_function(self, X):
        return self.model_.decision_function([bag.max(axis=0) for bag in X])
    def predict(self, X):
        return self.classes_[(self.decision_function(X) > 0).astype(int)]

class Private(Nested):
    def fit(self, X, y):
        super().fit(X, y)
        self._weights = vars(self).pop("model_").coef_[0]
        return self
    def instance_scores(self, X):
        return [bag @ self._weights for bag in X]
    def decision_function(self, X):
        return np.array([scores.max() for scores in self.instance_scores(X)])

class Sided(Reduction):
    name = "sided"
    takes_bags = binary = True
    instance_extras = ("side",)
    default_loss, default_pooling = "logistic", LOGMEANEXP
    def compute_weights(self, sample):
        return np.add.reduceat(sample.instance_extras["side"], sample.offsets[:-1])
    def original_loss(self, sample, h):
        margins = (2 * sample.y - 1) * self.decision(sample, h)[:, 0]
        return self.compute_weights(sample) * self.loss(margins)
    def alpha(self, sample):
        weights = self.compute_weights(sample)
        return self.pool_examples(sample, labels=2 * sample.y - 1, weights=weights)

@hookimpl
def register_estimators():
    return {"nested": Nested, "private": Private, "broken": "no_such_module:Model"}

@hookimpl
def register_problems():
    return [Sided]
"""


@pytest.fixture
def plugin_metadata(install_plugin):
    return install_plugin("third-party", PLUGIN_SOURCE)


@pytest.mark.parametrize(
    ("labels", "metric", "min_value"),
    [
        ("--label kind --positive cold --calibrate", "auc", 0.85),
        ("--label grade", "accuracy", 0.5),
        ("--label value --problem regression", "r2", 0.4),
        ("--label grade --order low,mid,high", "accuracy", 0.5),
        ("--time months --event died", "concordance", 0.7),
    ],
)
def test_estimator_option_fits_predicts_and_validates(labels, metric, min_value, rows, run_cli):
    latent = rows.bag_maxima[:, 0].repeat(3)
    columns = {
        "kind": np.where(latent > 0.8, "warm", "cold"),
        "value": latent,
        "grade": np.array(["low", "mid", "high"])[np.digitize(latent, [0.5, 1.2])],
        "months": np.exp(3 - latent),
        "died": (np.arange(240) // 3 % 5 > 0).astype(int),
    }
    columns = {name: values for name, values in columns.items() if name in labels.split()}
    table = rows.features.assign(bag=rows.bag_ids, **columns)
    table[:150].to_csv("train.csv", index=False)
    table[150:].to_csv("test.csv", index=False)

    run_cli(f"fit train.csv --bag bag {labels} {TREES} -o m")

    assert run_cli("inspect m --json").json["plugin"] == "extra_trees"
    assert (
        len(run_cli("predict m test.csv").get_floats("score" if metric != "r2" else "label")) == 30
    )
    for command in ("test.csv --model m", f"train.csv --bag bag {labels} {TREES} --folds 2"):
        assert run_cli(f"evaluate {command} --json").json["pooled"][metric]["value"] > min_value


def test_example_estimator_matches_sklearn(install_plugin, molecule_files, read_molecules, run_cli):
    install_plugin("mean-max", EXAMPLE_PATH.read_text())
    run_cli(f"fit {MOLECULES} --estimator mean_max --set C=0.1 -o m")
    bags, y = read_molecules("train.csv")
    instances = scale(bags.X).reshape(len(bags), 4, -1)
    features = np.hstack([instances.mean(axis=1), instances.max(axis=1)])
    expected = LogisticRegression(C=0.1).fit(features, y).decision_function(features)
    scores = run_cli("predict m train.csv").get_floats("score")
    np.testing.assert_allclose(scores, expected, atol=1e-3)


def test_sklearn_class_gets_report(plugin_metadata, molecule_files, run_cli):
    command = f"evaluate {MOLECULES} --estimator nested --baseline private --folds 2"
    summary = run_cli(f"{command} --report r.html --json").json
    assert {"bag_means", "private"} <= summary["baselines"].keys()
    page = Path("r.html").read_text("utf-8")
    assert f"{summary['pooled']['auc']['value']:.3f}" in page
    assert "Nested" in page


def test_unsavable_estimator_is_rejected_before_training(
    plugin_metadata, molecule_files, get_cli_error
):
    error = get_cli_error(f"fit {MOLECULES} --estimator nested -o nested")
    assert "Nested.model_ contains a LogisticRegression" in error
    assert sys.modules["third_party"].FITTED_BAG_COUNTS == [20]
    assert not Path("nested").exists()


def test_private_state_is_saved_and_explained(plugin_metadata, molecule_files, run_cli):
    run_cli(f"fit {MOLECULES} --estimator private -o m")
    np.testing.assert_allclose(
        run_cli("explain m new.csv").get_floats("instance_score"),
        run_cli("predict m new.csv").get_floats("score"),
    )


def test_load_names_missing_estimator_package(plugin_metadata, molecule_files, run_cli):
    run_cli(f"fit {MOLECULES} --estimator private -o m")
    (plugin_metadata / "entry_points.txt").unlink()
    load_plugins.cache_clear()
    with pytest.raises(PluginError, match="estimator 'private' from the package third-party"):
        milcore.load("m")


def test_predict_takes_estimator_saved_from_python(molecule_files, read_molecules, run_cli):
    bags, y = read_molecules("train.csv")
    model = milcore.get_estimator("extra_trees", n_estimators=5).fit(bags, y)
    model.save("m")
    scores = run_cli("predict m new.csv --bag molecule").get_floats("score")
    expected = model.decision_function(read_molecules("new.csv")[0])
    np.testing.assert_allclose(scores, expected, atol=1e-4)
    assert "extra_trees" in run_cli("inspect m").stdout


@pytest.mark.parametrize(
    ("command", "expected_text"),
    [
        (f"fit {MOLECULES} -o n --estimator tree", "choose from"),
        (f"fit {MOLECULES} -o n {TREES} --kernel rbf", "--kernel does not apply"),
        (f"fit {MOLECULES} -o n {TREES} --set depth=2", "--set depth does not apply"),
        (f"fit {MOLECULES} -o n {TREES} --tune", "--tune does not apply"),
        (f"fit {MOLECULES} -o n {TREES} --candidate extra_trees", "--candidate does not apply"),
        (f"fit {MOLECULES} -o n {TREES} --plot p.png", "--plot"),
        (f"fit {MOLECULES} -o n -C 1 --candidate extra_trees", "only to a tuned model"),
        (f"evaluate {MOLECULES} {TREES} --instance-scores s.csv", "has no instance scores"),
        (f"evaluate {MOLECULES} --baseline tree", "no estimator 'tree'"),
        ("evaluate train.csv --model m --baseline extra_trees", "remove --baseline"),
        ("evaluate train.csv --model m --estimator extra_trees", "remove --estimator"),
    ],
)
def test_inapplicable_option_is_rejected(command, expected_text, molecule_files, get_cli_error):
    assert expected_text in get_cli_error(command)


def test_plugins_lists_estimators_and_import_failures(plugin_metadata, run_cli):
    listing = run_cli("plugins --json").json
    assert {"extra_trees", "nested"} <= {entry["name"] for entry in listing["estimators"]}
    assert [entry["name"] for entry in listing["failures"]] == ["broken"]


def test_solver_option_reaches_tuned_model(molecule_files, run_cli, get_cli_error):
    command = f"fit {MOLECULES} -o m --tune --pooling mean --set cv=2 --solver cutting_plane"
    assert "eps1" in get_cli_error(f"{command} --solver-option unknown=1")
    run_cli(f"{command} --solver-option eps1=0.05")
    assert milcore.load("m").estimator_.solver_options == {"eps1": 0.05}


def test_instance_extra_is_read_from_column(
    plugin_metadata, molecule_files, read_molecules, run_cli, get_cli_error
):
    command = f"fit {MOLECULES} --problem sided --no-scale -o m"
    assert "--extra side=COLUMN" in get_cli_error(command)
    bags, y = read_molecules("train.csv")
    with pytest.raises(milcore.InputError, match=r"instance_extras=\{'side'"):
        milcore.Learner("sided").fit(bags, y)

    table = pd.read_csv("train.csv")
    table["depth"] = np.arange(len(table)) % 7 / 8
    table.to_csv("train.csv", index=False)
    run_cli(f"{command} --extra side=depth")

    bags.instance_extras = {"side": table["depth"].to_numpy()}
    expected = milcore.Learner("sided").fit(bags, y).decision_function(bags)
    scores = run_cli("predict m train.csv").get_floats("score")
    np.testing.assert_allclose(scores, expected, atol=1e-3)
