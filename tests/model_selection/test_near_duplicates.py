import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from milcore import Bags, MILClassifier
from milcore.evaluation import cross_validate
from milcore.model_selection import BagGroups, group_near_duplicate_bags


def make_crops(video_count, crop_count, feature_count):
    """Return an array of shape (n_bags, 4, feature_count), and each bag's video."""
    rng = np.random.default_rng(0)
    videos = rng.normal(size=(video_count, 4, feature_count))
    video_indices = rng.permutation(np.repeat(np.arange(video_count), crop_count))
    crops = videos[video_indices]
    return crops + 0.2 * rng.normal(size=crops.shape), video_indices


def compute_group_codes(instances, classes=None, convert=np.asarray):
    bag_count, bag_size, feature_count = instances.shape
    bags = Bags(convert(instances.reshape(-1, feature_count)), np.arange(bag_count + 1) * bag_size)
    return group_near_duplicate_bags(bags, BagGroups(np.arange(bag_count), 0, False), classes).codes


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(24, 5, 48), (30, 2, 300), (12, 10, 20), (300, 5, 32)])
def test_group_near_duplicate_bags_recovers_videos(shape, convert):
    crops, video_indices = make_crops(*shape)
    assert adjusted_rand_score(video_indices, compute_group_codes(crops, convert=convert)) > 0.99


def test_group_near_duplicate_bags_ignores_feature_units():
    crops, video_indices = make_crops(24, 5, 48)
    crops[:, :, 0] = 1e6 * np.random.default_rng(1).normal(size=crops.shape[:2])
    assert adjusted_rand_score(video_indices, compute_group_codes(crops)) > 0.9


@pytest.mark.parametrize("feature_count", [1, 2, 5, 50])
def test_group_near_duplicate_bags_keeps_independent_bags_separate(feature_count):
    instances = np.random.default_rng(0).normal(size=(200, 4, feature_count))
    assert len(set(compute_group_codes(instances))) == 200


def test_group_near_duplicate_bags_does_not_merge_a_class():
    crops, classes = make_crops(24, 5, 48)
    assert len(set(compute_group_codes(crops, classes))) == len(crops)


def test_cross_validate_finds_no_signal_in_crops_with_random_labels():
    crops, video_indices = make_crops(24, 5, 48)
    evaluation = cross_validate(MILClassifier(pooling="mean"), list(crops), video_indices % 2)
    assert evaluation.pooled["auc"].value < 0.8
