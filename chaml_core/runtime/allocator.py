"""glibc's allocator, tuned for training. It holds for a whole process, so only chaml's own processes are tuned."""

import ctypes
import platform

# Each step frees its tensors. By default glibc hands the pages back, only to fault them in again in the next step.
_OPTIONS = {"TRIM_THRESHOLD": (-1, 128 << 20), "TOP_PAD": (-2, 64 << 20), "MMAP_THRESHOLD": (-3, 32 << 20)}

# The same, for a process that is yet to start.
ALLOCATOR_ENVIRONMENT = {f"MALLOC_{name}_": str(size) for name, (_, size) in _OPTIONS.items()}


def keep_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        for option, size in _OPTIONS.values():
            ctypes.CDLL(None).mallopt(option, size)


def release_freed_memory() -> None:
    """Hand the free pages in the middle of the heap back to the system. It changes no setting, so any process may."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
