"""The grids, limits and thresholds of the tuner."""

from dataclasses import dataclass

from milcore.core import LogMeanExp, Pooling
from milcore.tuning.candidates import Hyperparameters

_BROAD_PARAMS = Hyperparameters(C=0.08, pooling=LogMeanExp(1.0))
_SHARP_PARAMS = Hyperparameters(C=0.03, pooling=LogMeanExp(4.0))
_NEAR_MEAN_PARAMS = Hyperparameters(C=0.2, pooling=LogMeanExp(1 / 16))


@dataclass(frozen=True, kw_only=True)
class SearchConfig:
    """The grids, limits and thresholds of the tuner, grouped by stage.

    A z-score is the difference between two out-of-fold losses, in standard errors.
    """

    # Data and folds

    # The target size of the instance subsample that the search trains on.
    subsample_row_budget: int = 20_000
    # A data set that reaches both limits is large. On a smaller one, z-scores are less reliable
    # and every model family is cheap, so the search does not stop early.
    large_dataset_bag_count: int = 200
    large_dataset_row_count: int = 10_000
    # The mean number of occurrences of a row at which the folds hold out rows instead of bags.
    min_row_recurrence: float = 2.0
    # With two sites, each fold would train on one site and could not compare sites.
    min_site_count: int = 3

    # Stage 1: candidate generation

    # From almost the mean to almost the maximum.
    pooling_grid: tuple[Pooling, ...] = tuple(LogMeanExp(4.0**power) for power in range(-2, 3))
    # The initial points on that grid. The last one is used only without bag-level baselines.
    broad_params: Hyperparameters = _BROAD_PARAMS
    sharp_params: Hyperparameters = _SHARP_PARAMS
    near_mean_params: Hyperparameters = _NEAR_MEAN_PARAMS
    # The ratio between neighboring values of C.
    c_step_factor: float = 5.0
    # Feature stds that differ by more than this factor suggest different units.
    mixed_units_std_ratio: float = 15.0
    # One linear and one nonlinear family. Stopping before both requires more evidence.
    initial_family_count: int = 2
    # The number of families whose neighboring hyperparameters are tried.
    refined_family_count: int = 3
    # The z-score of the best instance-level model against the best bag-level model above which
    # no further family is tried.
    early_stop_z_score: float = 3.0
    # The same z-score above which nothing is refined. On a large data set, the later families are
    # tried only below its negative.
    refinement_z_score: float = 1.0
    # A candidate with a smaller z-score against the best one may in fact be better.
    significance_z_score: float = 2.0
    # The most outlying rows per bag that an initialization uses.
    max_outlier_count: int = 8
    # The initial std of sharpness * score, at which the top rows dominate the pooling.
    initial_score_std: float = 1.5
    # A background class's score has less than this fraction of the AUC above 0.5 that the absence
    # of the other classes gives.
    background_auc_fraction: float = 0.6

    # Stage 1: bag-level candidates

    # Above this bag count, families are screened on a sample before they are fitted to all bags.
    screening_bag_count: int = 1000
    # Screening drops a family whose log-likelihood is this far below the best.
    screening_log_likelihood_margin: float = 10.0
    # The penalties of the site-robust ridge regression, relative to the total variance.
    site_ridge_penalties: tuple[float, ...] = (0.3, 0.03)
    # Its additional penalty on the directions in which sites differ, for features of variance 1.
    site_direction_penalty: float = 3.0
    # The bag count at which half the variance of a site's mean is sampling noise.
    site_shrinkage_bag_count: float = 5.0
    # When sites are balanced, a site's total weight saturates at about this bag count.
    site_saturation_bag_count: float = 10.0

    # Stage 1: models with two witness types

    # With a lower C, the two types merge again.
    two_witness_c: float = 0.25
    # The rounds of alternating minimization, and the solver iterations in each.
    two_witness_round_count: int = 4
    two_witness_max_iter: int = 8
    # The number of families that are tried: by default, and if the bag means are only noise.
    two_witness_family_count: int = 2
    two_witness_max_family_count: int = 4
    # The initial distance of each type from the model that is split, relative to its norm.
    two_witness_split_distance: float = 1.3
    # The intraclass correlation of rows below which the bag means count as sampling noise.
    min_intraclass_correlation: float = 0.025

    # Stage 2: out-of-fold scoring

    # The default iteration limit of a candidate. Out-of-fold scores have converged by then.
    max_iter: int = 40
    # Covariates are few, so they are scaled up to bear less of the penalty than the features.
    covariate_scaling: float = 5.0

    # Stage 3: ensemble selection

    top_candidate_count: int = 10
    # With subsampling, the most scores of instance-level candidates to compute on complete bags.
    max_rescored_score_count: int = 5
    # The weight that is distributed by z-score, and the number of greedy unit additions after it.
    prior_selection_weight: int = 3
    greedy_selection_count: int = 3
    # The top candidates get all the weight once their z-score over the baselines reaches
    # full_weight_z_score + small_sample_z_score / group_count. Few groups are fitted by chance.
    full_weight_z_score: float = 2.5
    small_sample_z_score: float = 60.0
    # A smaller weight does not justify computing a feature map at every prediction.
    min_member_weight: float = 0.04
    # The minimum std of a member's scaled scores, so that a baseline without signal still counts.
    min_member_score_std: float = 0.3
    # The z-score over the bag means at which `summary_` attributes the label to instances. The
    # best of many candidates rarely reaches it by chance.
    summary_z_score: float = 3.0

    # Stage 4: calibration

    # The chi-square that chance reaches one time in ten: for a baseline, and after selection.
    baseline_chi2_threshold: float = 2.0
    selection_chi2_threshold: float = 9.0
    # The multiple of that threshold at which a model is significantly better than chance.
    significance_chi2_factor: float = 1.5
    # The fraction of a slope that remains without signal, so that bags keep their ranking.
    min_slope_fraction: float = 0.02
    # The `LeakySoftplus` activation: the score quantiles that are tried as its knee, its width in
    # stds, its slope below the knee, and the chi-square gain at which it is used.
    activation_knee_quantiles: tuple[float, ...] = (0.2, 0.35, 0.5, 0.65)
    activation_width: float = 0.1
    activation_leak: float = 0.03
    activation_chi2_threshold: float = 6.0
    # With several outputs: the F statistic at which one uses another's score, and the fewest
    # residual degrees of freedom for that test.
    stacking_f_threshold: float = 6.0
    stacking_min_degrees_of_freedom: int = 5

    # Instance scores

    # The most pooled models whose instance scores are averaged.
    instance_model_count: int = 3
    # The most instances, and instances times scores, on which instance scores are calibrated.
    max_instance_count: int = 20_000
    max_instance_score_count: int = 100_000
    # The quantiles of negative-bag scores at which the witness rate is estimated. The upper ones
    # alone set the zero of the log-odds, so that few non-witnesses exceed it.
    witness_rate_quantiles: tuple[float, ...] = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 0.997)
    intercept_quantiles: tuple[float, ...] = (0.9, 0.95, 0.99, 0.997)
    # The instance regression's weight rises from 0 to its maximum over this range of witnesses per
    # bag, and is reduced in proportion below the witness rate that follows.
    max_regression_weight: float = 0.8
    regression_witness_counts: tuple[float, float] = (1.5, 3.5)
    regression_witness_rate: float = 0.06
    # With this many marked witnesses, its weight is at least one half.
    sufficient_mark_count: int = 5
    # The estimated witness rate is a lower bound, so a multiple of it gets positive pseudo-labels,
    # up to the fraction that follows.
    pseudo_label_factor: float = 2.0
    max_pseudo_label_fraction: float = 0.75
    instance_ridge_penalty: float = 2000.0
    # The minimum fraction of positive bags in which some instance scores above 0.
    min_detected_bag_fraction: float = 2 / 3
    # The minimum slope of the log-odds, so that instances keep their ranking without signal.
    min_instance_slope: float = 0.05
