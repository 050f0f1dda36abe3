"""Has glibc give memory back after the store's inserts and merges. Other systems are left alone."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
_OPTIONS = {_ARENA_MAX: 2, _MMAP_THRESHOLD: 2 * 2**20, _TRIM_THRESHOLD: 8 * 2**20}
"""By default each of the engine's threads has an arena, and the thresholds grow to 32 and 64 MB."""


def keep_memory_low() -> None:
    if platform.libc_ver()[0] == "glibc":
        for option, value in _OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)
