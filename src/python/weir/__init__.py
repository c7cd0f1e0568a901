"""Streams, events, timeouts and recovery for accelerators. `weir.open` is the way in.

Timeouts are in seconds, and None waits for ever. Waits release the GIL, and Ctrl-C ends them. Failures are subclasses
of `weir.Error`, and the log goes to the logger "weir".
"""

from . import _core, sim
from ._device import Device, PoolInfo
from ._errors import (
    AbortedError,
    DeviceFaultError,
    DeviceLostError,
    Error,
    ExhaustedError,
    FaultError,
    InvalidArgumentError,
    OutOfMemoryError,
    StreamFaultError,
    TimeoutError,
)
from ._memory import Buffer, Pinned
from ._monitor import Finding, Monitor
from ._runtime import Runtime, open
from ._stream import Event, Stream
from ._trace import Trace

__version__ = _core.version()

__all__ = [
    "AbortedError",
    "Buffer",
    "Device",
    "DeviceFaultError",
    "DeviceLostError",
    "Error",
    "Event",
    "ExhaustedError",
    "FaultError",
    "Finding",
    "InvalidArgumentError",
    "Monitor",
    "OutOfMemoryError",
    "Pinned",
    "PoolInfo",
    "Runtime",
    "Stream",
    "StreamFaultError",
    "TimeoutError",
    "Trace",
    "open",
    "sim",
]
