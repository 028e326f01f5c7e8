"""The documented names, signatures, CLI options, JSON keys and CSV columns do not change.

After an intended change, run `python tests/test_public_api.py` to rewrite the snapshot, and
record the difference in the changelog.
"""

import contextlib
import dataclasses
import inspect
import io
import json
import pkgutil
import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import milcore
from milcore.cli import main

SNAPSHOT_PATH = Path(__file__).with_name("public_api.json")


def qualify_names(names_by_parent):
    """Return the dotted paths of the space-separated names under each module or class."""
    return [
        f"{parent}.{name}" for parent, names in names_by_parent.items() for name in names.split()
    ]


ESTIMATOR_NAMES = """
    CalibratedClassifier ComplementaryClassifier GraphMILClassifier InstanceTransformer Learner
    LearnerCV MILClassifier MILClassifierCV MILOrdinalClassifier MILOrdinalClassifierCV
    MILRegressor MILRegressorCV MILSurvival MILSurvivalCV MulticlassClassifier
    MultilabelClassifier MultitaskClassifier ProportionClassifier ScaledModel Top1Ranker
"""

# Users call these, so parameter names, order and defaults are all part of the interface.
CALLABLE_PATHS = qualify_names(
    {
        "milcore": f"{ESTIMATOR_NAMES} Bags load problems solvers",
        "milcore.Bags": "from_ids from_list",
        "milcore.MILClassifier": """
            decision_function fit instance_scores predict predict_proba save score unfamiliar
            witnesses""",
        "milcore.MILClassifierCV": "fit predict predict_proba score",
        "milcore.MILRegressor": "fit score",
        "milcore.MILSurvival": "predict_survival_function",
        "milcore.Top1Ranker": "fit predict_proba rank",
        "milcore.bounds": "compare_with_ishida generalization_bound multiclass_error_bound",
        "milcore.cli": "main",
        "milcore.core": "LogMeanExp Loss Solution embed",
        "milcore.core.Reduction": "build pool_examples",
        "milcore.datasets": """
            make_artificial make_choice_sets make_complementary_labels make_digit_bags
            make_slides make_witness_bags""",
        "milcore.evaluation": """
            compare cross_validate remember_training validate write_geojson
            write_prediction_report write_report""",
        "milcore.io": "ReadOptions read read_edges read_splits write_table",
        "milcore.testing": """
            check_loss check_pooling check_reduction check_solver reduction_checks solver_checks""",
    }
)

# Plugins override these, or call them with positional arguments, so only the arity matters.
POSITIONAL_CALLABLE_PATHS = qualify_names(
    {
        "milcore.core": "offsets_of outline spread",
        "milcore.core.ConvexForm": "risk",
        "milcore.core.ConvexSolver": "minimise refusal",
        "milcore.core.LabelKind": """
            accuracy checked decode encode errors evidence learn measures strata""",
        "milcore.core.LabelSettings": "allow",
        "milcore.core.Pooling": "named pool shares",
        "milcore.core.Reduction": """
            accuracy alpha decision example instance_scores original_loss predict probabilities""",
        "milcore.core.Sample": "embed_own own_weights",
        "milcore.core.Solver": "refusal solve solve_many",
        "milcore.evaluation": "summary",
        "milcore.io.Reader": "read",
    }
)

ATTRIBUTE_PATHS = qualify_names(
    {
        "milcore": "MilcoreError MilcoreWarning __version__",
        "milcore.InputError": "options",
        "milcore.Bags": "marks sizes",
        "milcore.bounds.GeneralizationBound": "caveats vacuous",
        "milcore.core": """
            FREE InputError MAX MEAN PluginError PoolingFamily SolverError Target TooLargeError
            Variant hookimpl""",
        "milcore.core.ConvexForm": "points shape",
        "milcore.core.ConvexSolver": "priority",
        "milcore.core.LabelKind": "column_names discrete name reversible score_name",
        "milcore.core.MILProblem": "links max_norm nonlinear outside points segments shifts terms",
        "milcore.core.Pooling": "commutes conic keeps_single lipschitz p smooth tangent",
        "milcore.core.Reduction": """
            binary default_loss default_pooling extras independent instance_extras n_side
            ordered_rows pools_only takes_bags takes_marks target""",
        "milcore.core.Sample": "offsets points rows sizes weights y",
        "milcore.core.Solver": "general",
        "milcore.estimators.base": "Estimator",
        "milcore.estimators.plain": "PlainEstimator",
        "milcore.evaluation": "CalibratedClassifier Evaluation",
        "milcore.evaluation.Predictions": "columns labels",
        "milcore.io": "Instances",
        "milcore.io.Dataset": "X bags coord_unit coords instance_ids options relation y",
        "milcore.io.Reader": "one_bag suffixes",
        "milcore.io.Source": "path",
        "milcore.plots": "instance_scores",
        "milcore.tuning.base": "Tuner",
    }
)

