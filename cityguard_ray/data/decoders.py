"""Decoding a list of images, here or in other processes. Those import this, so it stays light."""

import os
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from joblib.externals.loky import ProcessPoolExecutor

from cityguard_ray.data.images import Box, ImageError, Size, decode

Source = tuple[Path, Box | None]
Decoder = Callable[[Sequence[Source], Size], list[np.ndarray | ImageError]]


def decode_each(sources: Sequence[Source], size: Size) -> list[np.ndarray | ImageError]:
    crops: list[np.ndarray | ImageError] = []
    for path, box in sources:
        try:
            crops.append(decode(path, size, box))
        except ImageError as error:
            crops.append(error)
    return crops


def in_processes(count: int) -> Decoder:
    """`decode_each` for `count` threads at once. Half of a small image's decoding holds the GIL.

    The processes start at the first call, and end when the decoder is dropped. Unlike
    multiprocessing's, loky's neither fork a CUDA context nor run the user's script again.
    """
    pool = ProcessPoolExecutor(count, initializer=_end_with, initargs=(os.getpid(),))

    def decode_there(sources: Sequence[Source], size: Size) -> list[np.ndarray | ImageError]:
        return pool.submit(decode_each, sources, size).result() if sources else []

    return decode_there


def _end_with(parent: int) -> None:
    """Ctrl-C is the parent's to handle, and a parent that is killed cannot end its pool."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(parent).wait()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
