"""Time and memory measurement for the speed benchmarks."""

import multiprocessing
import statistics
import time
import tracemalloc
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

OBJECTIVE_TOLERANCE = 1e-3  # Each solver must come this close to the best objective, relatively.
SOLVER_TOLERANCES = (1, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5)
TIMEOUT_SECONDS = 10.0  # A slower fit is terminated, and reported as taking this long.


def time_call(function: Callable[[], Any]) -> float:
    """Return the wall-clock seconds of one call."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_median_time(function: Callable[[], Any]) -> float:
    """Return the median seconds of 3 to 21 calls, or of one call if it takes over five seconds."""
    times = [time_call(function)]
    while times[0] < 5 and len(times) < 21 and (len(times) < 3 or sum(times) < 1):
        times.append(time_call(function))
    return statistics.median(times)


def measure_peak_memory(function: Callable[[], Any]) -> int:
    """Return the peak number of bytes that one call allocates."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


class CallTimer:
    """Wraps `function`, and accumulates the CPU time of its calls in `cpu_seconds`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.cpu_seconds = 0.0

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        start = time.process_time()
        result = self.function(*args, **kwargs)
        self.cpu_seconds += time.process_time() - start
        return result


def format_duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


@dataclass
class FitTiming:
    seconds: float
    tol: float
    reached_objective: bool  # If False, `seconds` is only a lower bound.

    def __str__(self) -> str:
        prefix = "" if self.reached_objective else "> "
        return f"{prefix}{format_duration(self.seconds)} (tol {self.tol:g})"


def call_with_timeout(function: Callable[[], float]) -> float | None:
    """Return the result of `function`, or None after `TIMEOUT_SECONDS`.

    It runs in a forked process, since LIBLINEAR is not interruptible and may take an hour.
    """
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(function()))
    child.start()
    sender.close()  # A failure of the child then raises EOFError here.
    try:
        return receiver.recv() if receiver.poll(TIMEOUT_SECONDS) else None
    finally:
        child.kill()
        child.join()


def time_at_equal_objective(
    fit_functions: Sequence[Callable[[float], Any]],
    compute_objective: Callable[[Any], float],
    tolerances: Sequence[float] = SOLVER_TOLERANCES,
) -> list[FitTiming]:
    """Time each fit function at the loosest tolerance that reaches the best known objective.

    A fit function maps a tolerance to a fitted model. The best objective is initialized from the
    first function's tightest fit. The search runs twice, in case a later fit improves on it.
    """
    objectives: dict[tuple[Callable, float], float | None] = {}

    def is_near_best(objective: float) -> bool:
        return objective <= best_objective + OBJECTIVE_TOLERANCE * abs(best_objective)

    def find_loosest_tolerance(fit: Callable[[float], Any]) -> float:
        for tol in tolerances:
            if (fit, tol) not in objectives:
                objectives[fit, tol] = call_with_timeout(lambda t=tol: compute_objective(fit(t)))
            if objectives[fit, tol] is None or is_near_best(objectives[fit, tol]):
                break
        return tol

    def time_fit(fit: Callable[[float], Any], tol: float) -> FitTiming:
        objective = objectives[fit, tol]
        if objective is None:
            return FitTiming(TIMEOUT_SECONDS, tol, reached_objective=False)
        return FitTiming(measure_median_time(partial(fit, tol)), tol, is_near_best(objective))

    with warnings.catch_warnings(action="ignore"):  # Loose fits warn; only their objective counts.
        best_objective = compute_objective(fit_functions[0](tolerances[-1]))
        for _ in range(2):
            selected_tolerances = [find_loosest_tolerance(fit) for fit in fit_functions]
            finished_objectives = [value for value in objectives.values() if value is not None]
            best_objective = min([best_objective, *finished_objectives])
        return list(map(time_fit, fit_functions, selected_tolerances))
