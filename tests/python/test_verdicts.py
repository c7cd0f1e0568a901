"""`weir status` on files that are written by hand, as from another host."""

import json
import os
import time

import program
import pytest


def write(directory, rank, *, step=5, passed=None, stuck=None, kind=None, work=None, age=0, started=1000, **keys):
    now = time.time()
    kind = kind or {"device": "stall", "waiting": None, "host": "no_step", None: None}[stuck]
    found = now - keys.pop("found", 30)
    mark = passed and {"name": f"mark {passed}", "step": step, "number": passed}
    status = {
        **{"format": 1, "host": "far", "pid": 1, "rank": rank, "state": "IDLE", "poll_interval_s": 1, "step": step},
        **{"current_step": step, "start_step": -1, "stop_step": -1, "heartbeat_s": 10},
        **{"started": now - started, "written": now - age, "stuck_in": "host" if stuck == "waiting" else stuck},
        "findings": [{"kind": kind, "message": kind, "work": work, "began": found - 60, "found": found}]
        if kind
        else [],
        "marks": [{"stream": "compute", "exact": keys.pop("exact", True), "passed": mark, "last": mark}]
        if mark
        else [],
    }
    (directory / f"weir-status-far-{rank}-{started}.json").write_text(json.dumps(status | keys))


DEVICE, HOST = {"stuck": "device"}, {"stuck": "host"}


@pytest.mark.parametrize(
    ("usual", "odd", "cause", "words"),
    [
        (DEVICE, DEVICE, None, "A mark ahead of each collective"),
        (DEVICE | {"passed": 2}, DEVICE | {"passed": 2}, None, 'has passed the mark "mark 2"'),
        (DEVICE | {"passed": 2}, DEVICE | {"passed": 1, "exact": False}, None, "cannot decide"),
        (DEVICE | {"step": 6}, DEVICE, None, "cannot decide"),
        (HOST | {"where": "a.py:1"}, HOST | {"where": "a.py:1"}, None, "cannot decide"),
        ({"age": 100}, {"age": 100}, None, "none of them reported trouble"),
        (DEVICE | {"work": "allreduce"}, DEVICE | {"work": "matmul"}, "hung_kernel", "probably behind"),
        (HOST | {"where": "a.py:1"}, HOST | {"where": "b.py:2"}, "hung_host", "stands at b.py:2"),
        (HOST | {"step": 6}, HOST, "hung_host", "is behind"),
        (DEVICE, {"stuck": "waiting"}, "hung_host", "probably behind"),
        (HOST, DEVICE, "hung_kernel", "probably behind"),
        ({}, DEVICE, "hung_kernel", "has a kernel that hangs"),
        ({"idle": True, "step": 1}, DEVICE, "hung_kernel", "has a kernel that hangs"),
        ({"kind": "fault", "found": 5}, DEVICE, "hung_kernel", "has a kernel that hangs"),
        ({"state": "UNINITIALIZED"}, HOST, "hung_host", "has a host that hangs"),
        ({"age": 100}, {"state": "UNINITIALIZED", "age": 99}, "ended", "has left the job early"),
        ({"state": "UNINITIALIZED", "age": 99}, {"age": 100}, "silent", "frozen or dead"),
        (DEVICE, {"idle": True, "step": 4}, "hung_host", "or is idle"),
        (DEVICE, {"age": 100}, "silent", "only its own host can tell"),
    ],
)
def test_what_the_evidence_decides(tmp_path, usual, odd, cause, words):
    for rank in range(4):
        write(tmp_path, rank, **(odd if rank == 2 else usual))
    report = program.status(tmp_path)
    assert (report["cause"], report["suspects"]) == ((cause, [2]) if cause else ("undecided", []))
    assert words in report["verdict"]


def test_a_rank_that_reports_alone_is_not_blamed_for_the_others(tmp_path):
    write(tmp_path, 5, stuck="device", world_size=8)
    report = program.status(tmp_path)
    assert report["suspects"] == [] and "Only 1 of the job's 8 ranks" in report["verdict"]


def test_the_files_of_an_earlier_run_do_not_fail_the_check(tmp_path):
    for rank in range(4):
        write(tmp_path, rank, stuck="device", age=100)
    assert program.run("status", tmp_path, "--check").returncode == 1
    for rank in range(2):
        write(tmp_path, rank, started=99)
    assert program.run("status", tmp_path, "--check").returncode == 0
    assert program.run("status", tmp_path).stdout.count("(an earlier run)") == 4
    damaged = tmp_path / "weir-status-crashed-1.json"
    damaged.write_bytes(bytes(100))
    os.utime(damaged, (0, time.time() - 3600))
    assert program.run("status", tmp_path, "--check").returncode == 0
    for rank in range(2):
        write(tmp_path, rank, started=99, stuck="host", step=rank, age=50)
    assert program.status(tmp_path)["suspects"] == [0]


def test_of_two_streams_with_one_name_the_one_that_is_behind_counts(tmp_path):
    marks = [{"stream": "compute", "exact": True, "passed": {"name": str(n), "step": 5, "number": n}} for n in (2, 1)]
    write(tmp_path, 0, stuck="device", marks=marks)
    assert 'passed the mark "1"' in program.status(tmp_path)["verdict"]


def test_a_large_job(tmp_path):
    for rank in range(1024):
        write(tmp_path, rank, stuck="device", passed=1 if rank in (7, 8, 9, 700) else 2)
    report = program.status(tmp_path)
    assert report["suspects"] == [7, 8, 9, 700] and "ranks 7-9, 700;" in report["verdict"]
