"""The same fits under this milcore and under another installation, such as an earlier release.

Usage: python against_release.py OTHER_PYTHON [small] [tuned] [specialists] [cohort] [first_fit]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

import milcore
from _common import MULTICLASS_DATASETS, SOFTMAX_PARAMS, load_dataset, print_table, scale_features
from _timing import format_duration, time_call
from milcore import Bags, MILClassifier, MulticlassClassifier, datasets

# The options of `make_slides` and the model's parameters. The soft-max case has small slides,
# since an old release may take minutes on large ones.
COHORTS = {
    "two classes": ({}, {}),
    "five classes": ({"n_classes": 5}, {}),
    "soft-max, slides of 100 x 256": ({"median_size": 100, "n_features": 256}, SOFTMAX_PARAMS),
}
WORLDS = (5, 6)
REPEATED_BENCHMARKS = ("small", "tuned", "specialists")


# Each of the following functions yields (description, model, X, y).
def iter_small_fits(cache_directory):
    for name in ("musk1", "elephant", "fox", "musk2"):
        data = load_dataset(f"mil/{name}")
        if data is None:
            continue
        bags = Bags.from_ids(scale_features(data["X"]), data["bag"])
        yield name, MILClassifier(), bags, data["y"]
        if name != "musk2":
            yield f"{name}, soft-max", MILClassifier(**SOFTMAX_PARAMS), bags, data["y"]


def iter_tuned_fits(cache_directory):
    for name in ("musk1", "musk2", "elephant", "fox"):
        data = load_dataset(f"mil/{name}")
        if data is not None:
            bags = Bags.from_ids(data["X"], data["bag"])
            yield f"{name}, tuned", milcore.MILClassifierCV(), bags, data["y"]


def iter_specialist_fits(cache_directory):
    for name, C in product(MULTICLASS_DATASETS, (0.01, 1, 100)):
        if data := load_dataset(f"multiclass/{name}"):
            yield f"{name}, C={C}", MulticlassClassifier(C=C), scale_features(data["X"]), data["y"]
    if data := load_dataset("multiclass/letter"):
        bags = Bags(scale_features(data["X"][:10_000]), np.arange(10_001))
        yield "letter, RBF", MILClassifier(kernel="rbf"), bags, data["y"][:10_000] < 13
    if data := load_dataset("multiclass/satimage"):
        class_count = data["y"].max() + 1
        class_shifts = np.random.default_rng(0).integers(1, class_count, 1000)
        labels = (data["y"][:1000] + class_shifts) % class_count
        model = milcore.ComplementaryClassifier(**SOFTMAX_PARAMS)
        yield "satimage, complementary", model, scale_features(data["X"][:1000]), labels
    for name in ("emotions", "scene"):
        if data := load_dataset(f"multilabel/{name}"):
            model = milcore.MultilabelClassifier(C=data["Y"].shape[1])
            yield name, model, scale_features(data["X"]), data["Y"]
    rng = np.random.default_rng(0)
    for set_count in (7000, 700_000):
        items = rng.normal(size=(set_count, 3, 4))
        winners = np.argmax(items.sum(axis=2) + rng.gumbel(size=(set_count, 3)), axis=1)
        model = milcore.Top1Ranker(C=1e6, **SOFTMAX_PARAMS)
        yield f"logit, {set_count:,} choices", model, items, winners
    y = rng.integers(10, size=50_000)
    X = rng.normal(size=(50_000, 50)) + 0.4 * rng.normal(size=(10, 50))[y]
    yield "50,000 x 50, 10 classes", MulticlassClassifier(), X, y
    bags, y = datasets.make_witness_bags(2000, dtype=np.float32, random_state=0)
    yield "MIL, 1,000,000 x 128", MILClassifier(), bags, y


def iter_cohort_fits(cache_directory):
    for (cohort_index, name), world in product(enumerate(COHORTS), WORLDS):
        slide_options, params = COHORTS[name]
        path = Path(cache_directory, f"{cohort_index}-{world}.npz")
        if not path.exists():  # This installation runs first, and generates the data for both.
            slides, y = datasets.make_slides(
                strength=7, world=world, random_state=0, **slide_options
            )
            np.savez(path, X=slides.X, offsets=slides.offsets, y=y)
        with np.load(path) as file:
            bags = Bags(file["X"], file["offsets"])
            y = file["y"]
        yield f"{name}, world {world}", MILClassifier(**params), bags, y


def iter_first_fits(cache_directory):
    bags = np.random.default_rng(0).normal(size=(200, 10, 50))
    y = bags[:, :, 0].max(axis=1) > 1.5
    yield "first fit after an install", MILClassifier(C=0.01), bags, y
    yield "then one at C=1000", MILClassifier(C=1000), bags, y
    X = bags.reshape(-1, 50)[:, :20]
    yield "then 2,000 rows of 4 classes", MulticlassClassifier(C=1000), X, X[:, :4].argmax(axis=1)


BENCHMARKS = {
    "small": iter_small_fits,
    "tuned": iter_tuned_fits,
    "specialists": iter_specialist_fits,
    "cohort": iter_cohort_fits,
    "first_fit": iter_first_fits,
}


def run_worker(benchmark_name, cache_directory):
    """Time the current fit for each line "fit" on stdin. Any other line selects the next fit."""
    for description, model, X, y in BENCHMARKS[benchmark_name](cache_directory):
        print(json.dumps(description), flush=True)
        while input() == "fit":
            seconds = time_call(partial(model.fit, X, y))
            objective = model.solution_.objective if hasattr(model, "solution_") else np.nan
            print(json.dumps([seconds, objective]), flush=True)
    print("null", flush=True)


def start_worker(python, benchmark_name, cache_directory):
    environment = dict(os.environ)
    if benchmark_name == "first_fit":
        environment["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(dir=cache_directory)
    command = [python, __file__, "--worker", benchmark_name, cache_directory]
    return subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


def read_reply(worker):
    return json.loads(worker.stdout.readline())


def send_request(worker, request):
    print(request, file=worker.stdin, flush=True)
    return read_reply(worker)


def request_fit(worker):
    time.sleep(0.1)  # The other worker's BLAS threads busy-wait briefly after its fit.
    return send_request(worker, "fit")


def time_current_fit(workers, max_round_count):
    """Return each worker's minimum (seconds, objective). Workers alternate, to cancel drift."""
    rounds = []
    total_seconds = 0
    while len(rounds) < max_round_count and (len(rounds) < 2 or total_seconds < 1):
        rounds.append([request_fit(worker) for worker in workers])
        total_seconds += sum(seconds for seconds, _ in rounds[-1])
    return np.min(rounds, axis=0)


def iter_rows(other_python, benchmark_name):
    max_round_count = 7 if benchmark_name in REPEATED_BENCHMARKS else 1
    with tempfile.TemporaryDirectory() as cache_directory, ExitStack() as stack:
        workers = []
        for python in (sys.executable, other_python):
            worker = stack.enter_context(start_worker(python, benchmark_name, cache_directory))
            workers.append(worker)
            description = read_reply(worker)
        while description:
            result, other_result = time_current_fit(workers, max_round_count)
            seconds, objective = result
            other_seconds, other_objective = other_result
            yield (
                description,
                format_duration(seconds),
                format_duration(other_seconds),
                f"{other_seconds / seconds:.2f}x",
                "" if np.isnan(objective) else f"{objective / other_objective - 1:+.1%}",
            )
            for worker in workers:
                description = send_request(worker, "next")


def main():
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    if sys.argv[1] == "--worker":
        run_worker(*sys.argv[2:])
        return
    for name in sys.argv[2:] or BENCHMARKS:
        print_table(["fit", "this", "other", "speedup", "objective"], iter_rows(sys.argv[1], name))


if __name__ == "__main__":
    main()
