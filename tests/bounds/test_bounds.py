from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import LinearSVC

import milcore
from milcore import Bags, InputError, Learner
from milcore.bounds import compare_with_ishida, generalization_bound, multiclass_error_bound
from milcore.bounds._complexity import compute_bag_slopes
from milcore.bounds._terms import round_norm_to_grid
from milcore.core import Loss, MILProblem, Pooling, Reduction, embed
from milcore.datasets import make_choice_sets, make_complementary_labels, make_witness_bags
from milcore.linalg import ArrayPoints

pytestmark = pytest.mark.filterwarnings("ignore::milcore.MilcoreWarning")


def make_blobs(n, seed=0, k=3):
    rng = np.random.default_rng(seed)
    y = rng.permutation(n) % k
    return np.eye(k)[y] + 0.3 * rng.standard_normal((n, k)), y


def make_small_bags(n, seed):
    return make_witness_bags(n, 3, 2, 1, shift=5, random_state=seed)


def make_small_choice_sets(n, seed):
    return make_choice_sets(n, 3, 2, noise=0.3, random_state=seed)


def compute_bag_margins(model, bags, y):
    return (2 * y - 1) * model.decision_function(bags)


def compute_class_margins(model, X, y):
    scores = np.array(model.decision_function(X))
    is_true_class = np.eye(3, dtype=bool)[y]
    return scores[is_true_class] - np.where(is_true_class, -np.inf, scores).max(axis=1)


@pytest.mark.parametrize(
    ("model", "make_data", "compute_margins"),
    [
        (milcore.MILClassifier(C=0.01), make_small_bags, compute_bag_margins),
        (milcore.MulticlassClassifier(C=0.003), make_blobs, compute_class_margins),
        (
            milcore.MulticlassClassifier(C=0.002, kernel="rbf", gamma=1.0),
            make_blobs,
            compute_class_margins,
        ),
        (milcore.Top1Ranker(C=0.01, loss="hinge"), make_small_choice_sets, compute_class_margins),
    ],
)
def test_bound_is_nonvacuous_and_covers_true_risk(model, make_data, compute_margins):
    X, y = make_data(8000, 0)
    result = generalization_bound(model.fit(X[:2000], y[:2000]), X, y)
    assert result.empirical_risk == pytest.approx(
        np.clip(1 - compute_margins(model, X, y), 0, 1).mean()
    )
    true_risk = np.clip(1 - compute_margins(model, *make_data(20_000, 1)), 0, 1).mean()
    assert 0 < true_risk < result.bound < 1
    assert not result.vacuous
    assert "with probability 0.95" in str(result)


def test_bound_is_vacuous_for_memorized_noise():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((40, 100))
    y = rng.integers(3, size=40)
    result = generalization_bound(milcore.MulticlassClassifier().fit(X, y), X, y)
    assert result.empirical_risk < 0.01
    assert result.vacuous
    assert "vacuous" in str(result)
    assert "a rate, not a guarantee" in str(result)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_bound_with_max_norm_matches_formula(container):
    X, y = make_blobs(60)
    model = milcore.MulticlassClassifier(max_norm=2, intercept_scaling=3).fit(X, y)
    result = generalization_bound(model, container(X), y, delta=0.1)
    squared_norms = 2 * ((X**2).sum(axis=1) + 9)  # Each row has two instances of this squared norm.
    assert result.norm_fixed
    assert result.complexity == pytest.approx(
        2 * np.sqrt(2) * 2 * np.sqrt(2 * squared_norms.sum()) / 60
    )
    assert result.confidence == pytest.approx(3 * np.sqrt(np.log(20) / 120))
    rate = np.log(60**2 * 2) * 2 * np.sqrt(squared_norms.max()) * np.log(60) / np.sqrt(60)
    assert result.published_rate == pytest.approx(rate)


@pytest.mark.parametrize("n_components", [None, 20])
def test_complexity_uses_kernel_feature_space(n_components):
    sets, winner = make_small_choice_sets(100, 0)
    model = milcore.Top1Ranker(kernel="rbf", gamma=0.3, n_components=n_components).fit(sets, winner)
    result = generalization_bound(model, sets, winner)
    pairs = zip(sets, winner, strict=True)
    total = sum(
        (2 - 2 * rbf_kernel(items, gamma=0.3)[winner_index]).sum() for items, winner_index in pairs
    )
    assert result.complexity == pytest.approx(2 * np.sqrt(2) * result.norm * np.sqrt(total) / 100)
    coef = model.dual_coef_[0]
    assert result.norm >= np.sqrt(coef @ rbf_kernel(model.support_vectors_, gamma=0.3) @ coef)
    assert not result.caveats


