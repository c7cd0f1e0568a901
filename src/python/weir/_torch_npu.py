"""Joined streams of torch_npu's, which launches from a queue and may replace its native streams."""

from __future__ import annotations

import contextlib
import threading
import weakref
from typing import TYPE_CHECKING

from . import _core
from ._errors import Error, from_status
from ._stream import Stream

if TYPE_CHECKING:
    from ._device import Device

ABORTED = 14


class TorchNpuStream(Stream):
    _has_queue = True

    def __init__(self, device: Device, theirs: _core.TorchNpuStream, name: bytes) -> None:
        if device.runtime.backend != "acl":
            raise ValueError(f"the stream is torch_npu's, and this is a device of {device.runtime.backend}")
        self._theirs, self._name, self._lock = theirs, name, threading.Lock()
        self._native, handle = self._join(device)
        self._watched: bool | None = None
        super().__init__(device, handle)
        others = (each for each in device.runtime._replaceable if each() is not None)
        device.runtime._replaceable = (*others, weakref.ref(self))

    def watch(self, watched: bool = True) -> None:
        self._watched = bool(watched)
        super().watch(watched)

    def _follow(self) -> None:
        """Have a monitor watch the native stream that torch_npu has now."""
        with contextlib.suppress(Error):
            self._handle()

    def _join(self, device: Device) -> tuple[int, int]:
        if (native := self._theirs.native()) == 0:
            raise from_status(ABORTED, 0, b"torch_npu is replacing the stream; wait for restart_device to return")
        return native, self._theirs.join(device._dispatcher.session, device._id, native, self._name)

    def _is_outdated(self) -> bool:
        return self._release.alive and self.device._dispatcher.is_open and self._theirs.native() != self._native

    def _handle(self) -> int:
        if self._is_outdated():
            with self._lock:
                if self._is_outdated():
                    native, handle = self._join(self.device)
                    if self._watched is not None:
                        _core.stream_watch(handle, self._watched)
                    release = self._release
                    self._hold(handle)
                    self._native = native
                    release()
        return self._id
