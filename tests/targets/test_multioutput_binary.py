import numpy as np
import pandas as pd
import pytest
from scipy import stats

from milcore import Bags, MILClassifier
from milcore.evaluation import validate


def make_cohort(seed, bag_count, rare_label):
    """Return separable bags. Output "a" has 8 positives, and is missing from bag 40 onward."""
    X = np.random.default_rng(seed).normal(size=(bag_count, 3, 2))
    indices = np.arange(bag_count)
    X[indices < 8, 0, 0] += 30
    X[indices % 2 == 0, 1, 1] += 30
    y = pd.DataFrame({"a": np.where(indices < 8, rare_label, "no"), "b": 1 - indices % 2})
    return Bags.from_list(X), y.assign(a=y["a"].mask(indices >= 40))


# The positive class sorts before "no" in one case, and after it in the other.
@pytest.fixture(scope="module", params=["amplified", "yes"])
def pooled_metrics(request):
    model = MILClassifier().fit(*make_cohort(0, 40, request.param))
    return validate(model, *make_cohort(1, 100, request.param)).pooled


@pytest.mark.parametrize(
    ("name", "trial_count"), [("sensitivity:a", 8), ("specificity:a", 32), ("sensitivity:b", 50)]
)
def test_output_interval_uses_class_counts_of_that_output(pooled_metrics, name, trial_count):
    expected = stats.binomtest(trial_count, trial_count).proportion_ci(method="wilson")
    assert pooled_metrics[name] == pytest.approx((1, *expected))
