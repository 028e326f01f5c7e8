"""The test cases of a reduction: small random samples, each with random weights."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from milcore.core import LabelKind, MILProblem, Reduction, Sample, Target, get_registered
from milcore.linalg import AnyArray, FloatArray, IntArray, to_dense
from milcore.testing._generators import (
    LOSS_NAMES,
    POOLING_NAMES,
    get_builtin_target,
    make_random_matrix,
    make_random_sample,
)
from milcore.testing._runner import CheckSkipped, format_values, require
from milcore.utils import InputError

# A reduction with few configurations is tested on about this many samples of each size.
SAMPLES_PER_SIZE = 8


@dataclass
class ReductionCase:
    """A reduction, a sample and a random W.

    The properties are lazy, so that an exception in the plugin is raised inside a check.

    Attributes:
        raw_sample: The sample before `Reduction.example` adapts it.
        rows_dominate: Whether W has no intercept and small auxiliary weights, so that the rows
            determine the predictions.
    """

    reduction: Reduction
    raw_sample: Sample
    rng: np.random.Generator
    rows_dominate: bool = False

    @cached_property
    def sample(self) -> Sample:
        sample = self.reduction.example(self.raw_sample, self.rng)
        require(isinstance(sample, Sample), "example did not return a Sample")
        extras = {name: np.asarray(values) for name, values in sample.extras.items()}
        return replace(sample, extras=extras)

    @cached_property
    def problem(self) -> MILProblem:
        return self.reduction.alpha(self.sample)

    @cached_property
    def W(self) -> FloatArray:
        W = make_random_matrix(self.rng, self.problem.shape)
        if self.rows_dominate:
            W[W == 0] = 0.1
            W[:, -1] = 0
            self.sample.own_weights(W)[:] *= 0.01  # Their features may be scaled by FREE.
        return W

    @cached_property
    def h(self) -> FloatArray:
        return self.reduction.beta(self.W.copy())

    @property
    def X(self) -> FloatArray:
        sample = self._get_available_sample()
        return to_dense(sample.points.get_rows(sample.rows))

    @property
    def label_kind(self) -> type[LabelKind]:
        """The built-in `LabelKind` that encodes y. For a custom encoding, it has no traits."""
        label_kinds: Mapping[str, type[LabelKind]] = get_registered("label_kinds")
        return label_kinds[get_builtin_target(self.reduction)]

    @property
    def has_custom_target(self) -> bool:
        return get_builtin_target(self.reduction) == Target.ANY

    @property
    def overrides_accuracy(self) -> bool:
        return type(self.reduction).accuracy is not Reduction.accuracy

    def compute_accuracy(self, sample: Sample, predictions: AnyArray) -> float:
        """Call `reduction.accuracy`, or skip the check if the target type has no accuracy."""
        try:
            return self.reduction.accuracy(sample, predictions)
        except (InputError, IndexError, ValueError):
            if self.overrides_accuracy or not self.has_custom_target:
                raise
            raise CheckSkipped("it defines no accuracy for its labels") from None

    def _get_available_sample(self) -> Sample:
        """Return `sample` if it has been computed. This never calls the plugin, which may raise."""
        return self.sample if "sample" in vars(self) else self.raw_sample

    def __str__(self) -> str:
        reduction = self.reduction
        sample = self._get_available_sample()
        values = {"X": self.X, "constant": sample.points.constant, "y": sample.y, **sample.extras}
        values.update(sample.instance_extras)
        if reduction.takes_bags:
            values["offsets"] = sample.offsets
        if reduction.takes_links:
            values.update(edges=sample.edges, edge_weights=sample.edge_weights)
        if sample.covariates is not None:
            values["covariates"] = sample.covariates
        values["weights"] = sample.weights
        values.update({name: vars(self)[name] for name in ("W", "h") if name in vars(self)})
        return (
            f"loss = {reduction.loss.name}, pooling = {reduction.pooling.key}, "
            f"n_classes = {sample.n_classes}\n{format_values(**values)}"
        )


def iter_reduction_cases(
    plugin: type[Reduction] | Reduction,
    sample_sizes: tuple[int, ...],
    all_combinations: bool,
    rows_dominate: bool,
) -> Iterator[ReductionCase]:
    """Yield a case for each sample size and each configuration (loss and pooling) of `plugin`.

    Args:
        plugin: A class, or an instance, which has only one configuration.
        sample_sizes: The numbers of examples.
        all_combinations: If False, every loss and every pooling occurs, but not every pair.
        rows_dominate: If True, all bags have the same size and weight, and W has no intercept.
    """
    reductions = [plugin] if isinstance(plugin, Reduction) else _make_configurations(plugin)
    if not all_combinations and len(reductions) > SAMPLES_PER_SIZE:
        reductions = _select_covering_subset(reductions)
    reductions *= max(1, SAMPLES_PER_SIZE // len(reductions))
    for seed, (n_examples, reduction) in enumerate(product(sample_sizes, reductions)):
        rng = np.random.default_rng(seed)
        sample = make_random_sample(reduction, rng, n_examples, uniform=rows_dominate)
        yield ReductionCase(reduction, sample, rng, rows_dominate)


def _make_configurations(reduction_class: type[Reduction]) -> list[Reduction]:
    """Return one instance for each distinct loss and pooling that the constructor accepts."""
    losses = (*LOSS_NAMES, reduction_class.default_loss)
    poolings = (None, *POOLING_NAMES, reduction_class.likelihood_pooling)
    reductions = {}
    for loss, pooling in product(losses, poolings):
        with suppress(InputError):
            reduction = reduction_class(loss=loss, pooling=pooling)
            reductions[reduction.loss, reduction.pooling] = reduction
    require(reductions, "its constructor rejects every loss and pooling")
    return list(reductions.values())


def _select_covering_subset(reductions: list[Reduction]) -> list[Reduction]:
    """Return the probabilistic configurations, and enough others to cover each loss and pooling."""
    selected = [reduction for reduction in reductions if reduction.probabilistic]
    for reduction in reductions[::4] + reductions:  # The stride varies the pairs that are selected.
        has_loss = any(reduction.loss == other.loss for other in selected)
        has_pooling = any(reduction.pooling == other.pooling for other in selected)
        if not (has_loss and has_pooling):
            selected.append(reduction)
    return selected


def is_index_array(values: AnyArray, upper_bounds: IntArray | int) -> bool:
    """Return True if `values` could be indices below `upper_bounds`. Negative values mean none."""
    return values.ndim == 1 and values.dtype.kind == "i" and bool(np.all(values < upper_bounds))


def iter_interpretations(
    case: ReductionCase, sample: Sample, remap: Callable[[AnyArray], AnyArray | None]
) -> Iterator[Sample]:
    """Yield `sample` with each subset of its extras, and of a custom y, transformed by `remap`.

    A plugin does not declare whether these arrays contain indices, which must be updated when rows
    or examples move. So a check passes if any interpretation satisfies it. `remap` returns None
    for an array that cannot contain indices.
    """

    def list_alternatives(values: AnyArray) -> list[AnyArray]:
        remapped = remap(values)
        return [values] if remapped is None else [values, remapped]

    extra_alternatives = [list_alternatives(values) for values in sample.extras.values()]
    y_alternatives = list_alternatives(sample.y) if case.has_custom_target else [sample.y]
    for *extras, y in product(*extra_alternatives, y_alternatives):
        yield replace(sample, y=y, extras=dict(zip(sample.extras, extras, strict=True)))
