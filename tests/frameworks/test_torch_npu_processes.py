"""What needs a process of its own beside the real torch_npu: its start, its end, and what ends its launch queue."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

HERE = Path(__file__).parent

START = """
import torch, torch_npu, weir
from fake_driver import *
device = weir.open("acl").device(0)
torch.npu.set_compile_mode(jit_compile=False)
x = torch.zeros(16, device="npu")
joined = device.join(torch.npu.current_stream())
"""


def run(*arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=HERE, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return done


def run_source(source):
    return run("-c", START + textwrap.dedent(source))


# The fake ends the process if a thread of Weir's calls it after a reset. This handler runs between Weir's and torch's.
RESET_AT_EXIT = """
import atexit, ctypes, torch_npu
atexit.register(lambda: (ctypes.CDLL("libascendcl.so").aclrtResetDevice(0), gate.open()))
"""


@pytest.mark.parametrize("count", [1, 3000])
def test_weir_has_left_the_driver_when_torch_shuts_down_with_work_pending(count):
    source = f"""
        gate = Gate().hold_kernel(x)
        device.allocate(64).copy_from(bytes(64), stream=device.acquire())
        joined.record_event()
        for _ in range({count}):
            x.add_(1)
        try:
            joined.synchronize(0.05)
        except weir.TimeoutError:
            print("exiting")
    """
    assert run("-c", RESET_AT_EXIT + START + textwrap.dedent(source)).stdout == "exiting\n"


def test_a_failed_launch_that_torch_npu_tells_only_weir_of_is_logged_and_kept():
    source = """
        with Gate().hold_launches(x):
            x.fill_(IS_REFUSED)
        for _ in range(2):
            try:
                joined.synchronize(60)
            except weir.StreamFaultError as error:
                print("launch queue has failed" in str(error))
    """
    done = run_source(source)
    assert done.stdout == "True\nTrue\n" and "launch queue has failed" in done.stderr


def test_the_readmes_example_runs(tmp_path):
    source = f"""
        import os, runpy
        os.chdir({str(tmp_path)!r})
        runpy.run_path({str(HERE.parents[1] / "examples/torch_npu_first_steps.py")!r})
    """
    assert run_source(source).stdout == "[2.0, 2.0, 2.0, 2.0]\n"
    assert list(tmp_path.glob("run/weir-status-*.json"))


@pytest.mark.parametrize("trouble", ["x.fill_(FAULTS)", "Gate().hold_kernel(x); [x.add_(1) for _ in range(3000)]"])
def test_the_example_recovers_and_computes_on(trouble):
    source = f"""
        import runpy
        train = runpy.run_path("../../examples/torch_npu_recovery.py")["train"]
        troubles = iter([False, False, True])
        def step(x):
            if next(troubles, False):
                {trouble}
            return x + 1
        print(train(step, steps=5, timeout=2.0).tolist())
    """
    output = run_source(source).stdout.splitlines()
    assert len(output) == 2 and output[0].startswith("step 2: ") and output[1] == "[5.0, 5.0, 5.0, 5.0]"


# The last holds the GIL while it waits for the launch queue.
@pytest.mark.parametrize(("count", "wait"), [(0, "x.cpu()"), (3000, "torch.npu.current_stream().npu_stream")])
def test_the_default_stream_is_watched_without_a_call(tmp_path, count, wait):
    source = f"""
        monitor = device.runtime.monitor(directory={str(tmp_path)!r}, stall_timeout=2, exit_after=0)
        for step in range(3):
            monitor.step()
            joined.mark("forward")
            if step == 2:
                Gate().hold_kernel(x)
            for _ in range({count} if step == 2 else 10):
                x.add_(1)
            {wait}
    """
    program = START + textwrap.dedent(source)
    done = subprocess.run([sys.executable, "-c", program], cwd=HERE, capture_output=True, text=True, timeout=120)
    assert done.returncode == 86 and 'after the mark "forward"' in done.stderr, done.stderr
    status = subprocess.run([sys.executable, "-m", "weir", "status", tmp_path], capture_output=True, text=True)
    assert "has a kernel that hangs" in status.stdout and f"<string>:{len(program.splitlines())} " in status.stdout


def test_the_watchdog_example_runs(tmp_path):
    source = f"""
        import runpy
        train = runpy.run_path("../../examples/torch_npu_watchdog.py")["train"]
        train({str(tmp_path)!r}, range(3), x.add_, x.cpu)
    """
    assert run_source(source).stdout == ""
    (status,) = (json.loads(path.read_text()) for path in tmp_path.glob("weir-status-*.json"))
    assert (status["step"], status["findings"]) == (3, [])
