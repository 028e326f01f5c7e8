import tracemalloc

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.datasets import load_digits

from milcore import Bags, InputError
from milcore.datasets import (
    make_artificial,
    make_choice_sets,
    make_complementary_labels,
    make_digit_bags,
    make_slides,
    make_witness_bags,
)

GENERATORS = [
    (make_artificial, (1, 30)),
    (make_complementary_labels, (np.arange(30) % 4,)),
    (make_witness_bags, (6, 5, 4, 2)),
    (make_digit_bags, (6,)),
    (make_slides, (6, 60, 8)),
    (make_choice_sets, (6,)),
]


@pytest.mark.parametrize(("generator", "arguments"), GENERATORS)
@pytest.mark.parametrize("make_random_state", [int, np.random.default_rng, np.random.RandomState])
def test_generator_is_determined_by_random_state(generator, arguments, make_random_state):
    def generate_values(seed):
        first, second = generator(*arguments, random_state=make_random_state(seed))
        return np.append(first.X if isinstance(first, Bags) else first, second)

    assert np.array_equal(generate_values(1), generate_values(1))
    assert not np.array_equal(generate_values(1), generate_values(2))


@pytest.mark.parametrize(("which", "k"), [(1, 5), (2, 10), (3, 25)])
def test_make_artificial_shifts_block_of_each_class(which, k):
    X, y = make_artificial(which, 20_000, random_state=0)
    means = np.array([X[y == j].mean(axis=0) for j in range(k)])
    np.testing.assert_allclose(means, 2 * np.kron(np.eye(k), np.ones(50 // k)), atol=0.15)
    assert (X - means[y]).std() == pytest.approx(1, abs=0.01)


def test_complementary_labels_are_uniform_over_incorrect_classes():
    y = np.array(["cat", "dog"] * 10_000)
    labels, is_true = make_complementary_labels(
        y, 0.25, classes=["dog", "cat", "eel", "fox"], random_state=0
    )
    assert np.array_equal(labels == y, is_true)
    assert is_true.mean() == pytest.approx(0.25, abs=0.01)
    names, counts = np.unique(labels[~is_true & (y == "dog")], return_counts=True)
    assert names.tolist() == ["cat", "eel", "fox"]
    np.testing.assert_allclose(counts / counts.sum(), 1 / 3, atol=0.02)


def test_complementary_labels_are_independent_of_rows_with_same_seed():
    _, y = make_artificial(1, 20_000, random_state=0)
    labels, _ = make_complementary_labels(y, random_state=0)
    frequencies = np.bincount(5 * y + labels, minlength=25).reshape(5, 5) / len(y)
    np.testing.assert_allclose(frequencies, (1 - np.eye(5)) / 20, atol=0.007)


def test_make_witness_bags_puts_witnesses_at_any_index_of_positive_bags():
    _, y, is_witness = make_witness_bags(800, 20, 8, return_witnesses=True, random_state=0)
    is_witness = is_witness.reshape(800, 20)
    assert np.array_equal(is_witness.sum(axis=1), 5 * y)
    assert y.sum() == 400
    assert is_witness.any(axis=0).all()


def test_make_witness_bags_shift_is_independent_of_seed():
    shifts = []
    for seed in (0, 1):
        bags, _, is_witness = make_witness_bags(
            800, 20, 8, return_witnesses=True, random_state=seed
        )
        np.testing.assert_allclose(bags.X[~is_witness].mean(axis=0), 0, atol=0.05)
        shifts.append(bags.X[is_witness].mean(axis=0))
    np.testing.assert_allclose(shifts[0], shifts[1], atol=0.15)
    assert np.linalg.norm(shifts[0]) == pytest.approx(6, abs=0.1)


def test_make_witness_bags_accepts_shift_vector():
    bags, _, is_witness = make_witness_bags(4, 3, 2, 1, [0, 100], return_witnesses=True)
    assert np.array_equal(bags.X > 50, np.column_stack([np.zeros(12, dtype=bool), is_witness]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_make_witness_bags_does_not_copy_instances(dtype):
    tracemalloc.start()
    bags, _ = make_witness_bags(40, 500, 128, n_witnesses=500, dtype=dtype)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert bags.X.dtype == dtype
    assert peak < 1.1 * bags.X.nbytes


def test_make_digit_bags_labels_bags_that_contain_digit():
    bags, y, digits = make_digit_bags(50, 3, return_digits=True, random_state=0)
    digit_by_image = {
        image.tobytes(): label for image, label in zip(*load_digits(return_X_y=True), strict=True)
    }
    assert [digit_by_image[(16 * row).tobytes()] for row in bags.X] == digits.tolist()
    assert [3 in bag for bag in bags.split(digits)] == (y == 1).tolist()


def test_make_digit_bags_subsets_are_disjoint():
    train, test = (
        {row.tobytes() for row in make_digit_bags(500, subset=subset, random_state=seed)[0].X}
        for seed, subset in enumerate(["train", "test"])
    )
    assert min(len(train), len(test)) > 500
    assert not train & test


def test_make_choice_sets_follows_conditional_logit():
    coef = np.array([1.0, -2.0])
    sets, winner = make_choice_sets(20_000, 3, 2, coef=coef, random_state=0)
    probabilities = softmax((sets.X @ coef).reshape(-1, 3), axis=1)
    top_choice_rate = np.mean(winner == probabilities.argmax(axis=1))
    assert top_choice_rate == pytest.approx(probabilities.max(axis=1).mean(), abs=0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: make_artificial(4), "1, 2 or 3"),
        (lambda: make_artificial(1, 0), "n_samples must be"),
        (lambda: make_artificial(1, random_state="a"), "random_state must be"),
        (lambda: make_complementary_labels([1, 1]), "two classes"),
        (lambda: make_complementary_labels([[0, 1]]), "shape"),
        (lambda: make_complementary_labels([0, np.nan]), "row 1 has no class"),
        (lambda: make_complementary_labels([0, 1], 2), "true_share"),
        (lambda: make_complementary_labels([0, 5], classes=[0, 1]), "row 1 has the class 5"),
        (lambda: make_witness_bags(2, 3, 2), "n_witnesses=5"),
        (lambda: make_witness_bags(2, 5, 2, shift=[1, 2, 3]), "2 finite numbers"),
        (lambda: make_witness_bags(2, 5, 2, dtype=int), "float32 or float64"),
        (lambda: make_digit_bags(2, 10), "0 to 9"),
        (lambda: make_digit_bags(subset="dev"), "subset"),
        (lambda: make_choice_sets(noise=-1), "noise"),
    ],
)
def test_generator_rejects_invalid_argument(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_make_slides_lesion_direction_depends_only_on_world():
    def estimate_lesion_shift(world, seed):
        slides, y, patch_labels = make_slides(
            60, 200, 80, lesion=0.1, world=world, return_patch_labels=True, random_state=seed
        )
        has_lesion = np.maximum.reduceat(patch_labels, slides.offsets[:-1])
        assert not has_lesion[y == 0].any()
        assert 0.7 < has_lesion[y == 1].mean() <= 1
        return slides.X[patch_labels == 1].mean(axis=0) - slides.X[patch_labels == 0].mean(axis=0)

    assert np.corrcoef(estimate_lesion_shift(0, 1), estimate_lesion_shift(0, 2))[0, 1] > 0.9
    assert abs(np.corrcoef(estimate_lesion_shift(0, 1), estimate_lesion_shift(1, 1))[0, 1]) < 0.6
