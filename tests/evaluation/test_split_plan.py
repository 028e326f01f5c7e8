"""No test example, nor its patient, group, site or duplicate, is used for training."""

from typing import NamedTuple

import numpy as np
import pytest
from sklearn.model_selection import KFold, PredefinedSplit, ShuffleSplit

from milcore import Bags, InputError, MILClassifier
from milcore.evaluation import Evaluation, cross_validate
from milcore.report import describe_validation

# The features are pure noise.
pytestmark = pytest.mark.filterwarnings("ignore:the model predicts one class")

Y = np.arange(24) // 2 % 2
FOLDS = np.r_[np.arange(23) % 3, 0]
SITES = np.repeat(["north", "south", "west"], 8)
PATIENTS_IN_BOTH_HALVES = np.array([f"p{3 if index == 20 else index}" for index in range(24)])


class Study(NamedTuple):
    evaluation: Evaluation
    fit_calls: list[dict]


def run_study(**options):
    """Cross-validate on 24 bags, of which the last duplicates the first, and record each fit."""
    fit_calls = []

    class RecordingClassifier(MILClassifier):
        def fit(self, X, y, groups=None, site=None):
            fit_calls.append({"ids": X.ids, "groups": groups, "site": site})
            return super().fit(X, y)

    X = np.random.default_rng(0).normal(size=(24, 3, 4))
    X[23] = X[0]
    bags = Bags.from_list(X, ids=np.arange(24))
    model = RecordingClassifier(pooling="mean", pos_label=1)
    return Study(cross_validate(model, bags, Y, **options), fit_calls)


@pytest.fixture(scope="module")
def grouped_study():
    batches = np.r_[np.arange(4), 3, np.arange(5, 24)]
    return run_study(patients=np.arange(24) // 2, groups=batches, folds=3)


@pytest.fixture(scope="module")
def held_out_site_study():
    return run_study(site=SITES)


@pytest.fixture(scope="module")
def known_site_study():
    return run_study(site=Y, hold_out_sites=False, folds=3)


@pytest.mark.parametrize("members", [[0, 1, 22, 23], [2, 3, 4, 5], [8, 9]])
def test_random_folds_keep_patients_groups_and_duplicates_together(grouped_study, members):
    assert len(set(grouped_study.evaluation.table()["fold"][members])) == 1


def test_random_folds_train_on_other_folds_with_merged_groups(grouped_study):
    evaluation, fit_calls = grouped_study
    folds = evaluation.table()["fold"]
    for fold, call in enumerate(fit_calls, 1):
        assert call["ids"].tolist() == np.flatnonzero(folds != fold).tolist()
        assert call["groups"].tolist() == evaluation.groups[call["ids"]].tolist()


def test_description_lists_group_sources(grouped_study):
    description = describe_validation(grouped_study.evaluation.design)
    assert "No fold parted patients, groups or copies (1)." in description


def test_site_folds_exclude_tested_site_and_duplicates(held_out_site_study):
    fit_calls = held_out_site_study.fit_calls
    # Bags 0 and 23 are duplicates at different sites.
    assert sorted(len(call["ids"]) for call in fit_calls) == [15, 15, 16]
    assert all(len(set(call["site"])) == 2 for call in fit_calls)


def test_site_folds_report_each_site(held_out_site_study):
    evaluation = held_out_site_study.evaluation
    assert evaluation.table()["site"].tolist() == SITES.tolist()
    example_counts = {site: subset.example_count for site, subset in evaluation.by_site.items()}
    assert example_counts == dict.fromkeys(SITES, 8)
    assert "sites that the model had not seen" in evaluation.verdict


def test_known_sites_are_not_passed_to_fit(known_site_study):
    assert all(call["site"] is None for call in known_site_study.fit_calls)


def test_known_sites_report_confounding(known_site_study):
    evaluation = known_site_study.evaluation
    assert evaluation.baselines["site"].value.value == 1
    assert "gives away the class" in evaluation.verdict
    assert "known hospitals" in evaluation.verdict


def test_single_class_sites_are_held_out_in_pairs():
    evaluation = run_study(site=np.arange(24) // 2 % 4).evaluation
    assert evaluation.design.fold_count == 2
    assert evaluation.main == "auc"
    assert "gives away the class (AUC 1.000)" in evaluation.verdict


@pytest.mark.parametrize(
    "cv",
    [PredefinedSplit(FOLDS), list(PredefinedSplit(FOLDS).split()), FOLDS],
    ids=["splitter", "index_pairs", "fold_names"],
)
def test_predefined_folds_are_unchanged(cv):
    assert run_study(cv=cv).evaluation.table()["fold"].tolist() == (FOLDS + 1).tolist()


def test_validation_partition_is_unused():
    evaluation, fit_calls = run_study(cv=["val"] * 4 + ["train"] * 12 + ["test"] * 7 + [None])
    assert fit_calls[0]["ids"].tolist() == list(range(4, 16))
    assert evaluation.table()["id"].tolist() == list(range(16, 23))


def test_shuffle_split_may_repeat_or_omit_examples():
    cv = ShuffleSplit(4, test_size=8, random_state=0)
    test_sets = [test for _, test in cv.split(np.zeros(24))]
    evaluation = run_study(cv=cv).evaluation
    table = evaluation.table()
    for fold, test in enumerate(test_sets, 1):
        assert sorted(table["id"][table["fold"] == fold]) == sorted(test)
    assert len(evaluation.examples) == len(np.unique(test_sets))
    mean_accuracy = np.mean(evaluation.by_fold["accuracy"])
    assert evaluation.pooled["accuracy"].value == pytest.approx(mean_accuracy)


def test_patient_leakage_error_names_patient():
    with pytest.raises(InputError, match=r"\(1\): p3;") as error:
        run_study(cv=KFold(2), patients=PATIENTS_IN_BOTH_HALVES)
    assert [str(option) for option in error.value.options] == ["allow_split_patients=True"]


def test_allow_split_patients_keeps_splits_and_reports_leakage():
    evaluation, fit_calls = run_study(
        cv=KFold(2), patients=PATIENTS_IN_BOTH_HALVES, allow_split_patients=True
    )
    assert [len(call["ids"]) for call in fit_calls] == [12, 12]
    assert "on both sides" in describe_validation(evaluation.design)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": "five"}, "cv must be a splitter"),
        ({"cv": [([0, 1], [99])]}, "indices from 0 to 23"),
        ({"cv": [([0, 1, 2], [2, 3])]}, "both trains and tests on 2"),
        ({"cv": FOLDS, "folds": 3}, "drop folds"),
        ({"site": np.zeros(24)}, "there are 1"),
        ({"site": [None] + ["a"] * 23}, "example 0 has no site"),
        ({"site": Y}, "determines the class"),
        ({"at": 3}, "time-to-event"),
    ],
)
def test_cross_validate_rejects_invalid_split_options(options, message):
    with pytest.raises(InputError, match=message):
        run_study(**options)
