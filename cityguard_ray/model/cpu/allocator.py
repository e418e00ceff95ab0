"""Tune the C allocator. It affects a whole process, so only our own Ray workers do it."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # From malloc.h.
# Ray Train and Tune run our code in a thread. A thread's own arena cannot hold a large tensor, and
# so `keep_freed_memory` takes effect there only in a process that started with this variable.
ONE_ARENA = {"MALLOC_ARENA_MAX": "1"}


def keep_freed_memory() -> None:
    """glibc otherwise returns each large tensor to the kernel, and faults it in again next step."""
    if platform.libc_ver()[0] == "glibc":
        for setting in (_TRIM_THRESHOLD, _MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(setting, 1 << 30)
