import numpy as np
import pytest

from milcore import InputError, plots


def test_instance_scores_draws_named_bars_and_witness(ax, get_line_data):
    plots.instance_scores([-1, 2, 0.5], names=[12, 40, 41], ax=ax)
    assert [bar.get_height() for bar in ax.patches] == [-1, 2, 0.5]
    assert get_line_data("witness").tolist() == [[1, 2]]
    assert ax.xaxis.get_major_formatter()(1) == "40"


def test_instance_scores_draws_large_bag_as_points(ax):
    plots.instance_scores(np.arange(100_000), ax=ax)
    assert len(ax.patches) == 0
    assert len(ax.collections[0].get_offsets()) == 100_000


def test_instance_scores_draws_grid_as_masked_image(ax, get_line_data):
    plots.instance_scores([1, -2, 3], [(10, 20), (266, 20), (266, 276)], ax=ax)
    image = ax.images[0]
    np.testing.assert_array_equal(image.get_array().filled(np.nan), [[1, -2], [np.nan, 3]])
    assert image.norm(0) == 0.5
    assert get_line_data("witness").tolist() == [[266, 276]]
    assert ax.yaxis_inverted()


def test_instance_scores_draws_irregular_coords_as_points(ax, rng):
    coords = rng.random((30, 2))
    plots.instance_scores(np.arange(30), coords, ax=ax)
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), coords)


@pytest.mark.parametrize(
    ("scores", "coords"),
    [([], None), ([[1, 2]], None), ([np.nan], None), ([1, 2], [(0, 0)]), ([1], [(0, np.inf)])],
)
def test_instance_scores_rejects_invalid_input(scores, coords, ax):
    with pytest.raises(InputError):
        plots.instance_scores(scores, coords, ax=ax)


def test_image_bags_frames_only_witnesses():
    figure = plots.image_bags([np.ones((3, 4, 4)), np.ones((2, 4, 4))], [[0, 5, 1], [-1, -2]])
    has_frame = [ax.axison and ax.spines["top"].get_visible() for ax in figure.axes]
    assert has_frame == [False, True, False, True, False, False]
