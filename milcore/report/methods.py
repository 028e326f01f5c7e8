"""The design table, the methods paragraph and the model description of a report."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from milcore import __version__
from milcore.evaluation.results import Evaluation
from milcore.evaluation.survival import SurvivalResults
from milcore.inference import BagModel, ModelAdapter
from milcore.inspection import format_positive_classes
from milcore.report.blocks import Table
from milcore.report.descriptions import (
    describe_intervals,
    describe_members,
    describe_risk_cutoff,
    describe_threshold,
    describe_validation,
    get_example_noun,
)
from milcore.report.formatting import format_metric_name
from milcore.utils import format_count, format_counts, join_words

# The ids of the excluded examples, by reason.
Exclusions = Mapping[str, Sequence[str]]

_MAX_LISTED_CLASS_COUNT = 12
_MAX_LISTED_FOLD_COUNT = 10


def make_design_table(
    evaluation: Evaluation, target_name: str | None, exclusions: Exclusions
) -> Table:
    """Describe the target, the inputs and the validation."""
    rows = [
        ("predicted", _describe_target(evaluation, target_name)),
        ("from", _describe_inputs(evaluation)),
    ]
    if evaluation.positive is not None:
        rows.append(("positive class", str(evaluation.positive)))
    positive_classes = format_positive_classes(evaluation.held_out.found)
    if positive_classes:
        rows.append(("positive classes", join_words(positive_classes)))
    no_groups = "nothing; each example was taken to be independent of the others"
    rows += [
        ("validation", describe_validation(evaluation.design)),
        ("kept together", join_words(evaluation.design.group_names) or no_groups),
        ("judged", _format_example_count(evaluation)),
        ("left out", format_counts(exclusions) or "none"),
    ]
    return Table(rows)


def format_methods_paragraph(
    evaluation: Evaluation, target_name: str | None, exclusions: Exclusions
) -> str:
    """Return a paragraph for the methods section of a paper."""
    sentences = [
        *_iter_data_sentences(evaluation, target_name, exclusions),
        *_iter_training_sentences(evaluation),
        *_iter_statistics_sentences(evaluation),
    ]
    return " ".join(sentences)


def make_model_table(evaluation: Evaluation) -> Table:
    """Describe the single model, or else the highest-weighted member of each fold's model."""
    first_model = evaluation.models[0]
    if evaluation.provenance is not None:
        checksum = evaluation.provenance.checksum
        rows = [("checksum", f"SHA-256 {checksum}")] if checksum else []
        return Table([*rows, *make_model_rows(first_model)], "The frozen model")
    fold_members = [describe_members(model) for model in evaluation.models[:_MAX_LISTED_FOLD_COUNT]]
    first_member = fold_members[0][0]
    if all(members == [first_member] for members in fold_members):
        return Table([("settings", first_member)], "The model")
    if not evaluation.is_cross_validated:
        return Table(make_model_rows(first_model), "The model")
    rows = []
    for number, (top_member, *other_members) in enumerate(fold_members, 1):
        suffix = f", and {len(other_members)} more" if other_members else ""
        rows.append((f"fold {number}", top_member + suffix))
    return Table(rows, "The leading member of each fold's model")


def make_model_rows(model: BagModel) -> list[tuple[str, str]]:
    """Return table rows with a fitted model's type, threshold and members."""
    rows = [("model", _describe_model(model))]
    if ModelAdapter(model).is_binary_classifier:
        rows.append(("threshold", describe_threshold(model)))
    members = describe_members(model)
    if len(members) == 1:
        return [*rows, ("settings", members[0])]
    return rows + [(f"member {number}", text) for number, text in enumerate(members, 1)]


def _iter_data_sentences(
    evaluation: Evaluation, target_name: str | None, exclusions: Exclusions
) -> Iterator[str]:
    target = _describe_target(evaluation, target_name)
    yield f"We predicted {target} from {_describe_inputs(evaluation)}."
    cohort = evaluation.cohort
    sources = []
    if "patients" in cohort:
        sources.append(format_count(cohort["patients"], "patient"))
    if "sites" in cohort:
        sources.append(format_count(cohort["sites"], "site"))
    origin = f" from {' at '.join(sources)}" if sources else ""
    yield f"The results are of {_format_example_count(evaluation)}{origin}."
    if exclusions:
        yield f"We left out: {format_counts(exclusions)}."
    if evaluation.positive is not None:
        yield f"The positive class was {evaluation.positive}."


