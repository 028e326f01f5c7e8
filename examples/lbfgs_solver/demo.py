"""Run the conformance checks, and solve one convex and one nonconvex problem."""

import milcore
from milcore.datasets import make_artificial, make_complementary_labels
from milcore.testing import check_solver

check_solver(milcore.solvers()["lbfgs"])

X, y = make_artificial(1, 500, random_state=0)
X_test, y_test = make_artificial(1, 500, random_state=1)
y_complementary, _ = make_complementary_labels(y, random_state=0)

for problem, labels in (("multiclass", y), ("complementary", y_complementary)):
    model = milcore.Learner(problem, C=0.01, loss="logistic", pooling="softmax", solver="lbfgs")
    accuracy = (model.fit(X, labels).predict(X_test) == y_test).mean()
    print(f"{model.solution_.solver}: accuracy {accuracy:.3f}")