def test_complexity_of_callable_linear_kernel_matches_linear():
    sets, winner = make_small_choice_sets(100, 0)
    models = (milcore.Top1Ranker(kernel=kernel) for kernel in ("linear", lambda A, B: A @ B.T))
    baseline_bound, kernel_bound = (
        generalization_bound(model.fit(sets, winner), sets, winner) for model in models
    )
    assert kernel_bound.complexity / kernel_bound.norm == pytest.approx(
        baseline_bound.complexity / baseline_bound.norm
    )


def test_bound_reports_caveat_for_fitted_gamma():
    X, y = make_blobs(30)
    model = milcore.MulticlassClassifier(kernel="rbf").fit(X, y)
    assert "caveat: gamma='scale'" in str(generalization_bound(model, X, y))


def test_complexity_sums_bags_of_same_example():
    bags, _ = make_small_bags(30, 0)
    y = np.arange(30) % 3
    result = generalization_bound(milcore.MILClassifier().fit(bags, y), bags, y)
    total = 3**2 * ((bags.X**2).sum() + len(bags.X))
    assert result.complexity == pytest.approx(2 * np.sqrt(2) * result.norm * np.sqrt(total) / 30)


def test_complexity_treats_normalized_bags_as_unit_vectors():
    bags, y = make_small_bags(50, 0)
    model = milcore.MILClassifier(pooling="mean", normalize_bags=True).fit(bags, y)
    result = generalization_bound(model, bags, y)
    assert result.complexity == pytest.approx(2 * np.sqrt(2) * result.norm * np.sqrt(2 / 50))


def test_bound_rounds_up_fitted_norm_and_corrects_delta():
    X, y = make_blobs(60)
    model = milcore.MulticlassClassifier().fit(X, y)
    result = generalization_bound(model, X, y)
    assert model.norm_ <= result.norm < 1.2 * model.norm_
    assert result.confidence > 3 * np.sqrt(np.log(40) / 120)


def test_norm_grid_failure_probabilities_sum_to_delta():
    grid = dict(round_norm_to_grid(norm, 0.05) for norm in np.geomspace(1e-15, 1e15, 2000))
    assert 0.04 < sum(grid.values()) <= 0.05


LOSSES = ["hinge", "squared_hinge", "logistic", "linear"]


@pytest.mark.parametrize("pooling", ["max", "mean", "softmax", 1.5, 4, "top2", "logmeanexp3"])
@pytest.mark.parametrize("labels", [(-1, -1), (1, -1)])
def test_bag_slopes_bound_change_of_clipped_loss(pooling, labels):
    rng = np.random.default_rng(0)
    n = 3000
    scores = rng.uniform(-3, 3, (n, 5)) * rng.random((n, 1)) - rng.random((n, 1))
    step = 1e-6 * rng.standard_normal((n, 5)) * (rng.random((n, 5)) < 0.6)
    norms = np.sqrt(np.add.reduceat(step**2, [0, 3], axis=1))
    weights = np.exp(rng.uniform(-4, 1, 2 * n))
    base = MILProblem(
        ArrayPoints(sparse.eye_array(5 * n, format="csr")),
        1,
        sparse.eye_array(5 * n, format="csr"),
        np.r_[0, np.cumsum([3, 2] * n)],
        np.tile(labels, n),
        weights,
        np.repeat(np.arange(n), 2),
        n,
        pooling=Pooling.named(pooling),
        scale=1.5,
    )
    for f1, f2 in product(map(Loss.named, LOSSES), repeat=2):
        problem = replace(base, f1=f1, f2=f2)
        before, after = (
            np.clip(problem.compute_example_losses(np.append(values, 0)[None]), 0, 1)
            for values in (scores, scores + step)
        )
        slopes = compute_bag_slopes(problem, np.abs(scores).ravel() + 1e-5)[0].reshape(n, 2)
        assert np.all(np.abs(after - before) <= (slopes * norms).sum(axis=1) + 1e-13), (f1, f2)


def test_bound_excludes_examples_with_zero_weight():
    X, y = make_blobs(60)
    model = milcore.MulticlassClassifier().fit(X, y)
    weighted_bound = generalization_bound(model, X, y, sample_weight=5.0 * (np.arange(60) < 40))
    assert weighted_bound.bound == pytest.approx(generalization_bound(model, X[:40], y[:40]).bound)


