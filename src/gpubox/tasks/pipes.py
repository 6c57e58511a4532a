"""A reader that has left, as `head` does, is no error to show."""

import contextlib
import os
import sys
from collections.abc import Iterator

from gpubox.onhost.runtime.errors import FAILED


@contextlib.contextmanager
def quiet_when_closed() -> Iterator[None]:
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        for stream in (sys.stdout, sys.stderr):  # or Python complains as it flushes them on its way out
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        sys.exit(FAILED)
