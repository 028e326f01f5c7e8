"""Fit times on a cohort of slides, in passes over the data. Each benchmark yields table rows."""

from functools import partial

import numpy as np

from _common import SOFTMAX_PARAMS
from _timing import format_duration, measure_median_time, time_call
from milcore import (
    MILClassifier,
    MILClassifierCV,
    MILOrdinalClassifier,
    MILOrdinalClassifierCV,
    MILRegressor,
    MILRegressorCV,
    MILSurvival,
    MILSurvivalCV,
)
from milcore.datasets import make_slides

# Seeds of the slide distribution (`world` in `make_slides`). The solvers were tuned on 0 to 3.
WORLDS = (5, 6)
MAX_PREDICTION_PASSES = 10


def make_targets(slides, patch_labels):
    """Return continuous, ordinal and survival targets that follow each slide's lesion fraction."""
    rng = np.random.default_rng(0)
    lesion_sizes = np.add.reduceat(patch_labels > 0, slides.offsets[:-1])
    burden = np.log1p(300 * lesion_sizes / slides.sizes)
    event_times = rng.exponential(np.exp(-burden))
    censoring_times = rng.exponential(1.5, len(burden))
    survival_columns = [event_times < censoring_times, np.minimum(event_times, censoring_times)]
    return {
        "continuous": burden + rng.normal(0, 0.2, len(burden)),
        "ordinal": np.digitize(burden, [0.1, 1.2, 1.8]),
        "survival": np.rec.fromarrays(survival_columns, names="event,time"),
    }


def time_fit(model, slides, y):
    """Return the faster of two fits, since the first may include compilation."""
    return min(time_call(partial(model.fit, slides, y)) for _ in range(2))


def make_row(description, seconds, slides, max_passes):
    weights = np.ones(slides.n_features, np.float32)
    pass_seconds = measure_median_time(partial(np.matmul, slides.X, weights))
    return (
        description,
        format_duration(seconds),
        f"X @ w: {format_duration(pass_seconds)}",
        f"{seconds / pass_seconds:.0f} passes",
        max_passes,
    )


def time_cases(cases, max_five_class_passes):
    """Time each (name, model, target type, pass limit). The first case must be a classifier."""
    for world in WORLDS:
        options = {"strength": 7, "world": world, "random_state": 0}
        slides, y, patch_labels = make_slides(return_patch_labels=True, **options)
        targets = {"binary": y} | make_targets(slides, patch_labels)
        for name, model, target_type, max_passes in cases:
            seconds = time_fit(model, slides, targets[target_type])
            yield make_row(f"world {world}, {name}", seconds, slides, max_passes)

        name, classifier, _, _ = cases[0]
        seconds = measure_median_time(partial(classifier.predict, slides))
        yield make_row(f"world {world}, {name}, predict", seconds, slides, MAX_PREDICTION_PASSES)
        slides, y = make_slides(n_classes=5, **options)
        seconds = time_fit(classifier, slides, y)
        yield make_row(f"world {world}, {name}, five", seconds, slides, max_five_class_passes)


def benchmark_untuned():
    cases = [
        ("classes", MILClassifier(), "binary", 30),
        ("regression", MILRegressor(), "continuous", 60),
        ("four grades", MILOrdinalClassifier(), "ordinal", 60),
        ("survival", MILSurvival(), "survival", 60),
        ("logistic loss, soft-max", MILClassifier(**SOFTMAX_PARAMS), "binary", 120),
    ]
    return time_cases(cases, max_five_class_passes=100)


def benchmark_tuned():
    cases = [
        ("tuned classes", MILClassifierCV(), "binary", 150),
        ("tuned regression", MILRegressorCV(), "continuous", 300),
        ("tuned grades", MILOrdinalClassifierCV(), "ordinal", 300),
        ("tuned survival", MILSurvivalCV(), "survival", 300),
    ]
    return time_cases(cases, max_five_class_passes=450)


def benchmark_growth():
    models = {
        "default": MILClassifier(),
        "soft-max": MILClassifier(**SOFTMAX_PARAMS),
        "tuned": MILClassifierCV(),
    }

    def time_models(bag_count, bag_size):
        slides, y = make_slides(
            bag_count, bag_size, 256, strength=7, world=WORLDS[0], random_state=0
        )
        return {name: time_fit(model, slides, y) for name, model in models.items()}

    small_seconds = time_models(200, 500)
    for dimension, shape in {"bags": (2000, 500), "bag size": (200, 5000)}.items():
        for name, seconds in time_models(*shape).items():
            yield (
                f"{name}, 200 slides of 500 x 256, ten times the {dimension}",
                format_duration(seconds),
                format_duration(small_seconds[name]),
                f"{seconds / small_seconds[name]:.1f}x the time",
                "12x",
            )
