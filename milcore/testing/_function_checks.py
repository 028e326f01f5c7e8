"""The conformance checks of a loss and of a pooling."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from milcore.core import HINGE, LINEAR, LOGISTIC, MAX, SQUARED_HINGE, Loss, MILProblem, Pooling
from milcore.linalg import FloatArray, IntArray, offsets_of, spread, sum_segments
from milcore.testing._runner import (
    Check,
    CheckSkipped,
    format_values,
    require,
    require_equal,
    run_checks,
)

Function = TypeVar("Function", Loss, Pooling)

SMALL_BAG_OFFSETS = offsets_of([3, 1, 5, 2, 3])
# An incorrect Lipschitz constant may be valid for small bags.
LARGE_BAG_OFFSETS = offsets_of([1, 2, 30, 1000])
FINITE_DIFFERENCE_STEP = 1e-6
INEQUALITY_TOL = 1e-9


def check_loss(loss: str | Loss) -> dict[str, str]:
    """Check that a loss is convex and nonincreasing, and that its declared attributes are correct.

    Returns:
        The reason for each skipped check, by its name. The reasons are also printed to stderr.

    Raises:
        AssertionError: If an invariant is violated. The message includes a counterexample.
    """
    return _run_invariants(Loss.named(loss), _LOSS_INVARIANTS)


def check_pooling(pooling: str | float | Pooling) -> dict[str, str]:
    """Check that a pooling is convex and nondecreasing, and that its declarations are correct.

    Returns:
        The reason for each skipped check, by its name. The reasons are also printed to stderr.

    Raises:
        AssertionError: If an invariant is violated. The message includes a counterexample.
    """
    return _run_invariants(Pooling.named(pooling), _POOLING_INVARIANTS)


def check_custom_functions(term: MILProblem, rng: np.random.Generator) -> int:
    """Check those losses and poolings of `term` that are not built in, and return their number."""
    builtin_losses = (HINGE, SQUARED_HINGE, LOGISTIC, LINEAR)
    custom_losses = [loss for loss in (term.f1, term.f2) if loss not in builtin_losses]
    for loss in custom_losses:
        _check_at_random_points(loss, _LOSS_INVARIANTS, SMALL_BAG_OFFSETS, rng)
    is_builtin_pooling = type(term.pooling).__module__.startswith("milcore.core.")
    if is_builtin_pooling or not len(term.labels):
        return len(custom_losses)
    offsets = term.offsets if _has_per_bag_parameters(term.pooling) else SMALL_BAG_OFFSETS
    _check_at_random_points(term.pooling, _POOLING_INVARIANTS, offsets, rng)
    return len(custom_losses) + 1


@dataclass
class FunctionCase(Generic[Function]):
    """A loss or a pooling, and two random arguments x and y of the shape (n_instances,)."""

    function: Function
    x: FloatArray
    y: FloatArray
    offsets: IntArray

    def __str__(self) -> str:
        if isinstance(self.function, Pooling):
            return format_values(x=self.x, y=self.y, offsets=self.offsets)
        return format_values(x=self.x, y=self.y)


def _run_invariants(
    function: Function, invariants: Sequence[Callable[[FunctionCase[Function]], None]]
) -> dict[str, str]:
    rng = np.random.default_rng(0)
    cases = []
    for std in (0.3, 1, 2, 4) * 3:
        x, y = rng.normal(0, std, (2, SMALL_BAG_OFFSETS[-1]))
        cases.append(FunctionCase(function, x, y, SMALL_BAG_OFFSETS))
    return run_checks([Check(function.name, invariant, cases.copy) for invariant in invariants])


def _check_at_random_points(
    function: Function,
    invariants: Sequence[Callable[[FunctionCase[Function]], None]],
    offsets: IntArray,
    rng: np.random.Generator,
) -> None:
    x, y = rng.normal(0, 2, (2, offsets[-1]))
    case = FunctionCase(function, x, y, offsets)
    for invariant in invariants:
        with suppress(CheckSkipped):
            invariant(case)


def _has_per_bag_parameters(pooling: Pooling) -> bool:
    return pooling.restricted(np.arange(1)) is not pooling


def _require_continuous(compute_slope: Callable[[float], float]) -> None:
    """Search a nondecreasing function on [0, 1] for a jump, by bisecting two likely intervals."""
    grid = np.linspace(0, 1, 65)
    increments = np.diff([compute_slope(t) for t in grid])
    neighbor_means = np.convolve(np.pad(increments, 1, "edge"), [0.5, 0, 0.5], "valid")
    for index in np.argsort(neighbor_means - increments)[:2]:
        low = grid[index]
        high = grid[index + 1]
        low_slope = compute_slope(low)
        high_slope = compute_slope(high)
        for _ in range(36):
            middle = (low + high) / 2
            middle_slope = compute_slope(middle)
            if 2 * middle_slope > low_slope + high_slope:
                high = middle
                high_slope = middle_slope
            else:
                low = middle
                low_slope = middle_slope
        require(
            high_slope - low_slope <= 1e-4 * (1 + abs(low_slope)),
            f"the slope jumps from {low_slope:.4g} to {high_slope:.4g}, so smooth must be False",
        )


def _require_less_equal(**named_arrays: FloatArray) -> None:
    """Require the first keyword argument to be at most the second, up to rounding."""
    (lower_name, lower), (upper_name, upper) = named_arrays.items()
    require(
        np.all(lower <= upper + INEQUALITY_TOL * (1 + np.abs(upper))),
        f"{lower_name} exceeds {upper_name}\n{format_values(**named_arrays)}",
    )


def _require_close(**named_arrays: FloatArray) -> None:
    """Require two keyword arguments to be equal, up to the error of a finite difference."""
    first, second = named_arrays.values()
    require(
        np.allclose(first, second, rtol=1e-3, atol=1e-4),
        f"the values differ\n{format_values(**named_arrays)}",
    )


def _evaluate_conic_form(conic: Callable[..., Any], x: FloatArray, *args: IntArray) -> FloatArray:
    import cvxpy as cp

    expression = conic(cp, cp.Variable(len(x), value=x), *args)
    require(expression.is_convex(), "CVXPY does not recognize the conic form as convex")
    return np.asarray(expression.value)


def check_loss_is_convex_and_nonincreasing(case: FunctionCase[Loss]) -> None:
    """`slope` is the loss's derivative, is at most 0, and gives a tangent below the loss.

    `curvature` is the derivative of `slope`.
    """
    loss = case.function
    x = case.x
    slope = loss.slope(x)
    step = FINITE_DIFFERENCE_STEP
    _require_less_equal(slope=slope, zero=np.zeros_like(x))
    _require_less_equal(tangent_at_x=loss(x) + slope * (case.y - x), loss_at_y=loss(case.y))
    _require_close(slope=slope, finite_difference=(loss(x + step) - loss(x)) / step)
    slope_difference = (loss.slope(x + step) - slope) / step
    _require_close(curvature=loss.curvature(x), finite_difference=slope_difference)


def check_loss_smooth_flag_is_valid(case: FunctionCase[Loss]) -> None:
    """If `smooth` is True, `slope` is continuous."""
    if not case.function.smooth:
        raise CheckSkipped("it declares smooth = False")
    low = case.x.min()
    high = case.x.max()
    _require_continuous(lambda t: case.function.slope(np.array([low + t * (high - low)]))[0])


def check_loss_lipschitz_constant_is_valid(case: FunctionCase[Loss]) -> None:
    """The absolute slope is at most `lipschitz`, also for margins far from 0."""
    loss = case.function
    if loss.lipschitz is None:
        raise CheckSkipped("it does not define lipschitz")
    margins = np.concatenate([case.x, 30 * case.x, 1000 * case.x])
    with np.errstate(all="ignore"):
        margins = margins[np.isfinite(loss(margins))]
        if callable(loss.lipschitz):
            bounds = loss.lipschitz(loss(margins))
        else:
            bounds = np.full(len(margins), loss.lipschitz)
        _require_less_equal(absolute_slope=-loss.slope(margins), lipschitz=bounds)


def check_loss_optional_attributes_are_consistent(case: FunctionCase[Loss]) -> None:
    """`tangent` and `conic`, if they are defined, agree with the loss."""
    loss = case.function
    x = case.x
    if loss.tangent is None and loss.conic is None:
        raise CheckSkipped("it defines neither tangent nor conic")
    if loss.tangent is not None:
        negative_slopes, intercepts = loss.tangent(-loss.slope(x))
        require_equal(tangent=intercepts - negative_slopes * x, loss=loss(x))
        negative_slopes, intercepts = loss.tangent(case.y)
        _require_less_equal(tangent=intercepts - negative_slopes * x, loss=loss(x))
    if loss.conic is not None:
        require_equal(conic=_evaluate_conic_form(loss.conic, x), loss=loss(x))


def check_pooling_is_convex_and_nondecreasing(case: FunctionCase[Pooling]) -> None:
    """`shares` is the pooling's gradient, is at least 0, and gives a tangent below the pooling."""
    pooling = case.function
    x = case.x
    y = case.y
    offsets = case.offsets
    pooled = pooling(x, offsets)
    gradient = pooling.shares(x, offsets)
    require_equal(shares=gradient, shares_with_pooled_argument=pooling.shares(x, offsets, pooled))
    _require_less_equal(zero=np.zeros_like(x), shares=gradient)
    tangent = pooled + sum_segments(gradient * (y - x), offsets)
    _require_less_equal(tangent_at_x=tangent, pooled_at_y=pooling(y, offsets))
    step = FINITE_DIFFERENCE_STEP
    difference = (pooling(x + step * y, offsets) - pooled) / step
    _require_close(slope=sum_segments(gradient * y, offsets), finite_difference=difference)


