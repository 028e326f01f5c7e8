"""The groups of options that several subcommands share, as they are typed."""

from dataclasses import Field, dataclass, fields
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from milcore.read_options import ReadOptions

_TYPE_BY_METAVAR = {"": bool, "FILE": Path}


def _make_column_option(help_text: str) -> object:
    return Option(metavar="COLUMN", help=help_text)


def _make_assignment_option(flag: str, help_text: str) -> object:
    return Option(flag, metavar="NAME=VALUE", help=f"{help_text}; may be repeated.")


def _make_read_parameter(field: Field[Any]) -> Parameter:
    """Return the Typer parameter for a field of `ReadOptions`, from the field's metadata."""
    metadata = field.metadata
    value_type: Any = _TYPE_BY_METAVAR.get(metadata["metavar"], str)
    if metadata.get("repeatable"):
        value_type = list[value_type]
    flag = "--" + field.name.replace("_", "-")
    if metadata.get("negative_flag"):
        flag += f"/--{metadata['negative_flag']}"
    option = Option(flag, metavar=metadata["metavar"] or None, help=metadata["help"])
    annotation = Annotated[value_type | None, option]
    return Parameter(
        field.name, Parameter.KEYWORD_ONLY, default=field.default, annotation=annotation
    )


def _make_data_signature() -> Signature:
    """Return the options of `DataArguments`. Read options without metadata have no flag here."""
    parameters = [_make_read_parameter(field) for field in fields(ReadOptions) if field.metadata]
    help_text = "Accept covariates or times outside the range of the training data."
    annotation = Annotated[bool, Option("--extrapolate", help=help_text)]
    extrapolate = Parameter(
        "extrapolate", Parameter.KEYWORD_ONLY, default=False, annotation=annotation
    )
    return Signature([*parameters, extrapolate])


SurvivalTimes = Annotated[
    list[float] | None,
    Option("--at", metavar="TIME", help="Predict survival up to this time; may be repeated."),
]


@dataclass(frozen=True, kw_only=True)
class DataArguments(ReadOptions):
    """How to read a data file. Each item of `extra` has the form NAME or NAME=COLUMN."""

    __signature__ = _make_data_signature()

    extra: list[str] | None = None
    extrapolate: bool = False


@dataclass(frozen=True)
class TrainingArguments:
    """The fields of `TrainingOptions`, and the read options that only fit and evaluate have."""

    problem: Annotated[
        str | None,
        Option(metavar="NAME", help="See `milcore plugins`. Default: selected from the columns."),
    ] = None
    estimator: Annotated[
        str | None,
        Option(metavar="NAME", help="Such as attention or extra_trees; see `milcore plugins`."),
    ] = None
    order: Annotated[
        str | None, Option(metavar="A,B,...", help="The ordinal classes, lowest first.")
    ] = None
    edges: Annotated[Path | None, Option(metavar="FILE", help="Edges between bags, by id.")] = None
    annotations: Annotated[
        Path | None, Option(metavar="FOLDER", help="QuPath outlines, one GeoJSON file per slide.")
    ] = None
    annotation_class: Annotated[
        list[str] | None, Option(metavar="NAME", help="A class that outlines witnesses.")
    ] = None
    mpp: Annotated[
        float | None, Option(help="Micrometers per pixel, for coordinates in micrometers.")
    ] = None
    weight: Annotated[str | None, _make_column_option("The weight of each example.")] = None
    keep_together: Annotated[
        list[str] | None,
        _make_column_option("Group the folds by this, besides patients; may be repeated."),
    ] = None
    site: Annotated[
        str | None,
        _make_column_option("The hospital, scanner or batch: tune and test for unseen ones."),
    ] = None
    subgroup: Annotated[
        list[str] | None,
        _make_column_option("Compute the metrics for each of its values; may be repeated."),
    ] = None
    split: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN|FILE",
            help="Predefined subsets (train, val, test) or folds; may be a directory.",
        ),
    ] = None
    allow_split_patients: Annotated[
        bool,
        Option("--allow-split-patients", help="Accept a --split with a patient in two subsets."),
    ] = False
    allow_feature: Annotated[
        list[str] | None,
        _make_column_option("Keep a feature that restates the label or the row order."),
    ] = None
    scale: Annotated[bool, Option(help="Whether to scale the features.")] = True
    tune: Annotated[
        bool | None,
        Option(help="Tune by cross-validation. Default: for bags, unless a hyperparameter is set."),
    ] = None
    calibrate: Annotated[
        bool, Option("--calibrate", help="Calibrate a classifier on out-of-fold scores.")
    ] = False
    sensitivity: Annotated[
        float | None,
        Option(metavar="SHARE", help="Calibrate, and set the threshold for this sensitivity."),
    ] = None


