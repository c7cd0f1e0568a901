"""The thread that passes a runtime's log on to Python's. It does nothing else, since a handler may block."""

import contextlib
import logging
import sys

from . import _core
from ._arguments import decode
from ._errors import with_pythons_names

LEVELS = (logging.ERROR, logging.WARNING, logging.INFO, logging.DEBUG)
FINDING = -1  # in place of a level

logger = logging.getLogger("weir")


def _errors_are_heard() -> bool:
    """`logging.config.dictConfig` disables the loggers that there are, unless it is told otherwise."""
    handlers: list[logging.Handler] = []
    each: logging.Logger | None = logger
    while each is not None:
        handlers += each.handlers
        each = each.parent if each.propagate else None
    takers = handlers or filter(None, [logging.lastResort])
    return logger.isEnabledFor(logging.ERROR) and any(
        handler.level <= logging.ERROR and not isinstance(handler, logging.NullHandler) for handler in takers
    )


def pass_on(session: _core.Session) -> None:
    while messages := session.take_messages():
        for level, text in messages:
            with contextlib.suppress(BaseException):  # not even a handler's sys.exit() may end this thread
                if level == FINDING and not _errors_are_heard():
                    print("weir: error:", decode(text), file=sys.stderr, flush=True)
                elif level != FINDING and logger.isEnabledFor(LEVELS[level]):
                    logger.log(LEVELS[level], "%s", with_pythons_names(decode(text)))
