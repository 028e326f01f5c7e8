"""The conformance checks of a reduction, and its structural invariants."""

import copy
import pickle
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from milcore.core import MILProblem, Reduction, Sample
from milcore.linalg import FloatArray, strip_auxiliary_rows
from milcore.testing import _invariance_checks, _prediction_checks
from milcore.testing._function_checks import check_custom_functions
from milcore.testing._generators import make_points, make_random_matrix
from milcore.testing._reduction_cases import ReductionCase, iter_reduction_cases
from milcore.testing._runner import (
    Check,
    CheckSkipped,
    InvariantViolation,
    get_plugin_name,
    require,
    require_equal,
    run_checks,
)


def check_reduction(reduction: type[Reduction] | Reduction) -> dict[str, str]:
    """Check that a reduction satisfies all invariants, on small random samples.

    Args:
        reduction: A class or an instance. A class is tested with each loss and pooling for which
            its constructor does not raise `InputError`.

    Returns:
        The reason for each skipped check, by its name. The reasons are also printed to stderr.

    Raises:
        AssertionError: If an invariant is violated. The message includes a counterexample.
    """
    return run_checks(reduction_checks(reduction))


def reduction_checks(reduction: type[Reduction] | Reduction) -> list[Check[ReductionCase]]:
    """Return the checks that `check_reduction` runs, one per invariant."""
    name = get_plugin_name(reduction, Reduction)
    checks = []
    for suite in _SUITES:
        make_cases = partial(
            iter_reduction_cases,
            reduction,
            suite.sample_sizes,
            suite.all_combinations,
            suite.rows_dominate,
        )
        checks += [Check(name, invariant, make_cases) for invariant in suite.invariants]
    return checks


def check_declaration_is_complete(case: ReductionCase) -> None:
    """It has a name and a registered target type, and `example` adds only declared extras."""
    reduction = case.reduction
    require(isinstance(getattr(reduction, "name", None), str), "it has no name")
    for name in ("extras", "instance_extras"):
        require(not isinstance(getattr(reduction, name), str), f"{name} is a string, not a tuple")
    for name, values in case.sample.extras.items():
        require(name in reduction.extras, f"{name!r} is not declared in extras")
        require(
            len(values) == len(case.sample),
            f"{name!r} has {len(values)} entries for {len(case.sample)} examples",
        )
    for name, values in case.sample.instance_extras.items():
        is_declared_mark = name == "marks" and reduction.takes_marks
        require(
            name in reduction.instance_extras or is_declared_mark,
            f"{name!r} is not declared in instance_extras",
        )
        require(
            len(values) == len(case.X), f"{name!r} has {len(values)} entries for {len(case.X)} rows"
        )


def check_alpha_returns_valid_problem(case: ReductionCase) -> None:
    """`alpha` returns nonempty bags over the sample's points, each owned by one example."""
    problem = case.problem
    sample = case.sample
    require(isinstance(problem, MILProblem), "alpha did not return a MILProblem")
    points = strip_auxiliary_rows(problem.points)
    has_same_rows = vars(points).get("X") is vars(sample.points)["X"]
    has_same_intercept = bool(points.constant) == bool(sample.points.constant)
    require(has_same_rows and has_same_intercept, "the problem does not use sample.points")
    n_auxiliary = problem.shape[1] - points.shape[1] - 1
    expected_n_auxiliary = case.reduction.n_side(sample)
    require(
        n_auxiliary == expected_n_auxiliary,
        f"it has {n_auxiliary} auxiliary columns, but n_side returns {expected_n_auxiliary}",
    )
    require(np.all(np.diff(problem.offsets) > 0), f"the offsets are {problem.offsets}")
    require(np.all(np.abs(problem.labels) == 1), f"the labels are {problem.labels}")
    require(np.all(problem.weights >= 0), f"the weights are {problem.weights}")
    require(
        problem.n_examples == len(sample) and np.isin(problem.owners, np.arange(len(sample))).all(),
        f"the owners are {problem.owners}, for {len(sample)} examples",
    )
    if problem.links is not None:
        require(case.reduction.takes_links, "it creates links, but takes_links is False")


def check_sample_is_left_unchanged(case: ReductionCase) -> None:
    """`alpha` and `original_loss` do not modify the sample."""
    sample = case.sample
    field_names = ("y", "offsets", "weights", "edges", "edge_weights", "covariates")
    arrays = {name: getattr(sample, name) for name in field_names}
    arrays |= {"X": case.X, **sample.extras, **sample.instance_extras}
    snapshots = {name: pickle.dumps(array) for name, array in arrays.items()}
    case.reduction.original_loss(sample, case.h)  # Computing `case.h` calls `alpha`.
    for name, array in arrays.items():
        require(
            pickle.dumps(array) == snapshots[name],
            f"{name} was modified; its original value was {pickle.loads(snapshots[name])}",
        )


def check_custom_losses_and_poolings_are_valid(case: ReductionCase) -> None:
    """Each loss and pooling that `alpha` uses passes `check_loss` or `check_pooling`."""
    if not sum(check_custom_functions(term, case.rng) for term in case.problem.terms):
        raise CheckSkipped("it uses only built-in losses and poolings")


