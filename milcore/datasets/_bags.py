"""Generators of equally sized bags: Gaussian witnesses, digit images and choice sets."""

from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from milcore.data.bags import Bags
from milcore.datasets._parameters import RandomStateLike, check_counts, make_rng, resolve_vector
from milcore.linalg import IntArray
from milcore.utils import InputError

_MAX_PIXEL_VALUE = 16  # In scikit-learn's digits.


def make_witness_bags(
    n_bags: int = 400,
    bag_size: int = 500,
    n_features: int = 128,
    n_witnesses: int = 5,
    shift: float | ArrayLike = 6.0,
    dtype: DTypeLike = np.float64,
    *,
    return_witnesses: bool = False,
    random_state: RandomStateLike = None,
) -> tuple[Any, ...]:
    """Generate bags of standard normal instances, with shifted witnesses in the positive bags.

    Half of the bags are positive. The instances are generated in place, without a second copy.

    Args:
        shift: The vector that is added to each witness, or its norm. With a norm, the direction
            depends only on `n_features`.
        dtype: float32 or float64.
        return_witnesses: Whether to return `is_witness` too.

    Returns:
        bags: `n_bags` bags of shape (bag_size, n_features).
        y: 0 or 1 for each bag, of shape (n_bags,).
        is_witness: A mask of the shifted rows of `bags.X`, of shape (n_bags * bag_size,).
    """
    check_counts(n_bags=n_bags, bag_size=bag_size, n_features=n_features, n_witnesses=n_witnesses)
    if n_witnesses > bag_size:
        raise InputError(f"n_witnesses={n_witnesses} must not exceed bag_size={bag_size}")
    if dtype not in (np.float32, np.float64, "float32", "float64", float):
        raise InputError(f"dtype must be float32 or float64, not {dtype!r}")
    rng = make_rng(random_state, "witness")
    shift_vector = resolve_vector(shift, n_features, "shift")
    y = _sample_balanced_labels(n_bags, rng)
    is_leading_witness = np.arange(bag_size) < n_witnesses * y[:, None]
    is_witness = rng.permuted(is_leading_witness, axis=1).ravel()
    X = np.empty((n_bags * bag_size, n_features), dtype)
    rng.standard_normal(out=X, dtype=X.dtype)
    np.add(X, shift_vector.astype(X.dtype), out=X, where=is_witness[:, None])
    bags = Bags(X, np.arange(n_bags + 1) * bag_size)
    if return_witnesses:
        return bags, y, is_witness
    return bags, y


def make_digit_bags(
    n_bags: int = 200,
    digit: int = 9,
    *,
    bag_size: int = 10,
    subset: Literal["all", "train", "test"] = "all",
    return_digits: bool = False,
    random_state: RandomStateLike = None,
) -> tuple[Any, ...]:
    """Generate bags of scikit-learn's 8 x 8 digit images, positive if they contain `digit`.

    Half of the bags are positive, and contain one such image. Pixels are scaled to [0, 1].

    Args:
        subset: The images to sample from, with replacement. "train" is two thirds of the images
            and "test" is the rest. That split does not depend on `random_state`.
        return_digits: Whether to return `digits` too.

    Returns:
        bags: `n_bags` bags of shape (bag_size, 64).
        y: 0 or 1 for each bag, of shape (n_bags,).
        digits: The digit of each row of `bags.X`, of shape (n_bags * bag_size,).
    """
    from sklearn.datasets import load_digits

    check_counts(n_bags=n_bags, bag_size=bag_size)
    if digit not in range(10):
        raise InputError(f"digit must be one of 0 to 9, not {digit!r}")
    if subset not in ("all", "train", "test"):
        raise InputError(f"subset must be 'all', 'train' or 'test', not {subset!r}")
    images, digits = load_digits(return_X_y=True)
    image_subsets = np.where(np.arange(len(digits)) % 3 == 0, "test", "train")
    is_in_subset = (image_subsets == subset) | (subset == "all")
    negative_images = np.flatnonzero(is_in_subset & (digits != digit))
    positive_images = np.flatnonzero(is_in_subset & (digits == digit))

    rng = make_rng(random_state, "digits")
    y = _sample_balanced_labels(n_bags, rng)
    image_indices = rng.choice(negative_images, (n_bags, bag_size))
    image_indices[y == 1, 0] = rng.choice(positive_images, int(y.sum()))
    image_indices = rng.permuted(image_indices, axis=1).ravel()
    bags = Bags(images[image_indices] / _MAX_PIXEL_VALUE, np.arange(n_bags + 1) * bag_size)
    if return_digits:
        return bags, y, digits[image_indices]
    return bags, y


def make_choice_sets(
    n_sets: int = 500,
    set_size: int = 5,
    n_features: int = 10,
    *,
    coef: float | ArrayLike = 3.0,
    noise: float = 1.0,
    random_state: RandomStateLike = None,
) -> tuple[Bags, IntArray]:
    """Generate sets of standard normal items, with one chosen item per set.

    The chosen item maximizes `<coef, item> + noise * e`, where `e` is a standard Gumbel variable.
    With `noise=1`, this is the conditional logit model.

    Args:
        coef: The true weights, or their norm. With a norm, the direction depends only on
            `n_features`.

    Returns:
        sets: `n_sets` bags of shape (set_size, n_features).
        winner: The index of the chosen item within each set, of shape (n_sets,).
    """
    check_counts(n_sets=n_sets, set_size=set_size, n_features=n_features)
    if not (isinstance(noise, Real) and 0 <= float(noise) < np.inf):
        raise InputError(f"noise must be a finite non-negative number, not {noise!r}")
    rng = make_rng(random_state, "choice")
    weights = resolve_vector(coef, n_features, "coef")
    items = rng.standard_normal((n_sets, set_size, n_features))
    utilities = items @ weights + noise * rng.gumbel(size=(n_sets, set_size))
    return Bags.from_list(items), utilities.argmax(axis=1)


def _sample_balanced_labels(count: int, rng: np.random.Generator) -> IntArray:
    return rng.permutation(count) % 2
