"""Weir's statuses as exceptions."""

import builtins
import re

from . import _core
from ._arguments import decode


class Error(RuntimeError):
    """A failure, with Weir's message."""

    status: str = ""
    """The name of the C status, such as "WEIR_ERROR_TIMEOUT"."""
    vendor_code: int = 0
    """The driver's own code, or 0."""


class TimeoutError(Error, builtins.TimeoutError):
    """The wait has ended, and the work goes on."""


class InvalidArgumentError(Error, ValueError):
    """An argument is wrong."""


class OutOfMemoryError(Error, MemoryError):
    """The device or the host has no memory."""


class ExhaustedError(Error):
    """No stream or event is left."""


class FaultError(Error):
    """Work has failed. The stream reports this until it is recovered."""


class StreamFaultError(FaultError):
    """`Stream.recover` mends it."""


class DeviceFaultError(FaultError):
    """`Device.recover` mends it; on Ascend, with `whole_device=True`."""


class DeviceLostError(FaultError):
    """Only a restart helps."""


class AbortedError(FaultError):
    """An abort, a stop, a recovery or a close has dropped the work."""


BY_STATUS: dict[int, type[Error]] = {
    2: TimeoutError,
    3: InvalidArgumentError,
    5: OutOfMemoryError,
    6: ExhaustedError,
    11: StreamFaultError,
    12: DeviceFaultError,
    13: DeviceLostError,
    14: AbortedError,
}


PYTHONS_NAMES = {
    "weir_runtime_open": "weir.open",
    "weir_runtime_close": "Runtime.close",
    "weir_device_count": "Runtime.device_count",
    "weir_device_get": "Runtime.device",
    "weir_device_info": "Runtime.device",
    "weir_race_count": "Runtime.race_count",
    "weir_monitor_start": "Runtime.monitor",
    "weir_trace_open": "Runtime.trace",
    "weir_dump": "Runtime.dump",
    "weir_default_stream": "Device.default_stream",
    "weir_stream_acquire": "Device.acquire",
    "weir_stream_import_with": "Device.join",
    "weir_event_create": "Device.create_event",
    "weir_memory_alloc": "Device.allocate",
    "weir_memory_register": "Device.pin",
    "weir_pool_info": "Device.pool_info",
    "weir_memory_unregister": "Pinned.close",
    "weir_memory_free": "Buffer.close",
    "weir_memory_free_after": "Buffer.close",
    "weir_memory_hold": "Buffer.__dlpack__",
    "weir_memory_find": "Stream.copy",
    "weir_stream_copy_peer": "C, with weir_stream_copy_peer",
    "weir_stream_fill": "Buffer.fill",
    "weir_stream_info": "Stream.name",
    "weir_stream_native": "Stream.native_handle",
    "weir_event_elapsed": "Event.elapsed_time",
    "weir_monitor_set_idle": "Monitor.idle",
    "weir_monitor_stop": "Monitor.close",
    **dict.fromkeys(("weir_notifier_create", "weir_notifier_fd", "weir_stream_notify", "weir_event_notify"), "await"),
    "WEIR_EVENT_TIMING": "enable_timing=True",
    "WEIR_PRIORITY_HIGH": "priority=-1",
}

# Users' text stands in quotes, and stays as it is.
C_NAME = re.compile(
    r'"[^"]*"|\b(?:weir_(?P<kind>[a-z]+)_?(?P<method>\w*)|WEIR_(?:EVENT|PRIORITY)_\w+'
    r"|WEIR_(?:RECOVER|REGISTER)_(?P<flag>\w+)(?: to the flags)?)"
)


def _pythons_name(name: re.Match[str]) -> str:
    if name["flag"] is not None:
        return f"{name['flag'].lower()}=True"
    if name[0] in PYTHONS_NAMES or name["kind"] not in ("device", "stream", "event", "monitor", "trace", "sim"):
        return PYTHONS_NAMES.get(name[0], name[0])
    return f"{'weir.sim' if name['kind'] == 'sim' else name['kind'].title()}.{name['method']}"


def with_pythons_names(message: str) -> str:
    return C_NAME.sub(_pythons_name, message)


def from_status(status: int, vendor_code: int, message: bytes) -> Error:
    error = BY_STATUS.get(status, Error)(with_pythons_names(decode(message)))
    error.status, error.vendor_code = _core.status_name(status), vendor_code
    return error


for _class in (Error, FaultError, *BY_STATUS.values()):
    _class.__module__ = "weir"  # for tracebacks
