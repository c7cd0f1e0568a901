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


def _with_pythons_names(message: str) -> str:
    """The last part of a message is the step that helps."""
    cause, separator, step = message.rpartition("; ")
    step = re.sub(r"\bweir_(stream|device)_recover\b", lambda name: f"{name[1].title()}.recover", step)
    step = re.sub(r"\bWEIR_RECOVER_(\w+)", lambda name: f"{name[1].lower()}=True", step)
    return cause + separator + step.replace(" to the flags", "") if separator else message


def from_status(status: int, vendor_code: int, message: bytes) -> Error:
    error = BY_STATUS.get(status, Error)(_with_pythons_names(decode(message)))
    error.status, error.vendor_code = _core.status_name(status), vendor_code
    return error


for _class in (Error, FaultError, *BY_STATUS.values()):
    _class.__module__ = "weir"  # for tracebacks
