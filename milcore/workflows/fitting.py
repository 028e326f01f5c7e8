"""Fit a model to a file."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from milcore.bounds import GeneralizationBound, generalization_bound
from milcore.data import Bags, as_bags
from milcore.estimators.base import Estimator
from milcore.estimators.scaled import ScaledModel
from milcore.estimators.wrapper import unwrap_estimator
from milcore.evaluation import compute_training_hashes, update_training_record
from milcore.evaluation.split_plan import check_group_leakage
from milcore.inference import ExampleSet, has_fit_parameter
from milcore.linalg import Matrix
from milcore.tuning.base import Tuner
from milcore.utils import InputError, Option
from milcore.workflows.dataset_conversion import translate_missing_extra
from milcore.workflows.frontend import Frontend
from milcore.workflows.label_matching import resolve_pos_label
from milcore.workflows.labeled_data import LabeledData
from milcore.workflows.model_factory import make_fit_targets, make_model
from milcore.workflows.options import DataOptions, FilePath, TrainingOptions
from milcore.workflows.output_files import check_output_path
from milcore.workflows.plugin_models import check_estimator_is_savable, check_estimator_options
from milcore.workflows.reporting import report_arbitrary_pos_label
from milcore.workflows.saved_model import SavedModel, attach_metadata
from milcore.workflows.training_data import load_training_data
from milcore.workflows.training_metadata import TrainingMetadata

_SCALING_CAVEAT = "the scaling was fitted to the same data; --no-scale gives a strict bound"


def fit_file(
    path: FilePath,
    output: FilePath,
    data_options: DataOptions | None = None,
    training_options: TrainingOptions | None = None,
    params: Mapping[str, Any] | None = None,
    *,
    frontend: Frontend | None = None,
) -> SavedModel:
    """Fit a model to a data file and save it, as `milcore fit` does.

    Args:
        path: A data file, or a directory with one file per bag.
        output: The model file to write.
        data_options: The roles of the columns, and the file format.
        training_options: The problem, and whether to scale, tune and calibrate.
        params: Parameters of the estimator or of the problem, such as `{"C": 10}`.
        frontend: Receives progress and notes.

    Returns:
        The model that was written to `output`.
    """
    path = Path(path)
    data_options = data_options or DataOptions()
    training_options = training_options or TrainingOptions()
    frontend = frontend or Frontend()
    check_output_path(output, [path, training_options.edges, *data_options.list_input_paths()])
    if data_options.subgroup:
        raise InputError(
            Option("subgroup"),
            " applies only to evaluation; to exclude a column, use ",
            Option("ignore"),
        )

    check_estimator_options(training_options, params or {})
    if training_options.estimator is not None and training_options.annotations is not None:
        raise InputError(
            Option("estimator"), " does not learn from ", Option("annotations"), "; remove one"
        )

    all_data = load_training_data(path, data_options, training_options, params or {}, frontend)
    pos_label = resolve_pos_label(
        data_options.positive, all_data.y, all_data.problem, all_data.input_schema
    )
    model = make_model(all_data, training_options, params or {}, pos_label)
    has_site_column = data_options.site is not None
    excluded_counts = {reason: len(ids) for reason, ids in all_data.excluded_ids.items()}
    data = _select_training_subset(model, all_data, training_options, has_site_column)
    if data is not all_data:
        excluded_counts["not in the training part"] = len(all_data.y) - len(data.y)
    del all_data  # Release the features of the other subsets.

    if training_options.estimator is not None:
        data = replace(data, y=make_fit_targets(data, training_options))
        check_estimator_is_savable(
            unwrap_estimator(model), training_options.estimator, as_bags(data.X), data.y
        )
    examples = _make_examples(model, data, has_site_column)
    if has_site_column and not has_fit_parameter(model, "site"):
        frontend.send_note(
            "only a tuned model learns from ", Option("site"), "; this one only counts the sites"
        )
    with frontend.show_progress("fitting"), translate_missing_extra(data.problem):
        X_scaled, extras = _fit_model(model, data, examples, has_site_column)
    with frontend.show_progress("scoring the training data"):
        training_score = _compute_training_score(model, X_scaled, data, examples, extras)
        bound, no_bound_reason = _compute_bound(model, X_scaled, data, extras, frontend)

    metadata = TrainingMetadata(
        file_name=path.name,
        example_type=data.example_type,
        example_count=len(examples),
        row_count=int(examples.offsets[-1]),
        excluded_counts=excluded_counts,
        pos_label=None if isinstance(pos_label, list) else pos_label,
        group_names=list(data.dataset.kept_together) if has_fit_parameter(model, "groups") else [],
        training_score=training_score,
        bound=bound,
        no_bound_reason=no_bound_reason,
    )
    saved_model = attach_metadata(model, data.input_schema, metadata)
    model.save(output)
    if getattr(model, "pos_label_inferred_", False):
        report_arbitrary_pos_label(model.pos_label_, frontend)
    return saved_model


def _make_examples(model: ScaledModel, data: LabeledData, has_site_column: bool) -> ExampleSet:
    attributes = data.get_example_attributes(has_site_column)
    return ExampleSet.from_fit_arguments(model, data.X, data.y, data.extras, **attributes)


def _select_training_subset(
    model: ScaledModel, data: LabeledData, options: TrainingOptions, has_site_column: bool
) -> LabeledData:
    """Return the training subset of a predefined split, or `data` itself if there is no split."""
    splits = data.make_splits()
    if not splits:
        if options.allow_split_patients:
            raise InputError(Option("allow_split_patients"), " requires ", Option("split"))
        return data
    if len(splits) > 1 or len(splits[0].train) == 0:
        raise InputError(
            Option("split"),
            f" defines {len(splits)} splits, but fitting requires exactly one, with a subset named "
            "train; pass one split, or remove the option to train on all examples",
        )
    if not options.allow_split_patients:
        check_group_leakage(_make_examples(model, data, has_site_column), splits)
    return data.select(splits[0].train)


def _fit_model(
    model: ScaledModel, data: LabeledData, examples: ExampleSet, has_site_column: bool
) -> tuple[Bags | Matrix, dict[str, Any]]:
    """Fit `model`, and return the features and the extras as `model.estimator_` takes them."""
    # Sites that were only detected in the data are counted, but do not affect tuning.
    fit_examples = examples if has_site_column else replace(examples, site=None)
    fit_params = fit_examples.get_fit_params(model)
    hashes = compute_training_hashes(examples)  # Before the features are scaled in place.
    X_scaled, fit_params = model.fit_and_scale(data.X, data.y, fit_params, overwrite=True)
    update_training_record(model, examples, hashes, data.input_schema.label_names)
    extras = {name: value for name, value in fit_params.items() if name not in ("groups", "site")}
    return X_scaled, extras


def _compute_training_score(
    model: ScaledModel,
    X_scaled: Bags | Matrix,
    data: LabeledData,
    examples: ExampleSet,
    extras: Mapping[str, Any],
) -> float | None:
    if not isinstance(unwrap_estimator(model), Estimator):  # A plugin's score may be any metric.
        return None
    y_true = data.y
    if examples.grades is not None:
        # `Learner.predict` takes the extras of `fit`, and `Top1Ranker.predict` takes none.
        takes_extras = "extras" in inspect.signature(model.estimator_.predict).parameters
        predict_params = extras if takes_extras else {}
        y_true = examples.resolve_tied_choices(model.estimator_.predict(X_scaled, **predict_params))
    return float(model.estimator_.score(X_scaled, y_true, **extras))


def _compute_bound(
    model: ScaledModel,
    X_scaled: Bags | Matrix,
    data: LabeledData,
    extras: Mapping[str, Any],
    frontend: Frontend,
) -> tuple[GeneralizationBound | None, str | None]:
    """Return the generalization bound and None, or None and the reason why there is no bound."""
    estimator = unwrap_estimator(model)
    if not isinstance(estimator, Estimator):
        return None, "it applies only to a model of a reduction"
    if isinstance(estimator, Tuner):
        return None, "the settings were chosen on the same data"
    if estimator is not model.estimator_:
        return None, "it was calibrated on the same data"
    try:
        bound = generalization_bound(estimator, X_scaled, data.y, groups=data.groups, **extras)
    except InputError as error:
        return None, frontend.format_message(error)
    if model.scale:
        bound = replace(bound, caveats=(*bound.caveats, _SCALING_CAVEAT))
    return bound, None
