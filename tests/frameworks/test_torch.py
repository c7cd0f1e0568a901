"""The weir program beside the real torchrun and PyTorch's profiler."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import weir


def run_weir(*arguments):
    return json.loads(
        subprocess.run([sys.executable, "-m", "weir", *arguments], capture_output=True, check=True).stdout
    )


def test_the_rank_whose_loader_hangs_is_named_after_torchrun_has_killed_the_job(tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    variables = dict(os.environ, TORCH_DEVICE_BACKEND_AUTOLOAD="0", GLOO_SOCKET_IFNAME="lo")
    command = [*launcher, "--nproc-per-node=4", Path(__file__).with_name("gloo_rank.py"), tmp_path]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=240, check=False)
    assert f"ending the process with status {weir.Monitor.EXIT_STATUS}" in done.stderr, done.stderr
    report = run_weir("status", tmp_path, "--json")
    assert (report["suspects"], report["cause"]) == ([2], "hung_host"), report
    assert 'of step 3, but not "allreduce" of step 4' in report["verdict"] and "gloo_rank.py:14" in report["verdict"]


def test_a_copy_lands_inside_the_profilers_range_around_it(tmp_path):
    theirs = tmp_path / "rank0.pt.trace.json.gz"
    with weir.open("sim") as runtime, runtime.trace(tmp_path / "weir.json", timed=False):
        stream, buffer = runtime.device(0).acquire(), runtime.device(0).allocate(4096)
        profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])
        with profiler, torch.profiler.record_function("swap"):
            torch.ones(300, 300).exp().svd()
            buffer.copy_from(bytes(4096), stream=stream)
            torch.ones(300, 300).exp().svd()
        profiler.export_chrome_trace(str(theirs))
    events = run_weir("merge", tmp_path)["traceEvents"]
    (swap,), (copy,) = ([event for event in events if event["name"] == name] for name in ("swap", "copy to device"))
    assert swap["ts"] < copy["ts"] < swap["ts"] + swap["dur"] and copy["args"]["bytes"] == 4096
    originals = [
        json.loads(text) for text in (gzip.decompress(theirs.read_bytes()), (tmp_path / "weir.json").read_text())
    ]
    slices = [sum(event["ph"] != "M" for event in each) for each in (events, *(it["traceEvents"] for it in originals))]
    assert slices[0] == slices[1] + slices[2]


@pytest.mark.parametrize("kind", [torch.bfloat16, torch.float8_e4m3fn, torch.bool])
def test_a_tensor_is_a_source_a_destination_and_a_view(weir_device, kind):
    source = torch.arange(24.0).reshape(1, 2, 3, 4).to(kind).contiguous(memory_format=torch.channels_last)
    stream, buffer, back = weir_device.acquire(), weir_device.allocate(source.nbytes), torch.zeros_like(source)
    stream.copy(buffer, source.requires_grad_(kind is torch.bfloat16))
    stream.copy_batch(back, torch.tensor([0]), buffer, torch.tensor([0], dtype=torch.int32), buffer.size)
    view = torch.from_dlpack(buffer)
    stream.synchronize(60)
    assert back.float().equal(source.float()) and view.data_ptr() == buffer.address
