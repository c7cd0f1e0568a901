"""Hangs and faults on the simulator, for testing code that must survive them."""

from . import _core
from ._arguments import integer
from ._errors import BY_STATUS, DeviceFaultError, DeviceLostError, FaultError, StreamFaultError
from ._runtime import Runtime
from ._stream import Stream, expect

__all__ = ["Gate", "fail_call", "fault", "gate"]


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
