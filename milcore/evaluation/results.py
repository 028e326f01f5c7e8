"""The records that `cross_validate`, `validate` and `compare` return."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from milcore.core import LabeledPredictions
from milcore.evaluation import _report_access
from milcore.evaluation.baselines import Baseline, select_comparable_baselines
from milcore.evaluation.by_target import TargetResult
from milcore.evaluation.classification import Curves, Decisions
from milcore.evaluation.cohorts import CohortSummary
from milcore.evaluation.intervals import SubsetMetrics
from milcore.evaluation.prediction_table import make_record_columns
from milcore.evaluation.split_plan import SplitPlan
from milcore.evaluation.survival import SurvivalResults
from milcore.evaluation.training_record import ModelProvenance
from milcore.inference import BagModel, ExampleSet
from milcore.linalg import AnyArray, BoolArray, FloatArray, IntArray
from milcore.metrics import Interval, get_chance_level
from milcore.utils import ColumnTable


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Evaluation:
    """The performance of models on examples that they were not trained on.

    All results are computed in advance. Reading an attribute fits and applies no model.

    Attributes:
        main: The name of the metric that the verdict and the baselines use; None if the target
            type has no metrics.
        pooled: The metrics of all predictions, with 95% intervals. Ranking metrics compare only
            examples of the same fold.
        by_fold: The model's `score` in each fold, and for classifiers the AUC or per-label
            accuracy.
        fold_table: The metrics of each fold, by its 1-based number.
        by_site: The metrics of each site.
        by_subgroup: For each column of `subgroups`, the metrics of each of its values.
        baselines: Simple models on the same folds: bag_means, bag_size, covariates and site.
        by_target: With several targets, each one's main metric, baselines and adjusted p-values.
        site_alone: The first metric of a model of the site only, on new patients of known sites.
        positive: The class that scores and sensitivity refer to; None unless there are two.
        curves: The ROC, precision-recall and calibration curves of each evaluated class.
        decisions: For two classes, predictive values, calibration and net benefit.
        survival: For time-to-event targets, risk groups, time-dependent metrics and the Cox table.
        cohort: Counts and quartiles of the test examples.
        dataset: All examples that were passed in.
        design: The train and test splits.
        test_indices: The indices in `dataset` of the test examples.
        examples: The test examples.
        groups: The group of each test example, numbered from 0.
        row_starts: The first row of each test example among the rows of `dataset`.
        models: The fitted model of each split, through all repeats.
        held_out: All predictions with their labels. The first `len(examples)` are in the order of
            `examples`, and further repeats follow.
        example_indices: For each prediction, its index in `examples`.
        survival_columns: For each prediction, the bag score and the survival probabilities.
        seed: The `random_state` of the run.
        provenance: In an external validation, what identifies the model.
        left_out: The ids of the excluded examples, by reason.
        unfamiliar: In an external validation, whether each test example is out of distribution;
            None if the model has no detector.
    """

    main: str | None
    pooled: dict[str, Interval]
    by_fold: dict[str, list[float]]
    fold_table: dict[str, SubsetMetrics]
    by_site: dict[str, SubsetMetrics]
    by_subgroup: dict[str, dict[str, SubsetMetrics]]
    baselines: dict[str, Baseline]
    by_target: dict[str, TargetResult]
    site_alone: float | None
    positive: object
    curves: dict[str, Curves]
    decisions: Decisions | None
    survival: SurvivalResults | None
    cohort: CohortSummary

    dataset: ExampleSet
    design: SplitPlan
    test_indices: IntArray
    examples: ExampleSet
    groups: IntArray
    row_starts: IntArray
    models: Sequence[BagModel]
    held_out: LabeledPredictions
    example_indices: IntArray
    survival_columns: dict[str, FloatArray]
    seed: int

    provenance: ModelProvenance | None = None
    left_out: Mapping[str, Sequence[str]] = field(default_factory=dict)
    unfamiliar: BoolArray | None = None

    def __repr__(self) -> str:
        fields = [f"examples={len(self.examples)}", f"models={len(self.models)}"]
        if self.main is not None:
            fields.append(f"{self.main}={self.pooled[self.main]}")
        return f"Evaluation({', '.join(fields)})"

    @property
    def verdict(self) -> str:
        """Sentences on whether the model beats chance and the baselines, and for which sites."""
        return _report_access.format_verdict(self)

    @property
    def is_external(self) -> bool:
        """Whether one fitted model was evaluated on another cohort."""
        return self.design.kind == "external"

    @property
    def is_cross_validated(self) -> bool:
        """Whether the predictions come from more than one model."""
        return len(self.models) > 1

    @property
    def is_repeated(self) -> bool:
        """Whether every test example has more than one prediction."""
        return bool(np.bincount(self.example_indices).min() > 1)

    @cached_property
    def first_repeat(self) -> LabeledPredictions:
        """One prediction for each of `examples`. Its `fold` holds indices into `models`."""
        return self.held_out[np.arange(len(self.examples))]

    @property
    def model_indices(self) -> IntArray:
        """For each of `examples`, the index in `models` of the first model that predicted it."""
        return np.asarray(self.first_repeat.fold)

    @property
    def chance_level(self) -> float | None:
        """The main metric of a model that ignores the features, or None if that is unknown."""
        if self.main != "accuracy" or not self.held_out.kind.is_nominal:
            return get_chance_level(self.main)
        weights = self.examples.weights[self.example_indices]
        outputs = [
            (output.truth, weights[is_labeled])
            for _, is_labeled, output in self.held_out.kind.metrics.split_outputs(self.held_out)
        ]
        outputs = outputs or [(self.held_out.truth, weights)]
        return float(np.mean([_compute_majority_fraction(*output) for output in outputs]))

    @property
    def comparable_baselines(self) -> list[Baseline]:
        """The baselines to beat. The site baseline is uninformative for held-out sites."""
        return list(select_comparable_baselines(self.baselines, self.design).values())

    def table(self) -> ColumnTable:
        """Return `id`, the 1-based `fold`, `truth` and the predictions, as a dict of columns.

        Ordinal targets add the 0-based `truth_rank` and `label_rank`, and choice sets add `right`.
        `group` and `site` follow where they apply, then the further columns from which `compare`
        reproduces the metrics, such as `positive_class`, `sample_weight` and `target_type`.
        """
        labeled_predictions = self.held_out
        indices = self.example_indices
        table = {"id": self.examples.ids[indices], "fold": np.asarray(labeled_predictions.fold) + 1}
        table |= labeled_predictions.to_columns() | self.survival_columns
        if labeled_predictions.kind.is_ordinal:
            table["truth_rank"], table["label_rank"] = np.argmax(
                labeled_predictions.indicators, axis=2
            )
        elif not labeled_predictions.kind.pooled:
            table["right"] = (labeled_predictions.truth == labeled_predictions.found.labels).astype(
                int
            )
        if self.groups.max() + 1 < len(self.examples):
            table["group"] = self.groups[indices] + 1
        if self.examples.site is not None:
            table["site"] = self.examples.site[indices]
        table |= make_record_columns(labeled_predictions, self.examples.weights[indices])
        if self.unfamiliar is not None:
            table["unfamiliar"] = self.unfamiliar[indices].astype(int)
        return table


def _compute_majority_fraction(y_true: AnyArray, weights: FloatArray) -> float:
    """Return the accuracy of always predicting the most frequent label, or row of labels."""
    columns = [column for _, column in pd.DataFrame(y_true).items()]
    return float(pd.Series(weights).groupby(columns).sum().max() / weights.sum())


class ModelComparison(NamedTuple):
    """The metrics of two models on the same examples.

    Attributes:
        names: The names of the two models.
        examples: The number of examples.
        groups: The number of independent patients, groups or sites.
        positive: For two classes, the class that each table's scores refer to.
        difference: The first model's metrics minus the second's, with 95% intervals.
        left_out: The ids that occur in only one of the tables.
        pos_label: For two classes, the class that sensitivity and average precision refer to.
    """

    names: tuple[str, str]
    examples: int
    groups: int
    positive: list[str]
    first: dict[str, float]
    second: dict[str, float]
    difference: dict[str, Interval]
    left_out: list[str]
    pos_label: str | None = None

    @property
    def verdict(self) -> str:
        """A sentence on whether either model is better in the main metric."""
        return _report_access.format_comparison_verdict(self)