SUBCOMMANDS = ["compare", "demo", "evaluate", "explain", "fit", "inspect", "plugins", "predict"]

BINARY_DATA = "bags.csv --bag bag --label class --ignore time --ignore event --ignore site"
SURVIVAL_DATA = "bags.csv --bag bag --time time --event event --ignore class --ignore site"
STUDY_OPTIONS = "--folds 2 --pooling mean --loss logistic"

# The commands run in this order, because later ones read the files of earlier ones.
JSON_COMMANDS = {
    "fit": f"fit {BINARY_DATA} --pooling softmax --loss logistic -o binary.milcore",
    "fit_tuned": f"fit {SURVIVAL_DATA} --set cv=2 -o survival.milcore",
    "inspect": "inspect binary.milcore",
    "evaluate": f"evaluate {BINARY_DATA} {STUDY_OPTIONS} --predictions binary.csv "
    "--instance-scores instances.csv",
    "evaluate_survival": "evaluate bags.csv --bag bag --time time --event event --site site "
    "--subgroup class --at 1 --pooling mean --predictions survival.csv",
    "evaluate_external": "evaluate external.csv --model binary.milcore",
    "compare": "compare binary.csv binary.csv",
    "predict": "predict binary.milcore external.csv",
    "explain": "explain binary.milcore external.csv",
    "plugins": "plugins",
}
CSV_COMMANDS = {
    "predict": "predict binary.milcore external.csv --probability",
    "predict_survival": "predict survival.milcore external.csv --at 1",
    "explain": "explain binary.milcore external.csv",
}
CSV_FILES = ["binary.csv", "instances.csv", "survival.csv"]

# The keys under these depend on the fitted model, not on the interface.
DATA_DEPENDENT_KEYS = {"chosen"}


def get_parameters(path):
    # Look up the last name as an attribute, because a function may share a submodule's name.
    parent_path, _, name = path.rpartition(".")
    function = getattr(pkgutil.resolve_name(parent_path), name)
    return inspect.signature(function).parameters.values()


def format_signature(path):
    """Return the signature of the callable at `path`, without annotations."""
    parameters = [item.replace(annotation=item.empty) for item in get_parameters(path)]
    return str(inspect.Signature(parameters))


def count_required_parameters(path):
    return sum(item.default is item.empty for item in get_parameters(path))


def run_cli(command):
    """Run `command` in this process, and return its stdout."""
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        assert main(command.split()) == 0, command
    return stdout.getvalue()


def list_cli_options(subcommand):
    """Return the sorted flags in the option list of `milcore SUBCOMMAND --help`."""
    option_list = run_cli(f"{subcommand} --help").partition("\nOptions:\n")[2]
    declarations = re.findall(r"^  (-\S+(?:(?: /)? -\S+)*)", option_list, flags=re.MULTILINE)
    return sorted(re.findall(r"-[\w-]+", " ".join(declarations)))


def collect_key_paths(value, prefix=""):
    """Return the dotted path of every key in a JSON value. List items share their list's path."""
    paths = set()
    if isinstance(value, list):
        for item in value:
            paths |= collect_key_paths(item, prefix)
    elif isinstance(value, dict):
        for key, item in value.items():
            paths.add(prefix + key)
            if key not in DATA_DEPENDENT_KEYS:
                paths |= collect_key_paths(item, f"{prefix}{key}.")
    return paths


