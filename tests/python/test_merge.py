"""`weir merge` on traces in the forms that the frameworks' profilers write."""

import gzip
import json
from decimal import Decimal

import program

NOW = 1_798_000_000  # seconds


def merge(*inputs):
    done = program.run("merge", *inputs)
    assert done.returncode == 0, done.stderr
    merged = json.loads(done.stdout, parse_float=Decimal)
    base = Decimal(merged["baseTimeNanoseconds"]) / 1000 - NOW * 10**6
    return [event | {"ts": event["ts"] + base} for event in merged["traceEvents"] if event["ph"] != "M"], done


def test_times_and_ids_keep_every_digit(tmp_path):
    days = 80 * 86400
    kineto = f"""{{"baseTimeNanoseconds": {(NOW - days) * 10**9}, "traceEvents": [
        {{"ph": "s", "pid": "Spans", "ts": {days * 10**6 + 7}.001, "id": {2**64 - 1},
         "args": {{"Comms Id": {2**63 + 1}}}}}]}}"""
    ascend = [{"ph": phase, "pid": 1, "ts": f"{NOW * 10**6 + 7}.003", "dur": "1.5", "id": 2**64 - 1} for phase in "sf"]
    (tmp_path / "a.pt.trace.json.gz").write_bytes(gzip.compress(kineto.encode()))
    (tmp_path / "b.json").write_text(json.dumps(ascend))
    (first, start, end), done = merge(tmp_path)
    assert (first["ts"], first["id"], first["args"]) == (Decimal("7.001"), 2**64 - 1, {"Comms Id": 2**63 + 1})
    assert (start["ts"], start["dur"]) == (Decimal("7.003"), Decimal("1.5"))
    assert start["id"] == end["id"] != first["id"] and done.stderr == ""


def test_what_json_forbids_is_mended(tmp_path):
    event = (
        b'{"ph": "X", "ts": %d, "name": "a\tb\xff\\d\xe6\xb3\xa8", '
        b'"args": {"a": inf, "b": 0x7f, "c": "C:\\users "x" y"}}' % (NOW * 10**6)
    )
    (tmp_path / "a.json").write_bytes(b"[" + event + b"]")
    (event,), _ = merge(tmp_path / "a.json")
    assert (event["name"], event["args"]) == ("a\tb\\xff\\d注", {"a": "inf", "b": "0x7f", "c": 'C:\\users "x" y'})


def test_each_file_that_is_left_out_is_named(tmp_path):
    events = [{"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "CANN"}}, {"ph": "X", "ts": NOW * 10**6}]
    for name, content in {
        "node_ascend_pt/ASCEND_PROFILER_OUTPUT/trace_view.json": events,
        "node_ascend_pt/PROF_1/msprof.json": events,
        "node_ascend_pt/profiler_info_3.json": {},
        "deep/er/trace": events,
        "list.json": [{"name": "no event"}],
        "notes.txt": "text",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(json.dumps(content))
    merged, done = merge(tmp_path)
    assert len(merged) == 2 and "rank 3: CANN (node_ascend_pt, pid 1)" in done.stdout
    assert [name in done.stderr for name in ("list.json", "notes.txt", "node_ascend_pt", "deep")] == [1, 1, 1, 0]


def test_damage_ahead_of_other_events_is_an_error(tmp_path):
    whole = json.dumps([{"ph": "X", "ts": NOW * 10**6 + i} for i in range(2000)]).encode()
    (tmp_path / "cut.gz").write_bytes(gzip.compress(whole)[:-1000])
    merged, done = merge(tmp_path / "cut.gz")
    assert 1000 < len(merged) < 2000 and "was cut short" in done.stderr
    (tmp_path / "broken.json").write_bytes(whole[:-100] + b"}}" + whole[-100:])
    done = program.run("merge", tmp_path / "broken.json")
    assert done.returncode == 1 and "is not JSON from byte" in done.stderr
