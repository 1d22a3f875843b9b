"""The `egoview` logger, which prints to standard error until the program configures logging."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from egoview.core.formatting import escape_control_characters


class _FallbackHandler(logging.Handler):
    """Prints the records that reach no other handler, as `logging.lastResort` does for warnings."""

    def emit(self, record: logging.LogRecord) -> None:
        if self._reaches_other_handler(record):
            return
        try:
            # sys.stderr is looked up for each record, because progress bars replace it.
            print(self.format(record), file=sys.stderr, flush=True)
        except Exception:
            self.handleError(record)

    def _reaches_other_handler(self, record: logging.LogRecord) -> bool:
        logger: logging.Logger | None = logging.getLogger(record.name)
        while logger is not None:
            if any(handler is not self for handler in logger.handlers):
                return True
            logger = logger.parent if logger.propagate else None
        return False


_package_logger = logging.getLogger("egoview")
_package_logger.addHandler(_FallbackHandler())
if _package_logger.level == logging.NOTSET:
    _package_logger.setLevel(logging.INFO)


def _escape_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = escape_control_characters(record.getMessage(), allowed="\n"), ()
    return True


def get_logger(name: str) -> logging.Logger:
    """Return the logger of the egoview module `name`.

    Its INFO and higher records go to the program's handlers, or to `sys.stderr` if there are none.
    Control characters in their messages are escaped.
    """
    logger = logging.getLogger(name)
    logger.addFilter(_escape_record)
    return logger


@contextmanager
def print_logs_to_stderr() -> Iterator[None]:
    """Bypass the root logger's handlers within the block, so that egoview prints its messages."""
    previous_propagate = _package_logger.propagate
    _package_logger.propagate = False
    try:
        yield
    finally:
        _package_logger.propagate = previous_propagate
