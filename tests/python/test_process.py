"""Signals, garbage collection, fork and exit, each in a process of its own."""

import itertools
import re
import subprocess
import sys
from pathlib import Path

import program
import pytest

HUNG = """
        import gc, os, signal, sys, threading, weir
        runtime = weir.open("sim", pool_streams=1)
        device = runtime.device(0)
        stream = device.acquire()
        buffer, host = device.allocate(4096), bytearray(4096)
        pinned = device.pin(host)
        weir.sim.gate(stream)
        buffer.copy_to(host, stream=stream)
        event = stream.record_event()
"""


@pytest.mark.parametrize(
    "wait",
    [
        "stream.synchronize()",
        "event.synchronize(1000)",
        "device.synchronize()",
        "device.acquire(timeout=None)",
        "stream.recover(None)",
        "device.recover(None)",
        "pinned.close(None)",
        "runtime.close(None)",
    ],
)
def test_ctrl_c_ends_a_wait_and_the_process_can_exit(run_script, wait):
    source = f"""{HUNG}
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.15)
        try:
            {wait}
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run_script(source) == "interrupted\n"


def test_objects_can_be_collected_in_any_order(run_script):
    orders = list(itertools.permutations(["runtime", "device", "stream", "buffer", "event"]))
    source = f"""
        import gc, os, threading, weir
        descriptors = len(os.listdir("/proc/self/fd"))
        for order in {orders}:
            runtime = weir.open("sim")
            device = runtime.device(0)
            stream, buffer = device.acquire(), device.allocate(64)
            buffer.copy_to(bytearray(64), stream=stream)
            event = stream.record_event()
            event.cycle = event
            for name in order:
                del globals()[name]
        gc.collect()
        for thread in threading.enumerate()[1:]:
            thread.join()
        gc.collect()
        print(len(os.listdir("/proc/self/fd")) - descriptors < 8)
    """
    assert run_script(source) == "True\n"


def test_a_forked_child_is_refused_and_leaves_the_parent_alone(run_script, tmp_path):
    source = f"""{HUNG}
        with runtime.monitor(stall_timeout=100), runtime.trace({str(tmp_path / "trace.json")!r}) as trace:
            if os.fork() == 0:
                try:
                    stream.synchronize()
                except weir.Error as error:
                    print(error.status, flush=True)
                del stream, event, buffer
                pinned.close()
                runtime.close()
                with weir.open("sim") as own:
                    own.device(0).acquire().synchronize()
                sys.exit(0)
            print(os.wait()[1], stream.query())
            trace.close(0)
    """
    assert run_script(source) == "WEIR_ERROR_FORKED\n0 False\n"


def test_exit_with_hung_work_and_daemon_threads_inside_weir(run_script):
    source = f"""{HUNG}
        def call_for_ever(call):
            while True:
                try:
                    call()
                except weir.Error:
                    pass
        runtime.monitor(stall_timeout=100)
        for call in (stream.synchronize, event.query, lambda: device.synchronize(0.001)):
            threading.Thread(target=call_for_ever, args=(call,), daemon=True).start()
        print("exiting")
    """
    assert run_script(source) == "exiting\n"


def test_daemon_threads_that_are_getting_errors_do_not_abort_the_exit(run_script):
    source = """
        import sys, threading, time, weir
        sys.setswitchinterval(1e-6)
        stream = weir.open("sim").device(0).acquire()
        def call_for_ever():
            while True:
                try:
                    stream.submit(lambda native: sum(range(100)) * 0)
                except weir.Error:
                    pass
        for _ in range(4):
            threading.Thread(target=call_for_ever, daemon=True).start()
        time.sleep(0.02)
    """
    for _ in range(10):
        run_script(source)


@pytest.mark.parametrize("keeps_it", [False, True])
def test_a_worker_that_ends_without_exit_handlers_closes_its_runtime(run_script, tmp_path, keeps_it):
    source = f"""
        import multiprocessing, weir
        kept = []
        def work():
            runtime = weir.open("sim")
            runtime.trace({str(tmp_path / "trace.json")!r})
            runtime.monitor(directory={str(tmp_path)!r})
            runtime.device(0).allocate(64).fill(0, stream=runtime.device(0).default_stream)
            kept.extend([runtime] * {keeps_it})
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join()
    """
    run_script(source)
    assert '"fill"' in (tmp_path / "trace.json").read_text() and program.healths(program.status(tmp_path)) == ["ended"]


def test_gevents_threads_are_refused(run_script):
    source = """
        from gevent import monkey
        monkey.patch_all(thread={})
        import weir
        try:
            with weir.open("sim") as runtime:
                print(runtime.device(0).acquire().query())
        except weir.Error as error:
            print(error)
    """
    assert "thread=False" in run_script(source.format(True)) and run_script(source.format(False)) == "True\n"


def test_the_runtime_closes_before_the_exit_handler_of_a_joined_framework(run_script):
    source = """
        import atexit, weir
        device = weir.open("sim").device(0)
        def finalise_the_driver():
            try:
                device.synchronize()
            except weir.Error as error:
                print(error.status)
        atexit.register(finalise_the_driver)
        joined = device.join(0)
    """
    assert run_script(source) == "WEIR_ERROR_STALE_HANDLE\n"


def test_the_demo_runs(tmp_path):
    (tmp_path / "input").write_bytes(bytes(range(251)) * 80_000)
    demo = Path(__file__).parents[2] / "examples/demo.py"
    output = subprocess.check_output([sys.executable, demo, tmp_path / "input"], text=True)
    assert "fault " in output and "they match" in output


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("first_steps", "hello from the device"),
        ("join", "no progress.*not done yet.*the step is done"),
        ("server", "1 cancelled, 1 faulted, 21 served, 1 timed out\n0 races, 0 streams held"),
    ],
)
def test_the_examples_run(name, pattern):
    example = Path(__file__).parents[2] / f"examples/{name}.py"
    output = subprocess.check_output([sys.executable, "-u", example], stderr=subprocess.STDOUT, text=True, timeout=60)
    assert re.search(pattern, output, re.DOTALL), output
