"""The feature maps and model families that the tuner searches.

Model files store the names of the feature maps. The descriptions appear in `cv_results_` and
`summary_`.
"""

from dataclasses import dataclass

import numpy as np

from milcore.core import get_estimator
from milcore.linalg import to_dense
from milcore.preprocessing.bag_regression import BagRegressor
from milcore.preprocessing.feature_map_cache import MAX_COMPONENT_COUNT, FeatureMap, FeatureMapCache
from milcore.preprocessing.feature_maps import (
    INPUT_MAP,
    BagExtremesMap,
    BagMeanAndExtremesMap,
    BagMeanMap,
    CenteredMap,
    DirectionAndNormMap,
    MeanEmbeddingMap,
    NystroemMap,
    PCAMap,
    StandardizedMap,
    TruncatedSVDMap,
    UnitNormMap,
)
from milcore.preprocessing.scaling import compute_column_moments
from milcore.tuning.candidates import BagStatistic, ModelFamily
from milcore.tuning.config import SearchConfig

# Instance-level feature maps
CENTERED = CenteredMap("given", INPUT_MAP)
Z_SCORES = StandardizedMap("clipped", INPUT_MAP)
STANDARDIZED = CenteredMap("standard", Z_SCORES)
POLAR = CenteredMap("polar", DirectionAndNormMap("unit"))
WHITENED = PCAMap("whitened", component_count=64, whitening_power=1)
HALF_WHITENED = PCAMap("half", component_count=MAX_COMPONENT_COUNT, whitening_power=0.5)
LEADING_COMPONENTS = PCAMap("leading", component_count=32, whitening_power=0.5)
LEADING_DIRECTIONS = UnitNormMap("directions", LEADING_COMPONENTS)
# The kernel is narrow, so that each row belongs to only a few neighborhoods.
NEIGHBORHOODS = NystroemMap("near", LEADING_DIRECTIONS, width=2.0, is_local=True)
HALF_WHITENED_RBF = NystroemMap("half rbf", HALF_WHITENED, width=1.0)
STANDARDIZED_RBF = NystroemMap("standard rbf", Z_SCORES, width=1.0)

# Bag-level feature maps
MEANS = BagMeanMap("mean")
EXTREMES = BagExtremesMap("extremes")
CENTERED_MEANS = CenteredMap("given mean", MEANS)
CENTERED_EXTREMES = CenteredMap("given extremes", EXTREMES)
STANDARDIZED_MEANS = StandardizedMap("standard mean", MEANS)
STANDARDIZED_EXTREMES = StandardizedMap("standard extremes", EXTREMES)
STANDARDIZED_PROFILE = StandardizedMap("standard profile", BagMeanAndExtremesMap("profile"))
NEIGHBORHOOD_HISTOGRAM = CenteredMap("near set", MeanEmbeddingMap("near mean", NEIGHBORHOODS))
MEAN_COMPONENTS = TruncatedSVDMap("mean components", STANDARDIZED_MEANS, component_count=256)

UNSCALED_TEXT = "the features as given"
STANDARDIZED_TEXT = "standardised features"
HALF_WHITENED_TEXT = "half-whitened components"
NEIGHBORHOODS_TEXT = "neighbourhoods among the leading components"


@dataclass(frozen=True, eq=False, kw_only=True)
class BagRegressionFamily(ModelFamily):
    """A bag-level family whose model is fitted by the estimator plugin `estimator_name`."""

    estimator_name: str

    def make_regressor(self) -> BagRegressor:
        """Return the plugin's estimator with this family's kernel."""
        regressor: BagRegressor = get_estimator(
            self.estimator_name, kernel=self.kernel_name, width=self.kernel_width
        )
        return regressor


def _make_nystroem_family(feature_map: NystroemMap, description: str) -> ModelFamily:
    return ModelFamily(feature_map, description, "rbf", feature_map.width)


def _make_gaussian_process_family(
    feature_map: FeatureMap,
    description: str,
    statistic: BagStatistic,
    kernel_name: str,
    width: float | None = None,
) -> BagRegressionFamily:
    return BagRegressionFamily(
        feature_map, description, kernel_name, width, statistic, estimator_name="gaussian_process"
    )


