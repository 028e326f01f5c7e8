"""The table of `milcore explain`."""

from pathlib import Path

import numpy as np
import pandas as pd

import milcore
from milcore import Bags


def test_explain_reports_line_numbers_of_interleaved_bags(run_cli, molecule_files):
    table = pd.read_csv("new.csv").sample(frac=1, random_state=0).reset_index(drop=True)
    Path("mixed.csv").write_text("A title\n\n" + table.to_csv(index=False))
    first_data_line = 4
    model = milcore.load("m")
    scores = table[model.feature_names_in_] @ model.coef_[0] + model.intercept_
    scores_by_bag = scores.groupby(table["molecule"], sort=False)
    top_rows = np.concatenate([bag_scores.nlargest(2).index for _, bag_scores in scores_by_bag])
    result = run_cli("explain m mixed.csv --top 2")
    np.testing.assert_array_equal(result.get_floats("line"), top_rows + first_data_line)
    np.testing.assert_allclose(result.get_floats("instance_score"), scores[top_rows])


def test_explain_top_zero_lists_all_instances(run_cli, molecule_files):
    result = run_cli("explain m new.csv --top 0 --only m63")
    assert result.get_column("rank") == ["1", "2", "3", "4"]


def test_explain_uses_predicted_class(run_cli, rows):
    rows.write_csv("d.csv", bag=rows.bag_ids, y=rows.bag_maxima.argmax(axis=1).repeat(3))
    run_cli("fit d.csv --bag bag --label y --no-tune -o m")
    witnesses = milcore.load("m").witnesses(Bags.from_ids(rows.features, rows.bag_ids))
    lines = run_cli("explain m d.csv").get_floats("line")
    np.testing.assert_array_equal(lines, rows.first_line_numbers + witnesses)


def test_explain_background_uses_closest_other_class(run_cli, rows):
    maxima = rows.bag_maxima[:, :2]
    y = np.where(maxima.max(axis=1) > 1.1, np.array(["a", "z"])[maxima.argmax(axis=1)], "healthy")
    rows.write_csv("d.csv", bag=rows.bag_ids, y=y.repeat(3))
    summary = run_cli("fit d.csv --bag bag --label y --background healthy -C 10 -o m --json").json
    assert summary["background"] == "healthy"
    witnesses = milcore.load("m").witnesses(Bags.from_ids(rows.features, rows.bag_ids))
    result = run_cli("explain m d.csv")
    np.testing.assert_array_equal(result.get_floats("line"), rows.first_line_numbers + witnesses)
    assert np.mean(result.get_column("label") == y) > 0.8


def test_explain_reports_instance_id(run_cli, molecule_files):
    columns = "--bag compound --instance conformer --label pIC50"
    run_cli(f"fit conformers.csv {columns} --problem regression --no-tune -o m")
    table = pd.read_csv("conformers.csv")
    potency = table["length"] * 0.9 / 0.8 - table["width"] * 0.7 / 0.4 + table["charge"] * 3
    expected_ids = table["conformer"][potency.groupby(table["compound"], sort=False).idxmax()]
    instance_ids = run_cli("explain m conformers.csv").get_column("instance")
    assert np.mean(instance_ids == expected_ids) > 0.9


def test_explain_plot_writes_figure(run_cli, molecule_files):
    run_cli("explain m new.csv --only m62 --coords length --coords width --plot bag.svg")
    assert "m62" in Path("bag.svg").read_text()
