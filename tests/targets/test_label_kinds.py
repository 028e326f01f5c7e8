"""The built-in target types declare consistent attributes and capabilities."""

import numpy as np
import pytest

from milcore.core import LabelKind, LabelSettings, RawTargets, problems
from milcore.targets import SupportsNegativeClass, SupportsOutputFlipping, SupportsSurvivalCurves

LABELS = np.array(["a", "b", "a", "b"])
VALUES = np.array([0.1, 0.4, 0.6, 0.9])

# For each problem: training labels, and the one optional protocol that their encoding supports.
CASES = {
    "mil": (LABELS, SupportsNegativeClass),
    "multi_mil": (np.column_stack([LABELS, LABELS[::-1]]), SupportsOutputFlipping),
    "multi_regression": (np.column_stack([VALUES, VALUES[::-1]]), SupportsOutputFlipping),
    "survival": (np.column_stack([[1, 0, 1, 1], VALUES]), SupportsSurvivalCurves),
    "miml": (np.eye(4, 3, dtype=int), None),
    "ordinal": (np.array([0, 1, 2, 1]), None),
    "regression": (VALUES, None),
    "proportions": (VALUES, None),
}


def learn_encoding(problem_name) -> LabelKind:
    reduction = problems()[problem_name]()
    targets = RawTargets(CASES[problem_name][0], np.ones(4), np.full(4, 2), "bag {}".format)
    return reduction.label_kind().learn(targets, reduction, LabelSettings())


@pytest.mark.parametrize("problem_name", CASES)
def test_encoding_supports_only_its_protocol(problem_name):
    encoding = learn_encoding(problem_name)
    for protocol in (SupportsNegativeClass, SupportsOutputFlipping, SupportsSurvivalCurves):
        assert isinstance(encoding, protocol) == (protocol is CASES[problem_name][1])


@pytest.mark.parametrize("problem_name", CASES)
def test_encoding_attributes_agree_with_protocols(problem_name):
    encoding = learn_encoding(problem_name)
    assert encoding.is_multioutput == isinstance(encoding, SupportsOutputFlipping)
    assert encoding.is_time_to_event == isinstance(encoding, SupportsSurvivalCurves)


@pytest.mark.parametrize("problem_name", CASES)
def test_learned_encoding_has_valid_state(problem_name):
    assert learn_encoding(problem_name).is_valid_state(None)
