"""The customary positive class of two labels."""

import pytest

from milcore.data import find_customary_positive, find_default_positive


@pytest.mark.parametrize(
    ("positive", "negative"),
    [
        (1, 0),
        (1.0, -1.0),
        ("1", "0"),
        (True, False),
        ("Y", "N"),
        ("+", "-"),
        ("ER+", "ER-"),
        ("HER2 positive", "HER2 negative"),
        ("cancer", "healthy"),
        ("AML", "Control"),
        ("V600E", "Wild-Type"),
        ("TP53_mut", "TP53_WT"),
        ("mutated", "other"),
        ("Primary Tumor", "Solid Tissue Normal"),
        ("malignant tumor", "benign tumor"),
        ("musk", "non-musk"),
        ("responder", "NonResponder"),
        ("not healthy", "healthy"),
        ("tumor", "tumor-free"),
        ("pneumonia", "no finding"),
    ],
)
def test_find_customary_positive_ignores_order(positive, negative):
    assert find_customary_positive([positive, negative]) == 0
    assert find_customary_positive([negative, positive]) == 1


@pytest.mark.parametrize(
    "classes",
    [
        (1, 2),
        ("F", "M"),
        ("B", "T"),
        ("ductal", "lobular"),
        ("luminal", "triple negative"),
        ("benign", "normal"),
        ("breast cancer", "lung cancer"),
    ],
)
def test_find_customary_positive_returns_none_for_neutral_names(classes):
    assert find_customary_positive(classes) is None
    assert find_default_positive(classes) == 1
