"""Kernels, batches, pinned memory and DLPack, with the real NumPy."""

import ctypes
import gc
import json
import mmap
import threading
import weakref

import ml_dtypes
import numpy
import pytest
import weir
from waiting import during_a_wait, eventually

LONG = 30


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


ARRAYS = {
    "bfloat16": numpy.arange(12).astype(ml_dtypes.bfloat16),
    "dates": numpy.arange(12).astype("datetime64[s]"),
    "records": numpy.array([(1.5, 2)], [("Odds", "f8"), ("n", "i1")]),
    "permuted": numpy.arange(24.0).reshape(2, 3, 4).transpose(1, 2, 0),
    "scalar": numpy.array(7),
    "empty": numpy.zeros((0, 3)),
}


@pytest.mark.parametrize("kind", ARRAYS)
def test_any_contiguous_array_goes_there_and_back(device, kind):
    array, stream = ARRAYS[kind], device.acquire()
    buffer, back = device.allocate(array.nbytes), numpy.zeros_like(array)
    stream.copy(buffer, array)
    stream.copy(OnlyDLPack(back) if kind == "permuted" else back, buffer)
    stream.synchronize(LONG)
    assert (back == array).all()


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (numpy.zeros(1, [("score", "f8"), ("label", "O")]), "Python objects"),
        (numpy.zeros(1, [("day", "datetime64[s]"), ("label", "O")]), "Python objects"),
        (OnlyDLPack(numpy.frombuffer(bytes(16))), "read-only"),
        (OnlyDLPack(numpy.zeros(4)[::2]), "contiguous"),
        (numpy.zeros(2)[::-1], "contiguous"),
    ],
)
def test_a_destination_that_bytes_would_harm_is_refused(device, array, cause):
    with pytest.raises(ValueError, match=cause):
        device.allocate(16).copy_to(array, stream=device.acquire())


def test_arrays_whose_axes_lie_in_different_orders_are_refused(device):
    stream, flat = device.acquire(), numpy.from_dlpack(device.allocate(24))
    source = numpy.arange(24, dtype="u1").reshape(4, 6)
    columns = flat.reshape(6, 4).T
    for dst, src in ((flat.reshape(6, 4), source.T), (columns, OnlyDLPack(source)), (columns, source.T)):
        with pytest.raises(ValueError, match="different orders"):
            stream.copy(dst, src)
    for dst, src in ((flat.reshape(4, 1, 6).T, source.T), (flat.reshape(2, 2, 6), source), (flat, source.T)):
        flat[:] = 0
        stream.copy(dst, src)
        stream.synchronize(LONG)
        assert list(flat) == list(range(24))


def test_a_buffer_of_another_runtime_is_refused(device):
    with weir.open("sim") as other:
        buffer = other.device(0).allocate(8)
    with pytest.raises(ValueError, match="another runtime"):
        buffer.fill(0, stream=device.acquire())


@pytest.mark.parametrize("kind", [list, numpy.int16, numpy.uint32, numpy.int64])
def test_a_batch_moves_each_block(any_device, kind):
    def listed(values):
        return list(values) if kind is list else numpy.array(list(values), kind).repeat(2)[::2]

    stream, cache = any_device.acquire(), any_device.allocate(512)
    host, back = numpy.arange(8, dtype="u1").repeat(64), numpy.frombuffer(any_device.allocate_pinned(512), "u1")
    back[:] = 99
    stream.copy_batch(cache, listed(range(0, 512, 64)), host, listed(range(448, -1, -64)), 64)
    stream.copy_batch(back, listed([0, 128]), cache, listed([64, 0]), listed([128, 64]))
    stream.synchronize(LONG)
    assert back[::64].tolist() == [6, 5, 7, 99, 99, 99, 99, 99]


