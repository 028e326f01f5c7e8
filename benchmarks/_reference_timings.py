"""Fit times of milcore and of specialized libraries, at an equal objective.

Each benchmark yields table rows: description, milcore's time, the reference time, ratio, target.
"""

import warnings
from functools import partial
from importlib.util import find_spec
from itertools import product
from statistics import geometric_mean

import numpy as np
from scipy.special import logsumexp
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC, LinearSVC

from _common import MULTICLASS_DATASETS, SOFTMAX_PARAMS, load_dataset, scale_features
from _timing import (
    SOLVER_TOLERANCES,
    format_duration,
    measure_median_time,
    time_at_equal_objective,
    time_call,
)
from milcore import Bags, MILClassifier, MulticlassClassifier, MultilabelClassifier, Top1Ranker
from milcore.datasets import make_slides


def make_row(description, timing, reference_timing, target):
    speedup = reference_timing.seconds / timing.seconds
    result = f"{speedup:.1f}x faster" if speedup >= 1 else f"{speedup:.2f}x as fast"
    if not reference_timing.reached_objective:
        result = f"> {result}"
    return description, timing, reference_timing, result, target


def compute_squared_norm(model):
    return np.sum(model.coef_**2) + np.sum(model.intercept_**2)


def time_crammer_singer(X, y, C):
    def fit_milcore(tol):
        return MulticlassClassifier(C=C, tol=tol).fit(X, y)

    def fit_liblinear(tol):
        return LinearSVC(C=C, tol=tol, multi_class="crammer_singer", random_state=0).fit(X, y)

    def compute_objective(model):
        scores = X @ model.coef_.T + model.intercept_
        is_other_class = y[:, None] != np.arange(y.max() + 1)
        violations = scores - scores[np.arange(len(y)), y, None] + is_other_class
        return compute_squared_norm(model) / 2 + C * violations.max(axis=1).sum()

    return time_at_equal_objective([fit_milcore, fit_liblinear], compute_objective)


def benchmark_multiclass():
    speedups = []
    for name, C in product(MULTICLASS_DATASETS, (0.01, 1, 100)):
        data = load_dataset(f"multiclass/{name}")
        if data is None:
            continue
        X = scale_features(data["X"])
        timing, reference_timing = time_crammer_singer(X, data["y"].astype(int), C)
        speedups.append(reference_timing.seconds / timing.seconds)
        yield make_row(f"multi-class, {name}, C={C:g}", timing, reference_timing, "0.8x")
    if speedups:
        yield "multi-class, geometric mean", "", "", f"{geometric_mean(speedups):.1f}x faster", "2x"


def benchmark_few_rows():
    """Small subsamples, on which fixed costs and the choice of algorithm dominate."""
    for name, row_count, C in product(
        ("yeast", "waveform", "pendigits"), (1000, 150), (0.01, 0.1, 1)
    ):
        data = load_dataset(f"multiclass/{name}")
        if data is None:
            continue
        rows = np.random.default_rng(0).permutation(len(data["y"]))[:row_count]
        _, y = np.unique(data["y"][rows], return_inverse=True)
        timings = time_crammer_singer(scale_features(data["X"][rows]), y, C)
        yield make_row(f"multi-class, {row_count} rows of {name}, C={C:g}", *timings, "0.8x")


def time_binary_relevance(X, Y):
    def fit_milcore(tol):
        # milcore averages the loss over the k labels, so its C = k equals LIBLINEAR's C = 1.
        return [MultilabelClassifier(C=Y.shape[1], tol=tol).fit(X, Y)]

    def fit_liblinear(tol):
        options = {"loss": "hinge", "tol": tol, "max_iter": 10**6, "random_state": 0}
        return [LinearSVC(**options).fit(X, y) for y in Y.T]

    def compute_objective(models):
        scores = np.hstack([X @ model.coef_.T + model.intercept_ for model in models])
        losses = np.maximum(0, 1 - (2 * Y - 1) * scores)
        return sum(map(compute_squared_norm, models)) / 2 + losses.sum()

    return time_at_equal_objective([fit_milcore, fit_liblinear], compute_objective)


def benchmark_multilabel():
    for name in ("emotions", "scene"):
        data = load_dataset(f"multilabel/{name}")
        if data is not None:
            timings = time_binary_relevance(scale_features(data["X"]), data["Y"].astype(int))
            yield make_row(f"multi-label, {name}", *timings, "1x")


