import threading
from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_info, threadpool_limits

from milcore import MulticlassClassifier
from milcore_solvers.working_set.newton import SemismoothNewton

TIMEOUT_SECONDS = 60


def get_blas_thread_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_blas_limit_is_restored_after_overlapping_fits(rng, monkeypatch):
    X = rng.normal(size=(60, 4))
    y = rng.integers(3, size=60)
    first_entered = threading.Event()
    second_entered = threading.Event()
    first_finished = threading.Event()
    run_steps = SemismoothNewton._run_steps

    def run_steps_overlapping(self, *arguments):
        """Make the fit that sets the limit finish first, while the other fit still needs it."""
        if not first_entered.is_set():
            first_entered.set()
            assert second_entered.wait(TIMEOUT_SECONDS)
        elif not second_entered.is_set():
            second_entered.set()
            assert first_finished.wait(TIMEOUT_SECONDS)
        run_steps(self, *arguments)

    monkeypatch.setattr(SemismoothNewton, "_run_steps", run_steps_overlapping)
    with threadpool_limits(2), ThreadPoolExecutor(2) as executor:
        expected_counts = get_blas_thread_counts()
        first_fit = executor.submit(MulticlassClassifier(loss="logistic").fit, X, y)
        assert first_entered.wait(TIMEOUT_SECONDS)
        second_fit = executor.submit(MulticlassClassifier(loss="logistic").fit, X, y)
        first_fit.result()
        first_finished.set()
        second_fit.result()
        assert get_blas_thread_counts() == expected_counts
