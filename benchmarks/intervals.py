"""The coverage and width of the confidence intervals, and the false positive rate of findings.

    python benchmarks/intervals.py [NAME ...] [--trials N]

A cohort is 90 generated bags, and the model is linear in the bag mean. The true value of a metric
is its mean over the models of all folds, on 4,000 new bags.
"""

import warnings
from collections import defaultdict

import numpy as np
import pandas as pd
from scipy.special import expit

import milcore
from _common import parse_arguments, print_table
from milcore.evaluation import cross_validate, predict
from milcore.inference import make_labeled_predictions
from milcore.targets.survival import make_survival_labels

COHORT_SIZE = 90
POPULATION_SIZE = 4000
FEATURE_COUNT = 8
SIGNAL_STRENGTHS = {"none": 0.0, "weak": 0.8, "strong": 2.5}
MODELS = {
    "classes": milcore.MILClassifier(pooling="mean", loss="logistic", pos_label=1),
    "numbers": milcore.MILRegressor(pooling="mean", direction="highest"),
    "grades": milcore.MILOrdinalClassifier(pooling="mean", direction="highest"),
    "survival": milcore.MILSurvival(pooling="mean", direction="highest", n_intervals=3),
}


def make_cohort(rng, target_type, signal, bag_count=COHORT_SIZE, age_effect=None):
    """Return bags of 1 to 3 instances, and targets that depend on the first feature and on age."""
    sizes = rng.integers(1, 4, bag_count)
    bag_means = rng.normal(size=(bag_count, FEATURE_COUNT))
    X = bag_means.repeat(sizes, axis=0) + 0.1 * rng.normal(size=(sizes.sum(), FEATURE_COUNT))
    latent_scores = signal * bag_means[:, 0]
    covariates = None
    if age_effect is not None:
        ages = rng.normal(size=bag_count)
        covariates = pd.DataFrame({"age": ages})
        latent_scores += age_effect * ages
    noisy_scores = latent_scores + rng.logistic(size=bag_count)
    censoring_times = rng.exponential(2, bag_count)
    event_times = rng.exponential(np.exp(-latent_scores))
    targets = {
        "classes": (rng.random(bag_count) < expit(latent_scores)).astype(int),
        "numbers": noisy_scores,
        "grades": np.digitize(noisy_scores, [-1, 1]),
        "survival": make_survival_labels(
            event_times < censoring_times, np.minimum(event_times, censoring_times)
        ),
    }
    return milcore.Bags(X, np.r_[0, sizes.cumsum()], covariates=covariates), targets[target_type]


def compute_true_metrics(models, population, y_true):
    """Return the mean of each metric over `models`, on the population."""
    metrics = []
    for model in models:
        outcome = make_labeled_predictions(model.reduction(), y_true, predict(model, population))
        metrics.append(outcome.compute_metrics(np.ones(len(y_true))))
    return {name: np.mean([values[name] for values in metrics]) for name in metrics[0]}


def iter_coverage_rows(target_type, trial_count, **split_options):
    """Yield each metric's coverage and mean interval width, at each signal strength."""
    cells_by_metric = defaultdict(list)
    for signal in SIGNAL_STRENGTHS.values():
        rng = np.random.default_rng(0)
        population = make_cohort(rng, target_type, signal, POPULATION_SIZE)
        results_by_metric = defaultdict(list)
        for _ in range(trial_count):
            bags, y = make_cohort(rng, target_type, signal)
            evaluation = cross_validate(MODELS[target_type], bags, y, **split_options)
            true_metrics = compute_true_metrics(evaluation.models, *population)
            for name, interval in evaluation.pooled.items():
                if name in true_metrics:
                    is_covered = interval.low <= true_metrics[name] <= interval.high
                    results_by_metric[name].append((is_covered, interval.high - interval.low))
        for name, results in results_by_metric.items():
            coverage, mean_width = np.nanmean(results, axis=0)
            cells_by_metric[name].append(f"{coverage:.0%}, {mean_width:.2f}")
    for name, cells in cells_by_metric.items():
        yield [target_type, name, *cells]


def iter_false_claim_rows(trial_count):
    """Yield how often each type of finding is claimed under the null hypothesis."""
    rng = np.random.default_rng(0)
    trials = []
    for _ in range(trial_count):
        sites = rng.integers(4, size=COHORT_SIZE)
        bags, y = make_cohort(rng, "classes", signal=0, age_effect=0)
        evaluation = cross_validate(MODELS["classes"], bags, y, site=sites, hold_out_sites=False)
        has_gain = any(baseline.gain.low > 0 for baseline in evaluation.baselines.values())

        bags, y = make_cohort(rng, "survival", signal=0, age_effect=1)
        cox_table = cross_validate(MODELS["survival"], bags, y).survival.cox
        hazard_ratio = next(iter(cox_table.adjusted.values())).hazard_ratio
        excludes_one = not hazard_ratio.low <= 1 <= hazard_ratio.high
        trials.append(
            {
                "Chance labels: any of four gains has an interval above 0": has_gain,
                "Chance labels: the verdict says better": "is better" in evaluation.verdict,
                "Age alone: the bag's adjusted hazard ratio excludes 1": excludes_one,
                "Age alone: the likelihood ratio has p < 0.05": cox_table.likelihood_ratio.p < 0.05,
            }
        )
    for claim, rate in pd.DataFrame(trials).mean().items():
        yield [claim, f"{rate:.1%}"]


def iter_threshold_rows(trial_count):
    """Yield the sensitivity on new bags of a threshold that was fitted for a requested one."""
    rng = np.random.default_rng(0)
    signal = SIGNAL_STRENGTHS["strong"]
    population, y_true = make_cohort(rng, "classes", signal, POPULATION_SIZE)
    for requested in (0.8, 0.95):
        model = milcore.CalibratedClassifier(MODELS["classes"], sensitivity=requested)
        sensitivities = []
        for _ in range(trial_count):
            model.fit(*make_cohort(rng, "classes", signal))
            sensitivities.append(model.predict(population)[y_true == 1].mean())
        yield requested, float(np.mean(sensitivities)), float(np.percentile(sensitivities, 5))


def main():
    arguments = parse_arguments(__doc__, [*MODELS, "groups", "claims", "thresholds"], trials=200)
    trial_count = arguments.trials
    warnings.simplefilter("ignore", milcore.MilcoreWarning)  # Models of noise predict one class.
    header = ["Targets", "Metric", *(f"Signal: {name}" for name in SIGNAL_STRENGTHS)]
    target_types = [name for name in MODELS if name in arguments.names]
    rows = (row for name in target_types for row in iter_coverage_rows(name, trial_count))
    print_table(header, rows)
    if "groups" in arguments.names:
        print("Three sites, each held out in turn:\n")
        sites = np.arange(COHORT_SIZE) % 3
        print_table(header, iter_coverage_rows("classes", trial_count, site=sites))
    if "claims" in arguments.names:
        print_table(["Claim", "Fraction of runs"], iter_false_claim_rows(trial_count))
    if "thresholds" in arguments.names:
        print_table(["Requested", "Mean", "5th percentile"], iter_threshold_rows(trial_count))


if __name__ == "__main__":
    main()
