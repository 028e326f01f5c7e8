"""Run the conformance checks, and classify digits from sets of about four candidate classes."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import milcore
from milcore.testing import check_reduction

check_reduction(milcore.problems()["partial_labels"])

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X / 16, y, train_size=600, random_state=0)
candidates = np.random.default_rng(0).random((600, 10)) < 1 / 3
candidates[np.arange(600), y_train] = True

for kernel in ("linear", "rbf"):
    model = milcore.Learner("partial_labels", kernel=kernel).fit(X_train, candidates)
    print(f"{kernel}: accuracy {(model.predict(X_test) == y_test).mean():.3f}")
