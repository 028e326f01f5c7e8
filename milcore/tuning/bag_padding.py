"""Pads small negative bags with each other's instances, to the sizes of the positive bags.

A union of negative bags has no witness, so it is negative. It resembles a large negative bag only
if instances do not depend on their bag, which is tested.
"""

from dataclasses import replace
from numbers import Integral

import numpy as np

from milcore.data import Bags
from milcore.data.matrices import select_rows
from milcore.estimators.out_of_distribution import subsample_evenly
from milcore.linalg import IntArray, Points, gather, offsets_of, to_dense
from milcore.model_selection import merge_groupings
from milcore.tuning.inputs import TuningInputs

MIN_CLUSTER_COUNT = 8  # Fewer independent negative bags cannot be cross-validated.
# The F statistic of bags, averaged over features, is 1 for independent instances. Up to this many
# standard errors above that, a padded bag cannot be told from a large one.
MAX_BAG_EFFECT_Z_SCORE = 3.0
# The sample for that statistic.
_SAMPLE_BAG_COUNT = 64
_SAMPLE_BAG_SIZE = 16
_MAX_FEATURE_COUNT = 20_000  # Bounds the memory of the dense sample.


def pad_negative_bags(inputs: TuningInputs) -> TuningInputs | None:
    """Return `inputs` with padded negative bags; None if padding would be invalid.

    Bags that share instances form one group, so that they stay in one inner fold. That rules out
    folds that a splitter or the sites define.
    """
    training = inputs.training
    bags = training.bags
    sample = training.encoded_sample
    class_codes = training.target.get_class_codes(sample.y)
    if class_codes is None or sample.n_classes != 2 or not training.target.is_nominal:
        return None
    if not isinstance(inputs.cv, Integral) or inputs.sites is not None or len(bags.edges):
        return None
    negatives = inputs.bag_indices[class_codes[inputs.bag_indices] == 0]
    positives = inputs.bag_indices[class_codes[inputs.bag_indices] == 1]
    sizes = bags.sizes
    if np.median(sizes[negatives]) >= np.median(sizes[positives]):
        return None
    if not _has_exchangeable_instances(training.points, bags.offsets, negatives):
        return None

    ranks = np.argsort(np.argsort(sizes[negatives], kind="stable"))
    quantiles = (ranks + 0.5) / len(negatives)
    matched_sizes = np.quantile(sizes[positives], quantiles, method="nearest")
    padded_sizes = sizes.copy()
    padded_sizes[negatives] = np.maximum(sizes[negatives], matched_sizes)
    groups = np.arange(len(bags)) if inputs.groups is None else inputs.groups
    clusters = _make_clusters(negatives, groups, sizes, padded_sizes)
    if len(clusters) < MIN_CLUSTER_COUNT:
        return None

    bag_rows = bags.split(np.arange(bags.offsets[-1]))
    cluster_codes = np.arange(len(bags))
    for cluster in clusters:
        cluster_codes[cluster] = cluster[0]
        rows, offsets = gather(bags.offsets, cluster)
        for index, start in zip(cluster, offsets[:-1], strict=True):
            bag_rows[index] = np.roll(rows, -start)[: padded_sizes[index]]
    padded_training = replace(training, bags=_gather_bags(bags, bag_rows))
    return replace(inputs, training=padded_training, groups=merge_groupings(groups, cluster_codes))


def _has_exchangeable_instances(points: Points, offsets: IntArray, bag_indices: IntArray) -> bool:
    """Return True if a one-way analysis of variance finds no difference between the bags."""
    bag_rows = [
        subsample_evenly(np.arange(offsets[index], offsets[index + 1]), _SAMPLE_BAG_SIZE)
        for index in np.sort(subsample_evenly(bag_indices, _SAMPLE_BAG_COUNT))
    ]
    sizes = np.array([len(rows) for rows in bag_rows])
    between_degrees = len(sizes) - 1
    within_degrees = sizes.sum() - len(sizes)
    if min(between_degrees, within_degrees) == 0 or points.shape[1] > _MAX_FEATURE_COUNT:
        return False
    X = to_dense(points.get_rows(np.concatenate(bag_rows))).astype(float)
    X = X[:, np.ptp(X, axis=0) > 0]
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    bag_sums = np.add.reduceat(X, offsets_of(sizes)[:-1])
    between_squares = (bag_sums**2 / sizes[:, None]).sum()
    within_squares = X.size - between_squares
    if within_squares <= 0:
        return False
    f_statistic = (between_squares / between_degrees) / (within_squares / within_degrees)
    standard_error = np.sqrt(2 * (1 / between_degrees + 1 / within_degrees) / X.shape[1])
    return bool(f_statistic < 1 + MAX_BAG_EFFECT_Z_SCORE * standard_error)


def _make_clusters(
    bag_indices: IntArray, groups: IntArray, sizes: IntArray, padded_sizes: IntArray
) -> list[IntArray]:
    """Partition `bag_indices` into unions of groups that have enough instances to pad each bag."""
    clusters: list[IntArray] = []
    pending = bag_indices[:0]
    # Bags of similar size need the fewest instances together, which gives the most clusters.
    sorted_indices = bag_indices[np.argsort(padded_sizes[bag_indices], kind="stable")]
    for group in dict.fromkeys(groups[sorted_indices].tolist()):
        pending = np.append(pending, bag_indices[groups[bag_indices] == group])
        if sizes[pending].sum() >= padded_sizes[pending].max():
            clusters.append(pending)
            pending = bag_indices[:0]
    if clusters:
        clusters[-1] = np.append(clusters[-1], pending)
    return clusters


def _gather_bags(bags: Bags, bag_rows: list[IntArray]) -> Bags:
    """Return `bags` with the instances `bags.X[bag_rows[i]]` in bag i."""
    rows = np.concatenate(bag_rows)
    return Bags(
        select_rows(bags.X, rows),
        offsets_of([len(indices) for indices in bag_rows]),
        ids=bags.ids,
        feature_names=bags.feature_names,
        covariates=bags.covariates,
        instance_extras={name: values[rows] for name, values in bags.instance_extras.items()},
    )