def test_bound_uses_effective_sample_count_for_unequal_weights():
    X, y = make_blobs(60)
    model = milcore.MulticlassClassifier().fit(X, y)
    result = generalization_bound(model, X, y, sample_weight=[1, 3] * 30)
    assert result.n == pytest.approx(120**2 / 300)


def test_multitask_risk_is_mean_over_tasks():
    X, y = make_blobs(90, k=2)
    task = np.repeat([0, 1, 2], [10, 20, 60])
    model = Learner("multitask", problem_options={"shared": 1}).fit(X, y, task=task)
    clipped_losses = np.clip(1 - (2 * y - 1) * model.decision_function(X, task=task), 0, 1)
    expected = np.mean([clipped_losses[task == t].mean() for t in range(3)])
    assert generalization_bound(model, X, y, task=task).empirical_risk == pytest.approx(expected)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("name", sorted(milcore.problems()))
def test_complexity_scales_with_inverse_square_root_of_sample_count(name, kernel):
    reduction = milcore.problems()[name]
    supported_extras = {"task", "is_true", "is_best", "relation"}
    if reduction.target == "any" or set(reduction.extras) - supported_extras:
        pytest.skip("this test cannot generate data for the reduction")
    X, y = make_small_bags(12, 0) if reduction.takes_bags else make_blobs(12, k=2)
    if reduction.label_kind().is_time_to_event:
        y = np.column_stack([y, np.arange(12)])
    elif reduction.label_kind().is_multioutput:
        y = np.column_stack([y, np.where(np.arange(12) % 3, y, np.nan)])
    extras = {extra: np.arange(12) // 6 for extra in set(reduction.extras) - {"relation"}}
    model = Learner(name, kernel=kernel).fit(X, y, **extras)
    original_bound = generalization_bound(model, X, y, **extras)
    repeated_indices = np.tile(np.arange(12), 4)
    extras = {extra: values[repeated_indices] for extra, values in extras.items()}
    repeated_bound = generalization_bound(model, X[repeated_indices], y[repeated_indices], **extras)
    assert repeated_bound.complexity == pytest.approx(original_bound.complexity / 2)
    assert repeated_bound.bound == pytest.approx(original_bound.projected(4 * original_bound.n))
    assert original_bound.complexity > 0


def test_compare_with_ishida_matches_fitted_model_bound():
    X, y = make_blobs(50, k=4)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    labels, _ = make_complementary_labels(y, random_state=0)
    model = milcore.ComplementaryClassifier(max_norm=2, fit_intercept=False).fit(X, labels)
    result = generalization_bound(model, X, labels)
    comparison = compare_with_ishida(50, 4, norm=2)
    assert comparison.reduction == pytest.approx(3 * (result.complexity + result.confidence))
    assert comparison.published_rate == pytest.approx(
        3 * (2 * result.published_rate + result.confidence)
    )
    assert comparison.ishida == pytest.approx(24 / np.sqrt(50) + 3 * np.sqrt(8 * np.log(40) / 50))


def test_compare_with_ishida_ratio_decreases_with_class_count():
    comparison = compare_with_ishida([[100], [10_000]], [5, 20, 100, 1000])
    ratios = comparison.reduction / comparison.ishida
    assert ratios.shape == comparison.n.shape == (2, 4)
    assert all(a > b for a, b in pairwise(ratios[0]))
    assert ratios[0, -1] < 0.2


def make_steep_hinge(**options):
    return Loss(
        "steep",
        lambda c: np.maximum(0, 1 - 50 * c),
        lambda c: -50.0 * (c < 0.02),
        np.zeros_like,
        smooth=False,
        **options,
    )


def test_complexity_scales_with_declared_lipschitz_constant():
    X, y = make_blobs(40, k=2)
    model = Learner("multiclass", C=1e-3).fit(X, y)
    baseline_bound = generalization_bound(model, X, y)
    steep_bound = generalization_bound(model.set_params(loss=make_steep_hinge(lipschitz=50)), X, y)
    assert steep_bound.complexity == pytest.approx(50 * baseline_bound.complexity)


def test_bound_rejects_loss_without_lipschitz_constant():
    X, y = make_blobs(40, k=2)
    model = Learner("multiclass", C=1e-3).fit(X, y)
    with pytest.raises(InputError, match="'steep' declares no Lipschitz constant"):
        generalization_bound(model.set_params(loss=make_steep_hinge()), X, y)


def test_bound_rejects_pooling_without_lipschitz_constant():
    class Sum(Pooling):
        def pool(self, values, offsets):
            return np.add.reduceat(values, offsets[:-1])

    bags, y = make_small_bags(10, 0)
    model = milcore.MILClassifier().fit(bags, y).set_params(pooling=Sum("sum"))
    with pytest.raises(InputError, match="'sum' declares no Lipschitz constant"):
        generalization_bound(model, bags, y)


@pytest.mark.parametrize("declares_dependence", [True, False])
def test_bound_rejects_reduction_with_dependent_examples(declares_dependence):
    class NeighborDifference(Reduction):
        name = "neighbor_difference"
        binary = True
        independent = not declares_dependence
        step = 0 if declares_dependence else 1

        def original_loss(self, sample, h):
            s = sample.points.scores(h)[:, 0]
            return self.loss((2 * sample.y - 1) * (s - np.roll(s, self.step) / 2))

        def alpha(self, sample):
            z = embed(sample.rows) - 0.5 * embed(np.roll(sample.rows, self.step))
            return self.build(sample, z, sizes=1, labels=2 * sample.y - 1)

    X, y = make_blobs(20, k=2)
    with pytest.raises(InputError, match="couples examples"):
        generalization_bound(Learner(NeighborDifference).fit(X, y), X, y)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_complexity_includes_covariate_norm(kernel):
    bags, y = make_small_bags(30, 0)
    bags_with_age = Bags(bags.X, bags.offsets, covariates=np.arange(30.0)[:, None])
    model = milcore.MILClassifier(kernel=kernel, gamma=1.0).fit(bags_with_age, y)
    result = generalization_bound(model, bags_with_age, y)
    _, sample = model.encode_examples(bags_with_age, y)
    age = sample.covariates[:, 0]
    norms = [np.sqrt(3 + (3 if kernel == "rbf" else np.sum(bag**2))) for bag in bags]
    expected = 2 * np.sqrt(2) * result.norm * np.linalg.norm(norms + np.abs(age)) / 30
    assert result.complexity == pytest.approx(expected)
    assert "covariates were scaled" in str(result)


def test_multiclass_error_bound_covers_true_error():
    X, y = make_blobs(40_000, k=4)
    is_true = np.random.default_rng(1).random(len(y)) < 0.5
    labels = np.where(is_true, y, make_complementary_labels(y, random_state=0)[0])
    model = milcore.ComplementaryClassifier(C=0.02).fit(
        X[:500], labels[:500], is_true=is_true[:500]
    )
    bound_with_known_theta = multiclass_error_bound(model, X, labels, is_true=is_true, theta=0.5)
    risk = generalization_bound(model, X, labels, is_true=is_true)
    assert bound_with_known_theta == pytest.approx(3 / 2 * risk.bound)
    bound_with_estimated_theta = multiclass_error_bound(model, X, labels, is_true=is_true)
    assert (
        0
        < np.mean(model.predict(X) != y)
        < bound_with_known_theta
        < bound_with_estimated_theta
        < 1.05 * bound_with_known_theta
        < 1
    )


def test_multiclass_error_bound_requires_max_pooling():
    X, y = make_blobs(30)
    model = milcore.ComplementaryClassifier(pooling="mean").fit(X, y)
    with pytest.raises(InputError, match="max pooling"):
        multiclass_error_bound(model, X, y)


def test_bound_rejects_linked_bags():
    bags, y = make_small_bags(10, 0)
    linked_bags = Bags(bags.X, bags.offsets, [(0, 1), (2, 3)])
    with pytest.raises(InputError, match="not independent"):
        generalization_bound(milcore.GraphMILClassifier().fit(linked_bags, y), linked_bags, y)


def test_bound_rejects_unfitted_model():
    with pytest.raises(NotFittedError):
        generalization_bound(milcore.MulticlassClassifier(), *make_blobs(30))


@pytest.mark.parametrize(
    ("model", "class_shift", "delta", "message"),
    [
        (LinearSVC(), 0, 0.05, "LinearSVC"),
        (milcore.MulticlassClassifier(), 0, 1, "delta"),
        (milcore.MulticlassClassifier(), 1, 0.05, "not fitted with"),
    ],
)
def test_bound_rejects_invalid_argument(model, class_shift, delta, message):
    X, y = make_blobs(30)
    model.fit(X, y)
    with pytest.raises(InputError, match=message):
        generalization_bound(model, X, y + class_shift, delta=delta)


def test_compare_with_ishida_rejects_single_class():
    with pytest.raises(InputError, match="k must be"):
        compare_with_ishida(10, [3, 1])
