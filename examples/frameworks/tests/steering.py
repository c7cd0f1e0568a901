"""Holds and faults a framework's streams, through Weir's public API and two functions of the C library."""

import contextlib
import ctypes
import subprocess
import sys
import textwrap
from pathlib import Path

libc = ctypes.CDLL(None)
FAULT_CODE = b"77"
_semaphores = []  # a host function may still be leaving one


def launch(handle, function, argument):
    weir = ctypes.CDLL("libweir.so.0")  # which the adapter has loaded
    assert weir.weir_stream_launch(ctypes.c_uint64(handle), function, argument, None) == 0


def hold(handle):
    semaphore = (ctypes.c_uint64 * 8)()
    _semaphores.append(semaphore)
    libc.sem_init(semaphore, 0, 0)
    launch(handle, libc.sem_wait, semaphore)
    return semaphore


@contextlib.contextmanager
def gate(handle):
    semaphore = hold(handle)
    try:
        yield
    finally:
        libc.sem_post(semaphore)


def fault(handle):
    launch(handle, libc.atoi, FAULT_CODE)


def run_script(source):
    """Run a program of its own, which must print nothing alarming and exit with 0."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)],
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert "weir:" not in done.stderr and "Error" not in done.stderr, done.stderr
    return done.stdout
