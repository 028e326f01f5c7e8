"""The CLI works with problems, solvers and kernels from a third-party package."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from milcore.core import load_plugins

PLUGIN_SOURCE = '''
from dataclasses import replace

import numpy as np
from milcore.core import Extra, Reduction, Solver, embed, get_solver, hookimpl
from milcore_problems.multilabel import Multilabel
from milcore_problems.multitask import Multitask


class Signed(Reduction):
    """Bags whose scores are multiplied by the extra `sign`."""

    name = "signed"
    takes_bags = True
    binary = True
    extras = ("sign",)

    def __init__(self, loss="hinge", pooling=None, factor=1):
        super().__init__(loss, pooling)
        self.factor = factor

    def decision(self, sample, h):
        return self.factor * sample.extras["sign"][:, None] * super().decision(sample, h)

    def original_loss(self, sample, h):
        return self.loss((2 * sample.y - 1) * self.decision(sample, h)[:, 0])

    def alpha(self, sample):
        labels = (2 * sample.y - 1) * sample.extras["sign"] * self.factor
        return self.build(sample, embed(sample.rows), sizes=np.diff(sample.offsets), labels=labels)


class NominalSigned(Signed):
    name = "nominal_signed"
    extras = (Extra("direction", nominal=True),)

    def decision(self, sample, h):
        return super().decision(self.convert_extras(sample), h)

    def alpha(self, sample):
        return super().alpha(self.convert_extras(sample))

    def convert_extras(self, sample):
        return replace(sample, extras={"sign": 1 - 2 * sample.extras["direction"]})


class BestLabel(Multilabel):
    name = "best_label"

    def predict(self, sample, h):
        return self.decision(sample, h).argmax(axis=1)


class NumericTasks(Multitask):
    name = "numeric_tasks"
    extras = ("task",)


class DelegatingSolver(Solver):
    name = "delegating"

    def refusal(self, problem):
        return None

    def solve(self, problem, settings, start=None):
        return get_solver("dca").solve(problem, settings, start)


def compute_squared_kernel(A, B):
    """The square of the inner product."""
    return (A @ B.T) ** 2


@hookimpl
def register_problems():
    return [Signed, NominalSigned, BestLabel, NumericTasks]


@hookimpl
def register_solvers():
    return [DelegatingSolver]


@hookimpl
def register_kernels():
    return {"squared": compute_squared_kernel}
'''


@pytest.fixture(autouse=True)
def entry_points_path(install_plugin):
    """Install a package with a valid and a broken entry point, and return its entry point file."""
    path = install_plugin("extra-things", PLUGIN_SOURCE) / "entry_points.txt"
    path.write_text("[milcore]\nvalid = extra_things\nbroken = missing_module\n")
    return path


@pytest.fixture
def signed_labels(run_cli, rows):
    """The labels of d.csv. Also fits a model `m` with the plugin's problem and solver."""
    signs = np.resize([1, -1], 80)
    y = ((rows.bag_maxima[:, 0] - 0.8) * signs > 0).astype(int)
    rows.write_csv("d.csv", bag=rows.bag_ids, sign=signs.repeat(3), y=y.repeat(3))
    options = "--problem signed --solver delegating --set factor=1 -C 10"
    run_cli(f"fit d.csv --bag bag --label y {options} -o m")
    return y


def test_plugin_problem_and_solver_fit_from_file(run_cli, rows, signed_labels):
    assert np.mean(run_cli("predict m d.csv").get_floats("label") == signed_labels) > 0.9
    witness_lines = rows.first_line_numbers + rows.latent[:, 0].reshape(80, 3).argmax(axis=1)
    assert np.mean(run_cli("explain m d.csv").get_floats("line") == witness_lines) > 0.85


@pytest.mark.parametrize("subcommand", ["predict", "explain"])
def test_missing_extra_error_names_option(subcommand, get_cli_error, signed_labels):
    pd.read_csv("d.csv").drop(columns="sign").to_csv("incomplete.csv", index=False)
    assert "--extra sign=COLUMN" in get_cli_error(f"{subcommand} m incomplete.csv")


def test_predict_names_uninstalled_package(get_cli_error, signed_labels, entry_points_path):
    Path(entry_points_path).unlink()
    load_plugins.cache_clear()
    message = get_cli_error("predict m d.csv")
    assert "'signed'" in message
    assert "extra-things" in message


@pytest.mark.parametrize("problem", ["multitask", "numeric_tasks"])
def test_column_named_task_needs_no_option(problem, run_cli, rows):
    tasks = np.arange(240) % 2
    y = (rows.latent[np.arange(240), tasks] > 0).astype(int)
    rows.write_csv("d.csv", task=np.array(["south", "north"])[tasks], y=y)
    assert run_cli(f"evaluate d.csv --label y --problem {problem} --json").json["accuracy"] > 0.9


def test_text_column_named_after_extra_needs_no_option(run_cli, rows):
    directions = np.resize(["left", "right"], 80)
    y = ((rows.bag_maxima[:, 0] > 0.8) == (directions == "left")).astype(int)
    rows.write_csv("d.csv", bag=rows.bag_ids, direction=directions.repeat(3), y=y.repeat(3))
    run_cli("fit d.csv --bag bag --label y --problem nominal_signed -C 10 -o m")
    assert np.mean(run_cli("predict m d.csv").get_floats("label") == y) > 0.9


def test_problem_that_selects_one_label_column_predicts_its_name(run_cli, rows):
    y = np.array(list("pqr"))[rows.latent.argmax(axis=1)]
    rows.write_csv("d.csv", **{name: y == name for name in "pqr"})
    arguments = "d.csv --label p --label q --label r --problem best_label"
    run_cli(f"fit {arguments} -o m")
    y_pred = run_cli("predict m d.csv").get_column("label")
    assert np.mean(y_pred == y) > 0.9
    assert run_cli("explain m d.csv").get_column("label") == y_pred
    assert run_cli(f"evaluate {arguments} --folds 2 --json").json["accuracy"] > 0.85


def test_plugin_kernel_is_saved_by_name(run_cli, rows):
    rows.write_csv("d.csv", y=rows.latent[:, 0] * rows.latent[:, 1] > 0)
    run_cli("fit d.csv --label y --kernel squared -o m")
    assert run_cli("inspect m --json").json["training_accuracy"] > 0.9


def test_plugins_text_lists_package_summary_and_failure(run_cli):
    output = run_cli("plugins").stdout
    assert "squared  extra-things 1.2  The square of the inner product." in output
    assert "broken  extra-things 1.2  ModuleNotFoundError" in output


def test_plugins_json_lists_package_and_failure(run_cli):
    entries = run_cli("plugins --json").json
    expected = {"name": "delegating", "distribution": "extra-things", "version": "1.2"}
    assert expected | {"summary": ""} in entries["solvers"]
    assert [failure["name"] for failure in entries["failures"]] == ["broken"]
