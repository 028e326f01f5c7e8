"""A disk cache for compiled functions that detects stale and corrupt files.

This module depends on Numba's internals, so `_jit` treats it as optional.
"""

import hashlib
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeAlias

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

# Numba's cache key: (signature, processor, hash of the bytecode).
CacheKey: TypeAlias = tuple[object, object, object]


class ChecksumCache(FunctionCache):
    """Stores one file per signature and processor, in the directory that Numba chooses.

    Numba's default cache misses a change to an inlined function in another module, and a corrupt
    file crashes the process. Here each file starts with a checksum of its content and of this
    package's source code, and a mismatch is a cache miss.

    Raises:
        AttributeError: If `FunctionCache` has no `_cache_file` attribute to replace.
        RuntimeError: If no cache directory is writable.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        if not hasattr(self, "_cache_file"):
            raise AttributeError(f"FunctionCache of Numba {numba.__version__} has no _cache_file")
        self._cache_file = self  # Numba calls `load` and `save` on this attribute.
        self.directory = Path(self.cache_path)
        self.function_name = function.__name__
        # Hash the source at import time: the package may be upgraded before the first call.
        self.source_digest = _compute_source_digest()
        self.environment = (function.__module__, sys.implementation.cache_tag, numba.__version__)

    def load(self, key: CacheKey) -> object:
        """Return the cached data for `key`, or None on a cache miss."""
        with suppress(OSError):
            checksum, _, content = self._get_path(key).read_bytes().partition(b"\n")
            if checksum == self._compute_checksum(content):
                return pickle.loads(content)
        return None

    def save_overload(self, signature: object, compile_result: object) -> None:
        with suppress(OSError):  # On a full disk, the next process compiles again.
            super().save_overload(signature, compile_result)

    def save(self, key: CacheKey, data: object) -> None:
        """Write the cache file for `key` atomically."""
        content = dumps(data)
        temporary_path = self.directory / f"{uuid.uuid4().hex}.tmp"
        try:
            temporary_path.write_bytes(self._compute_checksum(content) + b"\n" + content)
            temporary_path.replace(self._get_path(key))
        finally:
            temporary_path.unlink(missing_ok=True)

    def _get_path(self, key: CacheKey) -> Path:
        # The name omits the bytecode hash, so that an upgrade overwrites the old file.
        signature, processor, _ = key
        digest = hashlib.sha256(repr((self.environment, signature, processor)).encode())
        return self.directory / f"{self.function_name}-{digest.hexdigest()[:16]}.nbc"

    def _compute_checksum(self, content: bytes) -> bytes:
        return hashlib.sha256(self.source_digest + content).hexdigest().encode()


@cache
def _compute_source_digest() -> bytes:
    paths = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()
