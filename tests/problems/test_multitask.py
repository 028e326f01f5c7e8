import tracemalloc

import numpy as np

from milcore import MultitaskClassifier


def trace_peak_bytes(rng, task_count):
    """Return the peak memory of fitting and scoring five rows per task."""
    X = rng.normal(size=(5 * task_count, 3))
    y = X[:, 0] > 0
    X_with_tasks = np.column_stack([np.arange(len(X)) % task_count, X])
    tracemalloc.start()
    model = MultitaskClassifier(task_column=0, shared=True).fit(X_with_tasks, y)
    accuracy = model.score(X_with_tasks, y)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert accuracy > 0.9
    return peak_bytes


def test_multitask_memory_is_linear_in_row_count(rng):
    trace_peak_bytes(rng, 150)  # A warm-up run, for imports and compilation.
    assert trace_peak_bytes(rng, 1500) < 20 * trace_peak_bytes(rng, 150)
