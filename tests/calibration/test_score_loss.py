import numpy as np
import pytest

from milcore.calibration.score_loss import MulticlassLoss, ScoreLoss
from milcore.core import Sample, get_problem
from milcore.linalg import ArrayPoints


@pytest.mark.parametrize("background", [False, True])
def test_multiclass_loss_gradient_matches_finite_difference(background, rng):
    y = np.eye(3, dtype=int)[np.arange(9) % 3]
    sample = Sample(
        ArrayPoints(np.ones((9, 1))),
        np.arange(10),
        y,
        3,
        np.ones(9),
        covariates=rng.normal(size=(9, 2)),
        background=background,
    )
    one_vs_rest_loss = ScoreLoss.from_reduction(get_problem("miml", loss="logistic"), sample)
    loss = MulticlassLoss.from_one_vs_rest(one_vs_rest_loss, sample)
    score_count = 3 - background
    scores = rng.normal(size=(9, score_count, 1))
    auxiliary_weights = rng.normal(size=(3 * score_count, 1))
    score_direction = rng.normal(size=scores.shape)
    auxiliary_direction = rng.normal(size=auxiliary_weights.shape)
    step = 1e-7

    risk = loss.compute_risk(scores, auxiliary_weights, np.ones((9, 1)))
    shifted_risk = loss.compute_risk(
        scores + step * score_direction,
        auxiliary_weights + step * auxiliary_direction,
        np.ones((9, 1)),
    )

    derivative = np.vdot(risk.score_gradient, score_direction)
    derivative += np.vdot(risk.auxiliary_gradient, auxiliary_direction)
    assert (shifted_risk.value - risk.value) / step == pytest.approx(derivative, rel=1e-4)


@pytest.mark.parametrize(("problem", "y"), [("proportions", [0.2, 0.5]), ("instance_mil", [0, 1])])
def test_score_loss_is_none_for_instance_level_loss(problem, y):
    sample = Sample(ArrayPoints(np.ones((8, 1))), np.array([0, 4, 8]), np.array(y), 2, np.ones(2))
    assert ScoreLoss.from_reduction(get_problem(problem), sample) is None
