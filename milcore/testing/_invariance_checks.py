"""The invariants of a reduction under permuting, subsetting and weighting the examples."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from milcore.core import Sample
from milcore.linalg import AnyArray, FloatArray, IntArray, gather, spread
from milcore.testing._generators import make_points, make_random_matrix
from milcore.testing._reduction_cases import ReductionCase, is_index_array, iter_interpretations
from milcore.testing._runner import (
    CheckSkipped,
    InvariantViolation,
    format_values,
    require,
    require_equal,
)


def check_example_order_invariance(case: ReductionCase) -> None:
    """Permuting the examples permutes their losses and predictions in the same way."""
    order = case.rng.permutation(len(case.sample))
    new_indices = np.argsort(order)
    permuted_sample = _select_examples(case, order)
    expected = {name: values[order] for name, values in _compute_outputs(case, case.sample).items()}

    def remap_example_indices(values: AnyArray) -> AnyArray | None:
        if case.reduction.independent or not is_index_array(values, len(order)):
            return None
        return np.where(values < 0, values, new_indices[values])

    samples = iter_interpretations(case, permuted_sample, remap_example_indices)
    _require_any_match(case, expected, samples, f"with the examples in the order {order}")


def check_row_order_invariance(case: ReductionCase) -> None:
    """Permuting the rows within each bag changes no output, unless `ordered_rows` is True."""
    reduction = case.reduction
    sample = case.sample
    if not reduction.takes_bags:
        raise CheckSkipped("it takes no bags")
    if reduction.ordered_rows:
        raise CheckSkipped("it declares ordered_rows = True")
    bag_starts = sample.offsets[:-1]
    row_bags = spread(np.arange(len(sample)), sample.offsets)
    order = np.lexsort((case.rng.random(len(row_bags)), row_bags))
    new_indices = np.argsort(order)

    def remap_row_indices(values: AnyArray) -> AnyArray:
        rows = bag_starts + np.maximum(values, 0).astype(int)
        return np.where(values < 0, values, new_indices[rows] - bag_starts)

    def remap_array(values: AnyArray) -> AnyArray | None:
        """Interpret `values` as one row index per bag, or as one array of row values per bag."""
        if is_index_array(values, sample.sizes):
            return remap_row_indices(values)
        if values.dtype != object and values.ndim == 1:
            return None
        lengths = np.array([len(entry) if np.ndim(entry) else 0 for entry in values])
        if np.any(lengths < sample.sizes):
            return None
        permuted = values.copy()
        for bag, local_order in enumerate(np.split(order - bag_starts[row_bags], bag_starts[1:])):
            entry = np.asarray(values[bag])
            permuted[bag] = np.concatenate([entry[local_order], entry[len(local_order) :]])
        return permuted

    permuted_sample = _select_examples(case, np.arange(len(sample)), order)
    expected = _compute_outputs(case, sample)
    if case.label_kind.is_choice:
        permuted_sample = replace(permuted_sample, y=remap_row_indices(sample.y))
    if not reduction.label_kind().pooled:  # The prediction is a row index, which changes.
        del expected["predictions"]
    samples = iter_interpretations(case, permuted_sample, remap_array)
    _require_any_match(case, expected, samples, f"with the rows in the order {order}")


def check_loss_subset_invariance(case: ReductionCase) -> None:
    """Unless `independent` is False, removing other examples does not change an example's loss.

    The only exception is a change of its bags' weights that also occurs when the other examples
    have the weight 0.
    """
    reduction = case.reduction
    sample = case.sample
    if not reduction.independent:
        raise CheckSkipped("it declares independent = False")
    indices, masked_sample = _select_random_half(case)
    full_losses = reduction.original_loss(sample, case.h)[indices]
    subset_losses = reduction.original_loss(_select_examples(case, indices), case.h)
    if np.allclose(full_losses, subset_losses, rtol=1e-8, atol=1e-8):
        return
    masked_losses = reduction.original_loss(masked_sample, case.h)[indices]
    require(
        np.allclose(masked_losses, subset_losses),
        format_values(subset=indices, losses_in_sample=full_losses, losses_in_subset=subset_losses),
    )
    require_equal(
        bag_scores=reduction.alpha(sample).compute_bag_scores(case.W),
        bag_scores_with_zero_weights=reduction.alpha(masked_sample).compute_bag_scores(case.W),
    )


def check_prediction_subset_invariance(case: ReductionCase) -> None:
    """An example's prediction does not depend on the other examples in the sample."""
    if case.reduction.takes_links:
        raise CheckSkipped("linked examples may affect each other")
    indices, _ = _select_random_half(case)
    full_predictions = np.asarray(case.reduction.predict(case.sample, case.h))
    subset_predictions = case.reduction.predict(_select_examples(case, indices), case.h)
    require_equal(
        predictions_in_sample=full_predictions[indices],
        **{f"predictions in the subset {indices}": subset_predictions},
    )


