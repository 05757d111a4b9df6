"""Counts the cores. It is apart from `cores`, so that reading a file does not import PyTorch."""

import os


def core_count() -> int:
    """The cores that this process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(int(os.environ.get("OMP_NUM_THREADS", "").split(",")[0] or cores), 1)
