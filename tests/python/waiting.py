"""Ways to meet a wait or a condition without guessing a time."""

import contextlib
import signal
import time

import weir


def during_a_wait(action):
    """Signal handlers run inside the main thread's waits."""
    previous = signal.signal(signal.SIGALRM, lambda *_: action() if weir._core.is_in_a_wait() else again())

    def again():
        signal.setitimer(signal.ITIMER_REAL, 0.01)

    again()
    stack = contextlib.ExitStack()
    stack.callback(signal.signal, signal.SIGALRM, previous)
    stack.callback(signal.setitimer, signal.ITIMER_REAL, 0)
    return stack


def eventually(condition):
    give_up = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.001)