def check_pooling_optional_attributes_are_consistent(case: FunctionCase[Pooling]) -> None:
    """`keeps_single`, `commutes`, `curvature`, `tangent` and `conic` agree with the pooling."""
    pooling = case.function
    x = case.x
    y = case.y
    offsets = case.offsets
    pooled = pooling(x, offsets)
    gradient = pooling.shares(x, offsets)
    if pooling.keeps_single:
        require_equal(pooled_singletons=pooling.pool(x, np.arange(len(x) + 1)), values=x)
    if pooling.commutes:
        require_equal(shifted_input=pooling(x + y[0], offsets), shifted_output=pooled + y[0])
    if pooling.curvature is not None:
        diagonal, factor = pooling.curvature(x, offsets)
        hessian_product = diagonal * y - factor * spread(sum_segments(factor * y, offsets), offsets)
        step = FINITE_DIFFERENCE_STEP
        difference = (pooling.shares(x + step * y, offsets) - gradient) / step
        _require_close(curvature=hessian_product, finite_difference=difference)
    if pooling.tangent is not None:
        slopes, intercepts = pooling.tangent(gradient, offsets)
        require_equal(tangent=intercepts + sum_segments(slopes * x, offsets), pooled=pooled)
        slopes, intercepts = pooling.tangent(np.abs(y), offsets)
        _require_less_equal(tangent=intercepts + sum_segments(slopes * x, offsets), pooled=pooled)
    if pooling.conic is not None:
        require_equal(conic=_evaluate_conic_form(pooling.conic, x, offsets), pooled=pooled)