def write_bag_table(path, seed):
    """Write 40 bags of 3 rows, each bag with a class, a survival time and a site."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(40, 3, 2))
    risk = features[:, :, 0].mean(axis=1) + rng.normal(scale=0.3, size=40)
    bag_columns = {
        "bag": [f"{seed}-{index}" for index in range(40)],
        "class": np.where(risk > 0, "yes", "no"),
        "time": np.exp(-risk),
        "event": (np.arange(40) % 5 > 0).astype(int),
        "site": np.resize(["north", "south"], 40),
    }
    table = pd.DataFrame({name: np.repeat(values, 3) for name, values in bag_columns.items()})
    table[["a", "b"]] = features.reshape(-1, 2)
    table.to_csv(path, index=False)


def collect_output_schemas(directory):
    """Run the commands in `directory`, and return their JSON keys and CSV headers."""
    json_keys = {}
    csv_headers = {}
    with contextlib.chdir(directory):
        write_bag_table("bags.csv", seed=0)
        write_bag_table("external.csv", seed=1)
        for name, command in JSON_COMMANDS.items():
            output = json.loads(run_cli(f"{command} --json"))
            json_keys[name] = sorted(collect_key_paths(output))
        for name, command in CSV_COMMANDS.items():
            csv_headers[name] = run_cli(command).splitlines()[0]
        for name in CSV_FILES:
            csv_headers[name] = Path(name).read_text("utf-8").splitlines()[0]
    return {"json_keys": json_keys, "csv_headers": csv_headers}


def write_snapshot():
    with tempfile.TemporaryDirectory() as directory:
        output_schemas = collect_output_schemas(directory)
    snapshot = {
        "signatures": {path: format_signature(path) for path in CALLABLE_PATHS},
        "arities": {path: count_required_parameters(path) for path in POSITIONAL_CALLABLE_PATHS},
        "cli_options": {name: list_cli_options(name) for name in SUBCOMMANDS},
        **output_schemas,
    }
    SNAPSHOT_PATH.write_text(json.dumps(snapshot, indent=1) + "\n", "utf-8")


@pytest.fixture(scope="module")
def snapshot():
    return json.loads(SNAPSHOT_PATH.read_text("utf-8"))


@pytest.fixture(scope="module")
def output_schemas(tmp_path_factory):
    return collect_output_schemas(tmp_path_factory.mktemp("public_api"))


@pytest.fixture(scope="module")
def documented_objects():
    """Fitted models and results, whose attributes exist only on instances."""
    bags, y = milcore.datasets.make_witness_bags(30, 3, 2, 1, random_state=0)
    values = np.array([bag[:, 0].max() for bag in bags])
    classifier = milcore.MILClassifier(pooling="mean", loss="logistic")
    evaluation = milcore.evaluation.cross_validate(classifier, bags, y, folds=2)
    return {
        "bags": bags,
        "classifier": classifier.fit(bags, y),
        "kernel_classifier": milcore.MILClassifier(kernel="rbf", pooling="mean").fit(bags, y),
        "regressor": milcore.MILRegressor(pooling="mean").fit(bags, values),
        "multioutput_regressor": milcore.MILRegressor().fit(bags, np.c_[values, -values]),
        "tuned_regressor": milcore.MILRegressorCV(cv=2).fit(bags, values),
        "evaluation": evaluation,
        "comparison": milcore.evaluation.compare(evaluation, evaluation),
    }


@pytest.mark.parametrize("path", CALLABLE_PATHS)
def test_signature_matches_snapshot(path, snapshot):
    assert format_signature(path) == snapshot["signatures"][path]


@pytest.mark.parametrize("path", POSITIONAL_CALLABLE_PATHS)
def test_arity_matches_snapshot(path, snapshot):
    assert count_required_parameters(path) == snapshot["arities"][path]


@pytest.mark.parametrize("path", ATTRIBUTE_PATHS)
def test_documented_attribute_exists(path):
    parent_path, _, name = path.rpartition(".")
    parent = pkgutil.resolve_name(parent_path)
    fields = dataclasses.fields(parent) if dataclasses.is_dataclass(parent) else ()
    assert hasattr(parent, name) or name in [field.name for field in fields]


@pytest.mark.xdist_group("public_api")
@pytest.mark.parametrize(
    "path",
    qualify_names(
        {
            "bags": "X ids offsets",
            "classifier": "classes_ coef_ intercept_ pos_label_ solution_ weights_",
            "kernel_classifier": "dual_coef_ support_vectors_",
            "regressor": "direction_",
            "multioutput_regressor": "directions_",
            "tuned_regressor": "best_score_ cv_results_ log_scale_ model_ summary_",
            "evaluation": "pooled verdict",
            "comparison": "difference",
        }
    ),
)
def test_documented_instance_attribute_exists(path, documented_objects):
    object_name, attribute = path.split(".")
    assert hasattr(documented_objects[object_name], attribute)


@pytest.mark.parametrize("subcommand", SUBCOMMANDS)
def test_cli_options_match_snapshot(subcommand, snapshot):
    assert list_cli_options(subcommand) == snapshot["cli_options"][subcommand]


@pytest.mark.xdist_group("public_api")
@pytest.mark.parametrize("name", JSON_COMMANDS)
def test_json_keys_match_snapshot(name, output_schemas, snapshot):
    assert output_schemas["json_keys"][name] == snapshot["json_keys"][name]


@pytest.mark.xdist_group("public_api")
@pytest.mark.parametrize("name", [*CSV_COMMANDS, *CSV_FILES])
def test_csv_header_matches_snapshot(name, output_schemas, snapshot):
    assert output_schemas["csv_headers"][name] == snapshot["csv_headers"][name]


if __name__ == "__main__":
    write_snapshot()
