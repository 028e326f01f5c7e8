"""The subcommands. Each one converts its arguments, calls a workflow, and prints the result.

Imports inside the functions keep `--help` fast, and load only what a subcommand needs.
"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option, Typer

from milcore import __version__, workflows
from milcore.cli._arguments import (
    DataArguments,
    EstimatorArguments,
    EvaluationArguments,
    ReportArguments,
    SurvivalTimes,
    TrainingArguments,
)
from milcore.cli._parser import StrictCommand, expand_argument_groups

app = Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _make_plot_option(subject: str) -> object:
    return Option(metavar="FILE", help=f"Plot {subject}, as .png, .svg or .pdf.")


def _make_column_option(contents: str) -> object:
    return Option(metavar="COLUMN", help=f"The column of {contents}; repeat if the files differ.")


DataPath = Annotated[Path, Argument(metavar="DATA", help="A data file, or a directory of bags.")]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model file.")]
JsonFlag = Annotated[bool, Option("--json", help="Write JSON.")]
OutputPath = Annotated[
    Path | None, Option("--output", "-o", metavar="FILE", help="Write here, not to stdout.")
]
ConvergencePlotPath = Annotated[
    Path | None, _make_plot_option("the objective, the duality gap and the bound")
]


@app.callback(invoke_without_command=True)
def handle_global_options(
    context: Context,
    version: Annotated[bool, Option("--version", help="Show the version and exit.")] = False,
) -> None:
    """Learn from weak labels, by reduction to multiple-instance learning.

    \b
    Example:
      milcore demo --write .
      milcore fit train.csv --bag molecule --label active -o model.milcore
      milcore predict model.milcore new.csv
    """
    if version or context.invoked_subcommand is None:
        print(f"milcore {__version__}" if version else context.get_help())
        raise Exit


@app.command("fit", cls=StrictCommand)
@expand_argument_groups
def run_fit(
    data_path: DataPath,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The model to write.")],
    data_arguments: DataArguments,
    training_arguments: TrainingArguments,
    estimator_arguments: EstimatorArguments,
    plot: ConvergencePlotPath = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a model on a file, and save it.

    Specify a column by name or by number. Every column without a role is a feature.

    \b
    Examples:
      milcore fit train.csv --bag molecule --label active -o model.milcore
      milcore fit slides --labels clinical.xlsx --time months --event relapse -o risk.milcore
      milcore fit choices.csv --group trip --choice chosen -o ranker.milcore
    """
    from milcore.cli import _conversion, _model_summary, _output
    from milcore.utils import InputError
    from milcore.workflows.model_summary import write_convergence_plot
    from milcore.workflows.output_files import check_plot_path

    data_options = _conversion.make_data_options(data_arguments, training_arguments)
    training_options = _conversion.make_training_options(training_arguments)
    params = _conversion.make_estimator_params(estimator_arguments, training_arguments.estimator)
    if plot is not None:
        input_paths = [data_path, training_options.edges, *data_options.list_input_paths()]
        check_plot_path(plot, [output, *input_paths])
        if training_options.estimator is not None:
            raise InputError("--plot shows a solver run, which --estimator has not; remove one")
        if training_options.tune:
            raise InputError("--plot shows one solver run, but --tune runs many; remove one")
        training_options = replace(training_options, tune=False)
    model = workflows.fit_file(
        data_path, output, data_options, training_options, params, frontend=_output.make_frontend()
    )
    if plot is not None:
        write_convergence_plot(model, plot)
    _model_summary.print_model(model, output, as_json)