def check_alpha_ignores_sample_weights(case: ReductionCase) -> None:
    """`alpha` must not apply `sample.weights`, because the estimator does."""
    reduction = case.reduction
    if not reduction.independent:
        raise CheckSkipped("a loss that couples examples may need their weights")
    doubled_sample = replace(case.sample, weights=2 * case.sample.weights)
    require_equal(
        losses=reduction.alpha(case.sample).compute_example_losses(case.W),
        losses_with_doubled_weights=reduction.alpha(doubled_sample).compute_example_losses(case.W),
    )


def check_accuracy_uses_sample_weights(case: ReductionCase) -> None:
    """In `accuracy`, a weight of 0 is equivalent to removing the example."""
    predictions = np.asarray(case.reduction.predict(case.sample, case.h))
    indices, masked_sample = _select_random_half(case)
    require_equal(
        with_zero_weights=case.compute_accuracy(masked_sample, predictions),
        on_subset=case.compute_accuracy(_select_examples(case, indices), predictions[indices]),
    )


def check_declared_inputs_are_used(case: ReductionCase) -> None:
    """Covariates, marks and edge weights affect the loss of a reduction that declares them."""
    reduction = case.reduction
    sample = case.sample
    modified_samples = {}
    if sample.covariates is not None:
        covariates = make_random_matrix(case.rng, (len(sample), 2))
        modified_samples["covariates"] = replace(sample, covariates=covariates)
    if sample.marks is not None:
        instance_extras = {**sample.instance_extras, "marks": 1 - sample.marks}
        modified_samples["marks"] = replace(sample, instance_extras=instance_extras)
    if reduction.link_loss(sample, case.h):
        edge_weights = case.rng.exponential(size=len(sample.edges))
        modified_samples["edge weights"] = replace(sample, edge_weights=edge_weights)
    if not modified_samples:
        raise CheckSkipped("it takes no covariates, marks or links")

    def compute_losses(sample: Sample) -> FloatArray:
        example_losses = reduction.original_loss(sample, case.h)
        return np.append(example_losses, reduction.link_loss(sample, case.h))

    losses = compute_losses(sample)
    if not losses.any():
        raise CheckSkipped("the loss was 0 on every sample")
    for name, modified_sample in modified_samples.items():
        has_changed = np.any(compute_losses(modified_sample) != losses)
        require(has_changed, f"changing the {name} does not change the loss")


def _select_examples(
    case: ReductionCase, indices: IntArray, row_indices: IntArray | None = None
) -> Sample:
    """Return the examples at `indices`. `row_indices` may list their rows in another order."""
    sample = case.sample
    default_row_indices, offsets = gather(sample.offsets, indices)
    if row_indices is None:
        row_indices = default_row_indices
    points = make_points(case.X[row_indices], "dense", float(sample.points.constant))
    subset = sample.select_examples(indices, row_indices, points, offsets)
    new_indices = np.full(len(sample), -1)
    new_indices[indices] = np.arange(len(indices))
    edges = new_indices[sample.edges]
    edge_mask = (edges >= 0).all(axis=1)
    return replace(subset, edges=edges[edge_mask], edge_weights=sample.edge_weights[edge_mask])


def _select_random_half(case: ReductionCase) -> tuple[IntArray, Sample]:
    """Return the indices of half the examples, and the sample with weight 0 for all others."""
    n_examples = len(case.sample)
    indices = np.sort(case.rng.permutation(n_examples)[: (n_examples + 1) // 2])
    weights = case.sample.weights * np.isin(np.arange(n_examples), indices)
    return indices, replace(case.sample, weights=weights)


def _compute_outputs(case: ReductionCase, sample: Sample) -> dict[str, AnyArray]:
    return {
        "losses": np.asarray(case.reduction.original_loss(sample, case.h)),
        "reduced_losses": case.reduction.alpha(sample).compute_example_losses(case.W),
        "predictions": np.asarray(case.reduction.predict(sample, case.h)),
    }


def _require_any_match(
    case: ReductionCase, expected: dict[str, AnyArray], samples: Iterator[Sample], description: str
) -> None:
    """Require one of `samples` to have the `expected` outputs. Otherwise raise the first error."""
    violations = []
    for sample in samples:
        outputs = _compute_outputs(case, sample)
        try:
            for name, values in expected.items():
                require_equal(**{name: values, f"{name} {description}": outputs[name]})
        except InvariantViolation as violation:
            violations.append(violation)
        else:
            return
    raise violations[0]
