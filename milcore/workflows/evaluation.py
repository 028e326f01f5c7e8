"""Cross-validate on a file, or validate a saved model on it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from milcore.core import get_estimator_class
from milcore.evaluation import (
    Evaluation,
    OverlapWarning,
    cross_validate,
    iter_out_of_fold_instance_scores,
    validate,
)
from milcore.inference import ModelAdapter
from milcore.report import summary
from milcore.utils import ColumnTable, InputError, Option
from milcore.workflows.dataset_conversion import (
    add_instance_locations,
    make_slides,
    translate_missing_extra,
)
from milcore.workflows.external_data import make_external_data
from milcore.workflows.frontend import Frontend
from milcore.workflows.label_matching import resolve_pos_label
from milcore.workflows.labeled_data import LabeledData
from milcore.workflows.model_factory import make_fit_targets, make_model
from milcore.workflows.options import (
    DataOptions,
    EvaluationOptions,
    FilePath,
    ParameterOption,
    TrainingOptions,
)
from milcore.workflows.output_files import (
    TABLE_SUFFIXES,
    check_output_path,
    check_report_paths,
    write_result_table,
)
from milcore.workflows.plugin_models import check_estimator_options
from milcore.workflows.prediction_data import PredictionData, load_prediction_data
from milcore.workflows.reporting import (
    check_thumbnails,
    report_arbitrary_pos_label,
    report_unfamiliar_bags,
)
from milcore.workflows.saved_model import load_model
from milcore.workflows.training_data import load_training_data

# The training options and estimator parameters that also apply to a saved model.
_EXTERNAL_VALIDATION_OPTIONS = {"annotations", "annotation_class", "mpp", "random_state"}


@dataclass(frozen=True, eq=False)
class EvaluationResult:
    """The result of `evaluate_file`.

    Attributes:
        evaluation: The predictions, the metrics and the fitted models.
        summary: The keys and values that `milcore evaluate --json` prints.
    """

    evaluation: Evaluation
    summary: dict[str, Any]


def evaluate_file(
    path: FilePath,
    data_options: DataOptions | None = None,
    training_options: TrainingOptions | None = None,
    params: Mapping[str, Any] | None = None,
    options: EvaluationOptions | None = None,
    *,
    frontend: Frontend | None = None,
) -> EvaluationResult:
    """Cross-validate on a data file, or validate `options.model`, as `milcore evaluate` does.

    Args:
        path: A data file, or a directory with one file per bag.
        data_options: The roles of the columns, and the file format.
        training_options: The problem, and whether to scale, tune and calibrate.
        params: Parameters of the estimator or of the problem. `random_state` also seeds the folds.
        options: The folds or the saved model, and the output files.
        frontend: Receives progress and notes.
    """
    path = Path(path)
    data_options = data_options or DataOptions()
    training_options = training_options or TrainingOptions()
    params = params or {}
    options = options or EvaluationOptions()
    frontend = frontend or Frontend()
    edge_paths = [Path(training_options.edges)] if training_options.edges else []
    input_paths = [path, *edge_paths, *data_options.list_input_paths()]
    _check_output_paths(options, input_paths)
    _check_unused_options(training_options, params, options)

    prediction_data = None
    if options.model is None:
        data = load_training_data(path, data_options, training_options, params or {}, frontend)
    else:
        prediction_data = load_prediction_data(
            load_model(options.model),
            path,
            data_options,
            frontend,
            needs_labels=True,
            annotation_options=training_options,
        )
        data = make_external_data(prediction_data, path, data_options)
    check_thumbnails(options.thumbnails, data.dataset)

    # The report lists the excluded examples in a table, so it does not repeat `OverlapWarning`.
    with (
        frontend.capture_warnings(exclude=OverlapWarning) as warning_texts,
        translate_missing_extra(data.problem),
    ):
        if prediction_data is None:
            evaluation = _cross_validate(
                data, data_options, training_options, params, options, frontend
            )
        else:
            with frontend.show_progress("predicting"):
                evaluation = _validate_saved_model(prediction_data, data, data_options, options)
    evaluation = replace(evaluation, left_out={**data.excluded_ids, **evaluation.left_out})

    if prediction_data is not None:
        report_unfamiliar_bags(prediction_data.model.estimator, evaluation.unfamiliar, frontend)
    is_pos_label_inferred = data_options.positive is None and _has_inferred_pos_label(evaluation)
    if is_pos_label_inferred:
        report_arbitrary_pos_label(evaluation.positive, frontend)
        warning_texts.append(f"No positive class was given, so it is {evaluation.positive}.")

    _write_tables(evaluation, data, options)
    result_summary = {
        "problem": data.problem.name,
        **summary(evaluation),
        "positive_inferred": is_pos_label_inferred,
    }
    if options.model is not None:
        result_summary["model"] = str(options.model)
    if options.report or options.figures:
        with frontend.show_progress("writing the report"):
            _write_report(evaluation, data, input_paths, warning_texts, options, frontend)
    return EvaluationResult(evaluation, result_summary)


def _check_output_paths(options: EvaluationOptions, input_paths: Sequence[Path]) -> None:
    reserved_paths = [options.model, *input_paths]
    for table_path in (options.predictions, options.instance_scores):
        check_output_path(table_path, reserved_paths, TABLE_SUFFIXES)
        reserved_paths.append(table_path)
    check_report_paths(options.report, options.figures, options.thumbnails, reserved_paths)


def _check_unused_options(
    training_options: TrainingOptions, params: Mapping[str, Any], options: EvaluationOptions
) -> None:
    """Raise `InputError` for an option that would have no effect."""
    if options.model is None:
        if options.other_patients:
            raise InputError(Option("other_patients"), " requires ", Option("model"))
        check_estimator_options(training_options, params)
        for name in (*(options.baseline or ()), *params.get("candidates", ())):
            get_estimator_class(name)  # Raises for an unknown name, before the data is read.
        return
    values = {
        **training_options.get_non_default_values(),
        **params,
        "folds": options.folds,
        "repeats": options.repeats,
        "baseline": options.baseline,
    }
    for name, value in values.items():
        if value is None or name in _EXTERNAL_VALIDATION_OPTIONS:
            continue
        option_class = ParameterOption if name in params else Option
        raise InputError(
            Option("model"),
            " evaluates a saved model without training; remove ",
            option_class(name, False if value is False else None),
        )


def _cross_validate(
    data: LabeledData,
    data_options: DataOptions,
    training_options: TrainingOptions,
    params: Mapping[str, Any],
    options: EvaluationOptions,
    frontend: Frontend,
) -> Evaluation:
    pos_label = resolve_pos_label(data_options.positive, data.y, data.problem, data.input_schema)
    model = make_model(data, training_options, params, pos_label)
    estimator = model.estimator
    has_unset_classes = "classes" in estimator.get_params() and estimator.classes is None
    if has_unset_classes and data.problem.label_kind().is_single_label:
        # The training set of a fold may not contain every class.
        estimator.classes = np.unique(data.y[~pd.isna(data.y)].tolist())
    if options.instance_scores is not None and not ModelAdapter(model).has_instance_scores:
        raise InputError(
            Option("estimator", training_options.estimator),
            " has no instance scores; remove ",
            Option("instance_scores"),
        )
    has_site_column = data_options.site is not None
    return cross_validate(
        model,
        data.X,
        make_fit_targets(data, training_options),
        baselines=options.baseline,
        **data.get_example_attributes(has_site_column),
        kept_together=data.dataset.kept_together,
        label_names=data.input_schema.label_names,
        at=options.at,
        hold_out_sites=has_site_column,
        cv=data.make_splits() or None,
        allow_split_patients=training_options.allow_split_patients,
        folds=options.folds,
        repeats=options.repeats or 1,
        random_state=params.get("random_state") or 0,
        pos_label=pos_label,
        progress=frontend.show_progress,
        **data.extras,
    )


def _validate_saved_model(
    prediction_data: PredictionData,
    data: LabeledData,
    data_options: DataOptions,
    options: EvaluationOptions,
) -> Evaluation:
    splits = data.make_splits()
    if splits:
        if len(splits) > 1 or len(splits[0].test) == 0:
            raise InputError(
                Option("split"),
                f" defines {len(splits)} splits, but a saved model requires exactly one, with a "
                "test subset",
            )
        data = data.select(splits[0].test)
    model = prediction_data.model
    classes = getattr(model.estimator, "classes_", data.y) if data.y.ndim == 1 else data.y
    pos_label = resolve_pos_label(data_options.positive, classes, data.problem, data.input_schema)
    evaluation = validate(
        model.estimator,
        data.X,
        data.y,
        **data.get_example_attributes(has_site_column=data_options.site is not None),
        kept_together=data.dataset.kept_together,
        label_names=data.input_schema.label_names,
        at=options.at,
        other_patients=options.other_patients,
        pos_label=model.pos_label if pos_label is None else pos_label,
        ids=prediction_data.examples.ids[data.indices],
        model_file=options.model,
        **data.extras,
    )
    # `validate` saw a subset of the dataset, so its row offsets must be mapped back.
    row_starts = prediction_data.examples.offsets[data.indices][evaluation.test_indices]
    return replace(evaluation, row_starts=row_starts)


def _has_inferred_pos_label(evaluation: Evaluation) -> bool:
    if evaluation.is_external or evaluation.positive is None:
        return False
    return any(getattr(model, "pos_label_inferred_", False) for model in evaluation.models)


def _write_tables(evaluation: Evaluation, data: LabeledData, options: EvaluationOptions) -> None:
    if options.predictions is not None:
        table = data.input_schema.decode_labels(evaluation.table())
        write_result_table([table], Path(options.predictions))
    if options.instance_scores is not None:
        write_result_table(_iter_instance_scores(evaluation, data), Path(options.instance_scores))


def _iter_instance_scores(evaluation: Evaluation, data: LabeledData) -> Iterator[ColumnTable]:
    for table in iter_out_of_fold_instance_scores(evaluation, data.input_schema.label_names):
        table["row"] = evaluation.row_starts[table.pop("example")] + table.pop("position")
        yield add_instance_locations(table, data.dataset)


def _write_report(
    evaluation: Evaluation,
    data: LabeledData,
    input_paths: Sequence[Path],
    warning_texts: Sequence[str],
    options: EvaluationOptions,
    frontend: Frontend,
) -> None:
    """Write the HTML report and the figures. The first of `input_paths` is the data file."""
    from milcore.report import write_report  # matplotlib is slow to import.

    dataset = data.dataset
    data_path = input_paths[0]
    cohort_rows = [("data", str(data_path))]
    if dataset.slides is not None and len(dataset.slides) > len(dataset):
        cohort_rows.append(("slides", f"{len(dataset.slides):,}"))

    read_options = data.input_schema.read_options or dataset.options
    time_name = _format_column_names(read_options.get("time"))
    event_name = _format_column_names(read_options.get("event"))
    label_name = _format_column_names(read_options.get("label"))
    subject = "survival" if time_name else label_name or "results"
    target_description = label_name
    if time_name and event_name:
        target_description = f"the time ({time_name}) to the event ({event_name})"

    write_report(
        options.report,
        evaluation,
        title=f"{_get_study_type(evaluation)}: {subject} in {data_path.resolve().name}",
        outcome=target_description,
        time=time_name if time_name and " and " not in time_name else "time",
        cohort=cohort_rows,
        warnings=[*map(frontend.format_message, dataset.assumption_warnings), *warning_texts],
        slides=make_slides(dataset),
        thumbnails=options.thumbnails,
        figures=options.figures,
        inputs=input_paths,
        command=frontend.command,
    )


def _get_study_type(evaluation: Evaluation) -> str:
    if len(evaluation.models) > 1:
        return "Cross-validation"
    return "External validation" if evaluation.is_external else "Validation"


def _format_column_names(columns: Sequence[str] | str | None) -> str | None:
    """Join column names with "and". Return None if there are none, or if one is a column number."""
    names = [columns] if isinstance(columns, str) else list(map(str, columns or ()))
    if not names or any(name.isdigit() for name in names):
        return None
    return " and ".join(names)
