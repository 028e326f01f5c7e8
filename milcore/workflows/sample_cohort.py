"""A synthetic cohort of whole-slide images: patch embeddings, thumbnails and a clinical table."""

import io
from typing import NamedTuple

import numpy as np
import pandas as pd

from milcore.linalg import FloatArray, IntArray

FEATURE_COUNT = 24
TISSUE_TYPE_COUNT = 3
PATCH_SIZE_PIXELS = 256
GRID_SIZE = 24  # Patches along each side of a slide.
THUMBNAIL_PIXELS_PER_PATCH = 12
# The RGB color of each tissue type, followed by that of a lesion.
TISSUE_COLORS = np.array([(236, 176, 205), (222, 150, 190), (243, 205, 222), (150, 96, 170)])
LESION_COLOR_INDEX = -1
BACKGROUND_GRAY_LEVEL = 246


class SampleCohort(NamedTuple):
    """The HDF5 and JPEG contents by slide name, and a clinical table with one row per slide."""

    feature_files: dict[str, bytes]
    thumbnails: dict[str, bytes]
    table: pd.DataFrame


def make_sample_cohort(site: str, patient_count: int, seed: int) -> SampleCohort:
    """Return a cohort in which each slide of a cancer patient has one lesion.

    A more severe cancer shifts the lesion's features further, and relapses sooner. All cohorts
    have the same tissue types and lesion direction, and differ by a site effect.
    """
    population_rng = np.random.default_rng(0)
    tissue_means = population_rng.normal(0, 0.7, (TISSUE_TYPE_COUNT, FEATURE_COUNT))
    lesion_direction = population_rng.standard_normal(FEATURE_COUNT)
    rng = np.random.default_rng([1, seed])
    site_effect = rng.normal(0, 0.15, FEATURE_COUNT)

    feature_files = {}
    thumbnails = {}
    records = []
    for patient_number in range(1, patient_count + 1):
        case_id = f"{site}-{patient_number:03}"
        severity, clinical_record = _sample_patient(rng)
        lesion_shift = severity * lesion_direction / np.linalg.norm(lesion_direction)
        slide_count = 2 if rng.random() < 0.3 else 1
        for slide_number in range(1, slide_count + 1):
            slide_id = f"{case_id}-{slide_number}"
            slide_means = tissue_means + site_effect + rng.normal(0, 0.15, FEATURE_COUNT)
            cells, features, color_indices = _sample_slide(rng, slide_means, lesion_shift)
            feature_files[slide_id] = _encode_hdf5(cells, features)
            thumbnails[slide_id] = _encode_thumbnail(cells, color_indices)
            records.append({"case_id": case_id, "slide_id": slide_id, **clinical_record})
    return SampleCohort(feature_files, thumbnails, pd.DataFrame(records))


def _sample_patient(rng: np.random.Generator) -> tuple[float, dict[str, object]]:
    """Return the severity of the cancer, which is 0 for half of the patients, and a record."""
    severity = rng.uniform(2, 6.5) * (rng.random() < 0.5)
    age = int(rng.integers(40, 86))
    relapse_months = rng.exponential(120 / np.exp(0.45 * severity + 0.03 * (age - 60)))
    follow_up_months = rng.uniform(24, 96)
    return severity, {
        "diagnosis": "cancer" if severity else "normal",
        "age": age,
        "months": round(min(relapse_months, follow_up_months) + 0.1, 1),
        "relapse": int(relapse_months < follow_up_months),
    }


def _sample_slide(
    rng: np.random.Generator, tissue_means: FloatArray, lesion_shift: FloatArray
) -> tuple[IntArray, FloatArray, IntArray]:
    """Return the grid cell (n, 2), the features (n, d) and the color index (n,) of each patch."""
    cells = _sample_tissue_cells(rng)
    # The first center is the lesion's. Each patch has the tissue type of the nearest other one.
    centers = cells[rng.choice(len(cells), len(tissue_means) + 1, replace=False)]
    distances = np.linalg.norm(cells[:, None] - centers, axis=2)
    tissue_types = distances[:, 1:].argmin(axis=1)
    features = tissue_means[tissue_types] + rng.normal(size=(len(cells), FEATURE_COUNT))
    is_lesion = distances[:, 0] < rng.uniform(1.4, 3.2)
    features[is_lesion] += lesion_shift
    color_indices = np.where(is_lesion & lesion_shift.any(), LESION_COLOR_INDEX, tissue_types)
    return cells, features, color_indices


def _sample_tissue_cells(rng: np.random.Generator) -> IntArray:
    """Return the grid cells, of shape (n, 2), inside a disk whose radius varies with the angle."""
    cells = np.indices((GRID_SIZE, GRID_SIZE)).reshape(2, -1).T
    x, y = (cells - (GRID_SIZE - 1) / 2).T
    amplitudes = rng.uniform(0.4, 1.6, 2)
    phases = 6 * rng.random((2, 1))
    frequencies = np.array([[2], [3]])
    radius_offsets = amplitudes @ np.sin(frequencies * np.arctan2(y, x) + phases)
    return np.asarray(cells[np.hypot(x, y) < rng.uniform(7, 9) + radius_offsets])


def _encode_hdf5(cells: IntArray, features: FloatArray) -> bytes:
    import h5py

    buffer = io.BytesIO()
    slide_size = GRID_SIZE * PATCH_SIZE_PIXELS
    with h5py.File(buffer, "w") as file:
        file.create_dataset("features", data=features.astype(np.float16), track_times=False)
        coords = file.create_dataset("coords", data=PATCH_SIZE_PIXELS * cells, track_times=False)
        coords.attrs.update(
            patch_size_level0=PATCH_SIZE_PIXELS, level0_width=slide_size, level0_height=slide_size
        )
    return buffer.getvalue()


def _encode_thumbnail(cells: IntArray, color_indices: IntArray) -> bytes:
    from PIL import Image

    patch_colors = np.full((GRID_SIZE, GRID_SIZE, 3), BACKGROUND_GRAY_LEVEL, dtype=np.uint8)
    patch_colors[cells[:, 1], cells[:, 0]] = TISSUE_COLORS[color_indices]
    size = GRID_SIZE * THUMBNAIL_PIXELS_PER_PATCH
    pixels = np.asarray(Image.fromarray(patch_colors).resize((size, size)))
    noise = np.random.default_rng(0).uniform(0.7, 1.3, (size, size, 1))
    buffer = io.BytesIO()
    Image.fromarray((255 - noise * (255 - pixels)).astype(np.uint8)).save(buffer, "jpeg")
    return buffer.getvalue()
