"""A model recognizes its training bags and patients, and `validate` excludes them."""

from types import SimpleNamespace

import numpy as np
import pytest

import milcore
from lesion_bags import make_lesion_bags
from milcore import InputError, MILClassifier, ScaledModel
from milcore.evaluation import OverlapWarning, get_training_record, remember_training, validate


@pytest.fixture(scope="module")
def training_data():
    return make_lesion_bags(60, shift=2.5)


@pytest.fixture(scope="module")
def model(training_data, tmp_path_factory):
    bags, y = training_data
    model = MILClassifier().fit(bags, y)
    remember_training(model, bags, y, patients=[f"Smith{index}" for index in range(60)])
    path = tmp_path_factory.mktemp("models") / "model.milcore"
    model.save(path)
    return milcore.load(path)


@pytest.fixture
def overlapping_cohort(training_data):
    """The first four of 20 examples overlap with training, each in a different way."""
    training_bags, _ = training_data
    new_bags, y = make_lesion_bags(20, seed=1)
    bags = list(new_bags)
    patients = [f"Jones{index}" for index in range(20)]
    bags[0] = training_bags[4][::-1].astype(np.float32)
    bags[1] = np.r_[training_bags[5][:3], new_bags[1]]
    patients[2] = patients[0]
    patients[3] = "smith9"
    return {"X": bags, "y": y, "patients": patients}


def test_validate_excludes_training_bags_and_patients(model, overlapping_cohort):
    with pytest.warns(OverlapWarning, match="excluded 4 examples.* other_patients=True"):
        evaluation = validate(model, **overlapping_cohort)
    assert list(evaluation.left_out.values()) == [("0", "1"), ("2", "3")]
    assert evaluation.table()["id"].tolist() == list(range(4, 20))


def test_validate_other_patients_ignores_patient_ids(model, overlapping_cohort):
    with pytest.warns(OverlapWarning, match="excluded 3"):
        validate(model, **overlapping_cohort, other_patients=True)


def test_validate_rejects_training_cohort(model, training_data):
    bags, y = training_data
    with pytest.raises(InputError, match="trained on all"):
        validate(model, bags[:20], y[:20])


def test_training_record_has_no_patient_ids(model):
    assert "smith" not in repr(model.training_).lower()


@pytest.mark.parametrize("estimator", [MILClassifier(), ScaledModel(MILClassifier())])
def test_fit_records_training_bags(estimator):
    bags, y = make_lesion_bags(30)
    estimator.fit(bags[:20], y[:20])
    with pytest.warns(OverlapWarning, match="excluded 10 examples"):
        evaluation = validate(estimator, bags[10:], y[10:])
    assert evaluation.table()["id"].tolist() == bags.ids[20:].tolist()


def test_get_training_record_is_empty_for_older_models():
    record = get_training_record(SimpleNamespace())
    assert record.cohort is None
    assert record.risk_cutoff is None
    assert [len(hashes) for hashes in record.hashes] == [0, 0, 0]


@pytest.mark.parametrize(
    "stored_record",
    [
        [],
        {"rows": [1, 2]},
        {"bags": np.zeros(2)},
        {"risk_cutoff": "high"},
        {"cohort": None},
        {"cohort": {"examples": "many"}},
        {"cohort": {"quartiles": [1.0, 2.0]}},
        {"cohort": {"covariates": {"sex": {"f": "3"}}}},
    ],
)
def test_get_training_record_rejects_invalid_values(stored_record):
    with pytest.raises(InputError, match="damaged"):
        get_training_record(SimpleNamespace(training_=stored_record))
