"""Fits on data that is not in memory: a memory-mapped file under a heap limit, and Dask."""

import logging
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import milcore
from _common import SOFTMAX_PARAMS, parse_arguments, print_table
from _timing import format_duration, measure_peak_memory, time_call
from milcore import Bags, MILClassifier, MILClassifierCV
from milcore.datasets import make_witness_bags

HEAP_LIMIT_BYTES = 10**9  # Includes the interpreter, Numba and the BLAS buffers.
SLIDE_COUNT = 160
PATCH_COUNT = 10_000
FEATURE_COUNT = 500
BAGS_PER_CHUNK = 20


def make_large_bags(bag_count: int, seed: int) -> tuple[Bags, np.ndarray]:
    return make_witness_bags(
        bag_count, PATCH_COUNT, FEATURE_COUNT, 50, 8.0, np.float32, random_state=seed
    )


def fit_under_heap_limit(directory: Path) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (HEAP_LIMIT_BYTES, HEAP_LIMIT_BYTES))
    X = np.load(directory / "X.npy", mmap_mode="r")
    try:
        np.array(X)
    except MemoryError:
        bags = Bags(X, np.arange(SLIDE_COUNT + 1) * PATCH_COUNT)
        MILClassifier().fit(bags, np.load(directory / "y.npy")).save(directory / "model.milcore")
    else:
        sys.exit("this system does not enforce the heap limit")


def benchmark_memmap() -> None:
    with tempfile.TemporaryDirectory() as directory:
        bags, y = make_large_bags(SLIDE_COUNT, seed=0)
        np.save(Path(directory, "X.npy"), bags.X)
        np.save(Path(directory, "y.npy"), y)
        byte_count = bags.X.nbytes
        del bags
        command = [sys.executable, __file__, "--worker", directory]
        seconds = time_call(partial(subprocess.check_call, command))
        model = milcore.load(Path(directory, "model.milcore"))
    accuracy = model.score(*make_large_bags(60, seed=1))
    sizes = [f"{size / 1e9:.1f} GB" for size in (byte_count, HEAP_LIMIT_BYTES)]
    row = [*sizes, format_duration(seconds), f"{accuracy:.0%}"]
    print_table(["file", "heap limit", "process time", "test accuracy"], [row])


class TrafficCounter(logging.Handler):
    """Counts the operations that milcore logs for Dask arrays, and the bytes that they transfer."""

    def __init__(self) -> None:
        super().__init__()
        self.reset()

    def reset(self) -> None:
        self.operation_count = 0
        self.byte_count = 0

    def emit(self, record: logging.LogRecord) -> None:
        _, sent_bytes, received_bytes = record.args
        self.operation_count += 1
        self.byte_count += sent_bytes + received_bytes


def make_distributed_bags(bag_count: int, bag_size: int):
    """Return bags whose rows are generated on the Dask workers, and their labels."""
    import dask.array as da
    from dask import delayed
    from distributed import wait

    def make_chunk(seed: int) -> np.ndarray:
        bags, y = make_witness_bags(
            BAGS_PER_CHUNK, bag_size, 128, bag_size // 100, dtype=np.float32, random_state=seed
        )
        return bags[np.argsort(y, kind="stable")].X

    chunk_count = bag_count // BAGS_PER_CHUNK
    chunks = [
        da.from_delayed(delayed(make_chunk)(seed), (BAGS_PER_CHUNK * bag_size, 128), np.float32)
        for seed in range(chunk_count)
    ]
    X = da.concatenate(chunks).persist()
    wait(X)
    chunk_labels = np.repeat([0, 1], BAGS_PER_CHUNK // 2)
    return Bags(X, np.arange(bag_count + 1) * bag_size), np.tile(chunk_labels, chunk_count)


def iter_dask_rows():
    traffic = TrafficCounter()
    logger = logging.getLogger("milcore.dask")
    logger.addHandler(traffic)
    logger.setLevel(logging.DEBUG)
    models = {
        "default": MILClassifier(),
        "soft-max": MILClassifier(**SOFTMAX_PARAMS),
        "tuned": MILClassifierCV(),
    }
    for bag_size in (1000, 10_000):
        bags, y = make_distributed_bags(200, bag_size)
        MILClassifier().fit(bags[:40], y[:40])  # Makes the workers import milcore.
        for name, model in models.items():
            traffic.reset()
            start = time.perf_counter()
            peak_bytes = measure_peak_memory(partial(model.fit, bags, y))
            yield (
                name,
                f"{bags.X.shape[0]:,}",
                format_duration(time.perf_counter() - start),
                traffic.operation_count,
                f"{peak_bytes / 1e6:.1f}",
                f"{traffic.byte_count / 1e6:.1f}",
            )


def benchmark_dask() -> None:
    from distributed import Client, LocalCluster

    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster):
        header = ["model", "instances", "fit, traced", "operations", "client MB", "transferred MB"]
        print_table(header, iter_dask_rows())


BENCHMARKS = {"memmap": benchmark_memmap, "dask": benchmark_dask}

if __name__ == "__main__":
    if sys.argv[1:2] == ["--worker"]:
        fit_under_heap_limit(Path(sys.argv[2]))
    else:
        for benchmark_name in parse_arguments(__doc__, BENCHMARKS).names:
            BENCHMARKS[benchmark_name]()
