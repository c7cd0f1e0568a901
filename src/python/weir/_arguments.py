"""Python's values as C takes them."""

import inspect
import numbers
import operator
import os
from typing import SupportsIndex

FOREVER = 2**64 - 1

StrPath = str | os.PathLike[str]


def nanoseconds(seconds: float | None) -> int:
    if seconds is None:
        return FOREVER
    if isinstance(seconds, str | bytes) or not hasattr(seconds, "__float__"):
        raise TypeError(f"a timeout is a number of seconds or None, not {seconds!r}")
    if not seconds >= 0:
        raise ValueError(f"a timeout cannot be {seconds}")
    return int(float(seconds) * 1e9) if seconds < 9e9 else FOREVER


def enqueue_limit(seconds: float | None) -> int:
    """0 leaves it to the option `enqueue_timeout`."""
    return 0 if seconds is None else max(nanoseconds(seconds), 1)


def integer(name: str, value: SupportsIndex, bits: int = 64, *, signed: bool = False) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    number = operator.index(value)
    least = -(2 ** (bits - 1)) if signed else 0
    if not least <= number < least + 2**bits:
        raise ValueError(f"{name} is out of range: {number}")
    return number


def encode(text: StrPath | None) -> bytes:
    encoded = os.fsencode("" if text is None else text)
    if b"\0" in encoded:
        raise ValueError(f"{text!r} holds a NUL")
    return encoded


def quoted(value: object) -> str:
    """An option's value, so that its commas and spaces end nothing."""
    text = os.fsdecode(value) if isinstance(value, bytes | os.PathLike) else str(value)
    if '"' in text and "'" in text:
        raise ValueError(f"an option's value cannot hold both kinds of quote: {text!r}")
    return f"'{text}'" if '"' in text else f'"{text}"'


def decode(text: bytes) -> str:
    return text.decode(errors="backslashreplace")


def recovery_flags(
    *, force: bool = False, whole_device: bool = False, leases: bool = False, events: bool = False
) -> int:
    """The WEIR_RECOVER_ flags."""
    return sum(1 << bit for bit, chosen in enumerate((force, whole_device, leases, events)) if chosen)


def vendor_code(result: object) -> int:
    """Of a submit function's result, as ctypes, NumPy and cuda.bindings give one. A kernel or a tensor is none."""
    if result is None or type(result) is int:
        return result or 0
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError("fn must launch its kernel at once, so it cannot be async")
    if isinstance(result, tuple) and result:
        result = result[0]
    if type(result).__module__ == "ctypes":
        result = getattr(result, "value", None)
    return int(result) if isinstance(result, numbers.Integral) and not isinstance(result, bool) else 0
