"""Calls that go on after Ctrl-C, or beside an event loop. Any other wait is the core's, on the caller's thread."""

import _thread
import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from . import _core

T = TypeVar("T")

_core.set_main_thread(threading.main_thread().ident or 0)
os.register_at_fork(after_in_child=lambda: _core.set_main_thread(threading.get_ident()))


def _complete(future: Future[T], call: Callable[[], T]) -> None:
    try:
        future.set_result(call())
    except Exception as error:
        future.set_exception(error)


def _start(call: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    threading.Thread(target=_complete, args=(future, call), name="weir-wait", daemon=True).start()
    return future


def interruptibly(call: Callable[[], T]) -> T:
    """Python handles signals only on the main thread, so another one makes the call there."""
    if threading.current_thread() is not threading.main_thread() or _core.is_in_work():
        return call()
    # A bare lock, since Ctrl-C can leave the condition of a Future or a Thread in disorder.
    done = threading.Lock()
    done.acquire()
    outcome: list[T] = []
    failure: list[Exception] = []

    def run() -> None:
        try:
            outcome.append(call())
        except Exception as error:
            failure.append(error)
        finally:
            done.release()

    try:
        _thread.start_new_thread(run, ())
    except RuntimeError:  # the interpreter is exiting
        return call()
    while not done.acquire(timeout=0.04):  # a signal that another thread has taken ends no wait
        pass
    if failure:
        raise failure.pop()
    return outcome[0]


async def in_thread(call: Callable[[], T]) -> T:
    """Not in the loop's executor, whose few threads a hung device would take."""
    return await asyncio.wrap_future(_start(call))
