"""Fit a model on each split, and collect its predictions for the test sets."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from milcore.core import Predictions
from milcore.evaluation.split_plan import SplitPlan
from milcore.inference import (
    BagModel,
    ExampleSet,
    ModelAdapter,
    concatenate_predictions,
    predict_examples,
)
from milcore.linalg import AnyArray
from milcore.utils import InputError

# Takes the description of a step, and returns the context in which the step runs.
ProgressCallback = Callable[[str], AbstractContextManager[object]]


class FoldResult(NamedTuple):
    """A fitted model, its test predictions, and the offset that was subtracted from the scores."""

    model: BagModel
    predictions: Predictions
    score_offset: float = 0.0


def fit_and_predict_folds(
    model: BagModel,
    dataset: ExampleSet,
    plan: SplitPlan,
    progress: ProgressCallback = nullcontext,
    center_scores: bool = False,
) -> list[FoldResult]:
    """Fit a clone of `model` on each split of `plan`, and predict the test set.

    With `center_scores`, and always for risk scores, the median training score is subtracted.
    """
    has_relative_scores = ModelAdapter(model, dataset.target_type).label_kind.has_relative_scores
    has_groups = plan.groups.max() + 1 < len(dataset)
    dataset = replace(dataset, groups=plan.groups if has_groups else None)
    results = []
    for number, (train, test) in enumerate(plan.splits, 1):
        description = f"fold {number} of {len(plan.splits)}"
        offset = 0.0
        with progress(description):
            try:
                fold_model = dataset[train].fit(model, dataset, store_summary=False)
                predictions = predict_examples(fold_model, dataset[test], probabilities=True)
            except InputError as error:
                if plan.site_mode == "held out":
                    description += ", which holds out entire sites"
                raise InputError(f"in {description}: ", *error.args) from None
            if center_scores or has_relative_scores:
                offset = float(np.median(predict_examples(fold_model, dataset[train]).scores))
                scores = predictions.scores - offset
                labels = scores if has_relative_scores else predictions.labels
                predictions = replace(predictions, labels=labels, scores=scores)
        results.append(FoldResult(fold_model, predictions, offset))
    return results


def stack_fold_predictions(
    folds: Sequence[FoldResult], plan: SplitPlan, classes: AnyArray | None = None
) -> Predictions:
    """Return the predictions of all folds, in the order of `plan.stack_test_indices`.

    A training set may lack a rare class, so each fold's columns are padded to common `classes`.
    """
    predictions = [fold.predictions for fold in folds]
    if predictions[0].classes is not None:
        fold_classes = [fold.get_classes() for fold in predictions]
        common_classes = max(fold_classes, key=len) if classes is None else classes
        observed_classes = np.unique(np.concatenate(fold_classes))
        if len(observed_classes) > len(common_classes):
            common_classes = observed_classes
        predictions = [fold.with_classes(common_classes) for fold in predictions]
    _, _, order = plan.stack_test_indices()
    return concatenate_predictions(predictions)[order]
