"""Checks that censored targets are never scored as exact values."""

import traceback

import numpy as np
from numpy.typing import ArrayLike

from milcore.core import RawTargets
from milcore.linalg import BoolArray
from milcore.metrics import parse_censoring_signs
from milcore.utils import InputError

# A limit that this many values share belongs to the assay, so storing it reveals no example.
_MIN_SHARED_LIMIT_COUNT = 5
_FIT_AND_SCORE_FUNCTION = ("sklearn.model_selection._validation", "_fit_and_score")
_ROUTING_REMEDY = (
    "call sklearn.set_config(enable_metadata_routing=True) and use scoring=None, so that "
    "scikit-learn passes relation to the estimator's score"
)


def check_scorer_receives_relation(targets: RawTargets) -> None:
    """Raise `InputError` if scikit-learn will score this fit to censored targets without them.

    A scorer such as "r2" never calls `score`, and a search ignores errors in scoring, so only `fit`
    can stop it. The caller is therefore detected on the call stack.
    """
    if targets.relation is None or not _find_censored_values(targets).any():
        return
    for frame, _ in traceback.walk_stack(None):
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) == _FIT_AND_SCORE_FUNCTION:
            if "relation" in (frame.f_locals.get("score_params") or {}):
                return
            raise InputError(
                "scikit-learn passed relation to fit but not to the scorer, which would treat "
                f"limits as exact values; {_ROUTING_REMEDY}"
            )


def make_limit_record(targets: RawTargets) -> dict[str, list[float]]:
    """Return the `training_` entry with the censoring limits that many training values share."""
    if targets.relation is None:
        return {}
    limits, counts = np.unique(targets.y[_find_censored_values(targets)], return_counts=True)
    shared_limits = limits[counts >= _MIN_SHARED_LIMIT_COUNT].astype(float).tolist()
    return {"censoring_limits": shared_limits} if shared_limits else {}


def check_targets_are_exact(y: ArrayLike, training_record: dict[str, object]) -> None:
    """Raise `InputError` if `y`, which has no relation, repeats a censoring limit of training."""
    limits = training_record.get("censoring_limits")
    if not isinstance(limits, list):
        return
    for limit in limits:
        count = np.count_nonzero(np.asarray(y) == limit)
        if count > 1:
            raise InputError(
                f"{count} values of y equal {limit:g}, which was a limit in training, but score "
                'got no relation; pass relation, with "=" for each exact value'
            )


def _find_censored_values(targets: RawTargets) -> BoolArray:
    return np.asarray(parse_censoring_signs(targets.relation, targets.y) != 0)
