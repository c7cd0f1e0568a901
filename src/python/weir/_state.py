"""What lives as long as a runtime, and its end: by `close`, by the garbage collector, or at exit."""

import atexit
import contextlib
import os
import sys
import threading
import weakref
from typing import Any

from . import _core, _log, _waiting
from ._errors import Error, from_status
from ._loop import TIMEOUT, Listener

UNASKED_TIMEOUT = 1_000_000_000  # nanoseconds for the work of a runtime that nobody closed
HANDLER_TIMEOUT = 5_000_000_000  # for a close from a signal handler, below which a wait may keep the runtime in use
LOG_PATIENCE, LOG_PATIENCE_AT_EXIT = 200, 2000  # milliseconds

_states: list["State"] = []  # that are open, or still log
_still_pinned: list[object] = []  # what a close could not unpin


class State:
    """It refers to none of the package's public objects, so that those can be collected."""

    def __init__(self, session: _core.Session) -> None:
        self.session = session
        self.monitors: set[_core.Watch] = set()
        self.pinned: dict[object, _core.View] = {}
        self.listeners: weakref.WeakValueDictionary[int, Listener] = weakref.WeakValueDictionary()
        self.races_at_close = 0
        self._frameworks: set[type | None] = set()
        self._process = os.getpid()
        self._closing = threading.Lock()
        try:
            _states.append(self)
            threading.Thread(target=self._log, name="weir-log", daemon=True).start()
        except BaseException:
            session.close(0)
            raise
        self.close_first_at_exit()

    @property
    def is_open(self) -> bool:
        return not (self.session.is_closed or self._closing.locked()) and os.getpid() == self._process

    def close_first_at_exit(self, framework: type | None = None) -> None:
        """Come before the exit handlers that there are now, one of which may finalise the driver."""
        if framework in self._frameworks:  # each registration takes a slot for good
            return
        self._frameworks.add(framework)
        atexit.unregister(_close_all)
        atexit.register(_close_all)
        workers: Any = sys.modules.get("multiprocessing.util")
        if framework is None and workers is not None and workers.process.parent_process() is not None:
            workers.Finalize(None, _close_all, exitpriority=0)  # they end without the exit handlers

    def close(self, timeout: int) -> None:
        limit = min(timeout, HANDLER_TIMEOUT) if _core.is_in_a_wait() else timeout
        if not _waiting.interruptibly(lambda: self._close(limit, min(limit / 1e9, threading.TIMEOUT_MAX))):
            raise from_status(TIMEOUT, 0, b"another thread is closing the runtime, and still waits for its work")

    def close_unasked(self, patience: float = 0) -> None:
        """If that is refused, the exit tries again."""
        with contextlib.suppress(Error):
            self._close(UNASKED_TIMEOUT, patience)

    def _log(self) -> None:
        _log.pass_on(self.session)
        _states.remove(self)

    def _close(self, timeout: int, patience: float) -> bool:
        """False if another thread's close has outlasted `patience` seconds."""
        if os.getpid() != self._process:
            return True
        if not self._closing.acquire(timeout=patience):
            return self.session.is_closed
        try:
            if not self.session.is_closed:
                self._end(timeout)
        finally:
            self._closing.release()
        return True

    def _end(self, timeout: int) -> None:
        while self.monitors and not self._would_be_refused():
            with contextlib.suppress(Error):
                self.monitors.pop().stop()
        with contextlib.suppress(Error):
            self.races_at_close = _core.race_count(self.session.runtime)
        try:
            self.session.close(timeout)
        except Error:
            if self.session.is_closed:
                _still_pinned.extend(self.pinned.values())
            raise
        finally:
            if self.session.is_closed:
                self._let_go()

    def _would_be_refused(self) -> bool:
        runtime = self.session.runtime
        for index in range(_core.device_count(runtime)):
            try:
                _core.device_synchronize(_core.device_get(runtime, index), 0)
            except Error as error:
                if error.status == "WEIR_ERROR_CAPTURING":
                    return True
        return _core.is_in_work()

    def _let_go(self) -> None:
        for listener in list(self.listeners.values()):
            listener.end()
        self.session.collect(0)
        self.pinned.clear()
        self.session.await_log(LOG_PATIENCE)


def _close_all() -> None:
    for state in [state for state in reversed(_states) if state._process == os.getpid()]:
        state.close_unasked(2.0)  # Ctrl-C may have left a close running
        state.session.await_log(LOG_PATIENCE_AT_EXIT)
    if "torch_npu" in sys.modules:
        _core.prepare_exit()  # its exit handler is next, and resets the devices
