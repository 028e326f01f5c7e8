"""Synthetic data that the tests of evaluation, inspection and reports share."""

import numpy as np

from milcore import Bags, MILClassifier

BAG_SIZE = 5
FEATURE_COUNT = 3
WITNESS_INDEX = 2


def make_lesion_bags(bag_count, seed=0, shift=3.0):
    """Return bags and labels. In every second bag, "cancer", one instance is shifted by `shift`."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((bag_count, BAG_SIZE, FEATURE_COUNT))
    is_cancer = np.arange(bag_count) % 2 == 0
    X[is_cancer, WITNESS_INDEX, 0] += shift
    bags = Bags.from_list(X, ids=[f"s{index}" for index in range(bag_count)])
    return bags, np.where(is_cancer, "cancer", "normal")


def make_softmax_classifier():
    """Return a classifier that fits quickly and predicts probabilities."""
    return MILClassifier(loss="logistic", pooling="softmax")
