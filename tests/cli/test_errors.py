"""Invalid input produces a one-line error that names the option to change."""

from pathlib import Path

import pytest

import milcore

TRAINING_DATA = "train.csv --bag molecule --label active"
FIT = f"fit {TRAINING_DATA} -o x"
FIT_CHOICES = "fit choices.csv --group trip --choice chosen -o x"

# Each invalid command, and a term that its error message must contain.
INVALID_COMMANDS = {
    "fit absent.csv --label y -o x": "cannot read absent.csv",
    "fit train.csv --bag molecule --ignore active -o x": "--label COLUMN",
    "fit train.csv --bag molecul --label active -o x": "no column 'molecul'",
    "fit train.csv --ignore molecule --label active --problem mil -o x": "--bag COLUMN",
    f"fit {TRAINING_DATA} -o train.csv": "would be overwritten",
    f"fit {TRAINING_DATA} -o absent/x": "directory absent",
    f"{FIT} --plot x.bmp": ".png, .svg or .pdf",
    f"{FIT} --problem mill": "choose from complementary",
    f"{FIT} --problem top1": "--choice COLUMN",
    f"{FIT} --problem multiclass": "one row per example",
    f"{FIT} --problem mil --edges new.csv": "does not support --edges",
    f"{FIT} --solver fast": "no solver 'fast'",
    f"{FIT} --solver-option speed": "NAME=VALUE",
    f"{FIT} --solver-option speed=3": "its options are",
    f"{FIT} --set speed=3": "--set speed does not apply",
    f"{FIT} --set random_state=a": "dedicated option --seed",
    f"{FIT} --gamma 3": "--gamma requires --kernel rbf or poly",
    f"{FIT} --tune -C 3": "remove --C",
    f"{FIT} --mu 3": "--mu does not apply",
    f"{FIT} -C -1": "C must be a positive number",
    f"{FIT} --pooling median": "pooling must be",
    f"{FIT} --kernel rbf --gamma wide": "gamma must be",
    f"{FIT} --class-weight maybe=2": "classes no, yes",
    f"{FIT} --class-weight balance": "NAME=VALUE",
    f"{FIT} --positive maybe": "classes are no, yes",
    f"{FIT} --background maybe": "--background is 'maybe'",
    f"{FIT} --sensitivity 95": "such as 0.95",
    f"{FIT} --problem ordinal": "--order A,B,C",
    f"{FIT} --order no,maybe": "--order does not list yes",
    f"{FIT} --order no,yes --problem mil": "does not support --order",
    f"{FIT} --problem regression": "which is not a number",
    f"{FIT} --problem survival": "--time COLUMN and --event COLUMN",
    f"{FIT} --time length": "passed together",
    f"{FIT} --subgroup molecule": "--subgroup applies only to evaluation",
    f"{FIT} -C 1 --sensitivity 0.99": "needs 99 positive",
    f"{FIT} --extra a --extra a=b": "--extra sets 'a' more than once",
    f"{FIT_CHOICES} --weight fare": "one value for each",
    f"{FIT_CHOICES} --tune": "--tune requires labeled bags",
    f"{FIT_CHOICES} --calibrate": "known classes",
    "fit choices.csv --label chosen --extra size=trip -o x": "extra 'size'",
    "fit choices.csv --label chosen --covariate trip -o x": "does not support --covariate",
    "fit conformers.csv --bag compound --label pIC50 --ignore 2 -o x": "--problem regression",
    f"evaluate {TRAINING_DATA} --folds 61": "there are 60",
    f"evaluate {TRAINING_DATA} --report r.pdf": "must end in .html",
    f"evaluate {TRAINING_DATA} --at 3": "--at applies only",
    f"evaluate {TRAINING_DATA} --allow-split-patients": "only to predefined splits",
    "evaluate train.csv --model m --folds 3": "remove --folds",
    "evaluate train.csv --model m --tune": "remove --tune",
    "evaluate train.csv --model m --no-tune": "remove --no-tune",
    "evaluate train.csv --model m -C 3": "remove --C",
    "evaluate train.csv --model m": "trained on all of these",
    "evaluate new.csv --model m": "has no labels",
    "compare train.csv m": "m is not a table",
    "predict m new.csv --positive no": "positive class is yes",
    "predict m new.csv -o x.geojson": "must end in .csv",
    "predict m new.csv --covariate length": "fitted without covariates",
    "predict new.csv m": "new.csv is not a milcore model",
    "predict m choices.csv": "no column 'molecule'",
    "predict m new.csv --probability": "--loss logistic",
    "predict m new.csv -o m": "would be overwritten",
    "explain m new.csv -o x.xlsx": "or .geojson",
    "explain m new.csv -o x.geojson": "--coords X --coords Y",
    "explain m new.csv --patch-size 3": "only to GeoJSON output",
    "explain m new.csv --only m1": "matches no id",
    "inspect absent": "cannot read absent",
    "demo --write m": "m: File exists",
}


def read_directory_contents():
    return {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("command", INVALID_COMMANDS)
def test_invalid_command_prints_one_line_and_changes_no_file(command, run_cli, molecule_files):
    original_contents = read_directory_contents()
    result = run_cli(command, expected_exit_code=1)
    assert result.stdout == ""
    assert result.stderr.count("\n") == 1
    assert result.stderr.startswith("milcore: error: ")
    assert INVALID_COMMANDS[command] in result.stderr
    assert read_directory_contents() == original_contents


def test_invalid_feature_cell_at_prediction_does_not_suggest_ignore(get_cli_error, molecule_files):
    Path("bad.csv").write_text("molecule,length,width,torsion,charge\nm,1,2,3,4\nm,1,n/a,3,4\n")
    message = get_cli_error("predict m bad.csv")
    assert "line 3, column 'width'" in message
    assert "--ignore" not in message


def test_error_formats_option_for_each_caller(get_cli_error, slide_table):
    slide_table[1:].to_csv("t.csv", index=False)
    assert "--skip-missing" in get_cli_error("fit slides --labels t.csv --label ill -o m")
    with pytest.raises(milcore.InputError, match="skip_missing=True"):
        milcore.io.read("slides", labels="t.csv", label="ill")


def test_error_does_not_format_path_as_option(get_cli_error):
    Path("tol").mkdir()
    Path("tol/a.csv").touch()
    assert get_cli_error("fit tol/a.csv -o m") == "milcore: error: tol/a.csv is empty\n"
