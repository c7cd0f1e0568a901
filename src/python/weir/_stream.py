"""Streams and events."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from . import _core, _regions, _waiting
from ._arguments import decode, encode, enqueue_limit, nanoseconds, recovery_flags, vendor_code
from ._closing import Closing
from ._errors import from_status
from ._regions import Array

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

    def __init__(self, device: Device, handle: int, owner: _core.Owner | None, name: str | None = None) -> None:
        self._key = self._id = handle
        self._owner = owner
        self.device = device
        self.name = decode(_core.stream_name(handle)) if name is None else name

    def __repr__(self) -> str:
        return f"<weir.Stream {self.name!r} of device {self.device.index}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other._key == self._key

    def __hash__(self) -> int:
        return hash(self._key)

    def _handle(self) -> int:
        """For the native stream that its owner has now."""
        return self._id

    def _is_open(self) -> bool:
        return self._owner is None or self._owner.is_open

    def _target(self) -> tuple[_core.Session, int, int]:
        """For a call that enqueues work, and holds its objects."""
        return self.device._state.session, self.device._id, self._handle()

    @property
    def native_handle(self) -> int:
        """The vendor's stream, for a library that wants one. It is good until `close` or `recover`."""
        return _core.stream_native(self._handle())

    @property
    def __cuda_stream__(self) -> Callable[[], tuple[int, int]]:
        """CUDA's stream protocol. It is a property so that only CUDA's streams have it."""
        if self.device.runtime.backend != "cuda":
            raise AttributeError(f"a stream of {self.device.runtime.backend} has no __cuda_stream__")
        return lambda: (0, self.native_handle)

    def submit(
        self,
        fn: Callable[[int], object],
        *,
        name: str | None = None,
        reads: Sequence[Array] | Array = (),
        writes: Sequence[Array] | Array = (),
    ) -> None:
        """Call `fn` now, with the device bound, to launch a kernel on the native handle that it gets.

        An integer that it returns is the vendor's code, and 0 is success. The name shows in traces and stalls. What it
        reads and writes, each an array or a list of them, stays alive until it has run, and is checked for races.
        """
        if not callable(fn):
            raise TypeError(f"fn must be callable, not {type(fn).__name__}")
        ranges, owners = [], []
        for arrays, is_written in ((reads, False), (writes, True)):
            for array in arrays if isinstance(arrays, list | tuple) else (arrays,):
                region = _regions.find(array, self, writes=is_written)
                ranges.append((region.address, region.size, is_written))
                owners.append(region.owner)
        _core.submit(*self._target(), lambda native: vendor_code(fn(native)), encode(name), ranges, owners)

    def copy(self, dst: Array, src: Array) -> None:
        """Queue a copy between two arrays of the same size in bytes, of which at least one is on the device.

        Each is a Buffer, or a contiguous array of any type with the buffer protocol or DLPack. Bytes are copied in the
        order of memory, so two arrays must have their axes in the same order, unless one is flat. The copy follows the
        work that a tensor's framework has on its current stream.
        """
        to, of = _regions.find(dst, self, writes=True), _regions.find(src, self, writes=False)
        _regions.check_alike(to, of)
        direction = _regions.direction(to, of)
        if to.size > 0:
            _core.copy(*self._target(), to.address, of.address, to.size, direction, (to.owner, of.owner))

    def copy_batch(self, dst: Array, dst_offsets: Any, src: Array, src_offsets: Any, sizes: Any) -> None:
        """Queue many copies between two such arrays as one piece of work. None may write what another uses.

        Offsets and sizes are bytes, in lists or integer arrays on the host. `sizes` may be one number for all.
        """
        is_uniform = hasattr(sizes, "__index__") and getattr(sizes, "ndim", 0) == 0
        lengths = _regions.integers("sizes", [operator.index(sizes)] if is_uniform else sizes)
        there, here = _regions.integers("dst_offsets", dst_offsets), _regions.integers("src_offsets", src_offsets)
        if there.count != here.count or not (is_uniform or lengths.count == here.count):
            raise ValueError(f"there are {there.count} dst_offsets, {here.count} src_offsets and {lengths.count} sizes")
        to, of = _regions.find(dst, self, writes=True), _regions.find(src, self, writes=False)
        sides = (to.address, to.size, there), (of.address, of.size, here)
        _core.copy_batch(*self._target(), *sides, lengths, _regions.direction(to, of), (to.owner, of.owner))

    def query(self) -> bool:
        """Whether all its work is done. Raises the stream's fault."""
        return self.device._collect(_core.stream_query(self._handle()))

    def synchronize(self, timeout: float | None = None) -> None:
        """Wait for the work now on the stream. Raises TimeoutError, or the stream's fault."""
        _core.stream_synchronize(self._handle(), nanoseconds(timeout))
        self.device._has_waited(self._id)

    async def synchronize_async(self, timeout: float | None = None) -> None:
        """The same, while the event loop runs."""
        await self.device._wait_in_loop(self, _core.Mailbox.notify_stream, self._handle(), timeout)

    def __await__(self) -> Generator[Any, None, None]:
        return self.synchronize_async().__await__()

    def record_event(self, event: Event | None = None, *, timeout: float | None = None) -> Event:
        """Record this event, or a new one, behind the work now on the stream. `timeout` is as for `wait_stream`."""
        event = self.device.create_event() if event is None else expect(Event, event)
        event.record(self, timeout=timeout)
        return event

    def wait_event(self, event: Event, *, timeout: float | None = None) -> None:
        """Hold later work until the event is done. The caller does not wait; `timeout` is as for `wait_stream`."""
        _core.stream_wait_event(self._handle(), expect(Event, event)._id, enqueue_limit(timeout))

    def wait_stream(self, stream: Stream, *, timeout: float | None = None) -> None:
        """Hold later work until the work now on the other stream is done. The caller does not wait for that work.

        It does wait for a framework's launch queue, and where the driver cannot queue the wait. `timeout` limits that
        in place of the option `enqueue_timeout`. After TimeoutError, the stream holds nothing back.
        """
        _core.stream_wait_stream(self._handle(), expect(Stream, stream)._handle(), enqueue_limit(timeout))

    def mark(self, name: str, *, timeout: float | None = None) -> None:
        """Put a named point behind the work now on the stream, so that a monitor can say how far the device has got.

        It costs what `record_event` does, and nothing without a monitor or a trace. `timeout` is as for `wait_stream`.
        """
        _core.stream_mark(self._handle(), encode(expect(str, name)), enqueue_limit(timeout))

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
        _waiting.interruptibly(self._recovery(timeout, force, events, reason))
        self.device._has_waited(self._id)

    async def recover_async(
        self, timeout: float | None = 60.0, *, force: bool = False, events: bool = False, reason: str | None = None
    ) -> None:
        """The same, while the event loop runs. It goes on if the task is cancelled."""
        await _waiting.in_thread(self._recovery(timeout, force, events, reason))
        self.device._has_waited(self._id)

    def _recovery(self, timeout: float | None, force: bool, events: bool, reason: str | None) -> Callable[[], None]:
        flags = recovery_flags(force=force, events=events)
        return functools.partial(_core.stream_recover, self._handle(), encode(reason), flags, nanoseconds(timeout))

    def close(self) -> None:
        """Give the stream back. Its pending work goes on."""
        if self._owner is not None:
            self._owner.close()


