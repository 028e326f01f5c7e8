"""The options of the workflows. Each field has the name of the matching CLI option."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from milcore.read_options import ReadOptions
from milcore.utils import Option

FilePath = str | os.PathLike[str]

# Read options that accept one value or several. The workflows merge them with the lists in a
# model's `InputSchema`, so they are converted to lists of strings first.
_LIST_OPTIONS = ("label", "event", "censored", "covariate", "ignore")


@dataclass(frozen=True, kw_only=True)
class DataOptions(ReadOptions):
    """How to read a data file: the keywords of `milcore.io.read`, and two further options.

    Attributes:
        extra: The column that holds each extra of the problem, by the name of the extra. A
            per-instance extra must be numeric.
        extrapolate: Apply a saved model even if covariates or survival times are outside the
            range of the training data.
    """

    extra: Mapping[str, str] = field(default_factory=dict)
    extrapolate: bool = False

    def get_read_options(self) -> dict[str, Any]:
        """Return the keywords of `milcore.io.read` that are set, except `extra`."""
        read_options = {}
        for option in fields(ReadOptions):
            value = getattr(self, option.name)
            if option.name == "extra" or value == option.default:
                continue
            if option.name in _LIST_OPTIONS:
                value = _to_string_list(value)
            elif option.name == "positive":
                value = str(value)
            read_options[option.name] = value
        return read_options

    def list_input_paths(self) -> list[Path]:
        """Return the files that these options may refer to, which no output may overwrite."""
        names = map(_to_string_list, (self.labels, self.slides, self.split))
        return [Path(name) for option_names in names for name in option_names]


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """Which model to train, and which inputs to use besides the data file.

    Attributes:
        problem: The name of an installed problem. By default it is selected from the columns.
        estimator: The name of an installed estimator of bags, to use instead of a reduction.
        order: The ordinal classes, lowest first. This selects an ordinal problem.
        edges: A file of edges between bags.
        annotations: A directory with one QuPath GeoJSON file per slide.
        annotation_class: The annotation classes that outline witnesses.
        mpp: Micrometers per pixel, if the coordinates are in micrometers.
        allow_split_patients: Accept a predefined split that puts a patient in several subsets.
        allow_feature: The names or glob patterns of feature columns to keep even if they restate
            the label or the row order.
        scale: Whether an untuned model scales the features.
        tune: Whether to select hyperparameters by cross-validation. By default, models of labeled
            bags are tuned unless a hyperparameter is set.
        calibrate: Calibrate a classifier on out-of-fold scores.
        sensitivity: Calibrate, and set the decision threshold to reach this sensitivity.
    """

    problem: str | None = None
    estimator: str | None = None
    order: Sequence[object] | None = None
    edges: FilePath | None = None
    annotations: FilePath | None = None
    annotation_class: Sequence[str] | None = None
    mpp: float | None = None
    allow_split_patients: bool = False
    allow_feature: Sequence[str] | None = None
    scale: bool = True
    tune: bool | None = None
    calibrate: bool = False
    sensitivity: float | None = None

    def get_non_default_values(self) -> dict[str, object]:
        """Return the fields that differ from their defaults."""
        defaults = vars(TrainingOptions())
        return {name: value for name, value in vars(self).items() if value != defaults[name]}


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions:
    """How `evaluate_file` validates, and which files it writes.

    Attributes:
        folds: The number of cross-validation folds; 5 by default.
        repeats: The number of cross-validation repeats; 1 by default.
        baseline: The names of installed estimators, as further baselines on the same folds.
        model: A model file to validate, instead of training models.
        other_patients: Patient ids that also occur in the training data of `model` refer to
            different people.
        at: The times at which to compute survival metrics.
        predictions: The output file for the out-of-fold predictions.
        instance_scores: The output file for the out-of-fold instance scores.
        report: The output file for the HTML report.
        figures: The output directory for the figures of the report and their data.
        thumbnails: A directory of slide images, as backgrounds for the heat maps.
    """

    folds: int | None = None
    repeats: int | None = None
    baseline: Sequence[str] | None = None
    model: FilePath | None = None
    other_patients: bool = False
    at: Sequence[float] | None = None
    predictions: FilePath | None = None
    instance_scores: FilePath | None = None
    report: FilePath | None = None
    figures: FilePath | None = None
    thumbnails: FilePath | None = None


class ParameterOption(Option):
    """An estimator parameter in a message. The CLI shows `--set NAME` if it has no flag."""


def make_column_option(name: str) -> Option:
    """Return the reference to a column option for a message, as in `--bag COLUMN`."""
    return Option(name, placeholder="COLUMN")


def _to_string_list(value: object) -> list[str]:
    if value is None:
        return []
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [str(item) for item in value]
    return [str(value)]