def check_beta_is_linear_in_blocks(case: ReductionCase) -> None:
    """`beta(W)` is `A @ W` for a fixed matrix A, so that it also applies to kernel coefficients."""
    # The intercept, in the last column, may have a different matrix.
    n_blocks = len(case.W)
    n_features = case.sample.points.shape[1]
    A = case.reduction.beta(np.eye(n_blocks, n_blocks + 1))[:, :-1]
    require_equal(**{"beta(W)": case.h[:, :n_features], "beta(I) @ W": A @ case.W[:, :n_features]})
    require_equal(**{"beta(2 W)": case.reduction.beta(2 * case.W), "2 beta(W)": 2 * case.h})


def check_beta_inverse_is_right_inverse(case: ReductionCase) -> None:
    """`beta(beta_inverse(h))` equals h."""
    round_trip = case.reduction.beta(case.reduction.beta_inverse(case.h.copy()))
    require_equal(**{"h": case.h, "beta(beta_inverse(h))": round_trip})


def check_loss_identity(case: ReductionCase) -> None:
    """Each example's reduced loss, at W and at `beta_inverse(h)`, is its original loss at h."""
    original_losses = case.reduction.original_loss(case.sample, case.h)
    for W in (case.W, case.reduction.beta_inverse(case.h.copy())):
        reduced_losses = case.problem.compute_example_losses(W)
        require_equal(original_loss=original_losses, reduced_loss=reduced_losses)


def check_link_identity(case: ReductionCase) -> None:
    """The link term of the reduced problem at W equals `link_loss` at h."""
    link_loss = case.reduction.link_loss(case.sample, case.h)
    if not (link_loss or case.reduction.takes_links or case.problem.links):
        raise CheckSkipped("it takes no links")
    require_equal(link_loss=link_loss, reduced_link_loss=case.problem.compute_link_loss(case.W))


def check_original_loss_does_not_call_alpha(case: ReductionCase) -> None:
    """`original_loss` does not call `alpha`, which would make the loss identity trivial."""

    def raise_violation(sample: Sample) -> None:
        raise InvariantViolation("original_loss called alpha")

    patched_reduction = copy.copy(case.reduction)
    vars(patched_reduction)["alpha"] = raise_violation
    patched_reduction.original_loss(case.sample, case.h)


def check_sparse_dense_equivalence(case: ReductionCase) -> None:
    """Sparse and dense rows give the same losses, so rows must be accessed through `points`."""
    _require_same_losses(case, "sparse", case.W, case.W)


def check_linear_kernel_equivalence(case: ReductionCase) -> None:
    """Coefficients A with the linear kernel give the same losses as the weights `A @ X`."""
    coefficients = make_random_matrix(case.rng, (len(case.W), len(case.X)))
    other_weights = case.W[:, case.X.shape[1] :]
    kernel_W = np.hstack([coefficients, other_weights])
    dense_W = np.hstack([coefficients @ case.X, other_weights])
    _require_same_losses(case, "kernel", kernel_W, dense_W)


def _require_same_losses(
    case: ReductionCase, storage: str, W: FloatArray, dense_W: FloatArray
) -> None:
    """Compare W on points in the format `storage` with `dense_W` on the dense points."""
    reduction = case.reduction
    points = make_points(case.X, storage, float(case.sample.points.constant))
    sample = replace(case.sample, points=points)
    require_equal(
        dense=case.problem.compute_example_losses(dense_W),
        **{storage: reduction.alpha(sample).compute_example_losses(W)},
    )
    require_equal(
        dense=reduction.original_loss(case.sample, reduction.beta(dense_W)),
        **{storage: reduction.original_loss(sample, reduction.beta(W))},
    )


class _Suite(NamedTuple):
    """Invariants that are tested on the same cases. `iter_reduction_cases` explains the options."""

    sample_sizes: tuple[int, ...]
    invariants: tuple[Callable[[ReductionCase], None], ...]
    all_combinations: bool = False
    rows_dominate: bool = False


_SUITES = (
    _Suite(
        sample_sizes=(2, 2, 3, 5, 9),  # The smallest come first, to give a small counterexample.
        all_combinations=True,
        invariants=(
            check_declaration_is_complete,
            check_alpha_returns_valid_problem,
            check_sample_is_left_unchanged,
            check_beta_is_linear_in_blocks,
            check_beta_inverse_is_right_inverse,
            check_loss_identity,
            check_link_identity,
            _prediction_checks.check_predict_ignores_targets,
            _prediction_checks.check_predictions_are_in_target_range,
        ),
    ),
    _Suite(
        sample_sizes=(3, 9),  # Two examples are too few to permute and to halve.
        invariants=(
            check_original_loss_does_not_call_alpha,
            check_sparse_dense_equivalence,
            check_linear_kernel_equivalence,
            check_custom_losses_and_poolings_are_valid,
            _invariance_checks.check_example_order_invariance,
            _invariance_checks.check_row_order_invariance,
            _invariance_checks.check_loss_subset_invariance,
            _invariance_checks.check_alpha_ignores_sample_weights,
            _prediction_checks.check_loss_is_negative_log_likelihood,
        ),
    ),
    _Suite(
        sample_sizes=(40,),  # These checks are statistical.
        rows_dominate=True,
        invariants=(
            _invariance_checks.check_prediction_subset_invariance,
            _invariance_checks.check_accuracy_uses_sample_weights,
            _invariance_checks.check_declared_inputs_are_used,
            _prediction_checks.check_predictions_agree_with_loss,
            _prediction_checks.check_decision_agrees_with_predictions,
            _prediction_checks.check_instance_scores_agree_with_decision,
            _prediction_checks.check_probabilities_agree_with_decision,
        ),
    ),
)
