"""`evaluate_file` returns what `milcore evaluate` prints."""

import json
from pathlib import Path

import pytest

import milcore
from milcore.cli import main
from milcore.workflows import DataOptions, EvaluationOptions, evaluate_file

pytestmark = pytest.mark.usefixtures("sample_files")

MOLECULE_COLUMNS = DataOptions(bag="molecule", label="active")


def test_evaluate_file_matches_cli(capsys):
    command = "evaluate train.csv --bag molecule --label active -C 2 --folds 2 --json"
    assert main([*command.split(), "--predictions", "cli.csv"]) == 0
    expected = json.loads(capsys.readouterr().out)
    options = EvaluationOptions(folds=2, predictions="python.csv")
    result = evaluate_file("train.csv", MOLECULE_COLUMNS, params={"C": 2.0}, options=options)
    assert result.summary["verdict"] == expected["verdict"]
    assert result.evaluation.pooled["auc"].value == expected["pooled"]["auc"]["value"]
    assert Path("python.csv").read_text() == Path("cli.csv").read_text()


def test_evaluate_file_with_saved_model_rejects_params():
    options = EvaluationOptions(model="model.milcore")
    with pytest.raises(milcore.InputError) as error:
        evaluate_file("train.csv", params={"C": 2.0}, options=options)
    assert [option.name for option in error.value.options] == ["model", "C"]
