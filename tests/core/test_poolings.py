import pickle

import numpy as np
import pytest
from scipy.special import logsumexp

from milcore.core import LOGMEANEXP, MAX, MEAN, LogMeanExp, Pooling, TopK, get_problem
from milcore.testing._generators import POOLING_NAMES
from milcore.utils import InputError

REFERENCE_POOLINGS = {
    "max": np.max,
    "mean": np.mean,
    "softmax": logsumexp,
    "logmeanexp": lambda values: logsumexp(values) - np.log(len(values)),
    "top2": lambda values: np.sort(values)[-2:].mean(),
    3.0: lambda values: np.mean(np.maximum(values + 1, 0) ** 3) ** (1 / 3) - 1,
}
REGISTERED_POOLINGS = [
    MAX,
    MEAN,
    LOGMEANEXP,
    LogMeanExp(1 / 3),
    *(TopK(k) for k in [1, 3, 0.07, 1 / 3, 1e-7, 1.0]),
    Pooling.named(2.5),
]


class SumPooling(Pooling):
    def pool(self, values, offsets):
        return np.add.reduceat(values, offsets[:-1])


@pytest.mark.parametrize("scale", [1, 1e4])
@pytest.mark.parametrize("name", POOLING_NAMES)
def test_pooling_matches_definition_without_overflow(name, scale):
    values = scale * np.array([0.5, -3, 2, -4, -2, 1])
    offsets = np.array([0, 3, 5, 6])
    expected = [REFERENCE_POOLINGS[name](segment) for segment in np.split(values, offsets[1:-1])]
    np.testing.assert_allclose(Pooling.named(name)(values, offsets), expected)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("median", "pooling must be"),
        ("top", "pooling must be"),
        ("pnorm", "pooling must be"),
        ("top0", "top-k"),
        ("top0%", "top-k"),
        ("top101%", "top-k"),
        ("logmeanexp0", "sharpness"),
    ],
)
def test_pooling_named_rejects_invalid_name(name, message):
    with pytest.raises(InputError, match=message):
        Pooling.named(name)


@pytest.mark.parametrize("pooling", REGISTERED_POOLINGS, ids=str)
def test_pooling_key_round_trips(pooling):
    assert pooling.is_registered
    assert Pooling.named(pooling.key) == pooling


@pytest.mark.parametrize("pooling", REGISTERED_POOLINGS, ids=str)
def test_registered_pooling_survives_pickling(pooling):
    assert pickle.loads(pickle.dumps(pooling)) == pooling


def test_unregistered_pooling_survives_pickling():
    pooling = SumPooling("sum")
    assert not pooling.is_registered
    assert pickle.loads(pickle.dumps(get_problem("mil", pooling=pooling))).pooling == pooling


def test_pooling_with_builtin_name_is_not_registered():
    pooling = SumPooling("max")
    assert pooling != MAX
    assert not pooling.is_registered


def test_top_k_fraction_rounds_up_ignoring_rounding_error():
    assert TopK(0.07).compute_counts(np.array([1, 15, 100, 101])).tolist() == [1, 2, 7, 8]
