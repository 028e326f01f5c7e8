"""`evaluate --model` groups its intervals as the training data were grouped."""

import numpy as np
import pandas as pd
import pytest


@pytest.mark.parametrize("option", ["--keep-together batch", "--patient-pattern ^(.+)_"])
def test_evaluate_model_applies_grouping_option_of_training(option, run_cli, rng):
    for name in ("train", "external"):
        table = pd.DataFrame(rng.normal(size=(80, 2)), columns=["a", "b"])
        bag_indices = np.arange(80) // 2
        table["bag"] = [f"{name}{index // 5}_{index}" for index in bag_indices]
        table["y"] = rng.permutation(40)[bag_indices] % 2
        table["batch"] = [f"{name}{index // 5}" for index in bag_indices]
        table.to_csv(f"{name}.csv", index=False)
    columns = "--bag bag --label y" + ("" if "batch" in option else " --ignore batch")
    run_cli(f"fit train.csv {columns} {option} --pooling mean -o m")
    assert run_cli("evaluate external.csv --model m --json").json["groups"] == 8

    table.drop(columns="batch").assign(bag=bag_indices).to_csv("new.csv", index=False)
    run_cli("predict m new.csv")
    message = run_cli("evaluate new.csv --model m", expected_exit_code=1).stderr
    assert option.split()[0] in message
