"""Opening and closing."""

import contextlib
import json
import tempfile
import threading
import types
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from . import _core, _frameworks
from ._arguments import StrPath, decode, encode, integer, nanoseconds, quoted
from ._closing import Closing
from ._device import Device
from ._errors import Error, from_status
from ._monitor import Finding, Monitor
from ._state import State
from ._torch_npu import TorchNpuStream
from ._trace import Trace

UNSUPPORTED = 7


class Runtime(Closing):
    """An open backend. It closes at the end of `with`, when nothing refers to it or its objects, or at exit."""

    def __init__(self, session: _core.Session) -> None:
        self._id = session.runtime
        self._state = State(session)
        self._replaceable: tuple[weakref.ref[TorchNpuStream], ...] = ()  # joins whose native stream may change
        self.backend = decode(_core.runtime_backend(self._id))
        """The name of the backend that opened."""
        weakref.finalize(self, self._state.close_unasked).atexit = False

    def __repr__(self) -> str:
        return f"<weir.Runtime {self.backend}>"

    @property
    def race_count(self) -> int:
        """How many races have been found so far. It needs the option `check=races`."""
        return _core.race_count(self._id)

    def device_count(self) -> int:
        """The number of devices, at least 1."""
        return _core.device_count(self._id)

    def device(self, index: int = 0) -> Device:
        """A device, by the vendor's numbering."""
        index = integer("the index", index, 32, signed=True)
        return Device(self, _core.device_get(self._id, index), index)

    def monitor(
        self,
        *,
        directory: StrPath | None = None,
        stall_timeout: float | None = None,
        step_timeout: float | None = None,
        on_stall: Callable[[Finding], object] | None = None,
        exit_after: float | None = None,
    ) -> Monitor:
        """Start a watchdog. It runs until it or the runtime is closed.

        It finds a stream that makes no progress for `stall_timeout` seconds, a job that does not step for
        `step_timeout`, faults and lost devices. Each finding is logged as an error, and goes to `on_stall` on a thread
        of its own. One that stands for `exit_after` seconds ends the process, with `Monitor.EXIT_STATUS`.
        The directory gets the evidence, and lets `weir status` and `weir profile` see the job.
        """
        return Monitor(self, directory, stall_timeout, step_timeout, on_stall, exit_after)

    def trace(self, path: StrPath, *, timed: bool = True) -> Trace:
        """Start to write a timeline for Perfetto. Without `timed` it has only the host's calls, and costs less."""
        handle = _core.trace_open(self._id, encode(path))
        _core.trace_time_work(handle, bool(timed))
        _core.trace_enable(handle, True)
        return Trace(self, handle)

    def dump(self) -> Any:
        """Every device and stream, as a dict. It works while the driver hangs."""
        with tempfile.TemporaryFile() as file:
            _core.dump(self._id, file.fileno())
            file.seek(0)
            return json.load(file)

    def close(self, timeout: float | None = 5.0) -> None:
        """Wait for the pending work and free everything. Raises TimeoutError if some work had to be aborted."""
        self._state.close(nanoseconds(timeout))

    def __exit__(self, *exception: object) -> None:
        if exception[0] is None:
            self.close()
        else:
            with contextlib.suppress(Error):  # the first exception is the news
                self.close(0)


def open(
    backend: str = "auto", options: Mapping[str, object] | str | None = None, *, pool_streams: int = 32
) -> Runtime:
    """Open the first of these backends that has a device, such as "acl", "cuda" or "auto,sim".

    `options` are the backend's, such as `{"sim.devices": 2}`. Each device has `pool_streams` streams to lease.
    If torch_npu has been imported, this starts it first.
    """
    if not isinstance(threading.get_ident, types.BuiltinFunctionType):
        raise from_status(
            UNSUPPORTED, 0, b"weir.open: Weir needs real threads; with gevent, use patch_all(thread=False)"
        )
    _frameworks.start_torch_npu(decode(encode(backend)))
    if isinstance(options, Mapping):
        options = ",".join(f"{key}={quoted(value)}" for key, value in options.items())
    return Runtime(_core.Session(encode(backend), encode(options), integer("pool_streams", pool_streams, 32)))
