"""The watchdog from Python, and `weir status` on real processes."""

import contextlib
import json
import os
import queue
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import program
import pytest
import weir
from conftest import FAKES, backend_of
from prometheus_client.parser import text_string_to_metric_families

RANK = Path(__file__).with_name("rank.py")


@contextlib.contextmanager
def processes(count, *arguments):
    with contextlib.ExitStack() as stack:
        started = []
        for rank in range(count):
            variables = dict(os.environ, RANK=str(rank), WORLD_SIZE=str(count))
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            process = subprocess.Popen([sys.executable, *arguments], env=variables, text=True, **pipes)
            started.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield started


def one_process(source):
    return processes(1, "-c", textwrap.dedent(source))


def begin_together(ranks):
    assert [rank.stdout.readline() for rank in ranks] == ["\n"] * len(ranks)
    for rank in ranks:
        print(file=rank.stdin, flush=True)


def line_of(trouble):
    lines = RANK.read_text().splitlines()
    return next(f"rank.py:{number} in" for number, line in enumerate(lines, 1) if line.endswith(f"# {trouble}"))


CAUSES = {"kernel": "hung_kernel", "host": "hung_host", "gil": "hung_host"}
MARKS = {
    "hung_kernel": 'passed the mark "forward" of step 3, but not "allreduce" of step 3',
    "hung_host": 'passed the mark "allreduce" of step 2, but not "forward" of step 3',
}


TROUBLES = [*CAUSES, "frozen", "dead", "ended", "fault", "device_lost"]
JOBS = [("sim", trouble, culprit) for trouble in TROUBLES for culprit in range(4)]
JOBS += [(fake, trouble, 2) for fake in ("cann9", "xre5", "cuda") for trouble in ("kernel", "host")]


@pytest.mark.parametrize(("driver", "trouble", "culprit"), JOBS)
def test_the_verdict_names_the_rank_and_its_trouble(tmp_path, driver, trouble, culprit):
    cause = CAUSES.get(trouble, trouble)
    fake = (FAKES[driver], *backend_of(driver)[1].values()) if driver in FAKES else ()

    def is_complete(report):
        own = report["processes"][culprit]
        # A rank that has waited long for the others shows that line first, until its evidence is taken again.
        has_arrived = trouble not in CAUSES or line_of(trouble) in (own["where"] or "")
        has_spoken = has_arrived and (trouble != "kernel" or own["findings"])
        others = [health for rank, health in enumerate(program.healths(report)) if rank != culprit]
        return has_spoken and others == ["stalled"] * 3 and report["cause"] == cause

    with processes(4, RANK, tmp_path, trouble, str(culprit), *fake) as ranks:
        begin_together(ranks)
        report = program.await_status(tmp_path, is_complete)
        checked = program.run("status", tmp_path, "--check")
    assert report["suspects"] == [culprit] and report["verdict"].startswith(f"Rank {culprit} ")
    assert checked.returncode == 1 and checked.stdout.splitlines()[-1].startswith(f"Rank {culprit} ")
    after_the_kill = program.status(tmp_path)
    assert after_the_kill["suspects"] == [culprit] and set(program.healths(after_the_kill)) <= {"dead", "ended"}
    if trouble in CAUSES:
        for verdict in (report["verdict"], after_the_kill["verdict"]):
            assert MARKS[cause] in verdict and line_of(trouble) in verdict
        evidence = json.loads(Path(after_the_kill["processes"][culprit]["evidence"]).read_text())
        assert any(line.endswith(" in pass_on") for line in evidence["stacks"])  # another thread's


def test_without_events_behind_the_marks_no_rank_is_blamed_for_a_kernel(tmp_path):
    with processes(2, RANK, tmp_path, "kernel", "1", "xpu", *backend_of("xre4")[1].values()) as ranks:
        begin_together(ranks)
        report = program.await_status(tmp_path, lambda report: program.healths(report) == ["stalled"] * 2)
    assert report["trouble"] and report["cause"] == "undecided" and not report["suspects"]


HEALTHY = """
    import os, select, sys, time, weir
    framework = weir.open("sim").device(0).acquire()
    runtime = weir.open("sim")
    compute = runtime.device(0).join(framework, watch=True)
    monitor = runtime.monitor(directory=sys.argv[1], stall_timeout=4, step_timeout=4, exit_after=0)
    habit = ("busy", "idle", "slow device", "slow host")[int(os.environ["RANK"])]
    behind = weir.sim.gate(framework)
    for _ in range({"busy": 500, "idle": 1}.get(habit, 2)):
        monitor.step()
        compute.mark("forward")
        ahead, behind = behind, weir.sim.gate(framework)
        if habit in ("idle", "slow host"):
            ahead.open(), behind.open()
        with monitor.idle() if habit == "idle" else open(os.devnull):
            time.sleep({"busy": 0.01, "idle": 5}.get(habit, 2.5))
        ahead.open()
    behind.open()
    monitor.idle()
    print(flush=True)
    input()
"""


def test_jobs_that_are_busy_idle_or_slow_are_healthy(tmp_path):
    with processes(4, "-c", textwrap.dedent(HEALTHY), tmp_path) as ranks:
        assert [rank.stdout.readline() for rank in ranks] == ["\n"] * 4
        report = program.await_status(tmp_path, lambda report: program.healths(report) == ["idle"] * 4)
        assert not report["trouble"] and report["suspects"] == []
        assert program.run("status", tmp_path, "--check").returncode == 0
        assert [rank.communicate("\n") for rank in ranks] == [("", "")] * 4
    assert program.healths(program.status(tmp_path)) == ["ended"] * 4
    assert program.run("status", tmp_path, "--check").returncode == 1