def time_conditional_logit(X, is_available, winners):
    """`X` has shape (n_sets, set_size, n_features). Only xlogit receives the unavailable items."""
    from xlogit import MultinomialLogit

    set_count, set_size, feature_count = X.shape
    sets = Bags(X[is_available], np.r_[0, np.cumsum(is_available.sum(axis=1))])
    winner_indices = (np.cumsum(is_available, axis=1) - 1)[np.arange(set_count), winners]
    xlogit_data = {
        "X": X.reshape(-1, feature_count),
        "y": (np.arange(set_size) == winners[:, None]).ravel(),
        "varnames": [f"x{index}" for index in range(feature_count)],
        "alts": np.tile(np.arange(set_size), set_count),
        "ids": np.repeat(np.arange(set_count), set_size),
        "avail": is_available.ravel().astype(int),
    }

    def fit_milcore(tol):
        return Top1Ranker(C=1e6, tol=tol, **SOFTMAX_PARAMS).fit(sets, winner_indices).coef_[0]

    def fit_xlogit(tol):
        model = MultinomialLogit()
        model.fit(**xlogit_data, tol_opts={"ftol": tol}, verbose=0, skip_std_errs=True)
        return model.coeff_

    def compute_objective(coef):
        scores = np.where(is_available, X @ coef, -np.inf)
        return np.sum(logsumexp(scores, axis=1) - scores[np.arange(set_count), winners])

    return time_at_equal_objective([fit_milcore, fit_xlogit], compute_objective)


def benchmark_logit():
    if find_spec("xlogit") is None:
        print("Skipped the conditional logit: xlogit is not installed (the bench extra).")
        return
    data = load_dataset("choice/swissmetro")
    if data is None:
        return
    feature_names = list(data["feature_names"])
    columns = [feature_names.index(name) for name in ("asc_train", "asc_car", "time", "cost")]
    set_count = data["group"].max() + 1
    X = np.zeros((set_count, 3, len(columns)))
    X[data["group"], data["alt"]] = data["X"][:, columns] / [1, 1, 100, 100]
    is_available = np.zeros((set_count, 3), dtype=bool)
    is_available[data["group"], data["alt"]] = True
    winners = data["alt"][data["chosen"] == 1].astype(int)
    for copy_count in (1, 100):
        arrays = [np.concatenate([array] * copy_count) for array in (X, is_available, winners)]
        timings = time_conditional_logit(*arrays)
        yield make_row(f"conditional logit, Swissmetro x {copy_count}", *timings, "2x")


def benchmark_kernel():
    """`SVC` does not regularize its intercept, so the objective uses each model's optimal one."""
    data = load_dataset("multiclass/letter")
    if data is None:
        return
    X = scale_features(data["X"][:10_000])
    y = np.where(data["y"][:10_000] < 13, 1, -1)
    bags = Bags(X, np.arange(len(X) + 1))
    gamma = 1 / 16

    def fit_milcore(C, tol):
        return MILClassifier(C=C, kernel="rbf", gamma=gamma, tol=tol).fit(bags, y)

    def fit_libsvm(C, tol):
        return SVC(C=C, gamma=gamma, tol=tol, cache_size=512).fit(X, y)

    def compute_objective(model):
        coef = model.dual_coef_[0]
        scores = rbf_kernel(X, model.support_vectors_, gamma=gamma) @ coef
        intercept = np.sort(y - scores)[np.count_nonzero(y > 0)]  # The subgradients cancel here.
        squared_norm = coef @ rbf_kernel(model.support_vectors_, gamma=gamma) @ coef
        return squared_norm / 2 + model.C * np.maximum(0, 1 - y * (scores + intercept)).sum()

    tolerances = [tol for tol in SOLVER_TOLERANCES if 1e-4 <= tol <= 0.03]
    for C in (1, 100, 1000):
        fit_functions = [partial(fit_milcore, C), partial(fit_libsvm, C)]
        timings = time_at_equal_objective(fit_functions, compute_objective, tolerances)
        yield make_row(f"RBF kernel, 10,000 rows of letter (A-M or N-Z), C={C}", *timings, "1x")


def compute_gram_in_chunks(X):
    for chunk in np.array_split(X, 40):
        rbf_kernel(chunk, X)


def benchmark_kernel_bags():
    """An exact RBF fit on 100 large bags, against scikit-learn's Gram matrix of their instances."""
    for mean_size in (200, 400):
        median_size = int(mean_size / 1.28)  # The mean of the log-normal sizes is 1.28 medians.
        bags, y = make_slides(100, median_size, 128, strength=7, world=5, random_state=0)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "an exact kernel")
            seconds = measure_median_time(partial(MILClassifier(kernel="rbf").fit, bags, y))
        gram_seconds = time_call(partial(compute_gram_in_chunks, bags.X.astype(float)))
        yield (
            f"RBF kernel, {len(bags.X):,} x 128 in 100 bags",
            format_duration(seconds),
            f"Gram: {format_duration(gram_seconds)}",
            f"{seconds / gram_seconds:.2f}x the time",
            "1",
        )
