"""Generators of single feature vectors and their labels."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from milcore.datasets._parameters import RandomStateLike, check_counts, check_fractions, make_rng
from milcore.linalg import BoolArray, FloatArray, IntArray
from milcore.utils import InputError

_ARTIFICIAL_FEATURE_COUNT = 50
_ARTIFICIAL_CLASS_COUNTS = {1: 5, 2: 10, 3: 25}


def make_artificial(
    which: int, n_samples: int = 1000, *, random_state: RandomStateLike = None
) -> tuple[FloatArray, IntArray]:
    """Generate one of the artificial data sets of Suehiro and Takimoto (2022).

    The 50 features are divided into one block per class. A row is N(2, 1) in the block of its
    class, and N(0, 1) elsewhere.

    Args:
        which: 1, 2 or 3, for 5, 10 or 25 equally likely classes.

    Returns:
        X: The features, of shape (n_samples, 50).
        y: The true classes, of shape (n_samples,).
    """
    if which not in (1, 2, 3):
        raise InputError(f"which must be 1, 2 or 3, not {which!r}")
    check_counts(n_samples=n_samples)
    rng = make_rng(random_state, "artificial")
    class_count = _ARTIFICIAL_CLASS_COUNTS[which]
    y = rng.integers(class_count, size=n_samples)
    feature_classes = np.repeat(np.arange(class_count), _ARTIFICIAL_FEATURE_COUNT // class_count)
    is_class_block = feature_classes == y[:, None]
    noise = rng.standard_normal((n_samples, _ARTIFICIAL_FEATURE_COUNT))
    return noise + 2 * is_class_block, y


def make_complementary_labels(
    y: ArrayLike,
    true_share: float = 0.0,
    *,
    classes: ArrayLike | None = None,
    random_state: RandomStateLike = None,
) -> tuple[NDArray[np.generic], BoolArray]:
    """Replace true classes by classes that are sampled uniformly from the incorrect ones.

    Args:
        y: The true classes, of shape (n_samples,).
        true_share: The probability that a row keeps its true class.
        classes: All classes. Pass it if some do not occur in `y`.

    Returns:
        labels: The new labels, of shape (n_samples,).
        is_true: Whether each label is the true class, of shape (n_samples,).
    """
    y = np.asarray(y)
    if y.ndim != 1:
        raise InputError(f"y must have the shape (n_samples,), not {y.shape}")
    for row_index, label in enumerate(y.tolist()):
        if label is None or label != label:
            raise InputError(f"row {row_index} has no class: y[{row_index}] is {label}")
    check_fractions(true_share=true_share)
    classes = np.unique(y if classes is None else classes)
    invalid_rows = np.flatnonzero(~np.isin(y, classes))
    if len(invalid_rows) > 0:
        row_index = int(invalid_rows[0])
        raise InputError(f"row {row_index} has the class {y[row_index]}, which is not in classes")
    if len(classes) < 2:
        raise InputError(
            f"complementary labels need at least two classes, not {len(classes)}; pass classes"
        )
    rng = make_rng(random_state, "labels")
    class_shifts = rng.integers(1, len(classes), size=len(y))
    is_true = rng.random(len(y)) < true_share
    class_indices = (np.searchsorted(classes, y) + class_shifts * ~is_true) % len(classes)
    return classes[class_indices], is_true
