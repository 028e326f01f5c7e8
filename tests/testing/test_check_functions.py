from dataclasses import replace

import numpy as np
import pytest

from milcore.core import HINGE, LOGISTIC, MAX, MEAN, SOFTMAX, SQUARED_HINGE, Pooling, get_registered
from milcore.testing import check_loss, check_pooling


@pytest.mark.parametrize("name", ["hinge", "squared_hinge", "logistic", "linear"])
def test_check_loss_accepts_builtin_loss(name):
    check_loss(get_registered("losses")[name])


@pytest.mark.parametrize(
    "name", ["max", "mean", "softmax", 1.5, 4, "top2", "top40%", "logmeanexp", "logmeanexp3"]
)
def test_check_pooling_accepts_builtin_pooling(name):
    check_pooling(name)


@pytest.mark.parametrize(
    "loss",
    [
        pytest.param(replace(HINGE, slope=LOGISTIC.slope), id="slope"),
        pytest.param(replace(LOGISTIC, curvature=np.zeros_like), id="curvature"),
        pytest.param(replace(SQUARED_HINGE, lipschitz=1.0), id="small_lipschitz"),
        pytest.param(replace(SQUARED_HINGE, lipschitz=100.0), id="large_lipschitz"),
        pytest.param(replace(HINGE, smooth=True), id="smooth"),
        pytest.param(replace(LOGISTIC, tangent=HINGE.tangent), id="tangent"),
        pytest.param(replace(HINGE, conic=LOGISTIC.conic), id="conic"),
    ],
)
def test_check_loss_detects_incorrect_attribute(loss):
    with pytest.raises(AssertionError, match="violates loss_"):
        check_loss(loss)


class MinimalSoftmax(Pooling):
    def pool(self, values, offsets):
        return SOFTMAX.pool(values, offsets)

    def shares(self, values, offsets, pooled=None):
        return SOFTMAX.shares(values, offsets)


def select_first_value(self, values, offsets):
    return values[offsets[:-1]]


def compute_first_value_gradient(self, values, offsets, pooled=None):
    return 1.0 * np.isin(np.arange(len(values)), offsets)


def test_check_pooling_accepts_minimal_pooling():
    check_pooling(MinimalSoftmax("minimal_softmax"))


@pytest.mark.parametrize(
    "overrides",
    [
        {"shares": MAX.shares},
        {"pool": lambda self, values, offsets: SOFTMAX(values, offsets) + 1, "keeps_single": True},
        {"lipschitz": MEAN.lipschitz},
        {"lipschitz": lambda self, sizes: np.minimum(1, 5 / sizes)},
        {"pool": MAX.pool, "shares": MAX.shares, "smooth": True},
        {"pool": select_first_value, "shares": compute_first_value_gradient},
        {"curvature": MEAN.curvature},
        {"tangent": MAX.tangent},
        {"conic": MAX.conic},
    ],
    ids="-".join,
)
def test_check_pooling_detects_incorrect_attribute(overrides):
    faulty_class = type("FaultyPooling", (MinimalSoftmax,), overrides)
    with pytest.raises(AssertionError, match="violates pooling_"):
        check_pooling(faulty_class("faulty"))
