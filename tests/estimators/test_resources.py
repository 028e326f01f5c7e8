"""Memory use and interruptibility of `fit`."""

import signal
import time
import tracemalloc
import warnings
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone

from milcore import Bags, MILClassifier, MulticlassClassifier, load
from milcore.utils import TooLargeError, UnsupportedError


@contextmanager
def trace_memory():
    """Yield an object whose `peak_bytes` is set when the block exits."""
    usage = SimpleNamespace(peak_bytes=None)
    tracemalloc.start()
    try:
        yield usage
        _, usage.peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("large_bag_index", [0, 1])
def test_fit_does_not_pad_bags(make_bags, rng, large_bag_index):
    bags, y = make_bags(400)
    MILClassifier().fit(bags, y)  # Compile first, so that Numba's memory is not counted.
    bags[large_bag_index] = np.vstack([rng.normal(size=(100_000, 4)) / 2, bags[large_bag_index]])
    with trace_memory() as usage:
        score = MILClassifier().fit(bags, y).score(bags, y)
    assert score > 0.97
    assert usage.peak_bytes < 100e6  # Padding would take 1280 MB.


@pytest.mark.parametrize("params", [{}, {"kernel": "rbf"}])
def test_fit_does_not_densify_sparse_input(make_bags, params):
    bags, y = make_bags()
    wide_bags = [
        sparse.hstack([sparse.csr_array(bag), sparse.csr_array((len(bag), 200_000))])
        for bag in bags
    ]
    model = MILClassifier(gamma=0.1, **params).fit(wide_bags[:2], y[:2])  # Compile first.
    with trace_memory() as usage:
        score = model.fit(wide_bags, y).score(wide_bags, y)
    assert score > 0.8
    assert usage.peak_bytes < 80e6  # The dense rows would take 220 MB.


@pytest.mark.parametrize(
    "params", [{"solver": "cvxpy"}, {"n_components": 30_000}, {"n_components": 9_000}]
)
def test_oversized_kernel_fails_fast_and_names_n_components(rng, params):
    X = rng.normal(size=(200_000, 2))
    start_time = time.thread_time()
    with pytest.raises((TooLargeError, UnsupportedError), match=r"(?s)\d.*n_components"):
        MulticlassClassifier(kernel="rbf", **params).fit(X, np.arange(len(X)) % 2)
    assert time.thread_time() - start_time < 5


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
@pytest.mark.parametrize(
    "params", [{}, {"kernel": "rbf"}, {"loss": "logistic", "pooling": "softmax", "kernel": "poly"}]
)
def test_keyboard_interrupt_stops_long_fit(rng, params):
    interrupt_delay = 0.4
    X = rng.normal(size=(15_000, 200)) * np.geomspace(0.1, 100, 200)
    y = rng.integers(20, size=15_000)
    with warnings.catch_warnings(action="ignore"):
        MulticlassClassifier(**params).fit(X[:300, :5], y[:300])  # Compile first.
    model = MulticlassClassifier(C=1e4, tol=1e-12, **params)

    previous_handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    start_time = time.thread_time()  # CPU time, so that a busy machine does not fail the test.
    signal.setitimer(signal.ITIMER_REAL, interrupt_delay)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, y)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)
    assert time.thread_time() - start_time < interrupt_delay + 1.5
    assert not hasattr(model, "classes_")


@pytest.mark.parametrize(
    "model", [MILClassifier(), MILClassifier(pooling="mean", normalize_bags=True, C=50)]
)
def test_empty_columns_use_no_memory_or_file_space(make_bags, model, tmp_path):
    arrays, y = make_bags()
    narrow_bags = Bags.from_list(arrays)
    narrow_X = sparse.csr_array(narrow_bags.X)
    columns = np.array([7, 500, 90_000, 9_999_998])
    wide_X = sparse.csr_array(
        (narrow_X.data, columns[narrow_X.indices], narrow_X.indptr), (narrow_X.shape[0], 10**7)
    )
    wide_bags = narrow_bags.with_instances(wide_X)
    reference = clone(model).fit(narrow_bags.with_instances(narrow_X), y)

    path = tmp_path / "model"
    with trace_memory() as usage:
        model.fit(wide_bags, y).save(path)
        scores = load(path).decision_function(wide_bags)
    assert usage.peak_bytes < 4e6  # One byte per column would be 1e7.
    assert path.stat().st_size < 1e5
    assert_allclose(scores, reference.decision_function(narrow_bags), atol=0.01)
    assert_allclose(model.coef_[:, columns], reference.coef_, atol=0.01)
