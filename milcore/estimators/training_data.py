"""`TrainingData`: the validated arguments of `fit`, with their fitted encoding."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from milcore.core import LabelKind, LabelSettings, RawTargets, Reduction, Sample
from milcore.data import Bags, as_label_array
from milcore.estimators.encoding import (
    Encoding,
    Extras,
    get_nominal_extras,
    make_raw_targets,
    validate_extras,
)
from milcore.estimators.marks import (
    infer_background_from_marks,
    select_instance_extras,
    warn_if_marks_contradict_labels,
)
from milcore.estimators.validation import make_finite_points
from milcore.linalg import AnyArray, Points
from milcore.preprocessing.covariates import CovariateEncoder
from milcore.targets.class_weights import compute_class_weights, compute_output_class_weights
from milcore.utils import InputError

# Called with the description of a training step, and its objective and duality gap if known.
ProgressCallback: TypeAlias = Callable[[str, float | None, float | None], None]


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The input of `Estimator._train`.

    Attributes:
        raw_targets: The targets and weights before encoding.
        settings: The target options, set by parameters or inferred from marks.
        report: The progress callback.
    """

    reduction: Reduction
    bags: Bags
    raw_targets: RawTargets
    extras: Extras
    encoding: Encoding
    settings: LabelSettings
    seed: int
    report: ProgressCallback

    @classmethod
    def from_fit_arguments(
        cls,
        reduction: Reduction,
        bags: Bags,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        extras: Extras,
        settings: LabelSettings,
        seed: int,
        report: ProgressCallback,
    ) -> "TrainingData":
        """Validate the targets, weights and extras, and fit their `Encoding`."""
        raw_targets = make_raw_targets(reduction, bags, y, sample_weight)
        arrays = validate_extras(reduction, bags, extras)
        raw_targets = replace(raw_targets, relation=arrays.get("relation"))
        settings = infer_background_from_marks(settings, reduction, bags, raw_targets)
        target = reduction.label_kind().learn(raw_targets, reduction, settings)
        warn_if_marks_contradict_labels(target, bags, raw_targets)

        covariate_encoder = None
        if bags.covariates is not None:
            if not reduction.takes_covariates:
                raise InputError(f"the problem {reduction.name!r} takes no covariates")
            covariate_encoder = CovariateEncoder.from_covariates(
                bags.covariates, raw_targets.name, raw_targets.weights > 0
            )
        levels = {
            name: _find_levels(arrays[name])
            for name in get_nominal_extras(reduction)
            if name in arrays
        }
        encoding = Encoding(target, covariate_encoder, levels)
        return cls(reduction, bags, raw_targets, extras, encoding, settings, seed, report)

    @cached_property
    def points(self) -> Points:
        """The instances, checked to be finite. They cache the bag means for later callers."""
        return make_finite_points(self.bags, flat=not self.reduction.takes_bags)

    @property
    def target(self) -> LabelKind:
        """The target encoding that follows from the class names and `settings`."""
        return self.encoding.target

    @property
    def strata(self) -> AnyArray | None:
        """The values to stratify folds by, shape (n_samples,); None if there are none."""
        return self.target.strata(self.target.checked(self.raw_targets))

    @property
    def has_fixed_witness_class(self) -> bool:
        """Whether `background` or the marks determine which class has the witnesses."""
        return self.settings.background is not None

    @cached_property
    def encoded_sample(self) -> Sample:
        """The sample over the original features, with targets encoded by `target`.

        Its weights include `class_weight`.
        """
        sample = self.encoding.make_sample(self.reduction, self.bags, self.extras)
        y, weights = self.target.encode(self.raw_targets, self.reduction)
        class_weight = self.settings.class_weight
        if class_weight is not None and self.target.is_multioutput:
            class_weights = compute_output_class_weights(class_weight, self.target, y, weights)
            sample = replace(sample, output_class_weights=class_weights)
        elif class_weight is not None:
            weights = weights * compute_class_weights(class_weight, self.target, y, weights)
        instance_extras = select_instance_extras(self.reduction, self.bags, training=True)
        return replace(sample, y=y, weights=weights, instance_extras=instance_extras)

    def with_target(self, target: LabelKind) -> "TrainingData":
        """Return the same data with another target encoding."""
        training = replace(self, encoding=replace(self.encoding, target=target))
        if "points" in vars(self):  # Reuse the finiteness check and the cached bag means.
            vars(training)["points"] = self.points
        return training

    def get_sample(self, target: LabelKind) -> Sample:
        """Return `encoded_sample` under the encoding `target`."""
        training = self if target is self.target else self.with_target(target)
        return training.encoded_sample


def _find_levels(values: AnyArray) -> AnyArray:
    """Return the sorted distinct values, without missing ones. Numbers sort before strings."""
    if values.dtype != object:
        return np.unique(values[values == values])  # NaN and NaT differ from themselves.
    import pandas as pd

    levels = pd.factorize(values.ravel())[1].tolist()
    return as_label_array(sorted(levels, key=lambda level: (isinstance(level, str), level)))
