"""The problems to fit if the targets leave the witness class or the direction undetermined."""

from collections.abc import Callable
from typing import NamedTuple

from milcore.core import LabelKind, MILProblem, Sample, Variant
from milcore.estimators.direction import can_mirror_problem, compute_direction_z_score, is_symmetric
from milcore.estimators.training_data import TrainingData
from milcore.targets import SupportsNegativeClass
from milcore.targets.class_labels import FLIP_Z_SCORE_CONTINUOUS, FLIP_Z_SCORE_CONVENTIONAL_CLASSES
from milcore.utils import InputError, Option


class LabelOrientation(NamedTuple):
    """A target encoding and a direction, with the resulting sample and problem.

    Attributes:
        is_mirrored: Whether the lowest instance scores determine a bag's label.
    """

    target: LabelKind
    sample: Sample
    problem: MILProblem
    is_mirrored: bool = False

    def mirror(self) -> "LabelOrientation":
        """Return the orientation in which the lowest instance scores determine the label."""
        problem = Variant(self.problem.C, mirrored=True).apply_to_problem(self.problem)
        return self._replace(problem=problem, is_mirrored=True)


def list_orientations(
    training: TrainingData,
    direction: str | None,
    make_orientation: Callable[[LabelKind], LabelOrientation],
) -> list[LabelOrientation]:
    """Return the one or two orientations to fit. The caller keeps that with the lower objective.

    Args:
        direction: The estimator's `direction` parameter.
        make_orientation: Builds the unmirrored orientation for a target encoding.
    """
    reduction = training.reduction
    target = training.target
    default = make_orientation(target)
    if target.is_multioutput:  # `resolve_output_directions` has oriented each output.
        return [default]

    is_reversible = target.reversible and can_mirror_problem(reduction, default.problem)
    if direction == "lowest":
        if not is_reversible:
            raise InputError(
                Option("direction", direction), f" does not apply to the problem {reduction.name!r}"
            )
        return [default.mirror()]
    if is_symmetric(reduction, training.bags.sizes) or (is_reversible and direction):
        return [default]
    if is_reversible:
        z_score = compute_direction_z_score(default.problem, default.sample)
        return [default, default.mirror()] if z_score > FLIP_Z_SCORE_CONTINUOUS else [default]

    alternative_target = target.get_alternative_encoding()
    if alternative_target is not None:
        return [default, make_orientation(alternative_target)]

    # The positive class has the witnesses, unless strong evidence contradicts that.
    if training.has_fixed_witness_class or not isinstance(target, SupportsNegativeClass):
        return [default]
    if target.negative_index is None:
        return [default]
    z_score = compute_direction_z_score(default.problem, default.sample)
    if z_score > FLIP_Z_SCORE_CONVENTIONAL_CLASSES:
        return [default, make_orientation(target.with_negative_class(1 - target.negative_index))]
    return [default]
