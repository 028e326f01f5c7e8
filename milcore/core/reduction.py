"""`Reduction`: the interface that a problem plugin implements."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import ArrayLike

from milcore.core.discovery import get_registered, make_unknown_name_error
from milcore.core.instances import Instances
from milcore.core.label_kind import LabelKind
from milcore.core.losses import LOGISTIC, Loss
from milcore.core.poolings import MAX, Pooling
from milcore.core.problem import MILProblem
from milcore.core.sample import Sample, Target
from milcore.linalg import (
    AnyArray,
    BoolArray,
    FloatArray,
    IntArray,
    Points,
    SparseMatrix,
    TiledInstanceMap,
    offsets_of,
)
from milcore.utils import InputError

# Scaling a feature by this value leaves its weight nearly unpenalized: by a factor of 1 / 10,000.
FREE = 100.0

# A subclass that overrides `alpha` does not inherit these attributes.
_ALPHA_CAPABILITIES = ("takes_covariates", "takes_marks", "takes_background")
# A subclass that overrides one of these methods does not inherit `pools_only`.
_PREDICTION_METHODS = frozenset({"decision", "predict", "probabilities", "instance_scores"})


class Reduction(ABC):
    """A learning problem, and its reduction to multiple-instance learning.

    A hypothesis h is a matrix like W, and `sample.points.scores(h)` applies it to the rows. Every
    reduction satisfies
    `alpha(sample).compute_example_losses(beta_inverse(h)) == original_loss(sample, h)`.

    Attributes:
        name: The name under which it is registered.
        target: The name of a target type, such as a `Target`; or a subclass of `LabelKind`.
        takes_bags: Whether an example has several rows.
        takes_links: Whether it uses `sample.edges`. Class -1 then denotes an unlabeled example.
        takes_covariates: Whether `alpha` uses `sample.covariates`.
        takes_marks: Whether `alpha` uses `sample.marks`.
        takes_background: Whether `alpha` uses `sample.background`. A subclass that overrides
            `alpha` must declare these three attributes again.
        ordered_rows: Whether the order of a bag's rows matters, as in a sequence.
        binary: Whether it requires exactly two classes.
        independent: False if an example's loss depends on other examples. No generalization bound
            then applies.
        pools_only: Whether predictions depend only on the pooled scores, so that a tuner may sum
            those of several models. A subclass that overrides a prediction method must declare it
            again.
        extras: The per-example arrays that it reads, as names or `Extra` objects.
        instance_extras: The names of the per-row arrays that it reads.
        default_loss: The loss for `loss=None`.
        default_pooling: The pooling for `pooling=None`.
        likelihood_pooling: The pooling, if any, under which the logistic loss is a negative
            log-likelihood, so that the scores define probabilities.
    """

    _plugin_category: ClassVar[str] = "problems"
    _label_kind: ClassVar[type[LabelKind] | None] = None
    name: ClassVar[str]
    target: ClassVar[str] = Target.CLASS
    takes_bags: ClassVar[bool] = False
    takes_links: ClassVar[bool] = False
    takes_covariates: ClassVar[bool] = False
    takes_marks: ClassVar[bool] = False
    takes_background: ClassVar[bool] = False
    ordered_rows: ClassVar[bool] = False
    binary: ClassVar[bool] = False
    independent: ClassVar[bool] = True
    pools_only: ClassVar[bool] = True
    extras: ClassVar[tuple[str, ...]] = ()
    instance_extras: ClassVar[tuple[str, ...]] = ()
    default_loss: ClassVar[str | Loss] = "hinge"
    default_pooling: ClassVar[Pooling] = MAX
    likelihood_pooling: ClassVar[Pooling | None] = None

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        namespace = vars(cls)
        declared_target = namespace.get("target")
        if isinstance(declared_target, type):
            cls._label_kind = cast(type[LabelKind], declared_target)
            cls.target = cls._label_kind.name
        elif declared_target is not None:
            cls._label_kind = None
        if cls.target in list(Target):
            cls.target = Target(cls.target)
        if "alpha" in namespace:
            for capability in _ALPHA_CAPABILITIES:
                setattr(cls, capability, namespace.get(capability, False))
        if namespace.keys() & _PREDICTION_METHODS:
            cls.pools_only = namespace.get("pools_only", False)

    def __init__(
        self, loss: str | Loss | None = None, pooling: str | float | Pooling | None = None
    ) -> None:
        self.loss = Loss.named(self.default_loss if loss is None else loss)
        self.pooling = Pooling.named(self.default_pooling if pooling is None else pooling)

    @classmethod
    def label_kind(cls) -> type[LabelKind]:
        """Return the `LabelKind` subclass that `target` refers to."""
        label_kind = cls._label_kind or get_registered("label_kinds").get(cls.target)
        if label_kind is None:
            prefix = f"the target of the problem {cls.name!r} must be"
            raise make_unknown_name_error(prefix, "label_kinds", cls.target)
        return label_kind

    @abstractmethod
    def original_loss(self, sample: Sample, h: FloatArray) -> FloatArray:
        """Return the loss of each example, of shape (n_examples,), without using `alpha`."""

    @abstractmethod
    def alpha(self, sample: Sample) -> MILProblem:
        """Map the examples to bags, usually with `build` or `pool_examples`.

        It must not apply `sample.weights`, because the caller does.
        """

    def beta(self, W: FloatArray) -> FloatArray:
        """Map the weights of a MIL solution to a hypothesis, by a linear map of the blocks."""
        return W

    def beta_inverse(self, h: FloatArray) -> FloatArray:
        """Return a W with `beta(W) == h`."""
        return h

    def link_loss(self, sample: Sample, h: FloatArray) -> float:
        """Return the edge term of the original objective."""
        return 0.0

    def n_side(self, sample: Sample) -> int:
        """Return the number of auxiliary columns: covariates, plus any that this class defines."""
        return sample.n_covariates

    def instance_scores(self, sample: Sample, h: FloatArray) -> FloatArray:
        """Return the scores of the rows without the covariates, of shape (n_rows, n_blocks)."""
        return sample.points.scores(h)

    def decision(self, sample: Sample, h: FloatArray) -> FloatArray:
        """Return one row of scores per example, or per item for the target "position"."""
        if self.takes_bags and self.label_kind().pooled:
            scores = sample.points.compute_pooled_scores(h, sample.offsets, self.pooling)
        else:
            scores = sample.points.scores(h)
        if sample.covariates is None:
            return scores
        return scores + sample.compute_covariate_scores(h)

    def predict(self, sample: Sample, h: FloatArray) -> AnyArray:
        """Return one prediction per example, in the encoding of `sample.y`.

        For survival it is a risk score. For a target without an encoding, it is the scores.
        """
        return self.label_kind().decoder_type.predict_from_scores(sample, self.decision(sample, h))

    @property
    def takes_unseen(self) -> bool:
        """Whether it can predict for an unseen category of a nominal extra (the next free code)."""
        return False

    @property
    def probabilistic(self) -> bool:
        """Whether the loss is a negative log-likelihood, so that `probabilities` is meaningful."""
        return self.loss == LOGISTIC and self.pooling == self.likelihood_pooling

    def probabilities(self, sample: Sample, h: FloatArray) -> FloatArray:
        """Return each example's probability per class or label, or each item's of being chosen."""
        return self.label_kind().decoder_type.compute_probabilities(
            sample, self.decision(sample, h)
        )

    def accuracy(self, sample: Sample, predicted: AnyArray) -> float:
        """Return the score of `predicted` under `sample.weights`: R², concordance or accuracy."""
        return self.label_kind().accuracy(sample, predicted)

    def example(self, sample: Sample, rng: np.random.Generator) -> Sample:
        """Adapt a random `sample` from `milcore.testing` to this problem, as by adding extras."""
        return sample

    def build(
        self,
        sample: Sample,
        instances: Instances,
        *,
        sizes: ArrayLike,
        labels: ArrayLike,
        n_blocks: int = 1,
        owners: ArrayLike | None = None,
        weights: ArrayLike = 1.0,
        shifts: ArrayLike | None = None,
        outside: Instances | None = None,
        **fields: Any,
    ) -> MILProblem:
        """Split the flattened `instances` into consecutive bags. Empty bags are dropped.

        `sizes`, `labels`, `weights`, `shifts` and `outside` broadcast over the bags.

        Args:
            sample: The examples.
            instances: The instances of all bags, from `embed`.
            sizes: The number of instances in each bag.
            labels: -1 or +1 for each bag.
            n_blocks: The number of rows of W.
            owners: The example index of each bag. By default, bag i belongs to example i.
            weights: A non-negative factor on each bag's loss.
            shifts: A constant that is added to each bag's pooled score.
            outside: The bag terms: vectors whose scores are added to the pooled scores.
            fields: Other fields of `MILProblem`. `f1` and `pooling` default to `self.loss` and
                `self.pooling`.
        """
        bag_owners = np.arange(len(sample)) if owners is None else np.ravel(owners)
        bag_sizes = np.full(len(bag_owners), np.ravel(sizes))
        points = self._augment_points(sample)
        instance_map = instances.to_instance_map(points.shape[0], n_blocks)
        if bag_sizes.sum() != instance_map.shape[0]:
            raise InputError(
                f"sizes sum to {bag_sizes.sum()}, but there are {instance_map.shape[0]} instances"
            )
        is_nonempty = bag_sizes > 0
        bag_fields = _make_bag_fields(bag_owners, labels, weights, shifts, is_nonempty)
        bag_term_map = _make_bag_term_map(outside, len(bag_owners), points.shape[0], n_blocks)
        return MILProblem(
            points,
            n_blocks,
            instance_map,
            offsets_of(bag_sizes[is_nonempty]),
            n_examples=len(sample),
            outside=None if bag_term_map is None else bag_term_map[is_nonempty],
            **{"f1": self.loss, "pooling": self.pooling, **bag_fields, **fields},
        )

    def pool_examples(
        self,
        sample: Sample,
        *,
        labels: ArrayLike,
        owners: ArrayLike | None = None,
        blocks: ArrayLike = 0,
        n_blocks: int = 1,
        weights: ArrayLike = 1.0,
        shifts: ArrayLike | None = None,
        outside: Instances | None = None,
        **fields: Any,
    ) -> MILProblem:
        """Create bags that each contain all rows of their owner, in one of the `blocks`.

        The owner's covariates are added to the bag term. Bags with the same owner and block share
        one segment, and no per-row array is allocated. The other arguments are those of `build`.
        """
        example_count = len(sample)
        bag_owners = np.arange(example_count) if owners is None else np.ravel(owners)
        bag_blocks = np.broadcast_to(np.ravel(blocks), bag_owners.shape)
        points = self._augment_points(sample)
        segments = bag_blocks * example_count + bag_owners
        has_one_bag_per_segment = np.array_equal(segments, np.arange(example_count * n_blocks))
        bag_terms = sample.embed_covariates(bag_owners, bag_blocks) + (outside or Instances(()))
        bag_fields = _make_bag_fields(bag_owners, labels, weights, shifts, slice(None))
        return MILProblem(
            points,
            n_blocks,
            TiledInstanceMap.from_dimensions(int(sample.offsets[-1]), n_blocks, points.shape[0]),
            offsets_of(np.tile(sample.sizes, n_blocks)),
            n_examples=example_count,
            outside=_make_bag_term_map(bag_terms, len(bag_owners), points.shape[0], n_blocks),
            segments=None if has_one_bag_per_segment else segments,
            **{"f1": self.loss, "pooling": self.pooling, **bag_fields, **fields},
        )

    def _augment_points(self, sample: Sample) -> Points:
        if sample.n_covariates and not self.takes_covariates:
            raise InputError(f"the problem {self.name!r} takes no covariates")
        return sample.augment_points(self.n_side(sample))


def _make_bag_fields(
    owners: IntArray,
    labels: ArrayLike,
    weights: ArrayLike,
    shifts: ArrayLike | None,
    selection: BoolArray | slice,
) -> dict[str, Any]:
    """Broadcast and validate the per-bag fields of `MILProblem`, and apply `selection` to them."""
    arguments = {"labels": labels, "weights": weights}
    if shifts is not None:
        arguments["shifts"] = shifts
    arrays: dict[str, AnyArray] = {
        name: np.full(len(owners), np.ravel(values), float) for name, values in arguments.items()
    }
    is_invalid = (np.abs(arrays["labels"]) != 1) | (arrays["weights"] < 0)
    if is_invalid.any():
        bag = is_invalid.argmax()
        raise InputError(
            f"each bag needs a label of -1 or +1 and a weight of at least 0, but bag {bag} has "
            f"the label {arrays['labels'][bag]:g} and the weight {arrays['weights'][bag]:g}"
        )
    arrays["owners"] = owners
    return {name: array[selection] for name, array in arrays.items()}


def _make_bag_term_map(
    bag_terms: Instances | None, n_bags: int, n_points: int, n_blocks: int
) -> SparseMatrix | None:
    """Return the value of `MILProblem.outside`. A single bag term is broadcast over the bags."""
    if bag_terms is None or not bag_terms.terms:
        return None
    term_map = bag_terms.to_instance_map(n_points, n_blocks)
    if term_map.shape[0] == n_bags:
        return term_map
    if term_map.shape[0] != 1:
        raise InputError(f"outside has {term_map.shape[0]} bag terms, but there are {n_bags} bags")
    return term_map[np.zeros(n_bags, dtype=int)]
