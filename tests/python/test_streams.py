import ctypes
import pickle
import threading

import pytest
import weir
from waiting import during_a_wait

LONG = 30
MEMORY_ERROR = 507053  # of ACL


def test_a_wait_that_times_out_raises_and_the_work_goes_on(device):
    with device.acquire("kv") as stream:
        with weir.sim.gate(stream):
            event = stream.record_event()
            assert not stream.query() and not event.query()
            for waited in (stream, event, device):
                for timeout in (0, 0.1):
                    with pytest.raises(TimeoutError, match="not done") as caught:
                        waited.synchronize(timeout=timeout)
            assert caught.value.status == "WEIR_ERROR_TIMEOUT"
        stream.synchronize()
        assert event.query()


def test_a_wait_lets_other_threads_run(device):
    stream = device.acquire()
    gate = weir.sim.gate(stream)
    waiter = threading.Thread(target=stream.synchronize)
    waiter.start()
    with pytest.raises(TimeoutError):
        stream.synchronize(0.05)
    gate.open()
    waiter.join()


def test_a_wait_is_for_the_work_that_was_there_when_it_began(device):
    stream, idle = device.acquire(), device.acquire()
    first, later = weir.sim.gate(stream), []
    with during_a_wait(lambda: (later.append(weir.sim.gate(stream)), first.open())):
        stream.synchronize(LONG)
    event = stream.record_event()
    with during_a_wait(lambda: (event.record(idle), stream.abort())), pytest.raises(weir.AbortedError):
        event.synchronize(LONG)


def test_a_signal_handler_may_close_the_runtime_under_a_wait(device):
    stream = device.acquire()
    gate = weir.sim.gate(stream)
    with during_a_wait(lambda: (gate.open(), device.runtime.close(None))):
        stream.synchronize(LONG)
    with pytest.raises(weir.Error, match=r"^Stream\.query: "):
        stream.query()


def test_ctrl_c_loses_no_lease():
    def interrupt():
        only.close()
        raise KeyboardInterrupt

    with weir.open("sim", pool_streams=1) as runtime:
        only = runtime.device(0).acquire()
        with during_a_wait(interrupt), pytest.raises(KeyboardInterrupt):
            runtime.device(0).acquire(timeout=None)
        assert runtime.device(0).pool_info() == (1, 1, 0, 0)


def test_a_devices_recovery_does_not_hide_lost_work_from_other_holders(device):
    hung, other = device.acquire(), device.acquire()
    weir.sim.gate(hung)
    other.wait_stream(hung)
    device.recover(0.01, force=True)
    with pytest.raises(weir.AbortedError):
        other.synchronize(LONG)
    device.recover(leases=True)
    other.synchronize(LONG)


def test_messages_have_pythons_names_and_the_users_text(device):
    stream = device.acquire("weir_stream_query")
    stream.abort()
    with pytest.raises(
        weir.AbortedError, match=r'^Event.record: device 0, stream "weir_stream_query".*Stream.recover$'
    ):
        stream.record_event()


def test_streams_go_back_to_the_pool_when_closed_or_dropped():
    with weir.open("sim", pool_streams=1) as runtime:
        device = runtime.device(0)
        with device.acquire("持有") as stream:
            assert stream.name == "持有"
            with pytest.raises(weir.ExhaustedError, match="持有"):
                device.acquire(timeout=0.1)
        stream.close()
        with pytest.raises(weir.Error) as caught:
            stream.query()
        assert caught.value.status == "WEIR_ERROR_STALE_HANDLE"
        for _ in range(3):
            device.acquire(timeout=0).synchronize()
        device.default_stream.close()
        assert device.default_stream.query()


def test_events_order_streams_and_keep_time(device):
    first, second, third = (device.acquire() for _ in range(3))
    start, end = (device.create_event(enable_timing=True) for _ in range(2))
    start.record(first)
    with weir.sim.gate(first):
        second.wait_event(first.record_event(end))
        third.wait_stream(second)
        assert not third.query()
        with pytest.raises(weir.Error, match="must be done"):
            start.elapsed_time(end)
    third.synchronize(LONG)
    assert start.elapsed_time(end) > 0


@pytest.mark.parametrize("kind", [weir.StreamFaultError, weir.DeviceFaultError])
def test_a_fault_is_raised_until_recovery(device, kind):
    stream = device.acquire("kv")
    weir.sim.fault(stream, kind, 507015)
    for _ in range(2):
        with pytest.raises(kind, match="kv") as caught:
            stream.synchronize(LONG)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), copy.vendor_code, str(copy)) == (kind, 507015, str(caught.value))
    if kind is weir.DeviceFaultError:
        device.recover()
    stream.recover()
    stream.synchronize(LONG)


