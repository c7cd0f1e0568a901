"""The installed `weir` program."""

import json
import subprocess
import sys
import time
from pathlib import Path


def run(*arguments):
    command = [Path(sys.executable).with_name("weir"), *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


def status(directory):
    return json.loads(run("status", directory, "--json").stdout)


def await_status(directory, condition):
    give_up = time.monotonic() + 60
    while not condition(report := status(directory)):
        assert time.monotonic() < give_up, report
        time.sleep(0.02)
    return report


def healths(report):
    return [process["health"] for process in report["processes"]]
