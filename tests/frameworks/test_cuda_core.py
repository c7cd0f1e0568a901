"""The real cuda.core, over the CUDA fake."""

import asyncio

import pytest
import weir
from cuda import core
from cuda.core.utils import StridedMemoryView
from fake_driver import Gate


@pytest.fixture
def gpu():
    card = core.Device(0)
    card.set_current()
    return card


@pytest.fixture
def device(gpu):
    with weir.open("cuda") as runtime:
        yield runtime.device(0)


def test_its_stream_gets_a_timeout_and_can_be_awaited(gpu, device):
    theirs = gpu.create_stream()
    joined = device.join(theirs)
    with Gate("libcuda.so.1").hold_native(int(theirs.handle)), pytest.raises(weir.TimeoutError):
        joined.synchronize(0.05)
    asyncio.run(asyncio.wait_for(joined, 60))


def test_it_waits_for_a_stream_of_weirs(gpu, device):
    theirs, mine = gpu.create_stream(), device.acquire()
    joined = device.join(theirs)
    with Gate("libcuda.so.1").hold_native(mine.native_handle):
        theirs.wait(mine)
        assert not joined.query()
    joined.synchronize(60)


def test_another_cards_stream_and_the_per_thread_one_are_refused(gpu, device):
    other = core.Device(1)
    other.set_current()
    theirs = other.create_stream()
    gpu.set_current()
    with pytest.raises(ValueError, match="on device 1"):
        device.join(theirs)
    with pytest.raises(ValueError, match="PER_THREAD"):
        device.join(core.PER_THREAD_DEFAULT_STREAM)


def test_dlpack_orders_the_streams_in_both_directions(gpu, device):
    class Producer:
        """cuda.core's own buffer takes no notice of the stream."""

        def __dlpack_device__(self):
            return buffer.__dlpack_device__()

        def __dlpack__(self, **options):
            return buffer.__dlpack__(**options)

    theirs, writer, reader, buffer = gpu.create_stream(), device.acquire(), device.acquire(), device.allocate(4)
    joined, back = device.join(theirs), device.allocate_pinned(4)
    with Gate("libcuda.so.1").hold_native(writer.native_handle):
        buffer.fill(7, stream=writer)
        view = StridedMemoryView.from_dlpack(buffer, stream_ptr=int(theirs.handle))
        reader.copy(back, Producer())
        assert (view.ptr, view.shape, view.is_device_accessible) == (buffer.address, (4,), True)
        assert not joined.query() and not reader.query()
    joined.synchronize(60)
    reader.synchronize(60)
    assert bytes(back) == b"\7" * 4
