"""Encoding of targets, covariates and extras as a `Sample`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from milcore.core import LabelKind, RawTargets, Reduction, Sample
from milcore.data import (
    Bags,
    ExampleDescriber,
    align_to_ids,
    get_column_names,
    make_points,
)
from milcore.estimators.marks import select_instance_extras
from milcore.linalg import AnyArray, FloatArray, IntArray
from milcore.persistence import stored_as
from milcore.preprocessing.covariates import CovariateEncoder
from milcore.targets.validation import (
    UNKNOWN,
    UNLABELED,
    find_label_indices,
    validate_targets,
)
from milcore.targets.validation import validate_sample_weight as validate_weight_values
from milcore.utils import InputError

# The additional per-example arrays that a reduction declares, by name.
Extras: TypeAlias = Mapping[str, ArrayLike | None]
# The extra that the CLI option --task sets. It is nominal unless it is declared otherwise.
TASK_EXTRA_NAME = "task"


@stored_as("Coding")
@dataclass(frozen=True, eq=False)
class Encoding:
    """The fitted encoders of all inputs except the instance features.

    Attributes:
        target: The target encoding.
        covariate_encoder: None if the training bags had no covariates.
        levels: For each nominal extra, its categories in the order of their codes.
    """

    target: LabelKind
    covariate_encoder: CovariateEncoder | None = None
    levels: dict[str, AnyArray] = field(default_factory=dict)

    def make_sample(
        self, reduction: Reduction, bags: Bags, extras: Extras, covariates_optional: bool = False
    ) -> Sample:
        """Return an unlabeled sample over the original features of `bags`.

        With `covariates_optional`, absent covariates are replaced by their training means, and
        covariates are ignored if the model has none.
        """
        arrays = validate_extras(reduction, bags, extras)
        for name in arrays.keys() & self.levels.keys():
            arrays[name] = _encode_levels(reduction, name, arrays[name], self.levels[name])
        covariates = self._encode_covariates(reduction, bags, covariates_optional)
        return Sample(
            points=make_points(bags.X),
            offsets=bags.offsets,
            y=np.empty(0, dtype=int),
            weights=np.ones(len(bags)),
            extras=arrays,
            instance_extras=select_instance_extras(reduction, bags),
            edges=bags.edges,
            edge_weights=bags.edge_weights,
            covariates=covariates,
            **self.target.sample_fields,
        )

    def make_labeled_sample(
        self,
        reduction: Reduction,
        bags: Bags,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        extras: Extras,
    ) -> Sample:
        """Return the result of `make_sample`, with encoded targets and example weights."""
        raw_targets = make_raw_targets(reduction, bags, y, sample_weight)
        encoded_y, weights = self.target.encode(raw_targets, reduction)
        return replace(self.make_sample(reduction, bags, extras), y=encoded_y, weights=weights)

    def unscale_covariate_weights(self, auxiliary_weights: FloatArray) -> dict[str, FloatArray]:
        """Return the weights of each encoded covariate per original unit, each of shape (k,).

        Args:
            auxiliary_weights: Shape (k, n_auxiliary). The covariates are the first columns.
        """
        encoder = self.covariate_encoder
        if encoder is None:
            return {}
        weights = auxiliary_weights.T[: len(encoder.scale)] / encoder.scale[:, None]
        return dict(zip(encoder.feature_names, weights, strict=True))

    def _encode_covariates(
        self, reduction: Reduction, bags: Bags, covariates_optional: bool
    ) -> FloatArray | None:
        encoder = self.covariate_encoder
        if encoder is None:
            if bags.covariates is not None and not covariates_optional:
                raise InputError("these bags have covariates, but the model was fitted without any")
            return None
        if covariates_optional and bags.covariates is None:
            return np.zeros((len(bags), len(encoder.mean)))
        return encoder.transform(bags.covariates, _make_example_describer(reduction, bags))


def get_nominal_extras(reduction: Reduction | type[Reduction]) -> list[str]:
    """Return the names of the reduction's categorical extras, such as "task"."""
    return [
        str(name) for name in reduction.extras if getattr(name, "nominal", name == TASK_EXTRA_NAME)
    ]


def validate_sample_weight(
    reduction: Reduction, bags: Bags, sample_weight: ArrayLike | None
) -> FloatArray:
    """Return the weights in the order of `bags`, shape (n_samples,). None gives ones."""
    return validate_weight_values(
        align_to_ids(sample_weight, bags.ids, "sample_weight"),
        len(bags),
        _get_example_type(reduction),
        _make_example_describer(reduction, bags),
    )


def make_raw_targets(
    reduction: Reduction, bags: Bags, y: ArrayLike, sample_weight: ArrayLike | None
) -> RawTargets:
    """Validate `y` and `sample_weight`, and align them to `bags`."""
    y = align_to_ids(y, bags.ids, "y")
    labels = validate_targets(y, len(bags), _get_example_type(reduction))
    weights = validate_sample_weight(reduction, bags, sample_weight)
    dtype = getattr(y, "dtype", None)
    category_order = None
    if dtype is not None and getattr(dtype, "ordered", False):
        category_order = np.asarray(dtype.categories)
    output_names = list(get_column_names(y) or ()) or None
    describer = _make_example_describer(reduction, bags)
    return RawTargets(labels, weights, bags.sizes, describer, category_order, output_names)


def validate_extras(reduction: Reduction, bags: Bags, extras: Extras) -> dict[str, AnyArray]:
    """Return the extras that are not None, as arrays with one entry per example."""
    aligned_extras = {
        name: align_to_ids(values, bags.ids, name)
        for name, values in extras.items()
        if values is not None
    }
    unknown_names = set(aligned_extras) - set(reduction.extras)
    if unknown_names:
        name = min(unknown_names)
        message = f"the problem {reduction.name!r} takes no {name!r}"
        if name in reduction.instance_extras:
            raise InputError(
                f"{message} argument: it is a per-instance array, so pass it as "
                f"Bags(..., instance_extras={{{name!r}: values}})"
            )
        raise InputError(f"{message}; its extras are: {', '.join(reduction.extras) or 'none'}")
    return {
        name: validate_targets(values, len(bags), _get_example_type(reduction), name)
        for name, values in aligned_extras.items()
    }


def _encode_levels(reduction: Reduction, name: str, values: AnyArray, levels: AnyArray) -> IntArray:
    """Return the index of each value in `levels`. An unseen value gets `len(levels)`."""
    codes = find_label_indices(values, levels) if len(levels) else np.full(len(values), UNLABELED)
    missing_rows = np.flatnonzero(codes == UNLABELED)
    if len(missing_rows):
        raise InputError(f"row {missing_rows[0]} has no {name}: the value is NaN or None")
    is_unseen = codes == UNKNOWN
    if is_unseen.any() and not reduction.takes_unseen:
        raise InputError(
            f"the {name} {values[is_unseen].tolist()[0]!r} was not seen in training, and there is "
            "no shared model for unseen values"
        )
    return np.where(is_unseen, len(levels), codes)


def _get_example_type(reduction: Reduction) -> str:
    """Return the term for one example in error messages."""
    if not reduction.label_kind().pooled:
        return "set"
    return "bag" if reduction.takes_bags else "row"


def _make_example_describer(reduction: Reduction, bags: Bags) -> ExampleDescriber:
    return lambda index: bags.describe_bag(index, _get_example_type(reduction))
