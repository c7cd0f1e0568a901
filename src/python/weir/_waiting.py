"""Waits that Ctrl-C can end. Python handles a signal only on the main thread, and only between calls."""

import contextlib
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from ._arguments import FOREVER, nanoseconds
from ._errors import ExhaustedError, TimeoutError

T = TypeVar("T")

SLICE = 40_000_000  # nanoseconds between looks for a signal


def _hears_signals() -> bool:
    return threading.current_thread() is threading.main_thread()


def complete(future: Future[T], call: Callable[[], T]) -> None:
    try:
        future.set_result(call())
    except Exception as error:
        future.set_exception(error)


def result_of(future: Future[T]) -> T:
    while not future.done():
        wait([future], SLICE / 1e9)
    return future.result()


def interruptibly(call: Callable[[], T]) -> T:
    """Have another thread make a call that cannot be cut into pieces. After Ctrl-C it goes on there."""
    if not _hears_signals():
        return call()
    future: Future[T] = Future()
    try:
        threading.Thread(target=complete, args=(future, call), name="weir-wait", daemon=True).start()
    except RuntimeError:  # the interpreter is exiting
        return call()
    return result_of(future)


def interruptibly_if(may_block: bool, call: Callable[[], T]) -> T:
    return interruptibly(call) if may_block else call()


def enqueue(call: Callable[[int], object], timeout: float | None, may_block: bool) -> None:
    """The call takes its limit, or 0 for the runtime's. It has enqueued nothing at the limit, so it can be repeated."""
    limit = 0 if timeout is None else max(nanoseconds(timeout), 1)
    if not may_block or 0 < limit <= SLICE or not _hears_signals():
        call(limit)
        return
    with contextlib.suppress(TimeoutError):
        call(SLICE)
        return
    interruptibly(lambda: call(limit if limit in (0, FOREVER) else limit - SLICE))


def synchronize(call: Callable[[int], object], timeout: float | None) -> None:
    """Wait here at first, and then on another thread: a chain of short waits would also wait for later work."""
    limit = nanoseconds(timeout)
    if limit <= SLICE or not _hears_signals():
        call(limit)
        return
    with contextlib.suppress(TimeoutError):
        call(SLICE)
        return
    interruptibly(lambda: call(limit if limit == FOREVER else limit - SLICE))
    with contextlib.suppress(TimeoutError):
        call(0)  # tells the race checker that this thread has waited too


def acquire(call: Callable[[int], T], timeout: float | None) -> T:
    """Try again and again, since a call that went on after Ctrl-C would take a stream for nobody."""
    deadline = time.monotonic_ns() + nanoseconds(timeout)
    while (remaining := deadline - time.monotonic_ns()) > SLICE:
        with contextlib.suppress(ExhaustedError):
            return call(SLICE)
    return call(max(remaining, 0))