def _iter_training_sentences(evaluation: Evaluation) -> Iterator[str]:
    model = evaluation.models[0]
    yield f"The model was {_describe_model(model)} (milcore {__version__})."
    yield describe_validation(evaluation.design)
    if not evaluation.is_external:
        yield "Nothing was scaled, tuned or calibrated on the examples that judged a model."
    if "sample_weight" in evaluation.examples.extras:
        yield "Examples were weighted."
    relation = evaluation.first_repeat.relation
    if relation is not None:
        yield f"Of the true values, {np.sum(relation != '='):,} were limits, and were treated so."
    if evaluation.examples.bags.marks is not None and not evaluation.is_external:
        yield "Marked instances were trained on only where their bags were."
    if evaluation.decisions is not None:
        yield describe_threshold(model, evaluation.is_cross_validated, verb="was")


def _iter_statistics_sentences(evaluation: Evaluation) -> Iterator[str]:
    if evaluation.main is None:
        return
    metric = format_metric_name(evaluation.main)
    compares_pairs = evaluation.main.partition(":")[0] in ("auc", "concordance")
    if compares_pairs and evaluation.is_cross_validated:
        metric += ", over pairs within a fold"
    yield f"The main measure was the {metric}."
    if evaluation.comparable_baselines:
        titles = join_words([baseline.title for baseline in evaluation.comparable_baselines])
        yield f"It was compared, on the same splits, with that of {titles}."
    if evaluation.survival is not None:
        yield from _iter_survival_sentences(evaluation, evaluation.survival)
    yield f"Intervals are {describe_intervals(evaluation.design)}"


def _iter_survival_sentences(evaluation: Evaluation, survival: SurvivalResults) -> Iterator[str]:
    yield describe_risk_cutoff(survival, evaluation.is_external)
    test = ", and the groups were compared by the log-rank test" if survival.log_rank else ""
    yield f"Survival was estimated by the Kaplan-Meier method{test}."
    if survival.cox is not None:
        strata = ", stratified by fold," if evaluation.is_cross_validated else ""
        adjustment = ", alone and beside the covariates" if survival.cox.adjusted else ""
        yield f"Hazard ratios are from Cox regression{strata} on the score of the bag{adjustment}."


def _format_example_count(evaluation: Evaluation) -> str:
    return format_count(len(evaluation.examples), get_example_noun(evaluation.models[0]))


def _describe_target(evaluation: Evaluation, target_name: str | None) -> str:
    label_kind = evaluation.held_out.kind
    predictions = evaluation.held_out.found
    classes = predictions.classes
    has_multiple_outputs = predictions.labels.ndim == 2
    if target_name:
        description = target_name
    elif has_multiple_outputs:
        description = "several outcomes"
    else:
        description = (
            label_kind.formatter.label_description or f"a label of the kind {label_kind.name!r}"
        )
    if classes is None or (has_multiple_outputs and target_name):
        return description
    if len(classes) > _MAX_LISTED_CLASS_COUNT:
        return f"{description} ({len(classes)} {'outcomes' if has_multiple_outputs else 'classes'})"
    conjunction = "and" if has_multiple_outputs else "or"
    return f"{description} ({join_words(list(map(str, classes)), conjunction)})"


def _describe_inputs(evaluation: Evaluation) -> str:
    bags = evaluation.examples.bags
    model = evaluation.models[0]
    adapter = ModelAdapter(model)
    text = format_count(bags.n_features, "feature")
    if adapter.takes_bags:
        sizes = bags.sizes
        size_text = format_count(int(sizes[0]), "instance")
        if np.ptp(sizes):
            median_size = np.median(sizes)
            size_text = f"{sizes.min():,} to {sizes.max():,} instances (median {median_size:,.0f})"
        text = f"{get_example_noun(model)}s of {size_text}, each with {text}"
    if not adapter.has_reduction and bags.covariates is not None:
        return f"{text}, and any of the covariates that the estimator reads"
    if adapter.covariate_names is None:
        return f"{text}, and no covariates"
    names = [
        name if isinstance(name, str) else f"number {name}" for name in adapter.covariate_names
    ]
    return f"{text}, and the covariate{'s' if len(names) > 1 else ''} {join_words(names)}"


def _describe_model(model: BagModel) -> str:
    adapter = ModelAdapter(model)
    family = "multiple-instance model" if adapter.takes_bags else "model"
    parameters = adapter.get_fixed_parameters()
    if parameters is None and not adapter.has_reduction:
        text = f"the estimator {adapter.estimator_name}"
    elif parameters is None:
        text = f"a tuned {family}, which chose and weighted its members on its training data"
    else:
        if parameters.kernel == "linear":
            model_type = f"linear {family}"
        else:
            model_type = f"{family} with the {parameters.kernel} kernel"
        phrases = [f"the {parameters.loss.replace('_', ' ')} loss"]
        if parameters.pooling is not None:
            phrases.append(f"{parameters.pooling} pooling")
        phrases.append(f"C = {parameters.C:g}")
        text = f"a {model_type}, with {join_words(phrases)}"
    for name in adapter.container_names:
        text += f", inside a {name}"
    if adapter.is_calibrated:
        text += ", calibrated on held-out training data"
    return text
