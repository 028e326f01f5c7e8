import numpy as np

from milcore import plots
from milcore.plots.heat_maps import make_color_mapping


def test_color_mapping_matches_scale_and_saturates():
    scale = plots.ColorScale()
    mapping = make_color_mapping(scale)
    rgb = 255 * mapping["cmap"](mapping["norm"](np.array([-4, -1, 0, 2, 4, 99])))[:, :3]
    np.testing.assert_allclose(rgb, scale.to_rgb([-4, -1, 0, 2, 4, 4]), atol=0.5)


def test_heat_map_downsamples_large_slide_and_keeps_witness(ax, get_line_data):
    coords = 256 * np.indices((900, 20)).reshape(2, -1).T
    scores = np.full(len(coords), -1.0)
    scores[9001] = 3
    plots.heat_map(scores, coords, patch_size=256, ax=ax)
    cells = ax.images[0].get_array()
    assert cells.shape[1] <= 301
    assert np.sum(cells == 3) == 1
    assert get_line_data("witness").tolist() == [(coords[9001] + 128).tolist()]


def test_heat_map_subdivides_unaligned_patches(ax):
    plots.heat_map([1, 2, 3], [(0, 0), (100, 0), (250, 25)], patch_size=100, ax=ax)
    cells = ax.images[0].get_array().filled(0)
    assert ax.images[0].get_extent() == [0, 350, 125, 0]
    assert cells[0].tolist() == [1] * 4 + [2] * 4 + [0] * 6
    assert cells[4].tolist() == [0] * 10 + [3] * 4
