"""The fixtures that the package gives pytest."""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

TESTS = """
    import ctypes, pytest, weir
    kept = []

    @pytest.fixture
    def cache(weir_device):
        return weir_device.allocate(64), weir_device.acquire()

    @pytest.mark.parametrize("weir_options", [{"sim.devices": 2}])
    def test_good(weir_runtime, cache):
        cache[0].fill(0, stream=cache[1])
        weir.sim.fault(weir_runtime.device(1).acquire())

    def test_race(weir_device):
        buffer = weir_device.allocate(64)
        for stream in [weir_device.acquire(), weir_device.acquire()]:
            buffer.fill(0, stream=stream)

    def test_closed(weir_device):
        test_race(weir_device)
        weir_device.runtime.close()

    def test_misuse(weir_device):
        with pytest.raises(weir.Error):
            weir_device.join(12345).query()

    def test_lease(weir_device):
        kept.append(weir_device.acquire("forgotten"))

    def test_buffer(weir_device):
        kept.append(weir_device.allocate(77))

    def test_pin(weir_device):
        weir_device.pin(bytearray(88))

    def test_work(weir_device):
        weir.pytest_plugin.PATIENCE = 0.01
        weir.sim.gate(weir_device.default_stream)
"""


def run_pytest(path):
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-rfEp", path]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


def test_a_race_a_misuse_and_each_leak_fail_their_test(tmp_path):
    (tmp_path / "test_users.py").write_text(textwrap.dedent(TESTS))
    output = run_pytest(tmp_path / "test_users.py").stdout
    assert set(re.findall(r"^(FAILED|ERROR) .*::test_(\w+)", output, re.MULTILINE)) == {
        *(("FAILED", name) for name in ("race", "closed", "misuse")),
        *(("ERROR", name) for name in ("lease", "buffer", "pin", "work")),
    }, output
    for words in ("race: ", "misuse(s)", "'forgotten'", "77 bytes", "88 bytes", "does not end"):
        assert words in output


def test_the_example_passes():
    assert run_pytest(Path(__file__).parents[2] / "examples/test_pipeline.py").returncode == 0