POLAR_FAMILY = ModelFamily(POLAR, "directions and lengths")
STANDARDIZED_FAMILY = ModelFamily(STANDARDIZED, STANDARDIZED_TEXT)
# In decreasing order of how often each is the best, since the search may stop early.
DENSE_INSTANCE_FAMILIES = (
    ModelFamily(HALF_WHITENED, HALF_WHITENED_TEXT),
    _make_nystroem_family(NEIGHBORHOODS, NEIGHBORHOODS_TEXT),
    ModelFamily(WHITENED, "whitened components"),
    POLAR_FAMILY,
    _make_nystroem_family(HALF_WHITENED_RBF, HALF_WHITENED_TEXT),
    _make_nystroem_family(STANDARDIZED_RBF, STANDARDIZED_TEXT),
)
SPARSE_INSTANCE_FAMILIES = (
    POLAR_FAMILY,
    ModelFamily(CENTERED, UNSCALED_TEXT),
    STANDARDIZED_FAMILY,
)

BASELINE_FAMILIES = (
    _make_gaussian_process_family(
        STANDARDIZED_MEANS, STANDARDIZED_TEXT, BagStatistic.MEAN, "rbf", 0.25
    ),
    _make_gaussian_process_family(
        STANDARDIZED_MEANS, STANDARDIZED_TEXT, BagStatistic.MEAN, "linear"
    ),
)
DENSE_BAG_FAMILIES = (
    _make_gaussian_process_family(
        STANDARDIZED_PROFILE, STANDARDIZED_TEXT, BagStatistic.MEAN_AND_EXTREMES, "rbf", 0.25
    ),
    _make_gaussian_process_family(
        STANDARDIZED_PROFILE, STANDARDIZED_TEXT, BagStatistic.MEAN_AND_EXTREMES, "laplacian", 1.0
    ),
    _make_gaussian_process_family(
        NEIGHBORHOOD_HISTOGRAM, NEIGHBORHOODS_TEXT, BagStatistic.DISTRIBUTION, "rbf", 0.25
    ),
)
SPARSE_COMPATIBLE_BAG_FAMILIES = (
    _make_gaussian_process_family(CENTERED_MEANS, UNSCALED_TEXT, BagStatistic.MEAN, "rbf", 1.0),
    _make_gaussian_process_family(
        CENTERED_EXTREMES, UNSCALED_TEXT, BagStatistic.EXTREMES, "rbf", 0.5
    ),
    _make_gaussian_process_family(
        STANDARDIZED_EXTREMES, STANDARDIZED_TEXT, BagStatistic.EXTREMES, "rbf", 1.0
    ),
)

SITE_ROBUST_FAMILY = ModelFamily(
    MEAN_COMPONENTS,
    f"{STANDARDIZED_TEXT}, with sites discounted",
    bag_statistic=BagStatistic.MEAN,
)
SITE_BALANCED_FAMILY = ModelFamily(
    MEAN_COMPONENTS,
    f"{STANDARDIZED_TEXT}, with sites discounted and evened out",
    bag_statistic=BagStatistic.MEAN,
)


def list_instance_families(cache: FeatureMapCache, config: SearchConfig) -> tuple[ModelFamily, ...]:
    """Return the instance-level families for a training set, in the order of evaluation."""
    if cache.is_sparse:
        return SPARSE_INSTANCE_FAMILIES
    stds = compute_column_moments(to_dense(cache.get_features(INPUT_MAP)))[1]
    stds = stds[stds > 0]
    if len(stds) > 0:
        lower_quartile = np.quantile(stds, 0.25, method="lower")
        if stds.max() > config.mixed_units_std_ratio * lower_quartile:
            return (STANDARDIZED_FAMILY, *DENSE_INSTANCE_FAMILIES)
    return DENSE_INSTANCE_FAMILIES


def list_bag_families(is_sparse: bool, is_large_dataset: bool) -> tuple[BagRegressionFamily, ...]:
    """Return the bag-level families that are tried in addition to `BASELINE_FAMILIES`."""
    if is_sparse:
        return SPARSE_COMPATIBLE_BAG_FAMILIES
    if is_large_dataset:
        return DENSE_BAG_FAMILIES
    return DENSE_BAG_FAMILIES + SPARSE_COMPATIBLE_BAG_FAMILIES
