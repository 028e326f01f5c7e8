"""Run the conformance checks, and run the CLI on a CSV file of interval-censored potencies."""

import numpy as np
import pandas as pd

import milcore
from milcore.cli import main
from milcore.testing import check_reduction

check_reduction(milcore.problems()["ranges"])

X = np.random.default_rng(0).normal(size=(60, 5, 3))
low = np.floor(6 + 2 * X[:, :, 0].max(axis=1))
table = pd.DataFrame(X.reshape(-1, 3), columns=["a", "b", "c"])
table["compound"] = np.arange(60).repeat(5)
table["low"] = low.repeat(5)
table["high"] = table["low"] + 1
table.to_csv("bands.csv", index=False)

data_arguments = "bands.csv --bag compound --problem ranges --label low --label high"
for command in (
    f"evaluate {data_arguments} --folds 2 --report report.html --predictions out_of_fold.csv",
    f"fit {data_arguments} -o bands.milcore",
    "predict bands.milcore bands.csv -o predicted.csv",
    "explain bands.milcore bands.csv -o conformers.csv",
):
    assert main(command.split()) == 0
