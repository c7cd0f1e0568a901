"""Every thread's stack, for a monitor's evidence."""

import faulthandler
import functools
import os
import re
import signal
import sys
import threading

from . import _core

STANDARD_LIBRARY = os.path.join(os.path.dirname(threading.__file__), "")
PACKAGE = os.path.join(os.path.dirname(__file__), "")


def folders() -> tuple[bytes, bytes, bytes]:
    """Those two, and the installed package that the caller of this one is in, if any."""
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(PACKAGE):
        frame = frame.f_back
    installed = re.match(r".*-packages/[^/]+/?", frame.f_code.co_filename)
    return os.fsencode(STANDARD_LIBRARY), os.fsencode(PACKAGE), os.fsencode(installed[0] if installed else "")


@functools.cache
def without_gil(process: int) -> tuple[int, int]:
    """A free signal, and the file to which faulthandler then writes. Nothing else reads stacks without the GIL.

    Each process has its own.
    """
    for number in range(signal.SIGRTMAX - 2, signal.SIGRTMIN, -1):  # valgrind has the last ones
        if signal.getsignal(number) == signal.SIG_DFL and (file := _core.memory_file()) >= 0:
            faulthandler.register(number, file, all_threads=True)
            return number, file
    return 0, -1