class Event(Closing):
    """A point in a stream's work. `await event` waits for it."""

    def __init__(self, device: Device, owner: _core.Owner) -> None:
        self._id = owner.value
        self._owner = owner
        self.device = device

    def __repr__(self) -> str:
        return f"<weir.Event of device {self.device.index}>"

    def record(self, stream: Stream, *, timeout: float | None = None) -> None:
        """Stand for the work now on the stream. `timeout` is as for `Stream.wait_stream`."""
        _core.event_record(self._id, expect(Stream, stream)._handle(), enqueue_limit(timeout))

    def query(self) -> bool:
        """Whether that work is done. Raises its fault."""
        return self.device._collect(_core.event_query(self._id))

    def synchronize(self, timeout: float | None = None) -> None:
        """Wait for that work. Raises TimeoutError, or its fault."""
        _core.event_synchronize(self._id, nanoseconds(timeout))
        self.device._collect()

    async def synchronize_async(self, timeout: float | None = None) -> None:
        """The same, while the event loop runs."""
        await self.device._wait_in_loop(self, _core.Mailbox.notify_event, self._id, timeout)

    def __await__(self) -> Generator[Any, None, None]:
        return self.synchronize_async().__await__()

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this event to the other. Both must have `enable_timing`, and be done."""
        ns = _core.event_elapsed(self._id, expect(Event, end_event)._id)
        if ns is None:
            raise from_status(1, 0, b"both events must be done; synchronize them first")
        return ns / 1e6

    def close(self) -> None:
        """Destroy the event. Waits for it go on."""
        self._owner.close()
