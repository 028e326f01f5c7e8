"""The estimator `attention`. PyTorch is imported only to fit or predict."""

from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from itertools import pairwise
from numbers import Integral, Real
from typing import TYPE_CHECKING

import numpy as np
from sklearn.utils import Tags

from milcore.core import InputError, Target, TooLargeError
from milcore.data import Bags, EncodedTargets, FeaturesLike
from milcore.estimators.bag_estimator import BagEstimator
from milcore.linalg import AnyArray, FloatArray
from milcore.persistence.validation import check_attribute, is_finite_array
from milcore.preprocessing import CovariateEncoder, compute_mean_and_scale
from milcore.preprocessing.scaling import to_dense_scale

if TYPE_CHECKING:
    import torch

    from milcore_estimators.attention.inputs import InstanceReader
    from milcore_estimators.attention.network import GatedAttentionEnsemble

_MAX_FEATURE_COUNT = 20_000  # Batches and the first layer are dense.
_COUNT_PARAMETERS = ("n_networks", "hidden_size", "gate_size", "n_epochs", "max_instances")


class AttentionEnsemble(BagEstimator):
    """Gated-attention networks that differ in their seeds. Their outputs are averaged.

    The loss is the cross-entropy for classes, the squared error for numbers and for the ranks of
    grades, and the likelihood of proportional hazards for survival. Covariates enter linearly.

    Args:
        n_networks: The number of networks.
        hidden_size: The number of units in the embedding of an instance.
        gate_size: The number of units in the attention gate.
        dropout: The dropout rate of the embedding. That of the features is half of it.
        n_epochs: The number of epochs. A small cohort gets more, for at least 150 steps.
        learning_rate: The initial learning rate of AdamW.
        max_instances: The number of instances that a training step samples from a larger bag.
            Prediction uses all instances.
        device: A PyTorch device such as "cpu". By default it is a CUDA GPU, if one is available.
        random_state: The seed. None gives a different model in each fit.
        target_type: "class", "number", "grade" or "survival". None infers it from `y`.

    Attributes:
        parameters_: The weights and biases by name. The first axis of each indexes the networks.
        feature_mean_, feature_scale_: The standardization of the features, shape (n_features,).
        target_mean_, target_scale_: The standardization of numbers and ranks; otherwise 0 and 1.
        covariate_encoder_: None if the training bags had no covariates.
    """

    has_array_state = True
    takes_covariates = True

    def __init__(
        self,
        n_networks: int = 8,
        hidden_size: int = 128,
        gate_size: int = 32,
        dropout: float = 0.4,
        n_epochs: int = 10,
        learning_rate: float = 5e-3,
        max_instances: int = 128,
        device: str | None = None,
        random_state: int | None = 0,
        target_type: str | None = None,
    ) -> None:
        self.n_networks = n_networks
        self.hidden_size = hidden_size
        self.gate_size = gate_size
        self.dropout = dropout
        self.n_epochs = n_epochs
        self.learning_rate = learning_rate
        self.max_instances = max_instances
        self.device = device
        self.random_state = random_state
        self.target_type = target_type

    def fit_scores(
        self,
        bags: Bags,
        targets: EncodedTargets,
        sample_weight: FloatArray,
        groups: AnyArray | None,
    ) -> None:
        self._check_parameters(bags)
        device = self._resolve_device()

        import torch

        from milcore_estimators.attention.network import GatedAttentionEnsemble
        from milcore_estimators.attention.training import (
            TrainingConfig,
            make_loss_function,
            train_ensemble,
        )

        targets = self._fit_preprocessing(bags, targets)
        seed = int(np.random.default_rng(self.random_state).integers(2**63))
        generator = torch.Generator(device).manual_seed(seed)
        ensemble = GatedAttentionEnsemble.initialize(self._get_parameter_shapes(), generator)
        train_ensemble(
            ensemble,
            bags,
            self._make_reader(bags),
            self._encode_covariates(bags),
            make_loss_function(targets, device),
            sample_weight,
            TrainingConfig(self.dropout, self.n_epochs, self.learning_rate, self.max_instances),
            generator,
        )
        self.parameters_ = {
            name: parameter.numpy(force=True) for name, parameter in ensemble.parameters.items()
        }
        if not all(np.isfinite(array).all() for array in self.parameters_.values()):
            raise InputError(f"training diverged; lower learning_rate from {self.learning_rate}")

    def compute_scores(self, bags: Bags) -> FloatArray:
        covariates = self._encode_covariates(bags)
        scores = np.array([bag.mean(axis=0) for bag in self._iter_instance_scores(bags)])
        covariate_scores = self._make_ensemble().score_covariates(covariates).mean(dim=0)
        return np.asarray(scores + self.target_scale_ * covariate_scores.numpy(force=True))

    def instance_scores(self, X: FeaturesLike) -> list[FloatArray]:
        """Return each instance's output, multiplied by its attention relative to a uniform one.

        Without covariates, a bag's score is the mean of these. Each array has the shape
        (bag_size, n_classes) for more than two classes, and otherwise (bag_size,).
        """
        bag_scores = self._iter_instance_scores(self.validate_bags(X))
        return [scores[:, 0] if scores.shape[1] == 1 else scores for scores in bag_scores]

    def _iter_instance_scores(self, bags: Bags) -> Iterator[FloatArray]:
        ensemble = self._make_ensemble()
        reader = self._make_reader(bags)
        for start, end in pairwise(bags.offsets.tolist()):
            attention, outputs = ensemble.score_bag(reader.iter_chunks(start, end))
            contributions = (attention[..., None] * outputs).mean(dim=0).numpy(force=True)
            scale = self.target_scale_ * (end - start)
            yield self.target_mean_ + scale * contributions.astype(float)

    def _make_ensemble(self) -> "GatedAttentionEnsemble":
        device = self._resolve_device()

        from milcore_estimators.attention.network import GatedAttentionEnsemble

        return GatedAttentionEnsemble.from_arrays(self.parameters_, device)

    def _make_reader(self, bags: Bags) -> "InstanceReader":
        from milcore_estimators.attention.inputs import InstanceReader

        device = self._resolve_device()
        return InstanceReader(bags.X, self.feature_mean_, self.feature_scale_, device)

    def _fit_preprocessing(self, bags: Bags, targets: EncodedTargets) -> EncodedTargets:
        """Fit the standardization of all inputs, and return the standardized targets."""
        mean, scale = compute_mean_and_scale(bags.X)
        self.feature_mean_ = np.zeros(bags.n_features) if mean is None else mean
        self.feature_scale_ = to_dense_scale(scale)
        self.covariate_encoder_ = None
        if bags.covariates is not None:
            self.covariate_encoder_ = CovariateEncoder.from_covariates(
                bags.covariates, bags.describe_bag
            )
        self.target_mean_ = 0.0
        self.target_scale_ = 1.0
        if targets.target_type not in (Target.NUMBER, Target.GRADE):
            return targets
        self.target_mean_ = float(targets.values.mean())
        self.target_scale_ = float(targets.values.std()) or 1.0
        return replace(targets, values=(targets.values - self.target_mean_) / self.target_scale_)

    def _encode_covariates(self, bags: Bags) -> FloatArray:
        if self.covariate_encoder_ is not None:
            return self.covariate_encoder_.transform(bags.covariates, bags.describe_bag)
        if bags.covariates is not None:
            raise InputError("X has covariates, but the model was fitted without any")
        return np.empty((len(bags), 0))

    def _get_parameter_shapes(self) -> dict[str, tuple[int, int, int]]:
        output_count = 1
        if self.target_type_ == Target.CLASS and len(self.classes_) > 2:
            output_count = len(self.classes_)
        encoder = self.covariate_encoder_
        covariate_count = 0 if encoder is None else len(encoder.feature_names)
        layer_sizes = {
            "embedding": (self.n_features_in_, self.hidden_size),
            "gate": (self.hidden_size, 2 * self.gate_size),
            "attention": (self.gate_size, 1),
            "output": (self.hidden_size, output_count),
        }
        shapes = {"covariate_coef": (self.n_networks, covariate_count, output_count)}
        for layer, (input_size, output_size) in layer_sizes.items():
            shapes[f"{layer}_weight"] = (self.n_networks, input_size, output_size)
            shapes[f"{layer}_bias"] = (self.n_networks, 1, output_size)
        return shapes

    def _resolve_device(self) -> "torch.device":
        if find_spec("torch") is None:
            raise InputError(
                "the estimator 'attention' needs PyTorch: pip install 'milcore[torch]'"
            )

        import torch

        if self.device is None:
            return torch.device("cuda" if torch.cuda.is_available() else "cpu")
        try:
            return torch.empty(0, device=self.device).device
        except (RuntimeError, AssertionError) as error:  # A build without CUDA raises the latter.
            raise InputError(f"device={self.device!r} is not available: {error}") from None

    def _check_parameters(self, bags: Bags) -> None:
        for name in _COUNT_PARAMETERS:
            value = getattr(self, name)
            if not isinstance(value, Integral) or int(value) < 1:
                raise InputError(f"{name} must be a positive integer, not {value!r}")
        if not (isinstance(self.dropout, Real) and 0 <= self.dropout < 1):
            raise InputError(f"dropout must be at least 0 and below 1, not {self.dropout!r}")
        if not (isinstance(self.learning_rate, Real) and 0 < self.learning_rate < np.inf):
            raise InputError(f"learning_rate must be positive, not {self.learning_rate!r}")
        if bags.n_features > _MAX_FEATURE_COUNT:
            raise TooLargeError(
                f"X has {bags.n_features:,} features, and 'attention' takes at most "
                f"{_MAX_FEATURE_COUNT:,}; reduce them first, with an InstanceTransformer"
            )

    def _check_state(self) -> None:
        super()._check_state()
        for name in ("feature_mean_", "feature_scale_"):
            check_attribute(name, is_finite_array(vars(self).get(name), self.n_features_in_))
        shapes = {name: np.shape(array) for name, array in self.parameters_.items()}
        check_attribute("parameters_", shapes == self._get_parameter_shapes())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
