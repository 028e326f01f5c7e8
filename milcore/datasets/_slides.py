"""A generator of patch embeddings that resemble those of whole-slide images."""

from typing import Any

import numpy as np

from milcore.data.bags import Bags
from milcore.datasets._parameters import RandomStateLike, check_counts, check_fractions, make_rng
from milcore.linalg import FloatArray, IntArray, offsets_of

_TISSUE_TYPE_COUNT = 12
# Tissues and lesions differ only along this many of the encoder's leading directions.
_SIGNAL_DIMENSION = 64
_MIN_SLIDE_SIZE = 50
# Standard deviations, in units of the patch noise.
_TISSUE_STD = 0.9
_STAIN_STD = 0.3
_OFFSET_STD = 2.0
# Standard deviations of the logarithms of patch counts.
_LOG_SLIDE_SIZE_STD = 0.7
_LOG_LESION_SIZE_STD = 0.8


def make_slides(
    n_bags: int = 200,
    median_size: int = 1500,
    n_features: int = 768,
    n_classes: int = 2,
    *,
    lesion: float = 0.01,
    strength: float = 5.5,
    missed: float = 0.1,
    decay: float = 0.5,
    world: int = 0,
    return_patch_labels: bool = False,
    random_state: RandomStateLike = None,
) -> tuple[Any, ...]:
    """Generate slides of float32 patch embeddings with correlated, uncentered features.

    Slides differ in size, stain and tissue composition. Class 0 is healthy. Each other class has
    its own lesion type, which occurs in a small fraction of a slide's patches.

    Args:
        lesion: The median fraction of lesion patches in a diseased slide.
        strength: The shift of a lesion patch, in standard deviations of the noise.
        missed: The probability that a diseased slide has no lesion patch.
        decay: The scale of the encoder's j-th direction is proportional to `j ** -decay`.
        world: The seed of the encoder, the tissue types and the lesion types. Cohorts with the
            same `world` follow the same distribution.
        return_patch_labels: Whether to return `patch_labels` too.

    Returns:
        slides: `n_bags` bags with `n_features` columns.
        y: The class of each slide, of shape (n_bags,).
        patch_labels: The class of each row of `slides.X`, of shape (n_instances,).
    """
    check_counts(n_bags=n_bags, median_size=median_size, n_features=n_features, n_classes=n_classes)
    check_fractions(lesion=lesion, missed=missed)
    world_rng = make_rng(world, "world")
    encoder = _sample_encoder(n_features, decay, world_rng)
    feature_means = world_rng.normal(0, _OFFSET_STD, n_features)
    signal_dimension = min(_SIGNAL_DIMENSION, n_features)
    tissue_means = world_rng.normal(0, _TISSUE_STD, (_TISSUE_TYPE_COUNT, signal_dimension))
    lesion_shifts = world_rng.normal(size=(n_classes, signal_dimension))
    lesion_shifts *= strength / np.linalg.norm(lesion_shifts, axis=1)[:, None]

    rng = make_rng(random_state, f"slides {world}")
    y = rng.permutation(n_bags) % n_classes
    sizes = median_size * np.exp(rng.normal(0, _LOG_SLIDE_SIZE_STD, n_bags))
    sizes = sizes.astype(int).clip(min=_MIN_SLIDE_SIZE)
    patch_labels = _sample_patch_labels(y, sizes, lesion, missed, rng)
    offsets = offsets_of(sizes)
    X = np.empty((offsets[-1], n_features), np.float32)
    for slide, labels in zip(np.split(X, offsets[1:-1]), patch_labels, strict=True):
        latent_features = rng.standard_normal(slide.shape, np.float32)
        tissue_fractions = rng.dirichlet(np.ones(_TISSUE_TYPE_COUNT))
        patch_tissues = rng.choice(tissue_means, len(slide), p=tissue_fractions)
        latent_features[:, :signal_dimension] += patch_tissues
        latent_features[labels > 0, :signal_dimension] += lesion_shifts[labels.max()]
        np.matmul(latent_features, encoder, out=slide)
        stain_shift = rng.normal(0, _STAIN_STD, n_features) @ encoder
        slide += (feature_means + stain_shift).astype(np.float32)
    slides = Bags(X, offsets)
    if return_patch_labels:
        return slides, y, np.concatenate(patch_labels)
    return slides, y


def _sample_encoder(n_features: int, decay: float, rng: np.random.Generator) -> FloatArray:
    """Return a random rotation with decaying row scales, of shape (n_features, n_features)."""
    scales = np.arange(1.0, n_features + 1) ** -decay
    rotation = np.linalg.qr(rng.normal(size=(n_features, n_features))).Q
    encoder = scales[:, None] * rotation / np.sqrt(np.mean(scales**2))
    return np.asarray(encoder, np.float32)


def _sample_patch_labels(
    y: IntArray,
    sizes: IntArray,
    lesion_fraction: float,
    miss_probability: float,
    rng: np.random.Generator,
) -> list[IntArray]:
    """Return for each slide its patches' labels: the slide's class for a lesion, otherwise 0."""
    lesion_sizes = lesion_fraction * sizes * np.exp(rng.normal(0, _LOG_LESION_SIZE_STD, len(y)))
    has_lesion = (y > 0) & (rng.random(len(y)) >= miss_probability)
    lesion_sizes = lesion_sizes.astype(int).clip(1, sizes) * has_lesion
    return [
        label * (rng.permutation(size) < lesion_size)
        for label, size, lesion_size in zip(y, sizes, lesion_sizes, strict=True)
    ]
