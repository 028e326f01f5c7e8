"""`predict_file` applies a saved model to a file exactly as `milcore predict` does."""

import io

import pandas as pd
import pytest

import milcore
from milcore.cli import main
from milcore.workflows import DataOptions, TrainingOptions, fit_file, predict_file

pytestmark = pytest.mark.usefixtures("sample_files")

# For each target type: the training file, the arguments of `fit_file`, the equivalent CLI
# options, and the file to predict.
CASES = {
    "binary": (
        "train.csv",
        {"data_options": DataOptions(bag="molecule", label="active", positive="yes")},
        "--bag molecule --label active --positive yes",
        "new.csv",
    ),
    "regression": (
        "conformers.csv",
        {
            "data_options": DataOptions(bag=1, instance="conformer", label=["pIC50"]),
            "training_options": TrainingOptions(problem="regression"),
            "params": {"C": 3.0, "pooling": "mean"},
        },
        "--bag 1 --instance conformer --label pIC50 --problem regression -C 3 --pooling mean",
        "candidates.csv",
    ),
    "ordinal": (
        "train.csv",
        {
            "data_options": DataOptions(bag="molecule", label="active"),
            "training_options": TrainingOptions(order=["no", "yes"], tune=False),
        },
        "--bag molecule --label active --order no,yes --no-tune",
        "new.csv",
    ),
    "choice": (
        "choices.csv",
        {"data_options": DataOptions(group="trip", choice="chosen")},
        "--group trip --choice chosen",
        "choices.csv",
    ),
}


def read_cli_table(command, capsys):
    capsys.readouterr()
    assert main(command.split()) == 0
    return pd.read_csv(io.StringIO(capsys.readouterr().out))


@pytest.mark.parametrize("target_type", CASES)
def test_predict_file_matches_cli(target_type, capsys):
    training_path, arguments, cli_options, new_path = CASES[target_type]
    assert main(f"fit {training_path} {cli_options} -o cli.milcore".split()) == 0
    expected = read_cli_table(f"predict cli.milcore {new_path}", capsys)
    fit_file(training_path, "python.milcore", **arguments)
    for model_path in ("cli.milcore", "python.milcore"):
        table = pd.DataFrame(predict_file(model_path, new_path))
        pd.testing.assert_frame_equal(table, expected, check_dtype=False)


def test_predict_file_probability_matches_cli(capsys):
    fit_file("train.csv", "tuned.milcore", DataOptions(bag="molecule", label="active"))
    expected = read_cli_table("predict tuned.milcore new.csv --probability", capsys)
    table = pd.DataFrame(predict_file("tuned.milcore", "new.csv", probability=True))
    pd.testing.assert_frame_equal(table, expected, check_dtype=False)


def test_predict_file_options_override_input_schema():
    expected = pd.DataFrame(predict_file("model.milcore", "new.csv"))
    pd.read_csv("new.csv").rename(columns={"molecule": "name"}).to_csv("renamed.csv", index=False)
    table = pd.DataFrame(predict_file("model.milcore", "renamed.csv", DataOptions(bag="name")))
    pd.testing.assert_frame_equal(table, expected)


def test_predict_file_prints_nothing(capsys):
    predict_file("model.milcore", "new.csv")
    assert capsys.readouterr() == ("", "")


def test_predict_file_error_uses_python_option_syntax():
    with pytest.raises(milcore.InputError, match="loss='logistic'") as error:
        predict_file("model.milcore", "new.csv", probability=True)
    assert "--" not in str(error.value)
