"""Accepted formats of targets and sample weights, and errors for invalid ones."""

import numpy as np
import pandas as pd
import pytest

from milcore import GraphMILClassifier, InputError, MILClassifier, MilcoreWarning, MILRegressor

EVENT_TIME_PAIRS = [(index % 2 == 0, 1.0 + index) for index in range(40)]


@pytest.mark.parametrize("classes", [(-1, 1), (1, 0), (False, True), ("yes", "no"), (2.0, 7.0)])
@pytest.mark.parametrize(
    "container",
    [
        list,
        np.array,
        lambda labels: np.array(labels, dtype=object),
        lambda labels: pd.Series(labels, index=np.arange(40)[::-1]),
        lambda labels: pd.Series(labels).convert_dtypes(),
        pd.Categorical,
    ],
)
def test_labels_round_trip_by_position(make_bags, classes, container):
    bags, y = make_bags()
    singleton_bags = [bag[-1:] for bag in bags]
    labels = [classes[code] for code in y]
    model = MILClassifier(pooling="mean", C=10).fit(singleton_bags, container(labels))
    assert model.predict(singleton_bags).tolist() == labels
    labels_with_one_error = labels[1:2] + labels[1:]
    assert model.score(singleton_bags, container(labels_with_one_error)) == 39 / 40


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["sick"] * 4, "only one class, 'sick'"),
        ([0, 1, 0], "3 entries.* 4 bags"),
        ([0, 1, np.nan, 1], "bag 2 has no label"),
        (["a", "b", np.nan, "a"], "bag 2 has no label"),
        (pd.array([0, 1, None, 1]), "bag 2 has no label"),
        ([0, 1, "1", 0], "text and numbers"),
        ([0.5, 1, 0, 1], "continuous"),
        ([[0, 1], [1, 2], [0, 1], [1, 0]], " 1: .* bag 1 has 2"),
        (None, "y is None"),
        (1, "1 entries"),
    ],
)
def test_fit_rejects_invalid_labels(make_bags, y, message):
    bags, _ = make_bags(4)
    with pytest.raises(InputError, match=message):
        MILClassifier().fit(bags, y)


@pytest.mark.parametrize("y", [map(int, "0101"), {0: 1, 1: 0, 2: 1, 3: 0}, {0, 1, 2, 3}])
def test_fit_rejects_labels_that_are_not_a_sequence(make_bags, y):
    bags, _ = make_bags(4)
    with pytest.raises(InputError, match=f"y is a {type(y).__name__}"):
        MILClassifier().fit(bags, y)


def test_score_rejects_strings_for_numeric_classes(make_bags):
    bags, y = make_bags()
    model = MILClassifier().fit(bags, y)
    with pytest.raises(InputError, match="text and numbers"):
        model.score(bags, y.astype(str))


@pytest.mark.parametrize(
    ("sample_weight", "message"),
    [
        ([1, 1, -2, 1], "bag 2 has the weight -2"),
        ([1, np.nan, 1, 1], "bag 1 has the weight nan"),
        ([1, 1], "2 entries.* 4 bags"),
        ([0, 0, 0, 0], "zero"),
        ([0, 1, 0, 1], "only one class, 1"),
    ],
)
def test_fit_rejects_invalid_sample_weight(make_bags, sample_weight, message):
    with pytest.raises(InputError, match=message):
        MILClassifier().fit(*make_bags(4), sample_weight=sample_weight)


@pytest.mark.parametrize(
    "estimator", [MILClassifier(), GraphMILClassifier(), MILRegressor()], ids=repr
)
@pytest.mark.parametrize(
    "y",
    [
        EVENT_TIME_PAIRS,
        np.array(EVENT_TIME_PAIRS, dtype=[("event", bool), ("time", float)]),
        pd.Series(EVENT_TIME_PAIRS),
    ],
    ids=["list", "records", "series"],
)
def test_survival_target_error_suggests_estimator(make_bags, estimator, y):
    bags, _ = make_bags()
    with pytest.raises(InputError, match="MILSurvival"):
        estimator.fit(bags, y)


def test_continuous_target_error_suggests_regressor(make_bags, rng):
    bags, _ = make_bags(30, 3)
    with pytest.raises(InputError, match="MILRegressor"):
        MILClassifier().fit(bags, rng.random(30))


def test_many_integer_classes_warning_suggests_regressor(make_bags):
    bags, _ = make_bags(30, 3)
    with pytest.warns(MilcoreWarning, match="15 distinct integers.*MILRegressor"):
        MILClassifier(pooling="mean").fit(bags, 40 + np.arange(30) // 2)


def test_ordered_categorical_warning_suggests_ordinal_classifier(make_bags):
    bags, y = make_bags(30, 3)
    with pytest.warns(MilcoreWarning, match="MILOrdinalClassifier"):
        MILClassifier().fit(bags, pd.Categorical(y, ordered=True))