@app.command("predict", cls=StrictCommand)
@expand_argument_groups
def run_predict(
    context: Context,
    model_path: ModelPath,
    data_path: DataPath,
    data_arguments: DataArguments,
    report_arguments: ReportArguments,
    probability: Annotated[
        bool,
        Option("--probability", help="Add the probability of the prediction and of each class."),
    ] = False,
    at: SurvivalTimes = None,
    output: OutputPath = None,
    as_json: JsonFlag = False,
) -> None:
    """Write id,label,score for each example, as CSV.

    `unfamiliar` is 1 for a bag outside the training distribution: `unfamiliar_distance` is above 1.
    A model from `milcore fit` stores its columns. One fitted on arrays needs --bag or --group.

    \b
    Example:
      milcore predict model.milcore new.csv
    """
    from milcore.cli import _conversion, _output
    from milcore.workflows.output_files import TABLE_SUFFIXES, check_output_path, write_result_table

    data_options = _conversion.make_data_options(data_arguments)
    input_paths = [data_path, model_path, *data_options.list_input_paths()]
    check_output_path(output, [report_arguments.report, *input_paths], TABLE_SUFFIXES)
    table = workflows.predict_file(
        model_path,
        data_path,
        data_options,
        probability=probability,
        at=at,
        report=report_arguments.report,
        thumbnails=report_arguments.thumbnails,
        frontend=_output.make_frontend(context.obj),
    )
    write_result_table([table], output or sys.stdout, as_json)


