"""Tests that need no card: run them with pytest."""

import pytest
import weir


def invert(buffer: weir.Buffer) -> None:
    view = weir.sim.view(buffer)
    view[:] = bytes(255 - byte for byte in view)


def test_a_pipeline_has_no_race(weir_device: weir.Device) -> None:
    upload, compute = weir_device.acquire("upload"), weir_device.acquire("compute")
    buffer, result = weir_device.allocate(2), bytearray(2)
    upload.copy(buffer, bytes([0, 1]))
    compute.wait_stream(upload)  # without this line, the test fails every time
    compute.submit(lambda native: weir.sim.launch(native, invert, buffer), name="invert", writes=buffer)
    compute.copy(result, buffer)
    compute.synchronize(timeout=5)
    assert list(result) == [255, 254]


def test_a_hang_is_survived(weir_device: weir.Device) -> None:
    stream = weir_device.acquire("decode")
    weir.sim.gate(stream)  # a kernel that hangs
    with pytest.raises(TimeoutError):
        stream.synchronize(timeout=0.01)
    stream.recover(timeout=0, force=True)
    stream.synchronize(timeout=5)
