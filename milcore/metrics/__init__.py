"""Classification, regression and survival metrics on arrays, and their confidence intervals.

Every metric takes `weights` of shape (n,), or of shape (resamples, n) to return one value per
resample; all resamples then share one sort. A metric that is undefined for its input is NaN.

`milcore.core` imports this package, so the modules exported here must not import pandas or
scikit-learn.
"""

from milcore.metrics.averaging import (
    MetricValue,
    average_defined_values,
    compute_ratio_within_folds,
    compute_weighted_mean,
)
from milcore.metrics.censoring import clip_to_censoring_bounds, parse_censoring_signs
from milcore.metrics.classification import (
    compute_auc,
    compute_average_precision,
    compute_brier_score,
    compute_quadratic_kappa,
    compute_roc_curve,
    compute_sensitivity,
    compute_specificity,
    sum_weights_by_score,
)
from milcore.metrics.confidence_intervals import (
    NORMAL_QUANTILE,
    EffectiveTrials,
    Interval,
    Jackknife,
    MetricFunction,
    compute_variance_inflation,
    compute_wilson_interval,
    get_base_metric_name,
    get_chance_level,
)
from milcore.metrics.regression import (
    compute_r2,
    compute_regression_metrics,
    compute_rmse,
    compute_spearman,
    is_log_scaled,
)
from milcore.metrics.survival import (
    KaplanMeierCurve,
    compute_concordance,
    compute_kaplan_meier,
    compute_martingale_residuals,
    count_concordant_pairs,
)

__all__ = [
    "NORMAL_QUANTILE",
    "EffectiveTrials",
    "Interval",
    "Jackknife",
    "KaplanMeierCurve",
    "MetricFunction",
    "MetricValue",
    "average_defined_values",
    "clip_to_censoring_bounds",
    "compute_auc",
    "compute_average_precision",
    "compute_brier_score",
    "compute_concordance",
    "compute_kaplan_meier",
    "compute_martingale_residuals",
    "compute_quadratic_kappa",
    "compute_r2",
    "compute_ratio_within_folds",
    "compute_regression_metrics",
    "compute_rmse",
    "compute_roc_curve",
    "compute_sensitivity",
    "compute_spearman",
    "compute_specificity",
    "compute_variance_inflation",
    "compute_weighted_mean",
    "compute_wilson_interval",
    "count_concordant_pairs",
    "get_base_metric_name",
    "get_chance_level",
    "is_log_scaled",
    "parse_censoring_signs",
    "sum_weights_by_score",
]
