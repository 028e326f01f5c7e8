"""The results of an evaluation as tables of text, for the HTML report and the terminal."""

from collections.abc import Iterator, Mapping

import numpy as np

from milcore.evaluation.results import Evaluation
from milcore.evaluation.survival import HorizonMetrics
from milcore.metrics.cox import ChiSquaredTest, CoxTable
from milcore.report.blocks import Table
from milcore.report.descriptions import describe_intervals, describe_risk_cutoff, describe_threshold
from milcore.report.formatting import (
    format_cohort_rows,
    format_interval,
    format_labeled_p_value,
    format_metric_class,
    format_metric_name,
    format_number,
    format_p_value,
)

# The risk thresholds at which the table lists the net benefit.
_NET_BENEFIT_THRESHOLDS = (0.1, 0.25, 0.5)


def make_cohort_table(evaluation: Evaluation) -> Table:
    """Describe the test examples, beside the training cohort in an external validation."""
    test_rows = format_cohort_rows(evaluation.cohort)
    if evaluation.provenance is None:
        rows = list(test_rows.items())
        train_only_count = len(evaluation.dataset) - len(evaluation.examples)
        if train_only_count:
            rows.append(("only trained on", f"{train_only_count:,}"))
        return Table(rows)
    if evaluation.provenance.cohort is None:
        note = "The model holds no summary of its training cohort, and cannot know its patients."
        return Table(list(test_rows.items()), note=note)
    training_rows = format_cohort_rows(evaluation.provenance.cohort)
    paired_rows = [
        (name, training_rows.get(name, ""), test_rows.get(name, ""))
        for name in test_rows | training_rows
    ]
    return Table(paired_rows, header=("", "training cohort", "this cohort"))


def make_baseline_tables(evaluation: Evaluation) -> Iterator[Table]:
    """Yield the main metric of the model and of each baseline, overall and for each target."""
    baselines = evaluation.comparable_baselines
    if evaluation.main is None:
        return
    header = ("", format_metric_name(evaluation.main), "the model's gain")
    if baselines:
        rows = [("the model", format_interval(evaluation.pooled[evaluation.main]), "")]
        for title, value, gain, _ in baselines:
            rows.append((title, format_interval(value), format_interval(gain)))
        note = "The model is shown to be better only where the interval of its gain is above 0."
        yield Table(rows, "Against simple baselines", header, note)
    if evaluation.by_target:
        note = (
            f"p-values are Holm-adjusted for {len(evaluation.by_target)} targets, and intervals "
            "are not. The p-value in a row of the model is against chance."
        )
        yield Table(list(_iter_target_rows(evaluation)), "By target", (*header, "p"), note)


def _iter_target_rows(evaluation: Evaluation) -> Iterator[tuple[str, str, str, str]]:
    for target, result in evaluation.by_target.items():
        yield f"{target}: the model", format_interval(result.value), "", format_p_value(result.p)
        for title, value, gain, p in result.baselines.values():
            cells = (format_interval(value), format_interval(gain), format_p_value(p))
            yield f"{target}: {title}", *cells


def make_metrics_table(evaluation: Evaluation) -> Table:
    """Return the pooled metrics, or the mean fold scores if the target type has no metrics."""
    if evaluation.main is None:
        rows = [
            (format_metric_name(name), format_number(float(np.nanmean(values))))
            for name, values in evaluation.by_fold.items()
        ]
        return Table(rows, note="This is the problem's own measure, as a mean over the folds.")
    sentences = [f"Intervals are {describe_intervals(evaluation.design)}"]
    if evaluation.is_repeated:
        sentences.append("Measures are over all repeats; counts, errors and maps are of the first.")
    if evaluation.held_out.found.labels.ndim == 2:
        sentences.append("A measure that names no outcome is over all of them.")
    elif evaluation.curves and evaluation.positive is None:
        sentences.append("Each class is judged against the rest, and the results are averaged.")
    predictions = evaluation.held_out.found
    rows = [
        (
            format_metric_name(name),
            format_interval(interval) + format_metric_class(name, predictions),
        )
        for name, interval in evaluation.pooled.items()
    ]
    return Table(rows, "Measures", note=" ".join(sentences))


