"""Results as built-in types, which the CLI writes with `--json`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from milcore.evaluation.classification import Decisions
from milcore.evaluation.intervals import SubsetMetrics
from milcore.evaluation.results import Evaluation, ModelComparison
from milcore.evaluation.survival import SurvivalResults
from milcore.evaluation.training_record import ModelProvenance
from milcore.inference import BagModel, ModelAdapter
from milcore.report.descriptions import (
    describe_intervals,
    describe_members,
    describe_risk_cutoff,
    describe_threshold,
    describe_validation,
)
from milcore.report.verdict import format_comparison_verdict, format_target_verdict, format_verdict
from milcore.utils import to_json_compatible


def summary(evaluation: Evaluation) -> dict[str, Any]:
    """Return all results of an evaluation as a JSON-compatible dict. Undefined values are None."""
    plan = evaluation.design
    baselines = {
        name: {"title": baseline.title, **baseline.value._asdict(), "gain": baseline.gain}
        for name, baseline in evaluation.baselines.items()
    }
    result = {
        "verdict": format_verdict(evaluation),
        "examples": len(evaluation.examples),
        **_serialize_fold_scores(evaluation),
        "positive": evaluation.positive,
        "design": describe_validation(plan),
        "intervals": describe_intervals(plan),
        "kept_together": list(plan.group_names),
        "groups": int(evaluation.groups.max() + 1),
        "sites": plan.site_mode,
        "site_alone": evaluation.site_alone,
        "cohort": evaluation.cohort,
        "left_out": evaluation.left_out,
        "main": evaluation.main,
        "pooled": evaluation.pooled,
        "baselines": baselines,
        "by_fold": {} if evaluation.is_external else _serialize_subsets(evaluation.fold_table),
        "by_site": _serialize_subsets(evaluation.by_site),
        "by_subgroup": {
            name: _serialize_subsets(subsets) for name, subsets in evaluation.by_subgroup.items()
        },
    }
    if evaluation.by_target:
        result["by_target"] = {
            name: {
                "verdict": format_target_verdict(target, evaluation.chance_level),
                **target._asdict(),
            }
            for name, target in evaluation.by_target.items()
        }
    if evaluation.decisions is not None:
        result["decisions"] = _serialize_decisions(evaluation, evaluation.decisions)
        result["curves"] = evaluation.curves.get(str(evaluation.positive))
    if evaluation.survival is not None:
        result["events"] = evaluation.cohort["events"]
        result["survival"] = _serialize_survival(evaluation.survival, evaluation.is_external)
    if evaluation.provenance is not None:
        flags = evaluation.unfamiliar
        result["frozen"] = _serialize_provenance(evaluation.provenance, evaluation.models[0])
        result["unfamiliar"] = None if flags is None else flags.sum()
    return dict(to_json_compatible(result))


def summarize_comparison(comparison: ModelComparison) -> dict[str, Any]:
    """Return a comparison as a JSON-compatible dict, with its verdict first."""
    fields = comparison._asdict()
    del fields["names"]
    return dict(to_json_compatible({"verdict": format_comparison_verdict(comparison), **fields}))


def _serialize_fold_scores(evaluation: Evaluation) -> dict[str, object]:
    """Return each fold score's mean, values and standard deviation, or its only value."""
    if evaluation.is_external:
        return {name: values[0] for name, values in evaluation.by_fold.items()}
    plan = evaluation.design
    result: dict[str, object] = {"folds": plan.fold_count, "repeats": plan.repeats}
    for name, values in evaluation.by_fold.items():
        defined_values = [value for value in values if not np.isnan(value)]
        result[name] = np.mean(defined_values) if defined_values else None
        result[f"{name}_by_fold"] = values
        result[f"{name}_std"] = np.std(defined_values, ddof=1) if len(defined_values) > 1 else None
    return result


def _serialize_subsets(subsets: Mapping[str, SubsetMetrics]) -> dict[str, object]:
    return {
        name: {"examples": subset.example_count, **subset.metrics}
        for name, subset in subsets.items()
    }


def _serialize_decisions(evaluation: Evaluation, decisions: Decisions) -> dict[str, object]:
    return {
        "threshold": describe_threshold(evaluation.models[0], evaluation.is_cross_validated),
        "counts": decisions.counts,
        "measures": decisions.metrics,
        "net_benefit": decisions.net_benefit,
        "prevalence": decisions.prevalence,
    }


def _serialize_survival(survival: SurvivalResults, is_external: bool) -> dict[str, object]:
    fields = survival._asdict()
    del fields["high_risk_count"]
    return fields | {"cutoff": describe_risk_cutoff(survival, is_external)}


def _serialize_provenance(provenance: ModelProvenance, model: BagModel) -> dict[str, object]:
    is_binary = ModelAdapter(model).is_binary_classifier
    return {
        "checksum": provenance.checksum,
        "threshold": describe_threshold(model) if is_binary else None,
        "members": describe_members(model),
        "cohort": provenance.cohort,
    }
