"""Caches each finished measurement in a file, so that a long benchmark can be resumed."""

import argparse
import json
from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed

# Seeds 20 to 99 were not used to design the tuner, also not as `world` in `make_slides`.
FIRST_SEED = 20

# The key that identifies a measurement, and the function that returns its metrics.
Job = tuple[dict, Callable[[], dict]]


def parse_task_arguments(
    description: str, tasks: Iterable[str], methods: Iterable[str], repeats: int
) -> argparse.Namespace:
    """Parse the `tasks` and `methods` to run (all by default), their `seeds`, and `record`."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tasks", nargs="*", choices=list(tasks), default=list(tasks))
    parser.add_argument("--methods", nargs="*", choices=list(methods), default=list(methods))
    parser.add_argument("--repeats", type=int, default=repeats)
    parser.add_argument("--record", type=Path, help="reuse and extend this file of results")
    arguments = parser.parse_args()
    arguments.seeds = range(FIRST_SEED, FIRST_SEED + arguments.repeats)
    return arguments


def run_jobs(jobs: Iterable[Job], cache_path: Path | None) -> pd.DataFrame:
    """Return the cached rows, and one row for each uncached job. Each job runs on one core."""
    rows = []
    if cache_path and cache_path.exists():
        rows = [json.loads(line) for line in cache_path.read_text().splitlines()]
    pending_jobs = [
        delayed(_run_job)(key, compute_metrics)
        for key, compute_metrics in jobs
        if not any(key.items() <= row.items() for row in rows)
    ]
    for row in Parallel(-1, return_as="generator_unordered", batch_size=1)(pending_jobs):
        rows.append(row)
        if cache_path:
            with cache_path.open("a") as file:
                print(json.dumps(row), file=file)
    return pd.DataFrame(rows)


def _run_job(key: dict, compute_metrics: Callable[[], dict]) -> dict:
    return key | compute_metrics()
