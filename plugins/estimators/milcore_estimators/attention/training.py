"""The training loop of the attention ensemble. It reads the rows of one batch at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from milcore.data import Bags, EncodedTargets
from milcore.linalg import FloatArray, IntArray
from milcore_estimators.attention.inputs import InstanceReader
from milcore_estimators.attention.network import (
    Dropout,
    GatedAttentionEnsemble,
    compute_attention_weights,
    sum_by_bag,
)

_WEIGHT_DECAY = 0.05
_MIN_STEP_COUNT = 150  # A small cohort needs more epochs to converge.
_BATCHES_PER_EPOCH = 16  # The batch size follows from this, within the next two limits.
_MIN_BATCH_SIZE = 4
_MAX_BATCH_SIZE = 32
# This fraction of a large bag's sample is its instances with the highest attention.
_TOP_INSTANCE_FRACTION = 1 / 8
_TOP_INSTANCE_UPDATE_COUNT = 4  # Each update is a forward pass over all large bags.
_MAX_LOG_HAZARD = 20.0  # Prevents overflow in the survival loss.

# Maps outputs of shape (n_members, n_bags, n_outputs), and the indices of those bags, to losses of
# shape (n_members, n_bags).
LossFunction = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class TrainingConfig:
    """The parameters of `AttentionEnsemble` that affect only training."""

    dropout: float
    epoch_count: int
    learning_rate: float
    max_instance_count: int


def make_loss_function(targets: EncodedTargets, device: torch.device) -> LossFunction:
    """Return the loss for `targets`, in which numbers and ranks must be standardized floats."""
    if targets.event is not None:
        # With the cumulative hazard fixed at its Nelson-Aalen estimate, the likelihood of
        # proportional hazards is a Poisson likelihood. Unlike Cox's, it is a sum over the bags.
        cumulative_hazards = targets.event - targets.to_regression_targets()[:, 0]
        exposures = torch.as_tensor(cumulative_hazards, dtype=torch.float32, device=device)
        events = torch.as_tensor(targets.event, dtype=torch.float32, device=device)

        def compute_poisson_loss(outputs: Tensor, indices: Tensor) -> Tensor:
            risks = outputs[..., 0]
            hazard_ratios = risks.clamp(max=_MAX_LOG_HAZARD).exp()
            return exposures[indices] * hazard_ratios - events[indices] * risks

        return compute_poisson_loss

    is_classification = targets.values.dtype.kind != "f"
    dtype = torch.int64 if is_classification else torch.float32
    y_true = torch.as_tensor(targets.values, dtype=dtype, device=device)

    def compute_squared_error(outputs: Tensor, indices: Tensor) -> Tensor:
        return (outputs[..., 0] - y_true[indices]).square() / 2

    def compute_cross_entropy(outputs: Tensor, indices: Tensor) -> Tensor:
        if outputs.shape[-1] == 1:  # The log-odds of the second class.
            outputs = functional.pad(outputs, (1, 0))
        labels = y_true[indices].expand(len(outputs), -1)
        return functional.cross_entropy(outputs.transpose(1, 2), labels, reduction="none")

    return compute_cross_entropy if is_classification else compute_squared_error


def train_ensemble(
    ensemble: GatedAttentionEnsemble,
    bags: Bags,
    reader: InstanceReader,
    covariates: FloatArray,
    compute_losses: LossFunction,
    sample_weight: FloatArray,
    config: TrainingConfig,
    generator: torch.Generator,
) -> None:
    """Update the parameters of `ensemble` in place, by AdamW with a cosine schedule.

    Args:
        covariates: The encoded covariates, of shape (n_bags, n_covariates).
        sample_weight: Shape (n_bags,).
    """
    device = generator.device
    rng = np.random.default_rng(generator.initial_seed())
    batch_size = np.clip(len(bags) // _BATCHES_PER_EPOCH, _MIN_BATCH_SIZE, _MAX_BATCH_SIZE)
    batch_count = math.ceil(len(bags) / batch_size)
    epoch_count = max(config.epoch_count, math.ceil(_MIN_STEP_COUNT / batch_count))
    update_interval = math.ceil(epoch_count / (_TOP_INSTANCE_UPDATE_COUNT + 1))

    parameters = [parameter.requires_grad_() for parameter in ensemble.parameters.values()]
    optimizer = torch.optim.AdamW(
        parameters, config.learning_rate, weight_decay=_WEIGHT_DECAY, fused=True
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epoch_count * batch_count)
    input_dropout = Dropout(config.dropout / 2, generator)
    hidden_dropout = Dropout(config.dropout, generator)
    weights = torch.as_tensor(sample_weight / sample_weight.mean(), dtype=torch.float32)
    weights = weights.to(device)
    sampler = InstanceSampler(bags.offsets, config.max_instance_count, rng)

    for epoch in range(epoch_count):
        if epoch > 0 and epoch % update_interval == 0:
            sampler.update_top_instances(ensemble, reader)
        for batch in np.array_split(rng.permutation(len(bags)), batch_count):
            batch.sort()  # Rows are read in increasing order.
            row_indices, row_bags, log_weights = sampler.sample_rows(batch)
            bag_indices = torch.as_tensor(batch, device=device)
            segment_indices = torch.as_tensor(row_bags, device=device)

            rows = input_dropout(reader.read_rows(row_indices))
            logits, outputs = ensemble.score_instances(rows, hidden_dropout)
            logits = logits + torch.as_tensor(log_weights, dtype=logits.dtype, device=device)
            attention = compute_attention_weights(logits, segment_indices, len(batch))
            bag_outputs = sum_by_bag(attention[..., None] * outputs, segment_indices, len(batch))
            bag_outputs = bag_outputs + ensemble.score_covariates(covariates[batch])
            losses = compute_losses(bag_outputs, bag_indices) * weights[bag_indices]

            optimizer.zero_grad()
            # Members share no parameter, so the sum gives each the gradient of its own loss.
            torch.autograd.backward(losses.mean(dim=1).sum())
            optimizer.step()
            schedule.step()


class InstanceSampler:
    """Samples at most `max_count` instances of each bag, without losing rare witnesses.

    A sample of a large bag has the instances with the highest attention, and a random subset of
    the others. The latter are weighted by their inverse sampling probability, so that pooling over
    the sample estimates pooling over the entire bag.
    """

    def __init__(self, offsets: IntArray, max_count: int, rng: np.random.Generator) -> None:
        self.offsets = offsets
        self.max_count = max_count
        self.rng = rng
        self._top_indices: dict[int, IntArray] = {}

    def update_top_instances(
        self, ensemble: GatedAttentionEnsemble, reader: InstanceReader
    ) -> None:
        """Find the instances of each large bag that have the highest mean attention."""
        top_count = int(_TOP_INSTANCE_FRACTION * self.max_count)
        for bag_index in np.flatnonzero(np.diff(self.offsets) > self.max_count).tolist():
            chunks = reader.iter_chunks(self.offsets[bag_index], self.offsets[bag_index + 1])
            attention, _ = ensemble.score_bag(chunks)
            top_indices = attention.mean(dim=0).topk(top_count).indices
            self._top_indices[bag_index] = top_indices.cpu().numpy()

    def sample_rows(self, bag_indices: IntArray) -> tuple[IntArray, IntArray, FloatArray]:
        """Sample the bags at the increasing `bag_indices`.

        Returns:
            row_indices: The increasing indices of the sampled rows, of shape (n_rows,).
            row_bags: Each row's index into `bag_indices`.
            log_weights: The logarithm of each row's weight.
        """
        row_indices = []
        weights = []
        for bag_index in bag_indices.tolist():
            bag_weights = self._sample_instance_weights(bag_index)
            instance_indices = np.flatnonzero(bag_weights)
            row_indices.append(self.offsets[bag_index] + instance_indices)
            weights.append(bag_weights[instance_indices])
        row_bags = np.repeat(np.arange(len(bag_indices)), list(map(len, row_indices)))
        return np.concatenate(row_indices), row_bags, np.log(np.concatenate(weights))

    def _sample_instance_weights(self, bag_index: int) -> FloatArray:
        """Return the weight of each instance of a bag, which is 0 if it is not sampled."""
        size = self.offsets[bag_index + 1] - self.offsets[bag_index]
        if size <= self.max_count:
            return np.ones(size)
        weights = np.zeros(size)
        weights[self._top_indices.get(bag_index, [])] = 1
        other_indices = np.flatnonzero(weights == 0)
        sample_count = self.max_count - np.count_nonzero(weights)
        sampled_indices = self.rng.choice(other_indices, sample_count, replace=False)
        weights[sampled_indices] = len(other_indices) / sample_count
        return weights
