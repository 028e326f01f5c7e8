"""Optional capabilities of a fitted label encoding. Test for one with `isinstance`."""

from typing import Protocol, runtime_checkable

from numpy.typing import ArrayLike

from milcore.core import LabelKind
from milcore.linalg import FloatArray


@runtime_checkable
class SupportsNegativeClass(Protocol):
    """An encoding of classes, in which one class can be defined by having no witnesses."""

    @property
    def negative_index(self) -> int | None:
        """The index in `classes_` of the class without witnesses, or None."""

    @property
    def one_hot(self) -> bool:
        """Whether y is encoded as an indicator matrix, and each class is fitted one-vs-rest."""

    def with_negative_class(self, negative_index: int | None) -> LabelKind:
        """Return the encoding in which that class was inferred to have no witnesses."""


@runtime_checkable
class SupportsOutputFlipping(Protocol):
    """An encoding of several outputs, each of which can be reversed separately."""

    @property
    def output_names(self) -> list[str] | None:
        """The column names, if y was a DataFrame."""

    @property
    def output_count(self) -> int:
        """The number of outputs."""

    def flip_outputs(self, z_scores: FloatArray) -> LabelKind:
        """Return the encoding in which a bag's highest instances determine every output.

        Args:
            z_scores: For each output, by how many standard errors the lowest instances predict
                it better than the highest ones. Shape (output_count,).
        """


@runtime_checkable
class SupportsSurvivalCurves(Protocol):
    """An encoding of event times as discrete intervals."""

    def interpolate_survival(
        self, survival: FloatArray, times: ArrayLike | None = None
    ) -> FloatArray:
        """Return the survival probabilities at `times`, from those at the intervals' ends."""