@pytest.mark.parametrize(
    ("offsets", "sizes", "cause"),
    [
        ([0, 60], 8, "block 1, of 8 bytes at offset 60, is not within the 64 bytes of dst"),
        ([0, -8], 8, "block 1"),
        (numpy.array([0, 2**63], "u8"), 8, "block 1"),
        ([0, 8], [8, -1], "block 1"),
        ([0, 8], [8], "2 dst_offsets, 2 src_offsets and 1 sizes"),
        ([0.0, 8.0], 8, "dst_offsets: "),
        (numpy.zeros(2), 8, "dst_offsets must be a list of integers"),
        (numpy.zeros(2, ">i4"), 8, "byte order"),
    ],
)
def test_a_bad_batch_is_refused(device, offsets, sizes, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        device.acquire().copy_batch(device.allocate(64), offsets, bytes(64), [0, 8], sizes)


def test_pinned_memory_and_tensors_outlast_the_close_and_are_then_freed(device):
    before = weir.sim.stats(device).live_bytes
    with weir.open("sim") as runtime:
        own = runtime.device(0)
        pinned, tensor, unseen = (
            own.allocate_pinned(1 << 22),
            numpy.from_dlpack(own.allocate(1 << 22)[8:]),
            own.allocate(8),
        )
    pinned[-1] = tensor[-1] = unseen.size
    assert weir.sim.stats(device).live_bytes == before + (1 << 23)
    del pinned, tensor
    eventually(lambda: weir.sim.stats(device).live_bytes == before)


def test_memory_that_is_pinned_already_can_be_declared(device):
    with weir.open("sim") as framework:
        pool = bytearray(4096)
        with framework.device(0).pin(pool):
            with pytest.raises(weir.Error, match="already_pinned=True"):
                device.pin(pool)
            device.pin(pool, already_pinned=True).close()


def test_a_failed_allocation_runs_the_collector():
    with weir.open("sim", {"sim.memory": 1 << 20}) as runtime:
        gc.disable()
        try:
            cycle = [runtime.device(0).allocate(700_000)]
            cycle.append(cycle)
            del cycle
            assert runtime.device(0).allocate(700_000).size == 700_000
        finally:
            gc.enable()


@pytest.mark.parametrize("closed", [False, True])
def test_a_consumer_sees_the_work_that_was_queued_for_a_buffer(device, closed):
    stream, buffer = device.acquire(), device.allocate(4)
    gate = weir.sim.gate(stream)
    buffer.copy_from(b"weir", stream=stream)
    if closed:
        stream.close()
    with during_a_wait(gate.open):
        tensor = numpy.from_dlpack(buffer)
    assert tensor.tobytes() == b"weir"
    other, back = device.acquire(), bytearray(4)
    other.copy(back, device.from_dlpack(tensor, stream=other))
    other.synchronize(LONG)
    assert back == b"weir"


def test_a_kernel_has_a_name_runs_in_order_and_keeps_its_arrays(device, tmp_path):
    def double(values):
        numpy.frombuffer(weir.sim.view(values), "i4")[:] *= 2

    stream, values, extra, back = device.acquire(), device.allocate(8), numpy.zeros(1), numpy.zeros(2, "i4")
    alive = weakref.ref(extra)
    with device.runtime.trace(tmp_path / "trace.json"):
        with weir.sim.gate(stream):
            stream.copy(values, numpy.array([1, 2], "i4"))
            stream.submit(
                lambda native: weir.sim.launch(native, double, values), name="x2", reads=extra, writes=[values]
            )
            del extra
            assert not stream.query() and alive() is not None
        stream.copy(back, values)
        stream.synchronize(LONG)
    assert back.tolist() == [2, 4] and alive() is None
    events = {event["name"]: event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]}
    assert "x2" in events and events["copy to host"]["args"]["bytes"] == 8


def test_what_goes_wrong_in_a_submit_or_a_kernel_is_raised(device):
    stream = device.acquire()
    with pytest.raises(ZeroDivisionError):
        stream.submit(lambda native: 1 / 0)
    with pytest.raises(weir.Error) as caught:
        stream.submit(lambda native: 77)
    assert caught.value.vendor_code == 77
    for call in (stream.recover, device.runtime.close):
        with pytest.raises(weir.Error) as caught:
            stream.submit(lambda native, call=call: call())
        assert caught.value.status == "WEIR_ERROR_WOULD_DEADLOCK"
    with pytest.raises(ValueError, match=r"Stream\.submit"):
        weir.sim.launch(stream.native_handle, print)
    stream.recover()
    stream.submit(lambda native: weir.sim.launch(native, lambda: 1 / 0))
    with pytest.raises(weir.StreamFaultError):
        stream.synchronize(LONG)


