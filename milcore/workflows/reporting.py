"""The reporting that prediction and evaluation have in common."""

from milcore.io import Dataset
from milcore.linalg import BoolArray
from milcore.persistence import Model
from milcore.report import describe_unfamiliar_bags
from milcore.utils import Option, warn
from milcore.workflows.frontend import Frontend
from milcore.workflows.options import FilePath


def check_thumbnails(directory: FilePath | None, dataset: Dataset) -> None:
    """Raise `InputError`, before any long computation, if no slide has an image in `directory`."""
    if directory is None:
        return
    from milcore.report.thumbnails import Thumbnails  # Pillow is slow to import.

    Thumbnails(directory, dataset.slides or dataset.names)


def report_unfamiliar_bags(
    estimator: Model, is_unfamiliar: BoolArray | None, frontend: Frontend
) -> None:
    """Report how many bags are out of distribution, or that the model cannot detect them."""
    if not estimator.reduction().takes_bags or not hasattr(estimator, "unfamiliar"):
        return
    text, is_alarming = describe_unfamiliar_bags(is_unfamiliar)
    if is_alarming:
        warn(text)
    else:
        frontend.send_note(text)


def report_arbitrary_pos_label(pos_label: object, frontend: Frontend) -> None:
    """Report that neither an option nor the class names determined the positive class."""
    frontend.send_note(
        Option("positive"),
        f" was not given, and neither class name is customarily positive; scores, sensitivity and "
        f"heat maps refer to '{pos_label}', the last in sorted order",
    )
