import numpy as np
import pytest

from milcore import plots
from milcore.bounds import GeneralizationBound, compare_with_ishida
from milcore.core import Solution


def make_solution(history, gap):
    status = "local_optimum" if gap is None else "optimal"
    return Solution(np.zeros((1, 2)), history[-1], gap, status, "solver", len(history), history)


def test_objective_plots_history_and_lower_bound(ax, get_line_data):
    plots.objective(make_solution((9.0, 5.0, 4.0), gap=0.5), ax=ax)
    assert ax.lines[0].get_xydata().tolist() == [[1, 9], [2, 5], [3, 4]]
    assert get_line_data("lower bound")[0, 1] == 3.5


@pytest.mark.parametrize(
    ("history", "gap", "expected"),
    [((9.0, 4.0), 0.5, [5.5, 0.5]), ((9.0, 4.0), None, [5, np.nan]), ((4.0,), 0.0, [0])],
)
def test_gap_subtracts_lower_bound_or_final_objective(history, gap, expected, ax):
    plots.gap(make_solution(history, gap), ax=ax)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), expected)


def test_bound_decreases_with_square_root_of_sample_size(ax, get_line_data):
    plots.bound(GeneralizationBound(0.1, 2.0, 1.0, 9.0, 0.05, 100, 1.0, True), ax=ax)
    sample_sizes, bounds = ax.lines[0].get_data()
    np.testing.assert_allclose(bounds, 0.1 + 30 / np.sqrt(sample_sizes))
    assert get_line_data("this model").tolist() == [[100, 3.1]]


def test_bound_by_n_plots_reduction_bound(ax, get_line_data):
    plots.bound_by_n(7, ax=ax, norm=2)
    sample_sizes, bounds = get_line_data("by reduction").T
    np.testing.assert_allclose(bounds, compare_with_ishida(sample_sizes, 7, norm=2).reduction)


def test_bound_by_k_plots_ishida_bound(ax, get_line_data):
    plots.bound_by_k(500, ax=ax)
    class_counts, bounds = get_line_data("Ishida").T
    np.testing.assert_allclose(bounds, compare_with_ishida(500, class_counts).ishida)
