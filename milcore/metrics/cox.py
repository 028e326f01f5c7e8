"""Cox proportional hazards regression for a few columns, with Efron's method for ties."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from milcore.linalg import BoolArray, FloatArray, IntArray
from milcore.metrics.confidence_intervals import (
    NORMAL_QUANTILE,
    Interval,
    compute_variance_inflation,
)

_SCORE_TERM_NAME = "bag score (per SD)"
# A category without events has no finite coefficient, so Newton's method needs a limit.
_MAX_NEWTON_STEPS = 50


class ChiSquaredTest(NamedTuple):
    """A chi-squared test with one degree of freedom."""

    statistic: float
    p: float

    @classmethod
    def from_statistic(cls, statistic: float, is_cross_validated: bool) -> "ChiSquaredTest":
        """Compute the p-value, corrected for overlapping training sets if `is_cross_validated`."""
        inflation = compute_variance_inflation(np.sqrt(statistic)) if is_cross_validated else 1.0
        return cls(statistic, float(chdtrc(1, statistic / inflation)))


class CoxTerm(NamedTuple):
    """One row of a Cox table. A small `proportional_hazards_p` indicates a time-varying effect."""

    hazard_ratio: Interval
    p: float
    proportional_hazards_p: float


class CoxTable(NamedTuple):
    """The effect of a risk score, with and without covariates.

    Attributes:
        alone: The univariable fit of the score.
        adjusted: The fit of the score and the covariates; empty without covariates.
        likelihood_ratio: The test of whether the score adds to the covariates.
    """

    alone: dict[str, CoxTerm]
    adjusted: dict[str, CoxTerm]
    likelihood_ratio: ChiSquaredTest

    @property
    def terms(self) -> dict[str, CoxTerm]:
        """The rows of both fits, under names such as "age, adjusted"."""
        alone = {f"{name}, alone": term for name, term in self.alone.items()}
        adjusted = {f"{name}, adjusted": term for name, term in self.adjusted.items()}
        return alone | adjusted


class CoxFit(NamedTuple):
    """A fitted Cox model. Arrays have shape (n_columns,).

    A column that is constant within every stratum has NaN in all arrays.

    Attributes:
        proportional_hazards_statistics: Grambsch and Therneau's chi-squared statistics for an
            effect that changes with the rank of the event time.
    """

    coefficients: FloatArray
    standard_errors: FloatArray
    log_likelihood: float
    proportional_hazards_statistics: FloatArray


class _Likelihood(NamedTuple):
    """The log partial likelihood and its derivatives.

    Attributes:
        residuals: The Schoenfeld residuals, of shape (n_events, n_columns). They sum to the
            gradient.
        information: The negative Hessian, of shape (n_columns, n_columns).
    """

    value: float
    residuals: FloatArray
    information: FloatArray


def compute_cox_table(
    scores: FloatArray,
    covariates: pd.DataFrame,
    event: BoolArray,
    time: FloatArray,
    folds: IntArray,
    is_cross_validated: bool,
) -> CoxTable:
    """Regress survival on `scores`, alone and with `covariates`, stratified by `folds`.

    All arrays have shape (n_subjects,).
    """
    covariate_columns = _encode_covariates(covariates)
    X = np.column_stack([scores / (scores.std() or 1), *covariate_columns.values()])
    score_fit = fit_cox(X[:, :1], event, time, folds)
    full_fit = fit_cox(X, event, time, folds)
    covariate_fit = fit_cox(X[:, 1:], event, time, folds)
    statistic = max(2 * (full_fit.log_likelihood - covariate_fit.log_likelihood), 0)
    adjusted = {}
    if covariate_columns:
        adjusted = _make_terms(full_fit, [_SCORE_TERM_NAME, *covariate_columns], is_cross_validated)
    return CoxTable(
        alone=_make_terms(score_fit, [_SCORE_TERM_NAME], is_cross_validated),
        adjusted=adjusted,
        likelihood_ratio=ChiSquaredTest.from_statistic(statistic, is_cross_validated),
    )


def fit_cox(X: FloatArray, event: BoolArray, time: FloatArray, strata: IntArray) -> CoxFit:
    """Maximize the partial likelihood, with a separate baseline hazard for each stratum.

    `X` has shape (n_subjects, n_columns), and the other arrays have shape (n_subjects,).
    """
    centered = X - pd.DataFrame(X).groupby(strata).transform("mean").to_numpy()
    scale = np.sqrt(np.mean(centered**2, axis=0))
    is_varying = scale > 1e-9 * np.abs(X).max(axis=0, initial=0)
    scale = scale[is_varying]
    standardized = centered[:, is_varying] / scale
    stratum_rows = []
    for stratum in np.unique(strata[event]):
        rows = np.flatnonzero(strata == stratum)
        stratum_rows.append(rows[np.lexsort((event[rows], -time[rows]))])

    def evaluate_likelihood(beta: FloatArray) -> _Likelihood:
        terms = [
            _evaluate_stratum(standardized[rows], event[rows], time[rows], beta)
            for rows in stratum_rows
        ]
        values, residuals, information = zip(*terms, strict=True)
        return _Likelihood(
            float(np.sum(values)), np.concatenate(residuals), np.sum(information, axis=0)
        )

    beta = np.zeros(standardized.shape[1])
    likelihood = evaluate_likelihood(beta)
    for _ in range(_MAX_NEWTON_STEPS):
        gradient = likelihood.residuals.sum(axis=0)
        step = np.linalg.pinv(likelihood.information, hermitian=True) @ gradient
        trial = evaluate_likelihood(beta + step)
        # The negated comparison also halves a step whose likelihood is NaN.
        while not trial.value >= likelihood.value - 1e-9:
            step /= 2
            trial = evaluate_likelihood(beta + step)
        beta = beta + step
        improvement = trial.value - likelihood.value
        likelihood = trial
        if improvement < 1e-10:
            break

    # The small ridge gives collinear columns a huge standard error, which pinv would hide.
    covariance = np.linalg.inv(likelihood.information + 1e-10 * np.eye(len(beta)))
    variances = np.abs(np.diag(covariance))
    event_times = np.concatenate([time[rows][event[rows]] for rows in stratum_rows])
    ranks = pd.Series(event_times).rank().to_numpy()
    ranks = ranks - ranks.mean()
    with np.errstate(all="ignore"):
        trends = ranks @ likelihood.residuals @ covariance
        statistics = len(ranks) * trends**2 / (variances * (ranks @ ranks))

    def expand_to_all_columns(values: FloatArray) -> FloatArray:
        expanded = np.full(X.shape[1], np.nan)
        expanded[is_varying] = values
        return expanded

    return CoxFit(
        coefficients=expand_to_all_columns(beta / scale),
        standard_errors=expand_to_all_columns(np.sqrt(variances) / scale),
        log_likelihood=likelihood.value,
        proportional_hazards_statistics=expand_to_all_columns(statistics),
    )


def _encode_covariates(covariates: pd.DataFrame) -> dict[str, FloatArray]:
    """Return numeric columns. A category is compared with its most frequent level."""
    columns = {}
    for name, column in covariates.items():
        if column.dtype != "category":
            columns[name] = column.to_numpy(float)
            continue
        counts = column.value_counts()
        reference, *levels = counts.index[counts > 0]
        for level in levels:
            columns[f"{name}: {level} against {reference}"] = (column == level).to_numpy(float)
    return columns


def _make_terms(fit: CoxFit, names: list[str], is_cross_validated: bool) -> dict[str, CoxTerm]:
    terms = {}
    for index, name in enumerate(names):
        beta = fit.coefficients[index]
        standard_error = fit.standard_errors[index]
        # Only the first column, the score, was learned from the other folds.
        if index == 0 and is_cross_validated:
            standard_error *= np.sqrt(compute_variance_inflation(abs(beta) / standard_error))
        with np.errstate(over="ignore"):
            hazard_ratio = np.exp(beta + NORMAL_QUANTILE * standard_error * np.array([0, -1, 1]))
        terms[name] = CoxTerm(
            hazard_ratio=Interval(*hazard_ratio.tolist()),
            p=float(chdtrc(1, (beta / standard_error) ** 2)),
            proportional_hazards_p=float(chdtrc(1, fit.proportional_hazards_statistics[index])),
        )
    return terms


def _evaluate_stratum(
    X: FloatArray, event: BoolArray, time: FloatArray, beta: FloatArray
) -> _Likelihood:
    """Return the likelihood of one stratum.

    Rows must be sorted by descending time, with the events last among tied times. The risk set
    of an event is then all rows up to the last event at its time.
    """
    log_risks = X @ beta
    log_risks -= log_risks.max()
    event_rows = np.flatnonzero(event)
    _, first_events, tie_indices, tie_counts = np.unique(
        -time[event_rows], return_index=True, return_inverse=True, return_counts=True
    )
    tie_starts = event_rows[first_events][tie_indices]
    tie_sizes = tie_counts[tie_indices]
    # Efron's method: the fraction of the tied events that is still at risk.
    at_risk_fractions = 1 - (event_rows - tie_starts) / tie_sizes

    def sum_over_risk_sets(values: FloatArray) -> FloatArray:
        cumulative = np.concatenate([np.zeros((1, values.shape[1])), values.cumsum(axis=0)])
        tied_sums = cumulative[tie_starts + tie_sizes] - cumulative[tie_starts]
        return np.asarray(cumulative[tie_starts] + at_risk_fractions[:, None] * tied_sums)

    risks = np.exp(np.maximum(log_risks, -500))[:, None]
    total_risks = sum_over_risk_sets(risks)
    means = sum_over_risk_sets(risks * X) / total_risks
    second_moments = np.array(
        [
            (sum_over_risk_sets(risks * X * column[:, None]) / total_risks).sum(axis=0)
            for column in X.T
        ]
    )
    return _Likelihood(
        value=float(log_risks[event_rows].sum() - np.log(total_risks).sum()),
        residuals=X[event_rows] - means,
        information=second_moments.reshape(len(beta), len(beta)) - means.T @ means,
    )
