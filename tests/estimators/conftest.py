"""Data for the estimators of continuous, ordinal, survival and proportion targets."""

import numpy as np
import pytest

from milcore import Bags


@pytest.fixture(scope="session")
def make_molecules():
    """Return a function that generates bags of correlated conformers, and their potency.

    A bag's potency is the maximum of x0 - x1 over its instances.
    """

    def make_data(n_bags=90, seed=0):
        rng = np.random.default_rng(seed)
        sizes = rng.integers(2, 6, n_bags)
        X = rng.normal(size=(sizes.sum(), 4)) @ (np.eye(4) + 0.3)
        bags = Bags(X, np.r_[0, np.cumsum(sizes)])
        return bags, np.array([(bag[:, 0] - bag[:, 1]).max() for bag in bags])

    return make_data


@pytest.fixture(scope="session")
def make_targets():
    """Return a function that derives the targets of a problem from `make_molecules` data."""

    def make_y(problem, bags, potency):
        if problem == "ordinal":
            return np.digitize(potency, [0.7, 1.8])
        if problem == "proportions":
            return np.array([np.mean(bag[:, 0] > bag[:, 1]) for bag in bags])
        if problem == "survival":
            rng = np.random.default_rng(0)
            event_times = rng.exponential(np.exp(-3 * potency))
            censoring_times = rng.exponential(1, len(bags))
            y = np.empty(len(bags), dtype=[("event", bool), ("time", float)])
            y["event"] = event_times < censoring_times
            y["time"] = np.minimum(event_times, censoring_times)
            return y
        return 6 + potency

    return make_y
