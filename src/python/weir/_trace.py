"""Traces."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import _core, _waiting
from ._arguments import integer, nanoseconds
from ._closing import Closing

if TYPE_CHECKING:
    from ._runtime import Runtime


class Trace(Closing):
    """What `Runtime.trace` starts. The file is whole once the trace or its runtime is closed."""

    def __init__(self, runtime: Runtime, handle: int) -> None:
        self._runtime = runtime
        self._id = handle
        self.dropped = 0
        """After `close`, how many records found no room."""

    def step(self, number: int) -> None:
        """Begin the slice of a step."""
        _core.trace_step(self._id, integer("the number", number, signed=True))

    def close(self, timeout: float | None = 1.0) -> None:
        """Finish the file. Work that is still pending at the timeout is written with the host's times."""
        limit = nanoseconds(timeout)
        handle, self._id = self._id, 0
        if handle != 0 and self._runtime._state.is_open:
            self.dropped = _waiting.interruptibly(lambda: _core.trace_close(handle, limit))
