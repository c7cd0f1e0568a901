"""The thread that passes a runtime's log and notifications on to Python, and that closes it in the end."""

import asyncio
import atexit
import contextlib
import itertools
import logging
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future

from . import _core, _waiting
from ._arguments import decode
from ._errors import Error, from_status

LEVELS = (logging.ERROR, logging.WARNING, logging.INFO, logging.DEBUG)
EXIT_TIMEOUT = 1_000_000_000  # nanoseconds for the work of a runtime that nobody closed

FINDING = -1  # in place of a level

logger = logging.getLogger("weir")


def _errors_are_heard() -> bool:
    """`logging.config.dictConfig` disables the loggers that there are, unless it is told otherwise."""
    handlers: list[logging.Handler] = []
    each: logging.Logger | None = logger
    while each is not None:
        handlers += each.handlers
        each = each.parent if each.propagate else None
    takers = handlers or filter(None, [logging.lastResort])
    return logger.isEnabledFor(logging.ERROR) and any(
        handler.level <= logging.ERROR and not isinstance(handler, logging.NullHandler) for handler in takers
    )


class Dispatcher:
    """It refers to none of the package's public objects, so that those can be collected."""

    def __init__(self, session: _core.Session) -> None:
        self.session = session
        self.monitors: set[_core.Watch] = set()
        self.kept: dict[object, object] = {}  # what must live as long as the runtime
        self._frameworks: set[type | None] = set()
        self._process = os.getpid()
        self._tokens = itertools.count(1)
        self._pending: dict[int, Future[None]] = {}
        self._close_timeout: int | None = None
        self._closed: Future[None] = Future()
        self._thread = threading.Thread(target=self._run, name="weir", daemon=True)
        try:
            self._thread.start()
        except RuntimeError:
            session.close(0)
            raise
        self.close_first_at_exit()

    @property
    def is_open(self) -> bool:
        return self._close_timeout is None and os.getpid() == self._process

    def close_first_at_exit(self, framework: type | None = None) -> None:
        """Come before the exit handlers that there are now, one of which may finalise the driver."""
        if framework in self._frameworks:  # each registration takes a slot for good
            return
        self._frameworks.add(framework)
        atexit.unregister(self._close_at_exit)
        atexit.register(self._close_at_exit)

    async def wait_for(self, notify: Callable[[int, int], None], handle: int, device: int) -> None:
        token = next(self._tokens)
        future = self._pending[token] = Future()
        try:
            notify(handle, token)
            await asyncio.wrap_future(future)
        finally:
            self._pending.pop(token, None)
        self.session.collect(device)

    def begin_close(self, timeout: int = EXIT_TIMEOUT) -> bool:
        """It takes no lock, since the garbage collector calls it. False in a forked child, which has no thread."""
        if os.getpid() != self._process:
            return False
        if self._close_timeout is None:
            self._close_timeout = timeout
            self.session.wake()
        return True

    def close(self, timeout: int) -> None:
        if not self._closed.done() and self.begin_close(timeout) and threading.current_thread() is not self._thread:
            _waiting.result_of(self._closed)

    def _close_at_exit(self) -> None:
        patience = None if self._close_timeout is None else 2.0  # for a close that Ctrl-C has left running
        if self.begin_close():
            self._thread.join(patience)
            if "torch_npu" in sys.modules and not any(thread.name == "weir" for thread in threading.enumerate()):
                _core.prepare_exit()  # its exit handler is next, and resets the devices

    def _run(self) -> None:
        while (timeout := self._close_timeout) is None:
            self.session.wait()
            self._deliver()
        _waiting.complete(self._closed, lambda: self._finish(timeout))
        if "torch_npu" not in sys.modules:  # else the close may have left work to a thread of Weir's
            atexit.unregister(self._close_at_exit)

    def _finish(self, timeout: int) -> None:
        try:
            while self.monitors:
                with contextlib.suppress(Error):
                    self.monitors.pop().stop()
            self.session.close(timeout)
        finally:
            self._deliver()
            self.session.collect(0)
            self.kept.clear()

    def _deliver(self) -> None:
        for token, kind, vendor_code, text in self.session.take():
            if token == 0 and kind == FINDING:
                with contextlib.suppress(Exception):
                    if not _errors_are_heard():
                        print("weir: error:", decode(text), file=sys.stderr, flush=True)
                self.session.acknowledge()
            elif token == 0:
                with contextlib.suppress(Exception):  # a handler that raises must not end this thread
                    logger.log(LEVELS[kind], "%s", decode(text))
            elif (future := self._pending.pop(token, None)) is not None and future.set_running_or_notify_cancel():
                if kind == 0:
                    future.set_result(None)
                else:
                    future.set_exception(from_status(kind, vendor_code, text))
