from milcore.preprocessing.feature_map_cache import FeatureMap
from milcore.tuning import families


def test_feature_map_names_are_unique():
    """The cache identifies maps by name, so two maps with one name would share a transform."""
    feature_maps = set()
    for feature_map in vars(families).values():
        while isinstance(feature_map, FeatureMap):
            feature_maps.add(feature_map)
            feature_map = getattr(feature_map, "parent", None)
    assert len({feature_map.name for feature_map in feature_maps}) == len(feature_maps) > 0