@dataclass(frozen=True)
class EstimatorArguments:
    """The estimator's parameters, by their names in Python. None keeps the default."""

    C: Annotated[float | None, Option("-C", "--C", help="The weight of the loss: 1.")] = None
    loss: Annotated[
        str | None, Option(metavar="NAME", help="Such as hinge or logistic; see `milcore plugins`.")
    ] = None
    pooling: Annotated[
        str | None,
        Option(metavar="NAME", help="Such as max, mean, softmax or top5%, or a number p."),
    ] = None
    kernel: Annotated[
        str | None, Option(metavar="NAME", help="linear, rbf, poly or a plugin's kernel.")
    ] = None
    gamma: Annotated[
        str | None, Option(metavar="NUMBER", help="The kernel coefficient, or scale, or auto.")
    ] = None
    degree: Annotated[int | None, Option(help="The degree of poly: 3.")] = None
    n_components: Annotated[
        int | None, Option("--components", min=1, help="Approximate the kernel (Nyström).")
    ] = None
    background: Annotated[
        str | None, Option(metavar="LABEL", help="The class that is the absence of the others.")
    ] = None
    class_weight: Annotated[
        str | None, Option(metavar="WEIGHTS", help="balanced, or as in yes=5,no=1.")
    ] = None
    classes: Annotated[
        str | None, Option(metavar="A,B,...", help="All classes, if some never occur as a label.")
    ] = None
    mu: Annotated[float | None, Option(help="The weight of each edge: 0.1.")] = None
    shared: Annotated[float | None, Option(help="How much the tasks share: 0.")] = None
    fit_intercept: Annotated[
        bool | None, Option("--intercept/--no-intercept", help="Whether to fit an intercept.")
    ] = None
    max_norm: Annotated[float | None, Option(help="The maximum norm of the weights.")] = None
    candidates: Annotated[
        list[str] | None,
        Option("--candidate", metavar="NAME", help="An estimator for the tuner; may be repeated."),
    ] = None
    solver: Annotated[str | None, Option(metavar="NAME", help="See `milcore plugins`.")] = None
    solver_options: Annotated[
        list[str] | None, _make_assignment_option("--solver-option", "An option of the solver")
    ] = None
    tol: Annotated[float | None, Option(help="The relative gap to stop at: 0.001.")] = None
    max_iter: Annotated[int | None, Option(min=1, help="The maximum of outer iterations.")] = None
    n_init: Annotated[int | None, Option(min=1, help="The number of initializations: 3.")] = None
    random_state: Annotated[
        int | None, Option("--seed", min=0, max=2**32 - 1, metavar="INT", help="The seed: 0.")
    ] = None
    assignments: Annotated[
        list[str] | None,
        _make_assignment_option("--set", "Any other parameter, or an option of the problem"),
    ] = None


@dataclass(frozen=True)
class ReportArguments:
    """The HTML report of evaluate or predict."""

    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write the results and heat maps as HTML.")
    ] = None
    thumbnails: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Images named after the slides, to draw heat maps on."),
    ] = None


@dataclass(frozen=True)
class EvaluationArguments(ReportArguments):
    """The fields of `EvaluationOptions`."""

    folds: Annotated[int | None, Option(min=2, help="The number of folds: 5.")] = None
    repeats: Annotated[int | None, Option(min=1, help="The number of repeats: 1.")] = None
    baseline: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="An estimator to compare with; may be repeated."),
    ] = None
    model: Annotated[
        Path | None, Option(metavar="FILE", help="Evaluate this saved model, without training.")
    ] = None
    other_patients: Annotated[
        bool,
        Option("--other-patients", help="Ids that also occur in training refer to other people."),
    ] = False
    at: SurvivalTimes = None
    predictions: Annotated[
        Path | None, Option(metavar="FILE", help="Write the out-of-fold predictions here.")
    ] = None
    instance_scores: Annotated[
        Path | None, Option(metavar="FILE", help="Write the out-of-fold instance scores here.")
    ] = None
    figures: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Write each figure as SVG and PDF, and its data as CSV."),
    ] = None
