"""`ProportionClassifier`."""

import numpy as np
from sklearn.metrics import roc_auc_score

from milcore import ProportionClassifier


def test_instance_scores_classify_instances(make_molecules, make_targets):
    bags, potency = make_molecules()
    model = ProportionClassifier().fit(bags, make_targets("proportions", bags, potency))
    scores = np.concatenate(model.instance_scores(bags))
    assert roc_auc_score(bags.X[:, 0] > bags.X[:, 1], scores) > 0.98