@app.command("explain", cls=StrictCommand)
@expand_argument_groups
def run_explain(
    model_path: ModelPath,
    data_path: DataPath,
    data_arguments: DataArguments,
    top: Annotated[
        int | None,
        Option(min=0, help="Instances per bag; 0 is all. Default: 1, or all for GeoJSON."),
    ] = None,
    only: Annotated[
        list[str] | None,
        Option(metavar="ID", help="Only this bag, or this patient barcode; may be repeated."),
    ] = None,
    output: OutputPath = None,
    patch_size: Annotated[
        float | None, Option(metavar="SIDE", help="For GeoJSON, in the unit of the coordinates.")
    ] = None,
    mpp: Annotated[
        float | None,
        Option(metavar="NUMBER", help="Micrometers per pixel, for GeoJSON from micrometers."),
    ] = None,
    plot: Annotated[
        Path | None, _make_plot_option("the instance scores of the first 12 bags")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write each bag's top-scoring instances, with their line in the file.

    An output that ends in .geojson gets each patch as a square with its score, for QuPath.
    A score above 0 is evidence for the class of --positive: by default the positive class of two,
    and the predicted class of more.

    \b
    Examples:
      milcore explain model.milcore slides --only A-007 -o A-007.geojson
      milcore explain model.milcore new.csv --top 3 --plot scores.png
    """
    from milcore.cli import _conversion, _output
    from milcore.workflows.output_files import TABLE_SUFFIXES, check_output_path, write_result_table

    data_options = _conversion.make_data_options(data_arguments)
    input_paths = [model_path, data_path, *data_options.list_input_paths()]
    check_output_path(output, [plot, *input_paths], (*TABLE_SUFFIXES, ".geojson"))
    is_geojson = output is not None and output.suffix.lower() == ".geojson"
    batches = workflows.explain_file(
        model_path,
        data_path,
        data_options,
        top=top,
        only=only,
        geojson=output if is_geojson else None,
        patch_size=patch_size,
        mpp=mpp,
        plot=plot,
        frontend=_output.make_frontend(),
    )
    if not is_geojson:
        write_result_table(batches, output or sys.stdout, as_json)


@app.command("evaluate", cls=StrictCommand)
@expand_argument_groups
def run_evaluate(
    context: Context,
    data_path: DataPath,
    data_arguments: DataArguments,
    training_arguments: TrainingArguments,
    estimator_arguments: EstimatorArguments,
    evaluation_arguments: EvaluationArguments,
    as_json: JsonFlag = False,
) -> None:
    """Cross-validate, or evaluate a saved model on another cohort.

    \b
    Examples:
      milcore evaluate train.csv --bag molecule --label active --report report.html
      milcore evaluate external --labels external.xlsx --model model.milcore
    """
    from milcore.cli import _conversion, _evaluation_summary, _output

    result = workflows.evaluate_file(
        data_path,
        _conversion.make_data_options(data_arguments, training_arguments),
        _conversion.make_training_options(training_arguments),
        _conversion.make_estimator_params(estimator_arguments, training_arguments.estimator),
        workflows.EvaluationOptions(**vars(evaluation_arguments)),
        frontend=_output.make_frontend(context.obj),
    )
    _evaluation_summary.print_evaluation(result.evaluation, result.summary, as_json)


@app.command("compare", cls=StrictCommand)
def run_compare(
    first_path: Annotated[
        Path, Argument(metavar="A", help="A file from `evaluate --predictions`.")
    ],
    second_path: Annotated[
        Path, Argument(metavar="B", help="Another, or any table with ids, true labels and scores.")
    ],
    id: Annotated[list[str] | None, _make_column_option("the ids")] = None,
    truth: Annotated[list[str] | None, _make_column_option("the true labels, or times")] = None,
    score: Annotated[list[str] | None, _make_column_option("the scores")] = None,
    event: Annotated[list[str] | None, _make_column_option("the events, 1 or 0")] = None,
    fold: Annotated[list[str] | None, _make_column_option("the folds")] = None,
    patient: Annotated[list[str] | None, _make_column_option("the patients")] = None,
    positive: Annotated[
        str | None,
        Option(metavar="LABEL", help="The class of high scores, if a file does not determine it."),
    ] = None,
    skip_missing: Annotated[
        bool, Option("--skip-missing", help="Exclude the ids that occur in only one file.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Compute the paired difference, A minus B, of two models' held-out predictions.

    \b
    Example:
      milcore compare tuned.csv untuned.csv
    """
    from milcore.cli import _evaluation_summary

    columns = {
        "id": id,
        "truth": truth,
        "score": score,
        "event": event,
        "fold": fold,
        "patient": patient,
    }
    comparison = workflows.compare_files(
        first_path, second_path, columns=columns, positive=positive, skip_missing=skip_missing
    )
    _evaluation_summary.print_comparison(comparison, first_path, second_path, as_json)


@app.command("inspect", cls=StrictCommand)
def run_inspect(
    model_path: ModelPath, plot: ConvergencePlotPath = None, as_json: JsonFlag = False
) -> None:
    """Show a model's parameters, objective, duality gap and bound.

    \b
    Example:
      milcore inspect model.milcore
    """
    from milcore.cli import _model_summary
    from milcore.workflows.model_summary import write_convergence_plot
    from milcore.workflows.output_files import check_plot_path

    check_plot_path(plot, [model_path])
    model = workflows.load_model(model_path)
    if plot is not None:
        write_convergence_plot(model, plot)
    _model_summary.print_model(model, model_path, as_json)


@app.command("plugins", cls=StrictCommand)
def run_plugins(as_json: JsonFlag = False) -> None:
    """List the problems, estimators, solvers and other components, and any load failure.

    \b
    Example:
      milcore plugins --json
    """
    from milcore.cli import _plugins

    _plugins.print_plugins(as_json)


@app.command("demo", cls=StrictCommand)
def run_demo(
    digit: Annotated[int, Option(min=0, max=9, help="The digit that makes a bag positive.")] = 7,
    write: Annotated[
        Path | None, Option(metavar="FOLDER", help="Only write small sample CSV files.")
    ] = None,
    cohort: Annotated[
        Path | None, Option(metavar="FOLDER", help="Only write slides and clinical workbooks.")
    ] = None,
    plot: Annotated[
        Path | None, _make_plot_option("some held-out bags and their witnesses")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Find a handwritten digit, given only labels for bags of digits.

    \b
    Examples:
      milcore demo --plot digits.png
      milcore demo --write .
      milcore demo --cohort .
    """
    from milcore.cli import _demo

    if write is None and cohort is None:
        _demo.show_digit_demo(digit, plot, as_json)
    else:
        _demo.write_and_list_samples(write, cohort, as_json)
