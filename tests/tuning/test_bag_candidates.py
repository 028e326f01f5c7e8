import numpy as np
from sklearn.linear_model import Ridge

from milcore.model_selection.inner_folds import make_random_inner_folds
from milcore.tuning.bag_candidates import fit_site_robust_ridge
from milcore.tuning.config import SearchConfig


def test_site_robust_ridge_matches_ridge_for_one_site(rng):
    X = rng.normal(size=(40, 3))
    y = rng.normal(size=(40, 1))
    folds = make_random_inner_folds(2, np.arange(40), None, np.arange(40), seed=0)
    sites = np.zeros(40, dtype=int)

    coefs = fit_site_robust_ridge(X, y, np.ones(40), sites, folds, 0.3, SearchConfig())

    is_train = folds.train_weights[:, 0] > 0
    alpha = 0.3 * is_train.sum() * X[is_train].var(axis=0).sum()
    reference = Ridge(alpha).fit(X[is_train], y[is_train, 0])
    np.testing.assert_allclose(coefs[0, 0], reference.coef_)
