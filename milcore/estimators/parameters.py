"""Validation and interpretation of the parameters that estimators have in common."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from sklearn.utils import check_random_state

from milcore.core import LINEAR, Reduction, get_problem, get_registered, problems
from milcore.utils import InputError, Option

# The name of a registered problem, a `Reduction` subclass, or an instance of one.
ProblemLike: TypeAlias = str | type[Reduction] | Reduction
RandomStateLike: TypeAlias = int | np.random.Generator | np.random.RandomState | None
# "balanced", a mapping from class to weight, or None.
ClassWeightLike: TypeAlias = str | Mapping[Any, float] | None

_POSITIVE_NUMBER_PARAMETERS = ("C", "tol", "intercept_scaling", "max_norm")
_POSITIVE_INTEGER_PARAMETERS = ("degree", "n_init", "max_iter", "n_components")
_OPTIONAL_PARAMETERS = ("max_norm", "max_iter", "n_components")
_MAX_SEED = 2**31 - 1  # `RandomState.randint` returns 32-bit integers on some platforms.


def check_parameters(params: Mapping[str, Any]) -> None:
    """Raise `InputError` for the first invalid value in `params`. Absent keys are not checked."""
    for name in _POSITIVE_NUMBER_PARAMETERS:
        _check_positive(params, name, Real, "number")
    for name in _POSITIVE_INTEGER_PARAMETERS:
        _check_positive(params, name, Integral, "integer")
    if params.get("loss") in (LINEAR, LINEAR.name):
        raise InputError(
            "loss cannot be 'linear', which is unbounded below and only for use inside reductions"
        )
    direction = params.get("direction")
    if direction not in (None, "highest", "lowest"):
        raise InputError(Option("direction"), f" must be 'highest' or 'lowest', not {direction!r}")

    kernel = params.get("kernel", "linear")
    kernel_names = ("linear", "rbf", "poly", *get_registered("kernels"))
    if not (callable(kernel) or kernel in kernel_names):
        raise InputError(
            f"kernel must be a function or one of {', '.join(kernel_names)}, not {kernel!r}"
        )
    coef0 = params.get("coef0")
    if kernel == "poly" and not (isinstance(coef0, Real) and float(coef0) >= 0):
        raise InputError(f"kernel='poly' requires coef0 >= 0, not {coef0!r}")


def _check_positive(
    params: Mapping[str, Any], name: str, number_type: type, type_description: str
) -> None:
    value = params.get(name, 1)
    if value is None and name in _OPTIONAL_PARAMETERS:
        return
    is_number = isinstance(value, number_type)
    if not (is_number and 0 < float(value) < np.inf):
        raise InputError(Option(name), f" must be a positive {type_description}, not {value!r}")


def derive_seed(random_state: RandomStateLike) -> int:
    """Return an integer seed. None gives 0, so that fits are reproducible by default."""
    if random_state is None:
        return 0
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(_MAX_SEED))
    return int(check_random_state(random_state).randint(_MAX_SEED))


def make_reduction(problem: ProblemLike, /, **options: Any) -> Reduction:
    """Instantiate a problem name or class with `options`. An instance is returned unchanged.

    `loss=None` and `pooling=None` select the reduction's defaults.
    """
    options = {
        name: value
        for name, value in options.items()
        if value is not None or name not in ("loss", "pooling")
    }
    reduction_class = problems().get(problem) if isinstance(problem, str) else problem
    if isinstance(reduction_class, type) and issubclass(reduction_class, Reduction):
        options.setdefault("loss", reduction_class.default_loss)
    return get_problem(problem, **options)
