"""Time and memory on large inputs, and start-up time. Each benchmark yields table rows."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from typing import NamedTuple

import numpy as np

from _timing import format_duration, measure_median_time, measure_peak_memory
from milcore import MILClassifier, MulticlassClassifier
from milcore.datasets import make_witness_bags

MANY_CLASSES_SCRIPT = """
import numpy as np
from milcore import MulticlassClassifier
rng = np.random.default_rng(0)
y = rng.integers(200, size=50_000)
X = rng.normal(size=(50_000, 100)) + 0.5 * rng.normal(size=(200, 100))[y]
assert MulticlassClassifier(C=0.1).fit(X, y).solution_.status == "optimal"
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
FIRST_FIT_SCRIPT = """
import time
import numpy as np
from milcore import MILClassifier
bags = np.random.default_rng(0).normal(size=(200, 10, 50))
start = time.perf_counter()
MILClassifier(C={C}).fit(bags, bags[:, :, 0].max(axis=1) > 1.5)
print(time.perf_counter() - start)
"""


class FitCost(NamedTuple):
    seconds: float
    peak_bytes: int


def run_python(*arguments, **environment):
    """Run Python with extra environment variables, and return its standard output."""
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, env=os.environ | environment, text=True)


def measure_fit_cost(model, X, y):
    fit = partial(model.fit, X, y)
    fit()  # Compiles the solver.
    return FitCost(measure_median_time(fit), measure_peak_memory(fit))


def format_megabytes(byte_count):
    return f"{byte_count / 1e6:.0f} MB"


def make_growth_rows(description, small, large):
    yield (
        f"{description}, ten times the rows",
        format_duration(large.seconds),
        format_duration(small.seconds),
        f"{large.seconds / small.seconds:.1f}x the time",
        "13x",
    )
    yield (
        "... extra memory",
        format_megabytes(large.peak_bytes),
        format_megabytes(small.peak_bytes),
        f"{large.peak_bytes / small.peak_bytes:.1f}x the memory",
        "11x",
    )


def benchmark_million_instances(dtype):
    """Yield table rows, and return the `FitCost`."""
    bags, y = make_witness_bags(2000, dtype=dtype, random_state=0)
    model = MILClassifier()
    cost = measure_fit_cost(model, bags, y)
    pass_seconds = measure_median_time(partial(np.matmul, bags.X, np.ones(128, dtype)))
    predict_seconds = measure_median_time(partial(model.predict, bags))
    accuracy = model.score(*make_witness_bags(dtype=dtype, random_state=1))
    yield (
        f"MIL, 1,000,000 x 128, {np.dtype(dtype).name} (test accuracy {accuracy:.1%})",
        format_duration(cost.seconds),
        f"X @ w: {format_duration(pass_seconds)}",
        f"{cost.seconds / pass_seconds:.0f} passes",
        "50",
    )
    yield (
        "... extra memory",
        format_megabytes(cost.peak_bytes),
        f"X: {format_megabytes(bags.X.nbytes)}",
        f"{cost.peak_bytes / bags.X.nbytes:.0%} of X",
        "30%",
    )
    predict_passes = f"{predict_seconds / pass_seconds:.1f} passes"
    yield "... predict", format_duration(predict_seconds), "", predict_passes, "3"
    return cost


def benchmark_large_bags():
    yield from benchmark_million_instances(np.float32)
    small_cost = yield from benchmark_million_instances(np.float64)
    bags, y = make_witness_bags(20_000, random_state=0)  # 10 GB.
    large_cost = measure_fit_cost(MILClassifier(), bags, y)
    yield from make_growth_rows("MIL, float64", small_cost, large_cost)


def measure_multiclass_cost(row_count):
    rng = np.random.default_rng(0)
    centers = 0.4 * rng.normal(size=(10, 50))
    y = rng.integers(10, size=row_count)
    X = rng.normal(size=(row_count, 50)) + centers[y]
    return measure_fit_cost(MulticlassClassifier(), X, y)


def benchmark_many_rows():
    small_cost = measure_multiclass_cost(50_000)
    large_cost = measure_multiclass_cost(500_000)
    yield from make_growth_rows("multi-class, 50,000 x 50, 10 classes", small_cost, large_cost)
    if sys.platform == "linux":
        start = time.perf_counter()
        peak_bytes = 1024 * int(run_python("-c", MANY_CLASSES_SCRIPT))
        duration = format_duration(time.perf_counter() - start)
        yield "200 classes, 50,000 x 100", duration, "", f"peak {peak_bytes / 1e9:.2f} GB", "1.5 GB"


def benchmark_startup():
    for description, arguments, target in (
        ("import milcore", ("-c", "import milcore"), "0.3 s"),
        ("milcore --help", ("-m", "milcore", "--help"), "0.5 s"),
    ):
        seconds = measure_median_time(partial(run_python, *arguments))
        yield f"`{description}`", format_duration(seconds), "", "", target
    with tempfile.TemporaryDirectory() as cache_directory:
        for description, C in (
            ("first fit after an install", 0.01),
            ("first fit that needs Newton steps", 1000),
            ("first fit in a later process", 0.01),
        ):
            output = run_python("-c", FIRST_FIT_SCRIPT.format(C=C), NUMBA_CACHE_DIR=cache_directory)
            yield description, format_duration(float(output)), "", "", ""
