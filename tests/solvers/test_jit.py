"""The cache of compiled functions, and the fallback for a Numba without the expected internals."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest
from numba.core.caching import FunctionCache
from numba.core.cpu import CPUTargetOptions

import milcore_solvers
from milcore_solvers._jit import jit_cached, jit_inline

CALLEE_TEMPLATE = """
from milcore_solvers._jit import jit_inline
@jit_inline
def add_increment(x):
    return x + {increment}
"""
CALLER_SOURCE = """
from milcore_solvers._jit import jit_cached
from milcore_solvers.callee import add_increment
@jit_cached
def compute_result(x):
    return add_increment(x)
print(compute_result(1), len(compute_result.stats.cache_hits))
"""


def double_value(x):
    return 2 * x


def compile_and_call():
    """Return the result of a newly decorated `double_value(4)`, and its number of cache hits."""
    dispatcher = jit_cached(double_value)
    return dispatcher(4), len(dispatcher.stats.cache_hits)


def list_files(directory):
    return [path for path in directory.rglob("*") if path.is_file()]


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    return tmp_path


def test_cache_detects_changed_function_in_other_module(tmp_path):
    package = tmp_path / "milcore_solvers"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(milcore_solvers.__file__).parent, package, ignore=ignore)
    (package / "caller.py").write_text(CALLER_SOURCE)

    def run_caller(increment):
        """Return the result and the number of cache hits in a new process."""
        (package / "callee.py").write_text(CALLEE_TEMPLATE.format(increment=increment))
        command = [sys.executable, "-B", "-c", "import milcore_solvers.caller"]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    assert run_caller(increment=1) == ["2", "0"]
    assert run_caller(increment=1) == ["2", "1"]
    assert run_caller(increment=5) == ["6", "0"]


@pytest.mark.parametrize(
    "corrupt_content",
    [
        pytest.param(lambda content: b"", id="empty"),
        pytest.param(lambda content: content[:500], id="truncated"),
        pytest.param(lambda content: content[:900] + bytes(200) + content[1100:], id="overwritten"),
    ],
)
def test_cache_rebuilds_corrupt_file(cache_directory, corrupt_content):
    assert compile_and_call() == (8, 0)
    (path,) = cache_directory.rglob("*.nbc")
    path.write_bytes(corrupt_content(path.read_bytes()))
    assert compile_and_call() == (8, 0)
    assert compile_and_call() == (8, 1)


def test_cache_tolerates_full_disk(cache_directory, monkeypatch):
    def fail_to_write(path, content):
        path.touch()
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fail_to_write)
    assert compile_and_call() == (8, 0)
    assert not list_files(cache_directory)


def test_jit_cached_compiles_without_cache_directory():
    # Numba has no cache directory for code without a source file, as with a read-only home.
    assert jit_cached(eval("lambda x: x + 1"))(1) == 2


def test_jit_cached_disables_reference_counting():
    """This fails if a Numba release removes `_nrt`, which would slow the loops down silently."""
    assert jit_cached(double_value).targetoptions["_nrt"] is False


@pytest.mark.parametrize("option", ["_nrt", "no_cfunc_wrapper", "no_cpython_wrapper"])
def test_jit_omits_unsupported_option(cache_directory, monkeypatch, option):
    # Numba now raises KeyError for this option, as a release without it would.
    (options_class,) = (cls for cls in CPUTargetOptions.__mro__ if option in vars(cls))
    monkeypatch.delattr(options_class, option)
    inline_function = jit_inline(double_value)

    def call_inline_function(x):
        return inline_function(x)

    assert jit_cached(call_inline_function)(4) == 8


def test_jit_cached_falls_back_without_cache_attribute(cache_directory, monkeypatch):
    real_njit = numba.njit

    def njit_without_cache_attribute(**options):
        def decorate(function):
            dispatcher = real_njit(**options)(function)
            return lambda *arguments: dispatcher(*arguments)

        return decorate

    monkeypatch.setattr(numba, "njit", njit_without_cache_attribute)
    compiled_function = jit_cached(double_value)
    assert compiled_function(4) == 8
    assert not hasattr(compiled_function, "_cache")


def test_jit_cached_falls_back_without_cache_file_attribute(cache_directory, monkeypatch):
    real_init = FunctionCache.__init__

    def init_without_cache_file(self, function):
        real_init(self, function)
        del self._cache_file

    monkeypatch.setattr(FunctionCache, "__init__", init_without_cache_file)
    assert compile_and_call() == (8, 0)
    assert not list_files(cache_directory)


def test_jit_cached_falls_back_without_cache_class(cache_directory, monkeypatch):
    monkeypatch.delattr("numba.core.caching.FunctionCache")
    monkeypatch.delitem(sys.modules, "milcore_solvers._jit_cache", raising=False)
    assert compile_and_call() == (8, 0)
    assert not list_files(cache_directory)
