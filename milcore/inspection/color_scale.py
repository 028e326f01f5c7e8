"""The diverging color scale of instance scores.

matplotlib is slow to import, so the functions that need it import it themselves.
"""

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from milcore.linalg import FloatArray, IntArray
from milcore.utils import InputError

if TYPE_CHECKING:
    from matplotlib.colors import Colormap

BLUE = "#2166ac"
RED = "#b2182b"
_NEUTRAL_COLOR = "#f7f7f7"
# An odd count makes one level exactly the neutral color.
_COLOR_LEVEL_COUNT = 255
# Units from the middle to a saturated color. As log-odds, this is a probability of 0.98.
_SATURATION_UNITS = 4


@cache
def get_score_colormap() -> "Colormap":
    """Return the blue-white-red colormap."""
    from matplotlib.colors import LinearSegmentedColormap

    colors = [BLUE, _NEUTRAL_COLOR, RED]
    return LinearSegmentedColormap.from_list("scores", colors, N=_COLOR_LEVEL_COUNT)


@dataclass(frozen=True)
class ColorScale:
    """Blue below `middle`, white at it and red above. It never adapts to the scores of a slide.

    The intensity of a color is proportional to tanh((score - middle) / (2 * unit)). With the
    defaults and scores that are log-odds, it is therefore linear in the probability.
    """

    middle: float = 0.0
    unit: float = 1.0

    def __post_init__(self) -> None:
        if not (np.isfinite(self.middle) and 0 < self.unit < np.inf):
            raise InputError(
                "a color scale needs a finite middle and a positive, finite unit; got "
                f"middle={self.middle} and unit={self.unit}"
            )

    def to_intensity(self, scores: ArrayLike) -> FloatArray:
        """Map scores to [-1, 1], where -1 is saturated blue and 1 is saturated red."""
        units = (np.asanyarray(scores) - self.middle) / self.unit
        units = np.clip(units, -_SATURATION_UNITS, _SATURATION_UNITS)
        intensities: FloatArray = np.tanh(units / 2) / np.tanh(_SATURATION_UNITS / 2)
        return intensities

    def to_scores(self, intensities: ArrayLike) -> FloatArray:
        """Invert `to_intensity`."""
        tanh_values = np.clip(intensities, -1, 1) * np.tanh(_SATURATION_UNITS / 2)
        scores: FloatArray = self.middle + 2 * self.unit * np.arctanh(tanh_values)
        return scores

    def to_rgb(self, scores: ArrayLike) -> IntArray:
        """Return RGB values from 0 to 255, of shape (*scores.shape, 3)."""
        rgba = np.asarray(get_score_colormap()((self.to_intensity(scores) + 1) / 2))
        return np.asarray((255 * rgba[..., :3]).round(), dtype=np.int64)

    @property
    def ticks(self) -> dict[float, str]:
        """Five scores that span the scale, each with its tick label."""
        units = np.array([-_SATURATION_UNITS, -1, 0, 1, _SATURATION_UNITS])
        scores = self.middle + self.unit * units
        decimals = 0
        if self != ColorScale():
            decimals = max(0, 1 - int(np.floor(np.log10(self.unit))))
        return {score: f"{score:z.{decimals}f}" for score in scores.tolist()}
