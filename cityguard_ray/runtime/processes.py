"""Start worker processes that need no cluster, and never outlive their parent."""

import os
import signal
import threading
from contextlib import suppress

import psutil
from joblib.externals.loky import ProcessPoolExecutor


def process_pool(count: int, idle_seconds: float | None = None) -> ProcessPoolExecutor:
    """Return a pool whose processes start at its first use, and end when it is dropped or idle.

    Unlike multiprocessing's, loky's neither fork a CUDA context nor run the user's script again.
    """
    return ProcessPoolExecutor(
        count, timeout=idle_seconds, initializer=_end_with, initargs=(os.getpid(),)
    )


def _end_with(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end with it, since one that is killed cannot end its pool."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(parent).wait()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
