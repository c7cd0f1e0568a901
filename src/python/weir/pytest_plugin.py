"""Fixtures for tests without a card. pytest finds them by itself once the package is installed."""

import contextlib
import gc
from collections.abc import Generator, Iterator
from typing import Any

import pytest
import weir

PATIENCE = 5.0  # seconds for the work that a test leaves behind

_RUNTIME = pytest.StashKey[tuple[weir.Runtime, int]]()  # with the misuses before the test
_PASSED = pytest.StashKey[bool]()


def _devices(runtime: weir.Runtime) -> list[weir.Device]:
    return [runtime.device(index) for index in range(runtime.device_count())]


def _count_misuses(runtime: weir.Runtime) -> int:
    return sum(weir.sim.stats(device).misuses for device in _devices(runtime))


def _mistakes(runtime: weir.Runtime, misuses_before: int) -> Iterator[str]:
    is_open = runtime._state.is_open
    if (races := runtime.race_count if is_open else runtime._state.races_at_close) > 0:
        yield f"{races} race(s) between streams"
    if is_open and (misuses := _count_misuses(runtime) - misuses_before) > 0:
        yield f"{misuses} misuse(s) of the driver"


def _leaks(runtime: weir.Runtime) -> Iterator[str]:
    for device in _devices(runtime):
        try:
            device.synchronize(PATIENCE)
        except weir.TimeoutError as error:
            yield f"a leak of work that does not end: {error}"
        except weir.FaultError:  # what the failed work uses is let go only after this
            with contextlib.suppress(weir.Error):
                device.recover(PATIENCE, force=True, whole_device=True, leases=True)
    gc.collect()
    for thing in gc.get_objects():
        is_held = issubclass(type(thing), weir.Stream) and thing._owner is not None and thing._is_open()
        if (is_held or (type(thing) is weir.Buffer and thing._shared is not None)) and thing.device.runtime is runtime:
            yield f"a leak of {thing!r}"
    for view in runtime._state.pinned.values():
        yield f"a leak of {view.size} bytes that are still pinned"


def _fail_for(problems: list[str], runtime: weir.Runtime) -> None:
    if problems:
        runtime._state.session.await_log(1000)
        pytest.fail("weir: " + "; ".join(problems), pytrace=False)


@pytest.fixture
def weir_options() -> dict[str, object]:
    """The simulator's options, such as `{"sim.devices": 2}`. Override or parametrize this fixture to set them."""
    return {}


@pytest.fixture
def weir_runtime(request: pytest.FixtureRequest, weir_options: dict[str, object]) -> Iterator[weir.Runtime]:
    """A simulated runtime. The test fails on a race or a misuse, and on a stream, buffer or work that outlives it."""
    runtime = weir.open("sim", {**weir_options, "check": "races"})
    misuses = _count_misuses(runtime)
    request.node.stash[_RUNTIME] = runtime, misuses
    yield runtime
    del request.node.stash[_RUNTIME]
    try:
        if request.node.stash.get(_PASSED, False) and runtime._state.is_open:  # else its traceback holds its objects
            for name, value in request.node.funcargs.items():  # pytest keeps these until after the teardown
                if not type(value).__module__.startswith("_pytest"):
                    request.node.funcargs[name] = value = None
            _fail_for([*_leaks(runtime), *_mistakes(runtime, misuses)], runtime)
    finally:
        with contextlib.suppress(weir.TimeoutError):
            runtime.close(0)


@pytest.fixture
def weir_device(weir_runtime: weir.Runtime) -> weir.Device:
    """Its first device."""
    return weir_runtime.device(0)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    outcome = yield
    if outcome.excinfo is None and (opened := item.stash.get(_RUNTIME, None)) is not None:
        try:
            _fail_for([*_mistakes(*opened)], opened[0])
            item.stash[_PASSED] = True
        except pytest.fail.Exception as failure:
            outcome.force_exception(failure)
