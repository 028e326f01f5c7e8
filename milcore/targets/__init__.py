"""The built-in target types. Each is a `LabelKind`, registered in the same way as a plugin's.

Other packages do not import the concrete classes. They read the attributes of `LabelKind`, and
test for an optional capability with one of the `Supports*` protocols.
"""

from milcore.core import LabelKind, hookimpl
from milcore.targets.choice import ChoiceTarget
from milcore.targets.continuous import ContinuousTarget, ProportionTarget
from milcore.targets.multiclass import ClassTarget
from milcore.targets.multilabel import MultilabelTarget
from milcore.targets.multioutput_binary import MultioutputBinaryTarget
from milcore.targets.multioutput_continuous import MultioutputContinuousTarget
from milcore.targets.ordinal import OrdinalTarget
from milcore.targets.protocols import (
    SupportsNegativeClass,
    SupportsOutputFlipping,
    SupportsSurvivalCurves,
)
from milcore.targets.survival import SurvivalTarget

__all__ = [
    "ChoiceTarget",
    "ClassTarget",
    "ContinuousTarget",
    "MultilabelTarget",
    "MultioutputBinaryTarget",
    "MultioutputContinuousTarget",
    "OrdinalTarget",
    "ProportionTarget",
    "SupportsNegativeClass",
    "SupportsOutputFlipping",
    "SupportsSurvivalCurves",
    "SurvivalTarget",
]


@hookimpl
def register_label_kinds() -> list[type[LabelKind]]:
    return [
        LabelKind,
        ClassTarget,
        MultilabelTarget,
        ChoiceTarget,
        ContinuousTarget,
        ProportionTarget,
        OrdinalTarget,
        SurvivalTarget,
        MultioutputContinuousTarget,
        MultioutputBinaryTarget,
    ]
