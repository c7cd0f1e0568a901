"""Kernels, hangs and faults on the simulator, for testing code without a card."""

import traceback
from collections.abc import Callable
from typing import NamedTuple

from . import _core
from ._arguments import integer
from ._device import Device
from ._errors import BY_STATUS, DeviceFaultError, DeviceLostError, FaultError, StreamFaultError
from ._log import logger
from ._memory import Buffer
from ._runtime import Runtime
from ._stream import Stream, expect

__all__ = ["Gate", "Stats", "fail_call", "fault", "gate", "launch", "stats", "view"]


class Gate:
    """Work that holds its stream until `open`, the end of `with`, or an abort."""

    def __init__(self, stream: Stream) -> None:
        self._runtime = expect(Stream, stream).device.runtime
        self._id = _core.sim_gate(stream._handle())

    def open(self) -> None:
        """Let the stream go on."""
        _core.sim_open(self._id)

    def __enter__(self) -> "Gate":
        return self

    def __exit__(self, *exception: object) -> None:
        self.open()


def gate(stream: Stream) -> Gate:
    """Queue a gate, which is a kernel that hangs for as long as you like."""
    return Gate(stream)


def fault(stream: Stream, kind: type[FaultError] = StreamFaultError, vendor_code: int = 1) -> None:
    """Queue a kernel that fails with StreamFaultError, DeviceFaultError or DeviceLostError."""
    if kind not in (StreamFaultError, DeviceFaultError, DeviceLostError):
        raise ValueError(f"a kernel cannot fail with {kind!r}")
    status = next(status for status, known in BY_STATUS.items() if known is kind)
    _core.sim_fault(expect(Stream, stream)._handle(), status, integer("vendor_code", vendor_code, 32, signed=True))


def fail_call(runtime: Runtime, nth: int = 1, *, persistent: bool = False) -> None:
    """Fail the nth driver call from now, once or from then on. 0 takes that back."""
    _core.sim_fail_call(expect(Runtime, runtime)._id, integer("nth", nth), bool(persistent))


def launch(native: int, kernel: Callable[..., object], *arguments: object) -> int:
    """The simulator's own launch, for a function of `Stream.submit` to call and return.

    `kernel(*arguments)` runs in the stream's order, on another thread, and must not wait for the device. If it raises,
    that is logged and the stream faults.
    """

    def has_failed() -> bool:
        try:
            kernel(*arguments)
        except BaseException:
            logger.error("a simulated kernel has raised\n%s", traceback.format_exc())  # a record would keep its frames
            return True
        return False

    return _core.sim_launch(integer("the native handle", native), has_failed)


def view(buffer: Buffer) -> memoryview:
    """The bytes of a buffer as they are now, for a kernel to read and write."""
    if expect(Buffer, buffer).device.runtime.backend != "sim":
        raise ValueError(f"the buffer is of {buffer.device.runtime.backend}, not of the simulator")
    return _core.lend_view(buffer.device._id, buffer.address, buffer.size, buffer._memory())


class Stats(NamedTuple):
    """A simulated device's counters, over all runtimes that share it."""

    live_streams: int
    live_events: int
    peak_events: int
    live_bytes: int
    backend_calls: int
    misuses: int
    """Calls that a strict driver would reject."""


def stats(device: Device) -> Stats:
    """Read the device's counters."""
    return Stats(*_core.sim_stats(expect(Device, device)._id))