def make_decision_tables(evaluation: Evaluation) -> Iterator[Table]:
    """Yield the threshold, predictive values and net benefit of a binary classifier."""
    decisions = evaluation.decisions
    if decisions is None:
        return
    threshold = describe_threshold(evaluation.models[0], evaluation.is_cross_validated)
    counts = [f"{count:,} {name.replace('_', ' ')}" for name, count in decisions.counts.items()]
    rows = [("threshold", threshold), ("calls", ", ".join(counts))]
    metrics = {name: evaluation.pooled[name] for name in ("sensitivity", "specificity")}
    for name, interval in (metrics | decisions.metrics).items():
        class_suffix = format_metric_class(name, evaluation.held_out.found)
        rows.append((format_metric_name(name), format_interval(interval) + class_suffix))

    note = f"Predictive values hold for this cohort's prevalence, {decisions.prevalence:.0%}."
    if "calibration_slope" in decisions.metrics:
        note += " Probabilities that can be taken as they are have the slope 1 and the intercept 0."
    curve = decisions.net_benefit
    if curve is None:
        note += " The model gives no probabilities, so they cannot be judged."
    else:
        for row in np.flatnonzero(np.isin(curve["threshold"], _NET_BENEFIT_THRESHOLDS)):
            text = f"{curve['model'][row]:.3f}; treating all gives {curve['treat_all'][row]:.3f}"
            rows.append((f"net benefit at {curve['threshold'][row]:.0%}", text))
    yield Table(rows, note=note)


def make_survival_tables(evaluation: Evaluation, time_label: str = "time") -> Iterator[Table]:
    """Yield the risk groups, the Cox table and the metrics at the requested times."""
    survival = evaluation.survival
    if survival is None:
        return
    rows = [("risk groups", describe_risk_cutoff(survival, evaluation.is_external))]
    for name, curve in survival.curves.items():
        rows.append((name, f"{curve['events'].sum():,} events among {curve['at_risk'][0]:,}"))
    if survival.log_rank is not None:
        rows.append(("log-rank test", _format_test(survival.log_rank)))
    rows.append(("Harrell's concordance", format_interval(evaluation.pooled["concordance"])))
    rows.append(("Uno's concordance", format_interval(survival.uno)))
    yield Table(rows)
    if survival.cox is not None:
        yield _make_cox_table(survival.cox)
    if survival.at:
        yield _make_horizon_table(survival.at, time_label)


def _format_test(test: ChiSquaredTest) -> str:
    return f"chi-squared {test.statistic:.2f}, {format_labeled_p_value(test.p)}"


def _make_cox_table(cox: CoxTable) -> Table:
    rows = [
        (
            name,
            format_interval(term.hazard_ratio),
            format_p_value(term.p),
            format_p_value(term.proportional_hazards_p),
        )
        for name, term in cox.terms.items()
    ]
    subject = "what the bag adds to the covariates" if cox.adjusted else "the bag's score"
    note = (
        f"Likelihood-ratio test of {subject}: {_format_test(cox.likelihood_ratio)}. A small p for "
        "proportional hazards says that the hazard ratio changes with time."
    )
    header = ("", "hazard ratio", "p", "p, proportional hazards")
    return Table(rows, "Cox regression", header, note)


def _make_horizon_table(horizons: Mapping[float, HorizonMetrics], time_label: str) -> Table:
    rows = [
        (
            f"{time_label} = {horizon:g}",
            format_interval(metrics.auc),
            format_interval(metrics.brier),
            format_number(metrics.predicted),
            format_interval(metrics.observed),
        )
        for horizon, metrics in horizons.items()
    ]
    header = ("", "AUC", "Brier score", "predicted survival", "observed survival")
    return Table(rows, "At chosen times", header)
