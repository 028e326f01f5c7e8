"""The `Loss` interface, and the built-in margin losses."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from types import ModuleType
from typing import Any, ClassVar, SupportsIndex, TypeAlias

import numpy as np
from scipy.special import entr, expit

from milcore.core.discovery import get_registered, make_unknown_name_error
from milcore.linalg import FloatArray

ElementwiseFunction = Callable[[FloatArray], FloatArray]
CvxpyExpression: TypeAlias = Any  # The core does not import CVXPY.


@dataclass(frozen=True)
class Loss:
    """A convex, non-increasing function of a margin c, with its first two derivatives.

    The keyword-only fields are optional. A solver or bound that requires a missing one reports the
    problem as unsupported.

    Attributes:
        name: The name under which it is registered.
        value: The loss, applied elementwise to an array of margins.
        slope: Its first derivative, or a subgradient.
        curvature: Its second derivative.
        lipschitz: The Lipschitz constant. If there is no global one, a function that maps a loss
            value to the Lipschitz constant on that sublevel set.
        smooth: Whether the loss is differentiable.
        tangent: The conjugate. It maps t to the pair of the nearest t for which -t is a slope of
            the loss, and the largest b with loss(c) >= b - t c for all c.
        conic: Maps the module `cvxpy` and an expression c to the expression for loss(c).
        quadratic: Whether that expression can be part of a quadratic program.
    """

    _plugin_category: ClassVar[str] = "losses"

    name: str
    value: ElementwiseFunction = field(repr=False)
    slope: ElementwiseFunction = field(repr=False)
    curvature: ElementwiseFunction = field(repr=False)
    _: KW_ONLY
    lipschitz: float | ElementwiseFunction | None = field(default=None, repr=False)
    smooth: bool = field(default=True, repr=False)
    tangent: Callable[[FloatArray], tuple[FloatArray, FloatArray]] | None = field(
        default=None, repr=False
    )
    conic: Callable[[ModuleType, CvxpyExpression], CvxpyExpression] | None = field(
        default=None, repr=False
    )
    quadratic: bool = field(default=False, repr=False)

    def __call__(self, margins: FloatArray) -> FloatArray:
        return self.value(margins)

    @property
    def key(self) -> str:
        """The argument for which `Loss.named` returns this loss, if it is registered."""
        return self.name

    @property
    def is_registered(self) -> bool:
        """Whether `key` identifies this loss, so that a model file needs to store only the key."""
        return self == _find_loss(self.name)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        if self.is_registered:
            return Loss.named, (self.name,)
        return super().__reduce_ex__(protocol)

    @staticmethod
    def named(name: "str | Loss") -> "Loss":
        """Return the registered loss with this `name`. A `Loss` is returned unchanged."""
        if isinstance(name, Loss):
            return name
        loss = _find_loss(name) if isinstance(name, str) else None
        if loss is None:
            raise make_unknown_name_error("loss must be a Loss or", "losses", name)
        return loss


def _find_loss(name: str) -> Loss | None:
    return _BUILTIN_LOSSES.get(name) or get_registered("losses").get(name)


def _compute_hinge_tangent(t: FloatArray) -> tuple[FloatArray, FloatArray]:
    t = np.clip(t, 0, 1)
    return t, t


def _compute_squared_hinge_tangent(t: FloatArray) -> tuple[FloatArray, FloatArray]:
    t = np.clip(t, 0, 1e100)  # Keeps t**2 finite.
    return t, t - t**2 / 4


def _compute_logistic_tangent(t: FloatArray) -> tuple[FloatArray, FloatArray]:
    t = np.clip(t, 0, 1)
    return t, entr(t) + entr(1 - t)


HINGE = Loss(
    name="hinge",
    value=lambda c: np.maximum(0, 1 - c),
    slope=lambda c: -1.0 * (c < 1),
    curvature=np.zeros_like,
    lipschitz=1.0,
    smooth=False,
    tangent=_compute_hinge_tangent,
    conic=lambda cp, c: cp.pos(1 - c),
    quadratic=True,
)
SQUARED_HINGE = Loss(
    name="squared_hinge",
    value=lambda c: np.maximum(0, 1 - c) ** 2,
    slope=lambda c: -2 * np.maximum(0, 1 - c),
    curvature=lambda c: 2.0 * (c < 1),
    lipschitz=lambda value: 2 * np.sqrt(value),
    tangent=_compute_squared_hinge_tangent,
    conic=lambda cp, c: cp.square(cp.pos(1 - c)),
    quadratic=True,
)
LOGISTIC = Loss(
    name="logistic",
    value=lambda c: np.maximum(0, -c) + np.log1p(np.exp(-np.abs(c))),
    slope=lambda c: -expit(-c),
    curvature=lambda c: expit(c) * expit(-c),
    lipschitz=1.0,
    tangent=_compute_logistic_tangent,
    conic=lambda cp, c: cp.logistic(-c),
)
LINEAR = Loss(
    name="linear",
    value=np.negative,
    slope=lambda c: np.full_like(c, -1.0),
    curvature=np.zeros_like,
    lipschitz=1.0,
    tangent=lambda t: (np.ones_like(t), np.zeros_like(t)),
    conic=lambda cp, c: -c,
    quadratic=True,
)

# A plugin may look these up at import time, before the registry is complete.
_BUILTIN_LOSSES = {loss.name: loss for loss in (HINGE, SQUARED_HINGE, LOGISTIC, LINEAR)}
