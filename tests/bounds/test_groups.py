"""The generalization bound with grouped examples."""

import numpy as np
import pytest

from milcore import MILClassifier
from milcore.bounds import generalization_bound
from milcore.datasets import make_witness_bags


def test_bound_counts_each_group_once():
    bags, y = make_witness_bags(60, 6, 4, 1, 5.0, random_state=0)
    model = MILClassifier().fit(bags, y)
    expected = generalization_bound(model, bags, y)
    indices = np.tile(np.arange(60), 3)
    result = generalization_bound(model, bags[indices], y[indices], groups=indices)
    assert result.n == pytest.approx(60)
    assert result.bound == pytest.approx(expected.bound)
