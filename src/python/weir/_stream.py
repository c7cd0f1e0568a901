"""Streams and events."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, TypeVar

from . import _core, _waiting
from ._arguments import decode, encode, nanoseconds, recovery_flags
from ._closing import Closing
from ._errors import from_status

if TYPE_CHECKING:
    from ._device import Device

T = TypeVar("T")


def expect(kind: type[T], value: object) -> T:
    if not isinstance(value, kind):
        hint = "; `Device.join` wraps a framework's stream" if kind is Stream else ""
        raise TypeError(f"expected a {'' if kind is str else 'weir.'}{kind.__name__}, not {type(value).__name__}{hint}")
    return value


class Stream(Closing):
    """A queue of work. `await stream` waits for the work now on it. Closing or dropping it gives it back."""

    _has_queue = False  # its owner launches from one, so that a call may have to wait for a flush

    def __init__(self, device: Device, handle: int) -> None:
        self._key = handle
        self._hold(handle)
        self.device = device
        self.name = decode(_core.stream_name(handle))

    @staticmethod
    def _borrow(device: Device, handle: int, name: str) -> Stream:
        """One that gives nothing back."""
        stream = object.__new__(Stream)
        stream._key = stream._id = handle
        stream._release = weakref.finalize(stream, int)
        stream.device, stream.name = device, name
        return stream

    def _hold(self, handle: int) -> None:
        self._id = handle
        self._release = weakref.finalize(self, _core.stream_release, handle)
        self._release.atexit = False

    def __repr__(self) -> str:
        return f"<weir.Stream {self.name!r} of device {self.device.index}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other._key == self._key

    def __hash__(self) -> int:
        return hash(self._key)

    def _handle(self) -> int:
        """For the native stream that its owner has now."""
        return self._id

    @property
    def native_handle(self) -> int:
        """The vendor's stream, for kernels of your own. It is good until `close` or `recover`."""
        return _waiting.interruptibly_if(self._has_queue, lambda: _core.stream_native(self._handle()))

    @property
    def __cuda_stream__(self) -> Callable[[], tuple[int, int]]:
        """CUDA's stream protocol. It is a property so that only CUDA's streams have it."""
        if self.device.runtime.backend != "cuda":
            raise AttributeError(f"a stream of {self.device.runtime.backend} has no __cuda_stream__")
        return lambda: (0, self.native_handle)

    def query(self) -> bool:
        """Whether all its work is done. Raises the stream's fault."""
        return self.device._collect(_core.stream_query(self._handle()))

    def synchronize(self, timeout: float | None = None) -> None:
        """Wait for the work now on the stream. Raises TimeoutError, or the stream's fault."""
        handle = self._handle()
        _waiting.synchronize(lambda ns: _core.stream_synchronize(handle, ns), timeout)
        self.device._collect()

    def __await__(self) -> Generator[Any, None, None]:
        dispatcher = self.device._dispatcher
        yield from dispatcher.wait_for(dispatcher.session.notify_stream, self._handle(), self.device._id).__await__()

    def record_event(self, event: Event | None = None, *, timeout: float | None = None) -> Event:
        """Record this event, or a new one, behind the work now on the stream. `timeout` is as for `wait_stream`."""
        event = self.device.create_event() if event is None else expect(Event, event)
        event.record(self, timeout=timeout)
        return event

    def wait_event(self, event: Event, *, timeout: float | None = None) -> None:
        """Hold later work until the event is done. The caller does not wait; `timeout` is as for `wait_stream`."""
        handles = self._handle(), expect(Event, event)._id
        _waiting.enqueue(lambda ns: _core.stream_wait_event(*handles, ns), timeout, self._has_queue)

    def wait_stream(self, stream: Stream, *, timeout: float | None = None) -> None:
        """Hold later work until the work now on the other stream is done. The caller does not wait for that work.

        It does wait for a framework's launch queue, and where the driver cannot queue the wait. `timeout` limits that
        in place of the option `enqueue_timeout`. After TimeoutError, the stream holds nothing back.
        """
        handles = self._handle(), expect(Stream, stream)._handle()
        _waiting.enqueue(
            lambda ns: _core.stream_wait_stream(*handles, ns), timeout, self._has_queue or stream._has_queue
        )

    def mark(self, name: str, *, timeout: float | None = None) -> None:
        """Put a named point behind the work now on the stream, so that a monitor can say how far the device has got.

        It costs what `record_event` does, and nothing without a monitor or a trace. `timeout` is as for `wait_stream`.
        """
        handle, text = self._handle(), encode(expect(str, name))
        _waiting.enqueue(lambda ns: _core.stream_mark(handle, text, ns), timeout, self._has_queue)

    def watch(self, watched: bool = True) -> None:
        """Switch a monitor's probes of a joined stream on or off. Switch them off around a capture that it joins."""
        _core.stream_watch(self._handle(), bool(watched))

    def abort(self) -> None:
        """Drop the pending work. The stream raises AbortedError until it is recovered."""
        _core.stream_abort(self._handle())

    def recover(
        self, timeout: float | None = 60.0, *, force: bool = False, events: bool = False, reason: str | None = None
    ) -> None:
        """Make the stream work again. Healthy work finishes first; with `force`, it is dropped at the timeout.

        With `events`, the failed events of recovered streams then count as never recorded.
        """
        arguments = (self._handle(), encode(reason), recovery_flags(force=force, events=events), nanoseconds(timeout))
        _waiting.interruptibly(lambda: _core.stream_recover(*arguments))
        self.device._collect()

    def close(self) -> None:
        """Give the stream back. Its pending work goes on."""
        self._release()


class Event(Closing):
    """A point in a stream's work. `await event` waits for it."""

    def __init__(self, device: Device, handle: int) -> None:
        self._id = handle
        self._destroy = weakref.finalize(self, _core.event_destroy, handle)
        self._destroy.atexit = False
        self.device = device

    def record(self, stream: Stream, *, timeout: float | None = None) -> None:
        """Stand for the work now on the stream. `timeout` is as for `Stream.wait_stream`."""
        handle = expect(Stream, stream)._handle()
        _waiting.enqueue(lambda ns: _core.event_record(self._id, handle, ns), timeout, stream._has_queue)

    def query(self) -> bool:
        """Whether that work is done. Raises its fault."""
        return self.device._collect(_core.event_query(self._id))

    def synchronize(self, timeout: float | None = None) -> None:
        """Wait for that work. Raises TimeoutError, or its fault."""
        _waiting.synchronize(lambda ns: _core.event_synchronize(self._id, ns), timeout)
        self.device._collect()

    def __await__(self) -> Generator[Any, None, None]:
        dispatcher = self.device._dispatcher
        yield from dispatcher.wait_for(dispatcher.session.notify_event, self._id, self.device._id).__await__()

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this event to the other. Both must have `enable_timing`, and be done."""
        ns = _core.event_elapsed(self._id, expect(Event, end_event)._id)
        if ns is None:
            raise from_status(1, 0, b"both events must be done; synchronize them first")
        return ns / 1e6

    def close(self) -> None:
        """Destroy the event. Waits for it go on."""
        self._destroy()
