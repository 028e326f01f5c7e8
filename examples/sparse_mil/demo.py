"""Run the conformance checks, and use the plugin's loss, pooling and problem together."""

from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV

import milcore
from milcore.datasets import make_witness_bags
from milcore.testing import check_loss, check_pooling, check_reduction

check_loss("huber_hinge")
check_pooling("halfway")
check_reduction(milcore.problems()["smil"])

bags, y = make_witness_bags(160, bag_size=4, n_features=3, n_witnesses=1, random_state=0)
train = slice(60)
test = slice(60, None)

model = milcore.Learner("smil", loss="huber_hinge", pooling="halfway")
for kernel in ("linear", "rbf"):
    search = GridSearchCV(model, {"C": [1, 10], "kernel": [kernel]}, scoring="roc_auc", cv=2)
    search.fit(bags[train], y[train]).best_estimator_.save("smil.milcore")
    scores = milcore.load("smil.milcore").decision_function(bags[test])
    print(f"{kernel}: AUC {roc_auc_score(y[test], scores):.3f}")
