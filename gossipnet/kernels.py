"""Compiling kernels, with a cache that is never stale and never needed.

numba renews a cached kernel only when its own file changes, although the kernel holds copies of
other files' functions and constants. So each is stored with a digest of the whole package.
"""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit  # noqa: TID251
from numba.core.caching import CompileResultCacheImpl, FunctionCache


def _package_digest() -> bytes:
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        with contextlib.suppress(OSError):  # Such as an editor's lock, which is a broken link.
            digest.update(path.read_bytes())
    return digest.digest()


_IMPORTED_DIGEST = _package_digest()


class _WithDigest(CompileResultCacheImpl):
    def reduce(self, compiled: Any) -> Any:
        return _IMPORTED_DIGEST, super().reduce(compiled)

    def rebuild(self, context: Any, stored: Any) -> Any:
        return super().rebuild(context, stored[1]) if stored[0] == _IMPORTED_DIGEST else None


class _Cache(FunctionCache):
    _impl_class = _WithDigest

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # It is damaged, or names a class that has moved.
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # After an upgrade under a running process, its modules may be of both versions.
        if _package_digest() == _IMPORTED_DIGEST:
            with contextlib.suppress(Exception):  # A full disk, or what loading could not mend.
                super().save_overload(signature, compiled)


def cached_njit(**options: Any) -> Callable[[Any], Any]:
    """A decorator like numba's `njit(cache=True, **options)`."""

    def decorate(function: Any) -> Any:
        kernel = njit(**options)(function)
        with contextlib.suppress(RuntimeError):  # No cache folder is writable.
            kernel._cache = _Cache(function)
        return kernel

    return decorate


def read_only(array: Any) -> Any:
    view = array.view()
    view.flags.writeable = False
    return view
