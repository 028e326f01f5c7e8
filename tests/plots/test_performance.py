import pytest

from milcore import plots

EVENT_TIMES = [5, 10, 25, 60]


@pytest.fixture
def survival_ax(ax):
    survival = [0.75, 0.75, 0.375, 0.375]
    table = {"time": EVENT_TIMES, "survival": survival, "low": survival, "high": survival}
    table |= {"at_risk": [4, 3, 2, 1], "censored": [0, 1, 0, 1]}
    return plots.kaplan_meier({"_low": table}, ax=ax)


def test_kaplan_meier_marks_censored_times(survival_ax):
    assert survival_ax.lines[1].get_xydata().tolist() == [[10, 0.75], [60, 0.375]]


def test_kaplan_meier_lists_numbers_at_risk(survival_ax):
    counts = {text.xy[0]: text.get_text() for text in survival_ax.texts[2:]}
    expected = {tick: str(sum(time >= tick for time in EVENT_TIMES)) for tick in range(0, 61, 10)}
    assert counts == expected


def test_kaplan_meier_legend_keeps_name_with_leading_underscore(survival_ax):
    assert survival_ax.get_legend().get_texts()[0].get_text() == "_low"


def test_predicted_against_true_draws_censored_values_as_arrowheads(ax):
    plots.predicted_against_true([1, 2, 3], [1, 4, 2], ["=", ">", "<"], ax=ax)
    points = {line.get_marker(): line.get_xydata().tolist() for line in ax.lines[:3]}
    assert points == {"o": [[1, 1]], ">": [[2, 4]], "<": [[3, 2]]}