def test_a_hung_stream_is_recovered_only_by_force(device):
    stream = device.acquire()
    weir.sim.gate(stream)
    with pytest.raises(TimeoutError):
        stream.recover(0.01)
    stream.recover(0.01, force=True)
    assert stream.query()


def test_abort_and_stop_last_until_recovery(any_device):
    stream = any_device.acquire()
    for ending, mending in ((stream.abort, stream.recover), (any_device.stop, any_device.recover)):
        ending()
        with pytest.raises(weir.AbortedError):
            stream.query()
        mending()
        stream.record_event().synchronize(LONG)


def test_a_driver_call_can_be_made_to_fail(device):
    weir.sim.fail_call(device.runtime)
    with pytest.raises(weir.Error) as caught:
        device.allocate(1)
    assert caught.value.status == "WEIR_ERROR_BACKEND"


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
@pytest.mark.parametrize("name", ["a,b.so", "a cuda.library=b.so", "it's, .so", 'a "b", c.so'])
def test_an_options_value_is_taken_whole(backend, tmp_path, name):
    (tmp_path / name).symlink_to(backend[1]["cuda.library"])
    with weir.open("cuda", {"cuda.library": tmp_path / name}) as runtime:
        assert runtime.backend == "cuda"


@pytest.mark.parametrize(
    ("call", "kind", "cause"),
    [
        (lambda d: weir.open("nonesuch"), ValueError, "nonesuch"),
        (lambda d: weir.open("sim", {"sim.device": 2}), ValueError, "sim.device"),
        (lambda d: weir.open("sim", {"acl.library": "'\""}), ValueError, "quote"),
        (lambda d: d.runtime.device(9), ValueError, "no device 9"),
        (lambda d: d.runtime.device("0"), TypeError, "integer"),
        (lambda d: d.synchronize(-1), ValueError, "cannot be -1"),
        (lambda d: d.synchronize(float("nan")), ValueError, "nan"),
        (lambda d: d.synchronize("5"), TypeError, "seconds"),
        (lambda d: d.acquire("a\0b"), ValueError, "NUL"),
        (lambda d: d.acquire().wait_stream(5), TypeError, "join"),
        (lambda d: d.allocate(-1), ValueError, "size"),
        (lambda d: d.allocate(1 << 50), MemoryError, "memory"),
        (lambda d: pickle.dumps(d.acquire()), TypeError, "pickled"),
    ],
)
def test_bad_input_names_its_cause(device, call, kind, cause):
    with pytest.raises(kind, match=cause):
        call(device)


def test_a_ring_of_events_needs_its_failures_forgotten(device):
    stream, event = device.acquire(), device.create_event()
    weir.sim.fault(stream, weir.StreamFaultError, 1)
    with pytest.raises(weir.StreamFaultError):
        event.record(stream)
        event.synchronize(LONG)
    stream.recover()
    stream.wait_event(event)
    with pytest.raises(weir.StreamFaultError, match=r"; call Stream.recover with events=True$"):
        stream.synchronize(LONG)
    stream.recover(events=True)
    stream.wait_event(event)
    stream.synchronize(LONG)


@pytest.mark.parametrize("backend", ["cann9"], indirect=True)
def test_bad_memory_needs_the_whole_device_and_tells_what_was_lost(backend):
    launch = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)
    with weir.open(*backend) as runtime:
        fake, device = ctypes.CDLL(backend[1]["acl.library"]), runtime.device(0)
        stream = device.acquire()
        fail = ctypes.cast(ctypes.CDLL(None).abs, ctypes.c_void_p)
        assert fake.aclrtSetDevice(0) == 0
        assert launch.in_dll(fake, "fake_controls")(stream.native_handle, fail, MEMORY_ERROR) == 0
        with pytest.raises(weir.DeviceFaultError, match=r"; call Device.recover with whole_device=True$"):
            stream.synchronize(LONG)
        with pytest.raises(weir.DeviceFaultError, match=r"; add whole_device=True$"):
            device.recover()
        device.recover(whole_device=True, leases=True)
        stream.synchronize(LONG)
        assert [size for _, size in device.take_lost_memory()] == [4096]
        assert device.take_lost_memory() == []
