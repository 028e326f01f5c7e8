"""Bags of scikit-learn's 8 x 8 digits with continuous, ordinal, survival or proportion targets.

Each task returns a training set and a test set, which have no image in common.
"""

from typing import NamedTuple

import numpy as np
from sklearn.datasets import load_digits

from milcore import Bags

IMAGES, DIGITS = load_digits(return_X_y=True)
IMAGES = IMAGES / 16  # Pixel values in [0, 1].
TEST_BAG_COUNT = 1000
BAG_SIZE = 10


class Dataset(NamedTuple):
    bags: Bags
    y: np.ndarray
    ground_truth: np.ndarray | None = None  # Each bag's true risk, or each instance's label.


def split_images(rng, image_count: int = len(IMAGES)) -> list[np.ndarray]:
    """Return the indices of the training images (two thirds) and of the test images."""
    return np.split(rng.permutation(image_count), [2 * image_count // 3])


def make_bags(image_indices: np.ndarray, images: np.ndarray = IMAGES) -> Bags:
    """`image_indices` has shape (n_bags, bag_size)."""
    return Bags.from_list(images[image_indices])


def make_max_property_task(seed: int) -> list[Dataset]:
    """300 bags. The target is the maximum of a random linear property, plus noise."""
    rng = np.random.default_rng(seed)
    return _make_max_value_datasets(IMAGES @ rng.normal(size=64), rng)


def make_ordinal_task(seed: int) -> list[Dataset]:
    """The maximum property, discretized at the quartiles of the training set."""
    train, test = make_max_property_task(seed)
    thresholds = np.quantile(train.y, [0.25, 0.5, 0.75])
    return [Dataset(data.bags, np.digitize(data.y, thresholds)) for data in (train, test)]


def make_survival_task(seed: int) -> list[Dataset]:
    """400 bags. Half contain one image of a digit, which multiplies the hazard by e^2."""
    rng = np.random.default_rng(seed)
    digit = seed % 10
    datasets = []
    for pool, bag_count in zip(split_images(rng), (400, TEST_BAG_COUNT), strict=True):
        image_indices = rng.choice(pool[DIGITS[pool] != digit], (bag_count, BAG_SIZE))
        has_witness = rng.random(bag_count) < 0.5
        witness_indices = rng.integers(BAG_SIZE, size=has_witness.sum())
        witnesses = rng.choice(pool[DIGITS[pool] == digit], has_witness.sum())
        image_indices[has_witness, witness_indices] = witnesses
        event_times = rng.exponential(np.exp(-2.0 * has_witness))
        censoring_times = rng.exponential(1.5, bag_count)
        has_event = event_times < censoring_times
        y = np.column_stack([has_event, np.minimum(event_times, censoring_times)])
        datasets.append(Dataset(make_bags(image_indices), y, has_witness))
    return datasets


def make_proportion_task(
    seed: int, images: np.ndarray = IMAGES, digits: np.ndarray = DIGITS
) -> list[Dataset]:
    """100 bags of 40 random images. The target is the proportion of one digit."""
    rng = np.random.default_rng(seed)
    datasets = []
    for pool in split_images(rng, len(images)):
        image_indices = rng.choice(pool, (100, 40))
        is_digit = digits[image_indices] == seed % 10
        bags = make_bags(image_indices, images)
        datasets.append(Dataset(bags, is_digit.mean(axis=1), is_digit.ravel()))
    return datasets


def make_assay_task(seed: int) -> list[Dataset]:
    """300 bags with three correlated properties. Half of the training values are missing."""
    rng = np.random.default_rng(seed)
    coef = rng.normal(size=(64, 1)) + rng.normal(size=(64, 3))
    train, test = _make_max_value_datasets(IMAGES @ coef, rng)
    train.y[rng.random(train.y.shape) < 0.5] = np.nan
    return [train, test]


def make_rare_assay_task(seed: int) -> list[Dataset]:
    """300 bags with two strongly correlated properties. Only 20 training bags have the second."""
    rng = np.random.default_rng(seed)
    coef = rng.normal(size=(64, 1)) + 0.3 * rng.normal(size=(64, 2))
    train, test = _make_max_value_datasets(IMAGES @ coef, rng)
    train.y[20:, 1] = np.nan
    return [train, test]


def make_biomarker_task(seed: int) -> list[Dataset]:
    """300 bags that may contain any of three digits. 40% of the training labels are missing."""
    rng = np.random.default_rng(seed)
    witness_digits = rng.permutation(10)[:3]
    datasets = []
    for pool, bag_count in zip(split_images(rng), (300, TEST_BAG_COUNT), strict=True):
        background_pool = pool[~np.isin(DIGITS[pool], witness_digits)]
        image_indices = rng.choice(background_pool, (bag_count, BAG_SIZE))
        y = rng.random((bag_count, 3)) < 0.4
        for column, digit in enumerate(witness_digits):
            witnesses = rng.choice(pool[DIGITS[pool] == digit], y[:, column].sum())
            image_indices[y[:, column], column] = witnesses
        datasets.append(Dataset(make_bags(image_indices), y.astype(float)))
    train, test = datasets
    train.y[rng.random(train.y.shape) < 0.4] = np.nan
    return [train, test]


def _make_max_value_datasets(image_values: np.ndarray, rng) -> list[Dataset]:
    datasets = []
    for pool, bag_count in zip(split_images(rng), (300, TEST_BAG_COUNT), strict=True):
        image_indices = rng.choice(pool, (bag_count, BAG_SIZE))
        y = image_values[image_indices].max(axis=1)
        noise = 0.1 * image_values.std(axis=0) * rng.normal(size=y.shape)
        datasets.append(Dataset(make_bags(image_indices), y + noise))
    return datasets
