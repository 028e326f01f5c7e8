"""The speed and memory benchmarks, including reference libraries at an equal objective.

A complete run takes about half an hour and 13 GB, and needs an otherwise idle machine.
"""

from threadpoolctl import threadpool_info

import _cohort_timings
import _reference_timings
import _scaling_timings
from _common import parse_arguments, print_table

BENCHMARKS = {
    "cohort": _cohort_timings.benchmark_untuned,
    "tuned": _cohort_timings.benchmark_tuned,
    "growth": _cohort_timings.benchmark_growth,
    "multiclass": _reference_timings.benchmark_multiclass,
    "few_rows": _reference_timings.benchmark_few_rows,
    "multilabel": _reference_timings.benchmark_multilabel,
    "logit": _reference_timings.benchmark_logit,
    "kernel": _reference_timings.benchmark_kernel,
    "kernel_bags": _reference_timings.benchmark_kernel_bags,
    "large_bags": _scaling_timings.benchmark_large_bags,
    "many_rows": _scaling_timings.benchmark_many_rows,
    "start_up": _scaling_timings.benchmark_startup,
}


def main() -> None:
    arguments = parse_arguments(__doc__, BENCHMARKS)
    blas_pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    thread_count = max(pool["num_threads"] for pool in blas_pools)
    print(
        f"Threads: milcore, xlogit and X @ w use {thread_count} for BLAS and one otherwise; "
        "LinearSVC and SVC use one.\n"
    )
    rows = (row for name in arguments.names for row in BENCHMARKS[name]())
    print_table(["benchmark", "milcore", "reference", "result", "target"], rows)


if __name__ == "__main__":
    main()