def test_a_race_counts_although_the_first_kernel_has_ended():
    with weir.open("sim", {"check": "races"}) as runtime:
        device, ended = runtime.device(0), threading.Event()
        first, second, block = device.acquire(), device.acquire(), device.allocate(64)
        first.submit(lambda native: weir.sim.launch(native, ended.set), writes=block)
        assert ended.wait(LONG)
        for _ in range(100):
            device.allocate(8).fill(0, stream=second)
        assert runtime.race_count == 0
        second.submit(lambda native: None, reads=block)
        assert runtime.race_count == 1


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
def test_a_close_that_a_capture_refuses_lets_go_of_nothing(backend):
    runtime, driver = weir.open(*backend), ctypes.CDLL(backend[1]["cuda.library"])
    device, host = runtime.device(0), mmap.mmap(-1, 4096)
    stream, monitor = device.acquire(), runtime.monitor()
    device.pin(host)
    stream.submit(lambda native: driver.cuStreamBeginCapture_v2(ctypes.c_void_p(native), 2))
    with pytest.raises(weir.Error, match="capturing"):
        runtime.close()
    with pytest.raises(BufferError):
        host.close()
    monitor.step()
    graph = ctypes.c_void_p()
    stream.submit(lambda native: driver.cuStreamEndCapture(ctypes.c_void_p(native), ctypes.byref(graph)))
    stream.submit(lambda native: driver.cuGraphDestroy(graph))
    runtime.close()
    host.close()


@pytest.mark.parametrize("code", [numpy.int32(77), ctypes.c_int(77), (77, "kernel")])
def test_a_vendors_code_counts_in_any_usual_form(device, code):
    with device.acquire() as stream, pytest.raises(weir.Error):
        stream.submit(lambda native: code)


def test_a_submit_function_cannot_be_async_or_launch_elsewhere(device):
    async def launch(native):
        pass

    stream, other = device.acquire(), device.acquire().native_handle
    with pytest.raises(TypeError, match="cannot be async"):
        stream.submit(launch)
    with pytest.raises(ValueError, match="the handle that it gets"):
        stream.submit(lambda native: weir.sim.launch(other, print))


def test_a_view_of_some_fields_is_refused(device):
    records = numpy.zeros(1, [("name", "O"), ("count", "i8")])
    with pytest.raises(ValueError, match="not contiguous"):
        device.default_stream.copy(records[["count"]], device.allocate(16))


@pytest.mark.parametrize("through", ["join", "another device"])
def test_an_export_waits_for_its_own_closed_streams_and_no_others(through):
    with weir.open("sim", {"sim.devices": 2}) as runtime, weir.open("sim", {"sim.devices": 2}) as framework:
        device, theirs = runtime.device(0), framework.device(0).acquire()
        buffer, unrelated = device.allocate(2), device.acquire()
        hang = weir.sim.gate(unrelated)
        with device.join(theirs.native_handle) if through == "join" else runtime.device(1).acquire() as stream:
            source = stream.device.allocate(2)
            source.fill(7, stream=stream)
            gate = weir.sim.gate(stream)
            stream.copy(buffer, source)
        for _ in range(200):
            with device.acquire() as reader:
                reader.submit(lambda native: 0, reads=buffer)
        assert len(buffer._shared.users) < 100
        with during_a_wait(gate.open):
            assert list(numpy.from_dlpack(buffer)) == [7, 7]
        hang.open()


def test_a_buffer_that_is_wrapped_again_keeps_its_order(device):
    writer, reader, buffer, result = device.acquire(), device.acquire(), device.allocate(2), bytearray(2)
    gate = weir.sim.gate(writer)
    buffer.fill(7, stream=writer)
    reader.copy(result, device.from_dlpack(buffer, stream=reader))
    with pytest.raises(TimeoutError):
        reader.synchronize(0.01)
    gate.open()
    reader.synchronize(LONG)
    assert list(result) == [7, 7]


def test_a_wait_for_another_device_hides_no_race():
    with weir.open("sim", {"sim.devices": 2, "check": "races"}) as runtime:
        device = runtime.device(0)
        buffer, first, second = device.allocate(2), device.acquire(), device.acquire()
        buffer.fill(1, stream=first)
        eventually(lambda: weir.sim.view(buffer)[0] == 1)
        runtime.device(1).synchronize(LONG)
        buffer.fill(2, stream=second)
        assert runtime.race_count == 1