def check_pooling_is_permutation_invariant(case: FunctionCase[Pooling]) -> None:
    """A bag's pooled value depends neither on the order of its values nor on other bags."""
    pooling = case.function
    offsets = case.offsets
    if _has_per_bag_parameters(pooling):
        raise CheckSkipped("it has different parameters for each bag")
    pooled = pooling(case.x, offsets)
    order = np.lexsort((case.y, spread(np.arange(len(offsets) - 1), offsets)))
    require_equal(pooled=pooled, permuted=pooling(case.x[order], offsets))
    require_equal(first_bag=pooled[:1], first_bag_alone=pooling(case.x[: offsets[1]], offsets[:2]))


def check_pooling_smooth_flag_is_valid(case: FunctionCase[Pooling]) -> None:
    """If `smooth` is True, `shares` is continuous."""
    pooling = case.function
    if not pooling.smooth or pooling.p is not None:
        raise CheckSkipped("it is not declared to be smooth everywhere")
    direction = case.y - case.x
    _require_continuous(
        lambda t: float(pooling.shares(case.x + t * direction, case.offsets) @ direction)
    )


def check_pooling_lipschitz_constant_is_valid(case: FunctionCase[Pooling]) -> None:
    """The 2-norm of a bag's `shares` is at most `lipschitz`, with and without an outlier."""
    pooling = case.function
    if pooling.lipschitz is None:
        raise CheckSkipped("it does not define lipschitz")
    offsets = case.offsets if _has_per_bag_parameters(pooling) else LARGE_BAG_OFFSETS
    values = np.resize(case.x, offsets[-1]) + np.linspace(0, 1e-3, offsets[-1])
    outlier_values = values + 50 * MAX.shares(values, offsets)
    for test_values in (values, values / 1000, outlier_values):
        norms = np.sqrt(sum_segments(pooling.shares(test_values, offsets) ** 2, offsets))
        _require_less_equal(gradient_norm=norms, lipschitz=pooling.lipschitz(np.diff(offsets)))


_LOSS_INVARIANTS = (
    check_loss_is_convex_and_nonincreasing,
    check_loss_smooth_flag_is_valid,
    check_loss_lipschitz_constant_is_valid,
    check_loss_optional_attributes_are_consistent,
)
_POOLING_INVARIANTS = (
    check_pooling_is_convex_and_nondecreasing,
    check_pooling_is_permutation_invariant,
    check_pooling_smooth_flag_is_valid,
    check_pooling_lipschitz_constant_is_valid,
    check_pooling_optional_attributes_are_consistent,
)
