import copy
import pickle

import numpy as np

from milcore.core import HINGE, Loss, get_problem


def compute_exponential_loss(margins):
    return np.exp(-margins)


def compute_exponential_slope(margins):
    return -np.exp(-margins)


def make_exponential_loss(name):
    return Loss(name, compute_exponential_loss, compute_exponential_slope, compute_exponential_loss)


def test_registered_loss_unpickles_to_same_object():
    assert pickle.loads(pickle.dumps(HINGE)) is HINGE


def test_unregistered_loss_survives_pickling():
    loss = make_exponential_loss("exponential")
    assert not loss.is_registered
    assert pickle.loads(pickle.dumps(get_problem("mil", loss=loss))).loss == loss


def test_loss_with_builtin_name_is_not_replaced_by_builtin():
    loss = make_exponential_loss("hinge")
    assert loss != HINGE
    assert copy.deepcopy(Loss.named(loss))(np.ones(1)) == np.exp(-1)
