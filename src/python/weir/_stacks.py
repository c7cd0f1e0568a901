"""Every thread's stack, for a monitor's evidence."""

import faulthandler
import functools
import os
import signal
import sys
import threading
import traceback

from . import _core

STANDARD_LIBRARY = os.path.join(os.path.dirname(threading.__file__), "")
PACKAGE = os.path.join(os.path.dirname(__file__), "")


def format_all() -> bytes:
    """As faulthandler would, with the main thread last, but without its limits."""
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    main = threading.main_thread().ident
    lines = []
    for ident, frame in sorted(sys._current_frames().items(), key=lambda item: item[0] == main):
        lines.append(f"Thread 0x{ident:016x} [{names.get(ident, '')}] (most recent call first):")
        for each, line in traceback.walk_stack(frame):
            lines.append(f'  File "{each.f_code.co_filename}", line {line} in {each.f_code.co_name}')
    return "\n".join(lines).encode(errors="backslashreplace")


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
