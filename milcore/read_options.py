"""The options for reading data, shared by `milcore.io.read` and the CLI.

This module is outside `milcore.io` and imports only the standard library, so that
`milcore --help` starts without NumPy or pandas. `milcore.io.options` validates the options and
distributes them among the stages of `read`.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

File = str | os.PathLike[str]
Column = str | int
Columns = Column | Iterable[Column] | None


def _declare_option(
    help_text: str,
    metavar: str = "",
    default: bool | None = None,
    *,
    repeatable: bool = False,
    negative_flag: str = "",
) -> Any:
    """Return a dataclass field whose metadata describes its CLI option.

    `metavar` is the placeholder for the value in the help text; a boolean flag has none.
    `negative_flag` is the name of the flag that sets the option to False.
    """
    metadata = {"help": help_text, "metavar": metavar, "repeatable": repeatable}
    if negative_flag:
        metadata["negative_flag"] = negative_flag
    return field(default=default, metadata=metadata)


def _declare_columns(help_text: str) -> Any:
    return _declare_option(help_text, "COLUMN", repeatable=True)


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The keywords of `milcore.io.read`. In the CLI, `skip_missing` is `--skip-missing`.

    A column is specified by name or by one-based number (-1 is the last). Each column without a
    role is a feature.
    """

    bag: Columns = _declare_columns(
        "The id of each row's bag, or the patient whose slides to join."
    )
    label: Columns = _declare_columns("The label; repeat for several.")
    time: Columns = _declare_columns(
        "The time to the event or the last follow-up; of several, the filled one counts."
    )
    event: Columns = _declare_option(
        "1, yes or VALUE if the event was seen; may be repeated.", "COLUMN[=VALUE]", repeatable=True
    )
    covariate: Columns = _declare_columns("Known of the whole bag, such as age; may be repeated.")
    relation: Columns = _declare_columns("<, = or >: whether the label is a limit, or exact.")
    marks: Column | None = _declare_option(
        "1 or 0 on instances known to be witnesses, or not.", "COLUMN"
    )
    group: Columns = _declare_columns("The id of each row's choice set.")
    choice: Column | None = _declare_option(
        "1 on the chosen row of each set, or a grade.", "COLUMN"
    )
    task: Columns = _declare_columns("Each example's task.")
    id: Columns = _declare_columns("The name of each flat row.")
    slide: Column | None = _declare_option("The clinical column that names the files.", "COLUMN")
    instance: Column | None = _declare_option(
        "The name of each instance, such as a conformer.", "COLUMN"
    )
    extra: Columns = _declare_option("An extra of the problem.", "NAME[=COLUMN]", repeatable=True)
    coords: Columns = _declare_columns("Each instance's position; repeat for y.")
    ignore: Columns = _declare_columns(
        "Leave a column out, or all that match a pattern such as 'Meta_*'; may be repeated."
    )
    categorical: Columns | Mapping[str, Iterable[str]] = _declare_columns(
        "Read its values as categories; may be repeated."
    )
    interact: Columns = _declare_columns(
        "An attribute of the whole choice set, to multiply by the other features; may be repeated."
    )
    patient_pattern: str | None = _declare_option(
        "Its first group extracts the patient from a bag's id.", "REGEX"
    )

    labels: File | Iterable[File] | None = _declare_option(
        "A clinical table or workbook, or Mulan's XML; may be repeated.", "FILE", repeatable=True
    )
    slides: File | None = _declare_option("A table that ties slides to patients.", "FILE")
    sheet: str | Iterable[str] | None = _declare_option(
        "The sheet of a workbook; may be repeated.", "NAME", repeatable=True
    )
    layer: str | None = _declare_option(
        "AnnData's features: a layer, a key of obsm, or raw.", "NAME"
    )

    missing: str | Iterable[str] | None = _declare_option(
        "Your own code for a missing value, such as -999; may be repeated.",
        "VALUE",
        repeatable=True,
    )
    censored: str | Iterable[str] | None = _declare_option(
        "A value of the event's column that means censored; may be repeated.",
        "VALUE",
        repeatable=True,
    )
    average: bool = _declare_option("Average the repeated measurements of a bag.", default=False)
    any_encoder: bool = _declare_option(
        "Accept features of another encoder, magnification, patch size or PCA.", default=False
    )
    each_slide: bool = _declare_option(
        "Without a table, take each slide for a patient.", default=False
    )
    instance_labels: bool = _declare_option(
        "One positive instance makes its bag positive.", default=False
    )
    label_separator: str | None = _declare_option(
        "The text between the labels in a cell that lists several.", "TEXT"
    )
    positive: str | float | Iterable[str] | None = _declare_option(
        "The class of interest; with several labels, may be repeated.",
        "[COLUMN=]LABEL",
        repeatable=True,
    )
    ranks: bool | None = _declare_option("Whether the lowest choice wins.", negative_flag="grades")
    skip_missing: bool = _declare_option(
        "Leave out what lacks a file, a row, instances or a label.", default=False
    )
    unlabelled: bool = _declare_option("Allow bags without a label.", default=False)

    format: str | None = _declare_option(
        "Such as csv, arff or libsvm; see `milcore plugins`.", "NAME"
    )
    header: bool | None = _declare_option(
        "Whether a row names the columns.", negative_flag="no-header"
    )
    separator: str | None = _declare_option("Or tab, or space.", "MARK")
    decimal: str | None = _declare_option("A point or a comma.", "MARK")
    encoding: str | None = _declare_option("Such as latin-2.", "NAME")
    zero_based: bool | None = _declare_option("The first LIBSVM index.", negative_flag="one-based")

    # The CLI has the next five options only in subcommands that train or evaluate a model.
    weight: Column | None = None
    """Each example's weight."""
    site: Column | None = None
    """Each example's hospital, scanner or batch."""
    keep_together: Columns = None
    """Columns whose equal values join examples into `Dataset.groups`, as patients do."""
    subgroup: Columns = None
    """Categories of examples, to return in `Dataset.subgroups`."""
    split: Columns | File | Iterable[File] = None
    """Columns, files or a directory that define each example's subset or fold."""

    # `Dataset.options` contains the remaining options, for reading new data for a model.
    features: Iterable[str] | int | None = None
    """The feature names or the feature count of a fitted model. Implies prediction."""
    optional: Columns = None
    """The `extra` columns that may have missing values."""
    numeric: bool = False
    """Raise `InputError` for a label that is not a number."""
    unit: Iterable[str] | None = None
    """The unit of each label, such as nM, to which other concentrations are converted."""
    classes: Mapping[str, Iterable[str]] | None = None
    """The known classes of each categorical label or covariate."""
    provenance: Mapping[str, str] | None = None
    """The fields of `milcore.io.Provenance` with which the files must agree."""
    encoder: str | None = None
    """The encoder that files must record, if they record one."""
