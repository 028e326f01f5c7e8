"""Time `milcore.io.read` against `pandas.read_csv` on a CSV file of a million rows.

    python benchmarks/read_csv.py [--rows N] [--features D] [--bag-size M] [--shuffle] [--crlf]

The exit status is 1 if milcore takes more than 1.5 times as long.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from milcore.io import read

MAX_TIME_RATIO = 1.5


def write_file(path: Path, arguments: argparse.Namespace) -> None:
    rng = np.random.default_rng(0)
    bag_ids = np.arange(arguments.rows) // arguments.bag_size
    if arguments.shuffle:
        rng.shuffle(bag_ids)
    feature_names = ",".join(f"x{index}" for index in range(arguments.features))
    template = "bag-%d,%d" + ",%.6f" * arguments.features + "\n"
    with path.open("w", newline="\r\n" if arguments.crlf else "\n") as file:
        file.write(f"bag,label,{feature_names}\n")
        for chunk_ids in np.array_split(bag_ids, 100):
            X = rng.normal(size=(len(chunk_ids), arguments.features))
            cells = np.column_stack([chunk_ids, chunk_ids % 2, X]).ravel().tolist()
            file.write(template * len(chunk_ids) % tuple(cells))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--features", type=int, default=10)
    parser.add_argument("--bag-size", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--shuffle", action="store_true", help="scatter the rows of each bag")
    parser.add_argument("--crlf", action="store_true", help="use CRLF line endings")
    arguments = parser.parse_args()

    readers = {
        "pandas.read_csv": pd.read_csv,
        "milcore.io.read": lambda path: read(path, bag="bag", label="label"),
    }
    times = {name: [] for name in readers}
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "bags.csv"
        write_file(path, arguments)
        print(
            f"{arguments.rows:,} rows, {path.stat().st_size / 1e6:.0f} MB, pandas {pd.__version__}"
        )
        # The readers alternate, so that drift in the machine's speed affects both.
        for _ in range(arguments.repeats):
            for name, reader in readers.items():
                start = time.perf_counter()
                reader(path)
                times[name].append(time.perf_counter() - start)

    medians = {name: float(np.median(seconds)) for name, seconds in times.items()}
    for name, seconds in medians.items():
        print(f"{name}: {seconds:.3f} s (median of {arguments.repeats})")
    ratio = medians["milcore.io.read"] / medians["pandas.read_csv"]
    print(f"ratio: {ratio:.2f} (target: at most {MAX_TIME_RATIO})")
    return int(ratio > MAX_TIME_RATIO)


if __name__ == "__main__":
    sys.exit(main())
