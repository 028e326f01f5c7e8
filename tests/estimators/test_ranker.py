"""`Top1Ranker`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from milcore import InputError, Top1Ranker


def test_default_ranker_recovers_utilities_from_noisy_choices(rng):
    sets = rng.normal(size=(400, 4, 3))
    winner = (sets @ [1, 0.5, 0] + rng.gumbel(size=(400, 4))).argmax(axis=1)
    assert_allclose(Top1Ranker().fit(sets, winner).coef_[0], [1, 0.5, 0], atol=0.2)


def test_hinge_loss_defaults_to_max_pooling():
    assert Top1Ranker(loss="hinge").reduction().pooling.name == "max"


def test_predict_and_rank_break_ties_by_index(make_sets):
    model = Top1Ranker().fit(*make_sets())
    items = np.array([[0, 1, 0], [2, 0, 0], [2, 0, 0], [1, 0, 0]])
    assert model.predict([items, items[:1]]).tolist() == [1, 0]
    assert model.rank([items])[0].tolist() == [1, 2, 3, 0]


@pytest.mark.parametrize(("set_size", "expected_loss"), [(1, 0), (2, 1)])
def test_set_of_identical_items_adds_constant_loss(make_sets, set_size, expected_loss):
    sets, winner = make_sets()
    model = Top1Ranker(loss="hinge", tol=1e-9)
    base_objective = model.fit(sets, winner).solution_.objective
    model.fit([*sets, np.ones((set_size, 3))], [*winner, set_size - 1])
    assert model.solution_.objective == pytest.approx(base_objective + expected_loss)


def test_fit_rejects_only_singleton_sets():
    with pytest.raises(InputError, match="nothing to learn"):
        Top1Ranker().fit(np.ones((4, 1, 3)), [0] * 4)


@pytest.mark.parametrize("index", [3, -1, 0.5, np.nan])
def test_fit_rejects_invalid_winner_index(index):
    sets = [np.eye(5)[:size] for size in (4, 3, 5)]
    with pytest.raises(InputError, match=r"winner of set 1 .* items 0 to 2"):
        Top1Ranker().fit(sets, [3, index, 4])


def test_fit_learns_from_negative_feedback(make_sets, rng):
    sets, winner = make_sets(300)
    choices = np.array([rng.integers(len(items)) for items in sets])
    is_best = choices == winner
    model = Top1Ranker().fit(sets, choices, is_best=is_best)
    assert model.score(*make_sets(200)) > 0.9
    assert model.score(sets, choices, is_best) > 0.9
