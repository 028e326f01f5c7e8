"""Stage 1: generate the specifications of instance-level candidates."""

import numpy as np

from milcore.core import Pooling
from milcore.linalg import FloatArray, Matrix
from milcore.tuning.candidates import Candidate, CandidateSpec, Hyperparameters
from milcore.tuning.config import SearchConfig
from milcore.tuning.initialization import scale_initial_weights


def generate_initial_specs(
    direction: int,
    sharp_weights: FloatArray | float,
    fixed_pooling: Pooling | None,
    has_baselines: bool,
    config: SearchConfig,
) -> list[CandidateSpec]:
    """Return the first specifications of a family.

    `sharp_weights` initializes the fit with sharp pooling, for direction 1 and sharpness 1.
    """
    sharp_weights = direction * sharp_weights
    if fixed_pooling is not None:
        params = Hyperparameters(config.sharp_params.C, fixed_pooling, direction)
        return [CandidateSpec(params, sharp_weights)]
    sharp_params = config.sharp_params._replace(direction=direction)
    specs = [
        CandidateSpec(config.broad_params._replace(direction=direction)),
        CandidateSpec(sharp_params, sharp_weights / sharp_params.sharpness),
    ]
    if not has_baselines and direction > 0:
        specs.append(CandidateSpec(config.near_mean_params))  # Substitutes for the bag means.
    return specs


def generate_neighbor_specs(
    parent: Candidate, search_pooling: bool, include_parent: bool, config: SearchConfig
) -> list[CandidateSpec]:
    """Return the grid neighbors of `parent`, each fold warm-started from the parent's solution."""
    params = parent.params
    exponents = (1, -1) if search_pooling else (2, 1, -1, -2)
    grid = [
        params._replace(C=float(f"{params.C * config.c_step_factor**exponent:.3g}"))
        for exponent in exponents
    ]
    if search_pooling:
        parent_index = config.pooling_grid.index(params.pooling)
        for index in (parent_index - 1, parent_index + 1):
            if 0 <= index < len(config.pooling_grid):
                grid.append(params._replace(pooling=config.pooling_grid[index]))
    if include_parent:
        grid.append(params)
    weights = parent.member.weights[0]
    return [
        CandidateSpec(neighbor, weights * min(1, params.sharpness / neighbor.sharpness))
        for neighbor in grid
    ]


def generate_restart_spec(
    parent: Candidate, features: Matrix, rng: np.random.Generator, config: SearchConfig
) -> CandidateSpec:
    """Return the hyperparameters of `parent` with random initial weights."""
    random_weights = rng.normal(size=parent.member.weights.shape[1:])
    weights = scale_initial_weights(features, random_weights, config)
    return CandidateSpec(parent.params, weights / parent.params.sharpness)
