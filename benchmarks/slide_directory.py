"""Run the CLI on a directory of slides that exceeds its heap limit, and again in memory.

    python benchmarks/slide_directory.py [--gigabytes 4] [--heap-limit 1.2] [--keep DIR] [STEP ...]

The steps are tune and in-memory (the default), fit, evaluate, predict and explain. The exit status
is 1 if a step fails, or if tuning from disk takes more than twice as long as tuning in memory.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

from milcore.datasets import make_slides

MAX_TIME_RATIO = 2.0
STEPS = {
    "tune": "fit slides -o model.milcore",
    "in-memory": "fit slides -o in_memory.milcore",
    "fit": "fit slides --no-tune -o model.milcore",
    "evaluate": "evaluate slides --no-tune",
    "predict": "predict model.milcore slides -o predictions.csv",
    "explain": "explain model.milcore slides -o witnesses.csv",
}
CLI_SCRIPT = "import sys; from milcore.cli import main; sys.exit(main())"
IN_MEMORY_CLI_SCRIPT = f"""
from unittest.mock import patch
patch("milcore.io.cohorts.slide_files.MAX_IN_MEMORY_VALUES", float("inf")).start()
{CLI_SCRIPT}
"""


def write_slide(path: Path, features: np.ndarray, file_format: str) -> None:
    """The format "h5" has one chunk per row, as CLAM writes it. "float16" is STAMP's layout."""
    if file_format == "npy":
        np.save(path, features)
        return
    with h5py.File(path.with_suffix(".h5"), "w") as file:
        chunks = (1, features.shape[1]) if file_format == "h5" else None
        file.create_dataset("features", data=features, chunks=chunks)
        file["coords"] = 256 * np.column_stack(np.divmod(np.arange(len(features)), 100))


def write_cohort(directory: Path, min_byte_count: float, file_format: str) -> None:
    directory.mkdir()
    lines = ["slide_id,label"]
    byte_count = 0
    while byte_count < min_byte_count:
        slides, y = make_slides(20, strength=7, world=5, random_state=len(lines))
        for slide, label in zip(slides, y, strict=True):
            slide_id = f"slide{len(lines)}"
            lines.append(f"{slide_id},{label}")
            features = slide.astype(np.float16) if file_format == "float16" else slide
            write_slide(directory / slide_id, features, file_format)
            byte_count += features.nbytes
    (directory / "labels.csv").write_text("\n".join(lines))


def run_step(step: str, working_directory: Path, heap_limit_bytes: int) -> float:
    """Return the wall-clock seconds of the step's process, or NaN if it fails."""

    def limit_heap():
        resource.setrlimit(resource.RLIMIT_DATA, (heap_limit_bytes, heap_limit_bytes))

    is_in_memory = step == "in-memory"
    script = IN_MEMORY_CLI_SCRIPT if is_in_memory else CLI_SCRIPT
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-c", script, *STEPS[step].split()],
        cwd=working_directory,
        stdout=subprocess.DEVNULL,
        preexec_fn=None if is_in_memory else limit_heap,
    )
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    result = "FAILED" if status else f"{seconds:.1f} s"
    print(f"{step}: {result}, peak resident memory {usage.ru_maxrss / 1e6:.2f} GB", flush=True)
    return np.nan if status else seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("steps", nargs="*", default=["tune", "in-memory"])
    parser.add_argument("--gigabytes", type=float, default=4)
    parser.add_argument("--heap-limit", type=float, default=1.2, help="in GB")
    parser.add_argument("--format", choices=["h5", "float16", "npy"], default="h5")
    parser.add_argument("--keep", type=Path, help="write the cohort here, or reuse the one here")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = arguments.keep or Path(temporary_directory)
        if not (directory / "slides").exists():
            write_cohort(directory / "slides", arguments.gigabytes * 1e9, arguments.format)
        sizes = [path.stat().st_size for path in directory.glob("slides/slide*")]
        heap_limit = arguments.heap_limit
        print(f"{len(sizes)} slides, {sum(sizes) / 1e9:.1f} GB, heap limit {heap_limit} GB")
        times = {step: run_step(step, directory, int(heap_limit * 1e9)) for step in arguments.steps}
    ratio = 0.0
    if {"tune", "in-memory"} <= times.keys():
        ratio = times["tune"] / times["in-memory"]
        print(f"ratio: {ratio:.2f} (target: at most {MAX_TIME_RATIO})")
    return int(np.isnan(sum(times.values())) or ratio > MAX_TIME_RATIO)


if __name__ == "__main__":
    sys.exit(main())
