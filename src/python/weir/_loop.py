"""Waits in an event loop, which polls a notifier of its own."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import contextvars
import itertools
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from . import _core, _waiting
from ._arguments import FOREVER
from ._errors import from_status

if TYPE_CHECKING:
    from ._state import State

TIMEOUT = 2

Notify = Callable[[_core.Mailbox, int, int], None]


class Listener:
    """The loop keeps it alive, until that or the runtime is closed."""

    def __init__(self, session: _core.Session, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._mailbox = _core.Mailbox(session)
        self._tokens = itertools.count(1)
        self._pending: dict[int, asyncio.Future[None]] = {}
        self._turns: dict[int, asyncio.Lock] = collections.defaultdict(asyncio.Lock)  # to acquire, by device
        contextvars.Context().run(loop.add_reader, self._mailbox.fd, self._deliver)

    @staticmethod
    def of(state: State) -> Listener:
        loop = asyncio.get_running_loop()
        if (listener := state.listeners.get(id(loop))) is None:
            listener = state.listeners[id(loop)] = Listener(state.session, loop)
        return listener

    def end(self) -> None:
        """From any thread, once the runtime is closed."""
        with contextlib.suppress(RuntimeError):  # the loop is closed too
            self._loop.call_soon_threadsafe(self._deliver)
            self._loop.call_soon_threadsafe(self._loop.remove_reader, self._mailbox.fd)

    def _deliver(self) -> None:
        for token, status, vendor_code, text in self._mailbox.take():
            if (future := self._pending.get(token)) is None or future.done():
                continue
            if status == 0:
                future.set_result(None)
            else:
                future.set_exception(from_status(status, vendor_code, text))

    def _expire(self, future: asyncio.Future[None], what: object) -> None:
        self._deliver()
        if not future.done():
            message = f"{what!r}: the work is not done yet; wait again, or abort the stream"
            future.set_exception(from_status(TIMEOUT, 0, message.encode()))

    async def wait(self, notify: Notify, handle: int, timeout: int, what: object) -> None:
        token = next(self._tokens)
        future = self._pending[token] = self._loop.create_future()
        timer = self._loop.call_later(timeout / 1e9, self._expire, future, what) if timeout != FOREVER else None
        try:
            notify(self._mailbox, handle, token)
            await future
        finally:
            del self._pending[token], future  # its exception's traceback has this frame
            if timer is not None:
                timer.cancel()

    async def acquire(
        self, device: int, timeout: int, call: Callable[[int, _core.Cancellation], _core.Owner]
    ) -> _core.Owner:
        """Tasks take turns, so that they are served in order and only one has a thread."""
        deadline, turn, cancellation = time.monotonic_ns() + timeout, self._turns[device], _core.Cancellation()
        asking = self._loop.create_task(turn.acquire())
        try:
            await asyncio.wait([asking], timeout=timeout / 1e9 if timeout != FOREVER else None)
            left = FOREVER if timeout == FOREVER else max(deadline - time.monotonic_ns(), 0)
            return await _waiting.in_thread(lambda: call(left, cancellation))
        finally:
            cancellation.set()
            if not asking.cancel() and not asking.cancelled():
                turn.release()
