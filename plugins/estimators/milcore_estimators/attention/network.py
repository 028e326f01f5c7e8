"""An ensemble of gated-attention networks whose members are evaluated in the same products."""

import math
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from milcore.linalg import FloatArray

# Dropout masks are slices of one pool of random values, because sampling a new mask for each step
# costs more on a CPU than the matrix products do.
_MASK_POOL_MARGIN = 2**20
# AdamW moves a weight by about 0.2 in a short run. This factor lets a covariate's effect reach 2.
_COVARIATE_GAIN = 10.0


class GatedAttentionEnsemble:
    """Independent networks of Ilse, Tomczak and Welling (2018), with stacked parameters.

    A member embeds an instance as h = relu(x W + b). Its attention logit is
    (tanh(h V) * sigmoid(h U)) w, and its outputs are linear in h. A bag's outputs are the mean of
    its instances' outputs, weighted by the softmax of the attention logits.

    Args:
        parameters: The weights and biases by name. The first axis of each indexes the members.
    """

    def __init__(self, parameters: Mapping[str, Tensor]) -> None:
        self.parameters = dict(parameters)

    @classmethod
    def initialize(
        cls, shapes: Mapping[str, tuple[int, int, int]], generator: torch.Generator
    ) -> "GatedAttentionEnsemble":
        """Return an ensemble with weights as in `torch.nn.Linear`, and other parameters at 0.

        Args:
            shapes: (n_members, n_inputs, n_outputs) for each parameter, by name.
        """
        parameters = {}
        for name, shape in shapes.items():
            parameters[name] = torch.zeros(shape, device=generator.device)
            if name.endswith("_weight"):
                bound = 1 / math.sqrt(shape[1])
                parameters[name].uniform_(-bound, bound, generator=generator)
        return cls(parameters)

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, FloatArray], device: torch.device
    ) -> "GatedAttentionEnsemble":
        """Return the ensemble with these parameters, on `device`."""
        return cls({name: torch.tensor(array, device=device) for name, array in arrays.items()})

    def score_instances(
        self, rows: Tensor, dropout: "Dropout | None" = None
    ) -> tuple[Tensor, Tensor]:
        """Apply each member to `rows`, of shape (n_rows, n_features).

        Returns:
            attention_logits: Shape (n_members, n_rows).
            outputs: Shape (n_members, n_rows, n_outputs).
        """
        member_count = len(self.parameters["embedding_weight"])
        hidden = self._apply_layer("embedding", rows.expand(member_count, -1, -1)).relu_()
        if dropout is not None:
            hidden = dropout(hidden)
        values, gates = self._apply_layer("gate", hidden).chunk(2, dim=-1)
        attention_logits = self._apply_layer("attention", values.tanh() * gates.sigmoid())
        return attention_logits.squeeze(-1), self._apply_layer("output", hidden)

    def score_covariates(self, covariates: FloatArray) -> Tensor:
        """Map (n_bags, n_covariates) to an additive term, shape (n_members, n_bags, n_outputs)."""
        coef = self.parameters["covariate_coef"]
        return _COVARIATE_GAIN * coef.new_tensor(covariates) @ coef

    def score_bag(self, chunks: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
        """Like `score_instances` for the rows of one bag, but return the attention weights."""
        with torch.no_grad():
            logits, outputs = zip(*map(self.score_instances, chunks), strict=True)
        return torch.cat(logits, dim=1).softmax(dim=1), torch.cat(outputs, dim=1)

    def _apply_layer(self, name: str, inputs: Tensor) -> Tensor:
        bias = self.parameters[f"{name}_bias"]
        return torch.baddbmm(bias, inputs, self.parameters[f"{name}_weight"])


class Dropout:
    """Zeroes each value with probability `rate`, and rescales the others to preserve the mean."""

    def __init__(self, rate: float, generator: torch.Generator) -> None:
        self.rate = rate
        self.generator = generator
        self._mask_pool = torch.empty(0)

    def __call__(self, values: Tensor) -> Tensor:
        device = self.generator.device
        if len(self._mask_pool) < values.numel() + _MASK_POOL_MARGIN // 2:
            pool = torch.empty(values.numel() + _MASK_POOL_MARGIN, device=device)
            self._mask_pool = pool.bernoulli_(1 - self.rate, generator=self.generator)
            self._mask_pool /= 1 - self.rate
        max_start = len(self._mask_pool) - values.numel()
        start = int(torch.randint(max_start, (), generator=self.generator, device=device))
        return values * self._mask_pool[start : start + values.numel()].view_as(values)


def compute_attention_weights(logits: Tensor, bag_indices: Tensor, bag_count: int) -> Tensor:
    """Return the softmax of `logits`, of shape (n_members, n_rows), within each bag."""
    maxima = logits.new_full((len(logits), bag_count), -math.inf)
    maxima.scatter_reduce_(1, bag_indices.expand_as(logits), logits.detach(), "amax")
    weights = (logits - maxima[:, bag_indices]).exp()
    return weights / sum_by_bag(weights, bag_indices, bag_count)[:, bag_indices]


def sum_by_bag(values: Tensor, bag_indices: Tensor, bag_count: int) -> Tensor:
    """Sum `values`, of shape (n_members, n_rows, ...), to the shape (n_members, n_bags, ...)."""
    sums = values.new_zeros((len(values), bag_count, *values.shape[2:]))
    return sums.index_add(1, bag_indices, values)
