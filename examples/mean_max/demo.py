"""Run the conformance checks, and cross-validate the estimator on bags with witnesses."""

import milcore
from milcore.datasets import make_witness_bags
from milcore.evaluation import cross_validate
from milcore.testing import check_bag_estimator

check_bag_estimator("mean_max")

bags, y = make_witness_bags(200, 20, 5, 1, 4.0, random_state=0)
evaluation = cross_validate(milcore.get_estimator("mean_max", C=10), bags, y)
print(f"mean_max: AUC {evaluation.pooled['auc'].value:.3f}")