@pytest.mark.parametrize(
    "obstacle",
    [
        "ctypes.PyDLL(None).pause()",
        "logging.config.dictConfig({'version': 1})",
        "logging.getLogger().addHandler(logging.NullHandler())",
        "logging.lastResort.acquire()",
    ],
)
def test_a_finding_reaches_stderr_and_ends_the_process(obstacle):
    source = f"""
        import ctypes, logging.config, weir
        runtime = weir.open("sim")
        stream = runtime.device(0).acquire("allreduce")
        weir.sim.gate(stream)
        runtime.monitor(stall_timeout=0.5, exit_after=0.1)
        {obstacle}
        stream.synchronize()
    """
    with one_process(source) as (process,):
        lines = process.communicate(timeout=60)[1].splitlines()
    assert process.returncode == weir.Monitor.EXIT_STATUS
    assert any(line.startswith('weir: error: device 0, stream "allreduce"') for line in lines), lines


def test_the_handler_gets_a_finding_and_may_recover(device, tmp_path):
    findings = queue.Queue()

    def handle(finding):
        finding.stream.abort()
        finding.stream.close()
        findings.put((finding, threading.current_thread()))
        raise SystemExit

    stream = device.acquire("decode")
    with device.runtime.monitor(directory=tmp_path, stall_timeout=0.2, on_stall=handle) as monitor:
        for step in (1, 2):
            monitor.step()
            stream.mark("注意")
            weir.sim.gate(stream)
            stream.mark("sample")
            with pytest.raises(weir.AbortedError):
                stream.synchronize(60)
            finding, thread = findings.get(timeout=60)
            assert (finding.kind, finding.step, finding.device, finding.stream) == ("stall", step, device, stream)
            assert (finding.passed_mark, finding.next_mark, thread.name) == ("注意", "sample", "weir-on-stall")
            assert f"{Path(__file__).name}:" in json.loads(Path(finding.evidence).read_text())["where"]
            stream.recover()
            program.await_status(tmp_path, lambda report: not report["trouble"])


def test_a_step_timeout_spares_idle_time(device):
    findings = queue.Queue()
    with device.runtime.monitor(step_timeout=0.2, on_stall=findings.put) as monitor:
        monitor.step()
        with monitor.idle():
            began = time.monotonic()
            with pytest.raises(queue.Empty):
                findings.get(timeout=0.6)
        finding = findings.get(timeout=60)
    assert (finding.kind, finding.step, finding.stream, finding.evidence) == ("no_step", 1, None, None)
    assert finding.seconds < time.monotonic() - began - 0.5


def test_wrong_arguments_are_named(device):
    for arguments, kind in (
        ({"step_timeout": "5"}, TypeError),
        ({"exit_after": -1}, ValueError),
        ({"on_stall": 1}, TypeError),
    ):
        with pytest.raises(kind, match=next(iter(arguments))):
            device.runtime.monitor(**arguments)
    with pytest.raises(ValueError, match="needs a name"):
        device.default_stream.mark("")


def test_the_metrics_parse(device, tmp_path):
    stream = device.acquire()
    with device.runtime.monitor(directory=tmp_path, stall_timeout=0.05) as monitor, weir.sim.gate(stream):
        monitor.step()
        program.await_status(tmp_path, lambda report: report["trouble"])
        other = json.loads(next(tmp_path.glob("weir-status-*.json")).read_text()) | {"host": 'a"b\\\n', "rank": 1}
        (tmp_path / "weir-status-other-1.json").write_text(json.dumps(other))
        text = program.run("status", tmp_path, "--prometheus").stdout
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    ones = [
        (sample.name, sample.labels.get("rank"), sample.labels.get("health")) for sample in samples if sample.value == 1
    ]
    assert len({(sample.name, *sample.labels.values()) for sample in samples}) == len(samples)
    assert {("weir_process_health", "", "stalled"), ("weir_process_step", "1", None), ("weir_trouble", None, None)} <= {
        *ones
    }
    assert 'a"b\\\\x0a' in {sample.labels.get("host") for sample in samples}


def test_busy_threads_are_not_harmed_and_an_installed_server_gets_its_own_line(tmp_path):
    package = tmp_path / "site-packages/server"
    package.mkdir(parents=True)
    source = """
        import glob, sys, threading, time, weir
        def descend(depth):
            return depth and descend(depth - 1)
        def spin(going, done):
            going.wait()
            while not done:
                descend(50)
        def serve(directory):
            runtime, going, done = weir.open("sim"), threading.Event(), []
            for _ in range(96):
                threading.Thread(target=spin, args=(going, done), daemon=True).start()
            runtime.monitor(directory=directory, stall_timeout=0.01).step()
            going.set()
            time.sleep(4)
            done.append(True)
            input()
    """
    (package / "__init__.py").write_text(textwrap.dedent(source))
    start = f"import sys; sys.path.append({str(package.parent)!r}); import server; server.serve({str(tmp_path)!r})"
    with one_process(start) as (process,):

        def has_line(report):
            assert process.poll() is None
            return any("server/__init__.py:17 in serve" in (each["where"] or "") for each in report["processes"])

        program.await_status(tmp_path, has_line)


def test_a_fault_that_ends_the_program_stays_in_its_status(tmp_path):
    with pytest.raises(weir.DeviceLostError), weir.open("sim") as runtime:
        runtime.monitor(directory=tmp_path)
        stream = runtime.device(0).acquire()
        weir.sim.fault(stream, weir.DeviceLostError)
        stream.synchronize()
    assert program.status(tmp_path)["cause"] == "device_lost"
