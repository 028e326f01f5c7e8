"""Decorators that compile the inner loops with Numba.

Numba's private options and its cache internals are used only if the installed version has them.
Otherwise the loops are compiled by plain `njit`, once per process.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., object])

# These fast-math flags preserve infinities, which the loops use as sentinels.
_PUBLIC_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}
# The loops allocate nothing, so they run without reference counting (`_nrt`), which would cost
# more than a short dot product. Omitting unused wrappers shortens compilation.
_PRIVATE_OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True}
_PRIVATE_INLINE_OPTIONS = {**_PRIVATE_OPTIONS, "no_cpython_wrapper": True, "forceinline": True}


def jit_cached(function: Function) -> Function:
    """Compile a function that Python calls, and cache the machine code on disk if possible."""
    private_options = _select_supported_options(_PRIVATE_OPTIONS)
    dispatcher = numba.njit(nogil=True, **_PUBLIC_OPTIONS, **private_options)(function)
    # There is no fallback to `cache=True`, which would keep stale code after an upgrade.
    # ImportError, AttributeError: Numba's cache internals have changed.
    # RuntimeError: no cache directory is writable.
    if hasattr(dispatcher, "_cache"):
        with suppress(ImportError, AttributeError, RuntimeError):
            from milcore_solvers._jit_cache import ChecksumCache

            dispatcher._cache = ChecksumCache(function)
    return cast(Function, dispatcher)


def jit_inline(function: Function) -> Function:
    """Compile a function that only other compiled functions call."""
    private_options = _select_supported_options(_PRIVATE_INLINE_OPTIONS)
    return cast(Function, numba.njit(**_PUBLIC_OPTIONS, **private_options)(function))


def _select_supported_options(options: dict[str, bool]) -> dict[str, bool]:
    """Return the `options` that the installed Numba accepts. It raises on unknown ones."""
    try:
        from numba.core.cpu import CPUTargetOptions
    except ImportError:
        return {}
    return {name: value for name, value in options.items() if hasattr(CPUTargetOptions, name)}


class _CompilationNotifier(event.Listener):
    """Prints one notice in an interactive session, to explain why the first fit is slow."""

    has_printed = False

    def on_start(self, compile_event: event.Event) -> None:
        module_name = compile_event.data["dispatcher"].py_func.__module__
        is_terminal = sys.stderr is not None and sys.stderr.isatty()
        is_interactive = is_terminal or "ipykernel" in sys.modules
        if module_name.startswith(__package__) and is_interactive and not self.has_printed:
            self.has_printed = True
            print("milcore: compiling the solver; this is needed only once", file=sys.stderr)

    def on_end(self, compile_event: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationNotifier())
