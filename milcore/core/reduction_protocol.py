"""The part of a `Reduction` that a target type may use."""

from typing import ClassVar, Protocol

from milcore.core.sample import Sample
from milcore.linalg import AnyArray, FloatArray


class ReductionProtocol(Protocol):
    """What `LabelKind` and `OutputDecoder` read from a reduction. `Reduction` documents each.

    `Reduction` depends on `LabelKind`, so this protocol keeps the dependency one-directional.
    """

    name: ClassVar[str]
    target: ClassVar[str]
    binary: ClassVar[bool]
    takes_bags: ClassVar[bool]
    takes_links: ClassVar[bool]
    takes_background: ClassVar[bool]

    def decision(self, sample: Sample, h: FloatArray) -> FloatArray:
        """Return the scores of the hypothesis `h`, shape (n, k)."""

    def predict(self, sample: Sample, h: FloatArray) -> AnyArray:
        """Return the encoded predictions of the hypothesis `h`."""
