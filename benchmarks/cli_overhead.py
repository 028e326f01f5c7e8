"""Time `milcore predict` on one slide, and measure the CLI's memory on a directory of slides.

    python benchmarks/cli_overhead.py [--runs N] [--memory N]

The exit status is 1 if a prediction takes more than 1.5 times as long as a process that imports
NumPy, pandas, scikit-learn and h5py and reads the slide.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import numpy as np

from milcore.datasets import make_slides

MAX_TIME_RATIO = 1.5
HEAP_LIMIT_BYTES = 1_200_000_000  # Applies to each command under --memory.
PATCH_COUNT = 20_000
FEATURE_COUNT = 768
SLIDES_PER_BATCH = 20
MILCORE = (sys.executable, "-m", "milcore")
BASELINE_SCRIPT = "import numpy, pandas, sklearn, h5py; h5py.File('slide.h5')['features'][:]"
FIT_OPTIONS = {"linear": ["--no-tune"], "tuned": []}


def write_slide(path: Path, features: np.ndarray) -> None:
    with h5py.File(path, "w") as file:
        file["features"] = features
        file["coords"] = 256 * np.c_[np.divmod(np.arange(len(features)), 150)]


def write_cohort(directory: Path, batch_count: int, median_size: int, dtype: type) -> int:
    """Write the slides and their labels, and return the size of the features as float32."""
    directory.mkdir()
    lines = ["slide,label"]
    byte_count = 0
    for batch in range(batch_count):
        bags, y = make_slides(
            SLIDES_PER_BATCH, median_size, FEATURE_COUNT, strength=7, random_state=batch
        )
        for index, bag in enumerate(bags):
            write_slide(directory / f"s{batch}-{index}.h5", bag.astype(dtype))
            lines.append(f"s{batch}-{index},{y[index]}")
        byte_count += bags.X.nbytes
    (directory / "labels.csv").write_text("\n".join(lines))
    return byte_count


def run_process(*command: str) -> tuple[float, int]:
    """Return the wall-clock seconds and the peak resident bytes of a process."""
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(command)}")
    return time.perf_counter() - start, 1024 * usage.ru_maxrss


def benchmark_startup(run_count: int) -> bool:
    """Print the median times, and return True if they are within `MAX_TIME_RATIO`."""
    write_cohort(Path("small"), 3, 200, np.float32)
    slides, _ = make_slides(4, 4 * PATCH_COUNT, FEATURE_COUNT, random_state=9)
    write_slide(Path("slide.h5"), slides.X[:PATCH_COUNT])
    commands = {"import and read": (sys.executable, "-c", BASELINE_SCRIPT)}
    for name, options in FIT_OPTIONS.items():
        run_process(*MILCORE, "fit", "small", *options, "-o", name)
        commands[f"predict, {name}"] = (*MILCORE, "predict", name, "slide.h5")
    rounds = [
        [run_process(*command)[0] for command in commands.values()] for _ in range(run_count + 1)
    ]
    medians = [statistics.median(times) for times in zip(*rounds[1:], strict=True)]  # 0 is warm-up.
    for name, seconds in zip(commands, medians, strict=True):
        print(f"{name:<18}{seconds:6.2f} s{seconds / medians[0]:6.2f}x")
    return max(medians) <= MAX_TIME_RATIO * medians[0]


def benchmark_memory(batch_count: int) -> None:
    # A child process inherits its parent's peak memory, so the data is generated in another one.
    with ProcessPoolExecutor(1) as executor:
        future = executor.submit(write_cohort, Path("large"), batch_count, 3000, np.float16)
        byte_count = future.result()
    resource.setrlimit(resource.RLIMIT_DATA, (HEAP_LIMIT_BYTES, HEAP_LIMIT_BYTES))
    print(f"{SLIDES_PER_BATCH * batch_count} slides, {byte_count / 1e9:.1f} GB as float32")
    for command_line in (
        "fit large --no-tune -o linear",
        "fit large -o tuned",
        "evaluate large --folds 2 --report report.html",
        "predict tuned large",
        "explain tuned large --top 0 -o scores.csv",
    ):
        _, peak_bytes = run_process(*MILCORE, *command_line.split())
        print(f"{command_line:<56}{peak_bytes / 1e6:6.0f} MB", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--memory", type=int, metavar="N", help="measure memory on 20 N slides")
    arguments = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has bytecode.
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        if arguments.memory:
            benchmark_memory(arguments.memory)
            return 0
        return 0 if benchmark_startup(arguments.runs) else 1


if __name__ == "__main__":
    sys.exit(main())
