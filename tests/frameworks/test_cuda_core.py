"""The real cuda.core, over the CUDA fake."""

import asyncio

import pytest
import weir
from cuda import core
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
