"""A thread-safe way to limit BLAS to one thread. The limit is process-wide."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import scipy.linalg  # noqa: F401  # Loads SciPy's BLAS, so that the controller detects it.
from threadpoolctl import ThreadpoolController


class _BlasThreadLimiter:
    """A reference-counted limit: the first caller sets it, and the last one to exit removes it."""

    def __init__(self) -> None:
        self.controller = ThreadpoolController().select(user_api="blas")
        self.lock = threading.Lock()
        self.reference_count = 0
        self.exit_stack = ExitStack()

    @contextmanager
    def limit_to_one_thread(self) -> Iterator[None]:
        with self.lock:
            if self.reference_count == 0:
                self.exit_stack.enter_context(self.controller.limit(limits=1))
            self.reference_count += 1
        try:
            yield
        finally:
            with self.lock:
                self.reference_count -= 1
                if self.reference_count == 0:
                    self.exit_stack.close()


limit_blas_to_one_thread = _BlasThreadLimiter().limit_to_one_thread
