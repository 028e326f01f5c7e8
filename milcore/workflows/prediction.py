"""Apply a saved model to a file."""

from collections.abc import Sequence
from pathlib import Path

from milcore.evaluation import validate_times
from milcore.inference import (
    ExampleSet,
    ModelAdapter,
    get_label_kind,
    predict_survival_columns,
    predict_survival_probabilities,
    predict_with_unfamiliar_distances,
)
from milcore.linalg import BoolArray, IntArray
from milcore.persistence import Model
from milcore.utils import ColumnTable, InputError, Option
from milcore.workflows.dataset_conversion import make_slides, translate_missing_extra
from milcore.workflows.frontend import Frontend
from milcore.workflows.label_matching import match_label
from milcore.workflows.options import DataOptions, FilePath
from milcore.workflows.output_files import check_report_paths
from milcore.workflows.prediction_data import PredictionData, load_prediction_data
from milcore.workflows.reporting import check_thumbnails, report_unfamiliar_bags
from milcore.workflows.saved_model import SavedModel, load_model


def predict_file(
    model_path: FilePath,
    path: FilePath,
    data_options: DataOptions | None = None,
    *,
    probability: bool = False,
    at: Sequence[float] | None = None,
    report: FilePath | None = None,
    thumbnails: FilePath | None = None,
    frontend: Frontend | None = None,
) -> ColumnTable:
    """Apply a saved model to a data file, as `milcore predict` does.

    Args:
        model_path: A model file.
        path: A data file, or a directory with one file per bag.
        data_options: Options that override the input schema of the model.
        probability: Add the class probabilities, or the survival curve.
        at: The times at which to predict the survival probability.
        report: The output file for an HTML report.
        thumbnails: A directory of slide images, as backgrounds for the heat maps of the report.
        frontend: Receives progress and notes.

    Returns:
        The columns that `milcore predict` writes, by name, each of shape (n_examples,).
    """
    path = Path(path)
    data_options = data_options or DataOptions()
    frontend = frontend or Frontend()
    input_paths = [path, Path(model_path), *data_options.list_input_paths()]
    check_report_paths(report, None, thumbnails, input_paths)

    model = load_model(model_path)
    data = load_prediction_data(model, path, data_options, frontend)
    pos_label = _resolve_score_class(model, data_options.positive)
    times = validate_times(model.estimator, at)
    if probability:
        _check_probability_support(model.estimator)
    check_thumbnails(thumbnails, data.dataset)
    indices, excluded_ids = data.find_complete_examples(data_options.skip_missing)
    examples = data.examples.select(indices)

    with frontend.show_progress("predicting"), translate_missing_extra(data.problem):
        table, is_unfamiliar = _predict_columns(
            data, examples, indices, pos_label, probability, times
        )
    report_unfamiliar_bags(model.estimator, is_unfamiliar, frontend)

    if report is not None:
        with frontend.show_progress("writing the report"):
            from milcore.report import write_prediction_report  # matplotlib is slow to import.

            write_prediction_report(
                report,
                model.estimator,
                examples.X,
                title=f"Predictions for {path.resolve().name}",
                ids=examples.ids,
                starts=data.examples.offsets[indices],
                names=model.input_schema.label_names,
                at=times,
                left_out={**data.dataset.left_out, **excluded_ids},
                warnings=list(map(frontend.format_message, data.dataset.assumption_warnings)),
                inputs=input_paths,
                slides=make_slides(data.dataset),
                thumbnails=thumbnails,
                command=frontend.command,
                **examples.extras,
            )
    return model.input_schema.decode_labels(table)


def _predict_columns(
    data: PredictionData,
    examples: ExampleSet,
    indices: IntArray,
    pos_label: object,
    probability: bool,
    times: Sequence[float],
) -> tuple[ColumnTable, BoolArray | None]:
    """Return the output columns, and the mask of out-of-distribution bags or None.

    Args:
        examples: The examples of `data` at `indices`.
    """
    estimator = data.model.estimator
    dataset = data.dataset
    kind = data.problem.label_kind()
    predictions, distances = predict_with_unfamiliar_distances(estimator, examples, probability)
    predictions = predictions.with_column_names(data.model.input_schema.label_names)
    table = {"id": examples.ids, **predictions.with_pos_label(pos_label).columns()}
    if kind.is_time_to_event:
        table |= predict_survival_columns(estimator, examples, times)
    if probability and kind.is_time_to_event:
        curves = predict_survival_probabilities(estimator, examples, estimator.times_)
        table |= {f"survival:{time:.10g}": values for time, values in curves.items()}
    if kind.is_choice and dataset.offsets is not None:
        table[dataset.unit] = dataset.lines[dataset.offsets[indices] + predictions.labels]
    if distances is None:
        return table, None
    is_unfamiliar = distances > 1
    table["unfamiliar"] = is_unfamiliar.astype(int)
    table["unfamiliar_distance"] = distances
    return table, is_unfamiliar


def _resolve_score_class(model: SavedModel, positive: object) -> object:
    """Return the class that the column `score` refers to, or None for the model's default.

    A model of flat rows has no witnesses, so only the option `positive` determines that class.
    """
    classes = getattr(model.estimator, "classes_", None)
    if positive is None or classes is None:
        return model.pos_label
    pos_label = match_label(positive, classes)
    fitted_pos_label = getattr(model.estimator, "pos_label_", None)
    if fitted_pos_label not in (None, pos_label):
        raise InputError(
            f"the model's positive class is {fitted_pos_label}; to change it, refit with ",
            Option("positive", pos_label),
        )
    return pos_label


def _check_probability_support(estimator: Model) -> None:
    """Raise an `InputError` that says how to get probabilities, if `estimator` has none."""
    has_curves = hasattr(estimator, "predict_survival_function") and hasattr(estimator, "times_")
    if hasattr(estimator, "predict_proba") or has_curves:
        return
    reduction = estimator.reduction()
    kind = reduction.label_kind()
    if kind.is_continuous:
        raise InputError(
            Option("probability", True), " does not apply to a model of a continuous target"
        )

    fragments: list[object] = ["the scores of this model are not probabilities"]
    separator = "; refit it with "
    # An extra may weaken the labels, as complementary labels do. Those cannot be calibrated.
    has_strong_labels = get_label_kind(reduction) is kind
    if has_strong_labels and (kind.is_single_label or kind.is_multilabel):
        fragments += [separator, Option("calibrate", True)]
        separator = ", or with "
    pooling = reduction.likelihood_pooling
    if not ModelAdapter(estimator).has_reduction:
        if kind.is_ordinal:
            fragments += [separator, Option("calibrate", True)]
    elif pooling is not None or kind.is_ordinal:
        fragments += [separator, Option("loss", "logistic")]
        if pooling is not None and pooling != reduction.pooling:
            fragments += [" and ", Option("pooling", pooling.key)]
    raise InputError(*fragments)
