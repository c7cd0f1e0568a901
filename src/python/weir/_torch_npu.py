"""Joined streams of torch_npu's, which launches from a queue and may replace its native streams."""

from __future__ import annotations

import contextlib
import threading
import weakref
from typing import TYPE_CHECKING

from . import _core, _frameworks
from ._errors import Error, from_status
from ._stream import Stream

if TYPE_CHECKING:
    from ._device import Device

ABORTED = 14


class TorchNpuStream(Stream):
    def __init__(self, device: Device, stream: object, name: bytes) -> None:
        if device.runtime.backend != "acl":
            raise ValueError(f"the stream is torch_npu's, and this is a device of {device.runtime.backend}")
        self._stream, self._theirs = stream, _frameworks.torch_npu_stream(stream)
        self._name, self._lock = name, threading.Lock()
        self._watched: bool | None = None
        self._native, owner = self._join(device)
        super().__init__(device, owner.value, owner)
        others = (each for each in device.runtime._replaceable if each() is not None)
        device.runtime._replaceable = (*others, weakref.ref(self))

    def watch(self, watched: bool = True) -> None:
        self._watched = bool(watched)
        super().watch(watched)

    def _follow(self) -> None:
        """Have a monitor watch the native stream that torch_npu has now."""
        with contextlib.suppress(Error):
            self._handle()

    def _join(self, device: Device) -> tuple[int, _core.Owner]:
        if (native := self._theirs.native()) == 0:
            raise from_status(ABORTED, 0, b"torch_npu is replacing the stream; wait for restart_device to return")
        owner = _core.stream_import(device._state.session, device._id, native, self._name, self._stream, self._theirs)
        if self._watched is not None:
            _core.stream_watch(owner.value, self._watched)
        return native, owner

    def _is_outdated(self) -> bool:
        return self._is_open() and self.device._state.is_open and self._theirs.native() != self._native

    def _handle(self) -> int:
        if self._is_outdated():
            with self._lock:
                if self._is_outdated():
                    native, owner = self._join(self.device)
                    self._id, self._native, self._owner = owner.value, native, owner
        return self._id
