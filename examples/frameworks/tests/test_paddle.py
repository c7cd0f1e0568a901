import ctypes
import gc
import threading

import numpy as np
import paddle
import pytest
import weir
from paddle.device import Event, Stream, current_stream, set_stream, stream_guard, synchronize
from steering import fault, gate, run_script

PLACE = paddle.CustomPlace("weir", 0)
VALUES = np.arange(24, dtype="float32").reshape(4, 6)


@pytest.fixture(autouse=True)
def _on_the_first_device():
    paddle.set_device("weir:0")


def raw(stream):
    return stream.stream_base.raw_stream


def test_the_current_stream_is_found_by_any_name():
    assert paddle.device.get_available_custom_device() == ["weir:0", "weir:1"]
    assert raw(current_stream()) == raw(current_stream(PLACE)) == raw(current_stream("weir:0"))
    assert ctypes.c_void_p(raw(current_stream())).value == raw(current_stream()) != 0


def test_synchronize_takes_any_name_of_the_device():
    for name in (None, PLACE, "weir:0", "weir"):
        assert synchronize(name) is None
    with pytest.raises(ValueError):
        synchronize("gpu")


def test_an_event_is_complete_when_new_and_after_a_synchronize():
    first, second, event = Stream(), Stream(), Event()
    assert event.query()
    event.record(first)
    event.synchronize()
    assert event.query()
    event.record(first)
    second.wait_event(event)
    second.synchronize()
    assert event.query()


def test_waits_really_order_and_queries_can_be_false():
    first, second, third = Stream(), Stream(), Stream()
    with gate(raw(first)):
        event = first.record_event()
        second.wait_event(event)
        handed_on = second.record_event()
        third.wait_event(handed_on)
        assert not (event.query() or first.query() or second.query() or third.query())
        assert current_stream().query()
    third.synchronize()
    assert event.query() and first.query()


def test_wait_stream_orders_the_streams_and_does_not_block():
    first, second = Stream(), Stream()
    with gate(raw(first)):
        second.wait_stream(first)
        assert not second.query()
    second.synchronize()
    assert first.query()


def test_failed_events_and_streams_that_nobody_synchronized_can_be_dropped():
    stream = Stream()
    with gate(raw(stream)):
        fault(raw(stream))
        event = stream.record_event()
    while not event.query():
        pass
    del event, stream
    assert Stream().record_event().synchronize() is None


def test_the_python_package_joins_a_stream():
    stream = Stream()
    with weir.open() as runtime, runtime.device(0).join(stream) as joined:
        with gate(raw(stream)), pytest.raises(TimeoutError):
            joined.synchronize(0.01)
        joined.synchronize(30)


def test_the_python_package_copies_tensors_as_they_are():
    there, back = paddle.zeros([4]), paddle.zeros([4]).cpu()
    with weir.open() as runtime, runtime.device(0).acquire() as stream:
        stream.copy(there, paddle.to_tensor([1.0, 2.0, 3.0, 4.0], place="cpu", stop_gradient=False))
        stream.synchronize(60)
        stream.copy(back, there + 1)
        stream.synchronize(60)
    assert back.tolist() == [2, 3, 4, 5]


def test_tensors_copy_both_ways_and_between_devices():
    there = paddle.to_tensor(VALUES)
    assert there.place.custom_device_type() == "weir"
    np.testing.assert_array_equal(there.numpy(), VALUES)
    np.testing.assert_array_equal(there.cpu().to("weir:0").to("weir:1").cpu().numpy(), VALUES)


def test_an_addition_in_a_guard_gives_the_same_result():
    there = paddle.to_tensor(VALUES)
    with stream_guard(Stream()):
        inside = (there + there).numpy()
    np.testing.assert_array_equal(inside, (there + there).numpy())
    np.testing.assert_array_equal(inside, 2 * VALUES)


def test_guards_nest_and_the_current_stream_can_be_set_again():
    before, outer, inner = current_stream(), Stream(), Stream()
    with stream_guard(before):
        assert raw(current_stream()) == raw(before)
    assert raw(set_stream(before)) == raw(before)
    with stream_guard(outer):
        with stream_guard(inner):
            assert raw(current_stream()) == raw(inner)
        assert raw(current_stream()) == raw(outer)
    assert raw(current_stream()) == raw(before)
    with pytest.raises((TypeError, ValueError, AttributeError)), stream_guard(np.zeros(2)):
        pass


def test_threads_use_streams_of_their_own():
    held = Stream()
    results = []

    def work():
        stream = Stream(PLACE)
        stream.record_event(Event()).synchronize()
        results.append((raw(stream), stream, stream.query()))

    threads = [threading.Thread(target=work) for _ in range(4)]
    with gate(raw(held)):
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert len({handle for handle, _, _ in results}) == 4
    assert all(done for _, _, done in results)


def test_two_devices_are_independent_until_one_waits():
    near, far = Stream("weir:0"), Stream("weir:1")
    assert raw(current_stream("weir:1")) != raw(current_stream("weir:0"))
    with gate(raw(near)):
        event = near.record_event()
        synchronize("weir:1")
    far.wait_event(event)
    far.synchronize()
    assert event.query()


def test_streams_go_back_to_the_pool_and_never_run_out():
    for _ in range(3):
        streams = [Stream() for _ in range(20)]
        assert len({raw(stream) for stream in streams}) == 20
        del streams
        gc.collect()
    for stream in [Stream() for _ in range(100)]:
        stream.synchronize()


def test_a_fault_is_an_exception_with_its_cause_and_the_stream_works_again(capfd):
    stream = Stream()
    with gate(raw(stream)):
        fault(raw(stream))
        event = stream.record_event()
    with pytest.raises(OSError):
        event.synchronize()
    del event
    with pytest.raises(OSError):
        stream.synchronize()
    assert "returned 77" in capfd.readouterr().err
    stream.record_event().synchronize()
    synchronize()


class Rows(paddle.io.Dataset):
    def __len__(self):
        return len(VALUES)

    def __getitem__(self, index):
        return VALUES[index]


def test_a_forked_data_loader_feeds_the_device():
    there = paddle.to_tensor(VALUES)
    batches = list(paddle.io.DataLoader(Rows(), batch_size=2, num_workers=2))
    np.testing.assert_array_equal(np.concatenate([batch.numpy() for batch in batches]), VALUES)
    np.testing.assert_array_equal(there.numpy(), VALUES)


def test_exit_with_work_pending():
    assert (
        run_script("""
        import ctypes, paddle, steering
        paddle.set_device("weir:0")
        tensor = paddle.to_tensor([1.0])
        stream = paddle.device.Stream()
        steering.launch(stream.stream_base.raw_stream, steering.libc.usleep, ctypes.c_void_p(300000))
        event = stream.record_event()
        print("exiting")
    """)
        == "exiting\n"
    )
