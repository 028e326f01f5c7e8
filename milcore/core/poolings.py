"""The `Pooling` interface, and max, mean, softmax and p-norm pooling."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real
from types import ModuleType
from typing import Any, ClassVar

import numpy as np
from scipy.special import entr

from milcore.core.discovery import get_registered, make_unknown_name_error
from milcore.core.losses import CvxpyExpression
from milcore.linalg import (
    FloatArray,
    IntArray,
    make_mean_weights,
    segment_argmax,
    spread,
    sum_segments,
)
from milcore.utils import InputError

_MAX_UNSHIFTED_EXPONENT = 50  # Below this magnitude, a sum of exponentials fits in float32.


@dataclass(frozen=True, eq=False)
class Pooling:
    """A convex, non-decreasing function Psi that reduces each segment of a ragged array.

    A subclass implements `pool` and `shares`, and is instantiated with its name. The other members
    are optional. A solver or bound that requires a missing one reports the problem as unsupported.

    Attributes:
        name: The name under which it is registered.
        p: The exponent, if it is a p-norm.
        smooth: Whether Psi is differentiable.
        keeps_single: Whether Psi is the identity on a segment with one element.
        commutes: Whether Psi(v + c) = Psi(v) + c for a constant c.
        lipschitz: A method `(sizes)` that returns each segment's Lipschitz constant in the 2-norm.
        curvature: A method `(values, offsets)` that returns (D, r), such that the Hessian of each
            segment is diag(D) - r r^T.
        tangent: The conjugate. A method `(weights, offsets)` that returns nearby weights a that are
            a subgradient at some point, and each segment's largest b with Psi(v) >= b + <a, v>.
        conic: A method `(cvxpy, v, offsets)` that returns the CVXPY expression for Psi(v).
        quadratic: Whether that expression can be part of a quadratic program.
    """

    name: str
    p: float | None = None

    _plugin_category: ClassVar[str] = "poolings"
    smooth: ClassVar[bool] = False
    keeps_single: ClassVar[bool] = False
    commutes: ClassVar[bool] = False
    quadratic: ClassVar[bool] = False
    # Optional methods. A subclass replaces None with a method, which only `Any` permits.
    lipschitz: ClassVar[Any] = None
    curvature: ClassVar[Any] = None
    tangent: ClassVar[Any] = None
    conic: ClassVar[Any] = None

    def pool(self, values: FloatArray, offsets: IntArray) -> FloatArray:
        """Return Psi of each segment of the 1-D array `values`, of shape (n_segments,)."""
        raise InputError(f"the pooling {self.name!r} does not define pool(values, offsets)")

    def shares(
        self, values: FloatArray, offsets: IntArray, pooled: FloatArray | None = None
    ) -> FloatArray:
        """Return a subgradient of Psi, with the shape of `values`; for max, 1 at each witness.

        `pooled` is the result of `pool`, if the caller has already computed it.
        """
        raise InputError(f"the pooling {self.name!r} does not define shares(values, offsets)")

    def restricted(self, segments: IntArray) -> "Pooling":
        """Return the pooling for a subset of `segments`. Override it if Psi varies by segment."""
        return self

    def __call__(self, values: FloatArray, offsets: IntArray) -> FloatArray:
        """Pool each segment. The columns of a 2-D `values` are pooled separately."""
        if self.keeps_single and len(values) == len(offsets) - 1:
            return values
        if values.ndim == 1:
            return self.pool(values, offsets)
        return np.column_stack([self.pool(column, offsets) for column in values.T])

    def __eq__(self, other: object) -> bool:
        if self is other or type(self) is not type(other):
            return self is other
        return all(np.array_equal(value, getattr(other, key)) for key, value in vars(self).items())

    def __hash__(self) -> int:
        return hash((self.name, self.p))

    @property
    def key(self) -> str | float:
        """The argument for which `Pooling.named` returns this pooling, if it is registered."""
        return self.name if self.p is None else self.p

    @property
    def is_registered(self) -> bool:
        """Whether `key` identifies this pooling, so that a model file needs to store only that."""
        return self == _find_pooling(self.key)

    @staticmethod
    def named(name: "str | float | Pooling") -> "Pooling":
        """Return the registered pooling with this `name`, or the p-norm pooling for a number.

        A `Pooling` is returned unchanged.
        """
        pooling = name if isinstance(name, Pooling) else _find_pooling(name)
        if pooling is None:
            prefix = "pooling must be a Pooling, a number p >= 1 or"
            raise make_unknown_name_error(prefix, "poolings", name)
        return pooling


@dataclass(frozen=True)
class PoolingFamily:
    """A set of poolings whose names contain a parameter, registered as one component.

    Attributes:
        name: The name pattern to display, such as "topK".
        parse: Returns the pooling for a name, or None if the name does not match the pattern.
    """

    _plugin_category: ClassVar[str] = "poolings"

    name: str
    parse: Callable[[str], Pooling | None]


class Max(Pooling):
    """The maximum."""

    keeps_single = True
    commutes = True
    quadratic = True

    def pool(self, values: FloatArray, offsets: IntArray) -> FloatArray:
        return np.asarray(np.maximum.reduceat(values, offsets[:-1]))

    def shares(
        self, values: FloatArray, offsets: IntArray, pooled: FloatArray | None = None
    ) -> FloatArray:
        subgradient = np.zeros(len(values))
        subgradient[segment_argmax(values, offsets)] = 1
        return subgradient

    def lipschitz(self, sizes: IntArray) -> FloatArray:
        return np.ones(len(sizes))

    def tangent(self, weights: FloatArray, offsets: IntArray) -> tuple[FloatArray, FloatArray]:
        return _normalize_to_simplex(weights, offsets), np.zeros(len(offsets) - 1)

    def conic(self, cp: ModuleType, v: CvxpyExpression, offsets: IntArray) -> CvxpyExpression:
        return _apply_atom_to_segments(cp, v, offsets, cp.max)


class Mean(Pooling):
    """The arithmetic mean."""

    smooth = True
    keeps_single = True
    commutes = True
    quadratic = True

    def pool(self, values: FloatArray, offsets: IntArray) -> FloatArray:
        return np.asarray(sum_segments(values, offsets) / np.diff(offsets))

    def shares(
        self, values: FloatArray, offsets: IntArray, pooled: FloatArray | None = None
    ) -> FloatArray:
        return make_mean_weights(offsets)

    def lipschitz(self, sizes: IntArray) -> FloatArray:
        return np.asarray(sizes**-0.5)

    def curvature(self, values: FloatArray, offsets: IntArray) -> tuple[FloatArray, FloatArray]:
        return np.zeros(len(values)), np.zeros(len(values))

    def tangent(self, weights: FloatArray, offsets: IntArray) -> tuple[FloatArray, FloatArray]:
        return self.shares(weights, offsets), np.zeros(len(offsets) - 1)

    def conic(self, cp: ModuleType, v: CvxpyExpression, offsets: IntArray) -> CvxpyExpression:
        return _apply_atom_to_segments(cp, v, offsets, cp.sum) / np.diff(offsets)


class Softmax(Pooling):
    """log sum exp(v)."""

    smooth = True
    keeps_single = True
    commutes = True

    def pool(self, values: FloatArray, offsets: IntArray) -> FloatArray:
        if np.abs(values).max(initial=0) < _MAX_UNSHIFTED_EXPONENT:
            return np.asarray(np.log(sum_segments(np.exp(values), offsets)))
        maxima = MAX.pool(values, offsets)  # Subtracted to prevent overflow.
        exponentials = np.exp(values - spread(maxima, offsets))
        return np.asarray(maxima + np.log(sum_segments(exponentials, offsets)))

    def shares(
        self, values: FloatArray, offsets: IntArray, pooled: FloatArray | None = None
    ) -> FloatArray:
        if pooled is None:
            pooled = self(values, offsets)
        return np.asarray(np.exp(values - spread(pooled, offsets)))

    def lipschitz(self, sizes: IntArray) -> FloatArray:
        return np.ones(len(sizes))

    def curvature(self, values: FloatArray, offsets: IntArray) -> tuple[FloatArray, FloatArray]:
        gradient = self.shares(values, offsets)
        return gradient, gradient

    def tangent(self, weights: FloatArray, offsets: IntArray) -> tuple[FloatArray, FloatArray]:
        weights = _normalize_to_simplex(weights, offsets)
        return weights, sum_segments(entr(weights), offsets)

    def conic(self, cp: ModuleType, v: CvxpyExpression, offsets: IntArray) -> CvxpyExpression:
        return _apply_atom_to_segments(cp, v, offsets, cp.log_sum_exp)


class PNorm(Pooling):
    """(mean of (v + 1)_+^p)^(1/p) - 1, which clips values at -1, even in a segment of size 1.

    It is differentiable except where all values of a segment are clipped.
    """

    p: float
    smooth = True

    def pool(self, values: FloatArray, offsets: IntArray) -> FloatArray:
        scales = np.maximum(MAX.pool(values, offsets) + 1, np.finfo(float).tiny)
        powers = (np.maximum(values + 1, 0) / spread(scales, offsets)) ** self.p
        return np.asarray(scales * MEAN.pool(powers, offsets) ** (1 / self.p) - 1)

    def shares(
        self, values: FloatArray, offsets: IntArray, pooled: FloatArray | None = None
    ) -> FloatArray:
        if pooled is None:
            pooled = self(values, offsets)
        pooled_per_value = spread(pooled, offsets)
        ratios = np.divide(
            np.maximum(values + 1, 0),
            pooled_per_value + 1,
            out=np.zeros(len(values)),
            where=pooled_per_value > -1,
        )
        return np.asarray(ratios ** (self.p - 1) * make_mean_weights(offsets))

    def lipschitz(self, sizes: IntArray) -> FloatArray:
        return np.asarray(sizes ** (-1 / max(self.p, 2)))

    def curvature(self, values: FloatArray, offsets: IntArray) -> tuple[FloatArray, FloatArray]:
        gradient = self.shares(values, offsets)
        shifted_values = np.maximum(values + 1, 1e-9)
        norms = spread(np.maximum(self(values, offsets) + 1, 1e-9), offsets)
        return (self.p - 1) * gradient / shifted_values, np.sqrt((self.p - 1) / norms) * gradient

    def tangent(self, weights: FloatArray, offsets: IntArray) -> tuple[FloatArray, FloatArray]:
        # By Hölder's inequality, a subgradient lies in the unit ball of the dual norm.
        q = self.p / (self.p - 1)
        weights = np.clip(weights, 0, 1)
        dual_norms = MEAN((weights * spread(np.diff(offsets), offsets)) ** q, offsets) ** (1 / q)
        weights = weights / spread(np.maximum(dual_norms, 1), offsets)
        return weights, sum_segments(weights, offsets) - 1

    def conic(self, cp: ModuleType, v: CvxpyExpression, offsets: IntArray) -> CvxpyExpression:
        norms = [cp.pnorm(cp.pos(v[start:end] + 1), self.p) for start, end in pairwise(offsets)]
        return cp.hstack(norms) / np.diff(offsets) ** (1 / self.p) - 1


MAX: Pooling = Max("max")
MEAN: Pooling = Mean("mean")
SOFTMAX: Pooling = Softmax("softmax")

# A plugin may look these up at import time, before the registry is complete.
_BUILTIN_POOLINGS = {pooling.name: pooling for pooling in (MAX, MEAN, SOFTMAX)}


def _find_pooling(key: object) -> Pooling | None:
    if isinstance(key, Real) and float(key) >= 1:
        return _get_pnorm_pooling(float(key))
    if not isinstance(key, str):
        return None
    if key in _BUILTIN_POOLINGS:
        return _BUILTIN_POOLINGS[key]
    components = get_registered("poolings")
    pooling = components.get(key)
    if isinstance(pooling, Pooling):
        return pooling
    for component in components.values():
        if isinstance(component, PoolingFamily):
            pooling = component.parse(key)
            if pooling is not None:
                return pooling
    return None


def _get_pnorm_pooling(p: float) -> Pooling:
    if p == np.inf:
        return MAX
    return MEAN if p == 1 else PNorm("pnorm", p)


def _normalize_to_simplex(weights: FloatArray, offsets: IntArray) -> FloatArray:
    weights = np.maximum(weights, 1e-300)
    return np.asarray(weights / spread(sum_segments(weights, offsets), offsets))


def _apply_atom_to_segments(
    cp: ModuleType, v: CvxpyExpression, offsets: IntArray, atom: Callable[..., CvxpyExpression]
) -> CvxpyExpression:
    """Apply `atom` to each segment, with one call per size, as CVXPY is slow with many atoms."""
    sizes = np.diff(offsets)
    expressions = []
    for size in np.unique(sizes).tolist():
        indices = offsets[:-1][sizes == size, None] + np.arange(size)
        expressions.append(atom(cp.reshape(v[indices.ravel()], indices.shape, order="C"), axis=1))
    segment_order = np.argsort(np.argsort(sizes, kind="stable"))
    return cp.hstack(expressions)[segment_order]
