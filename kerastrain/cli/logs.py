"""Sends the library's log to standard error, and to a rotating file on request."""

import contextlib
import logging
import logging.handlers
import sys
from collections.abc import Iterator
from pathlib import Path

from kerastrain import storage
from kerastrain.config.logging import LoggingConfig
from kerastrain.storage import Location
from kerastrain.text import printable

log = logging.getLogger(__name__)

ROTATE_BYTES = 5 * 2**20
FILES_KEPT = 10


class _Formatter(logging.Formatter):
    """Shows each path among a record's arguments as its address."""

    def format(self, record: logging.LogRecord) -> str:
        if isinstance(record.args, tuple):
            record.args = tuple(Location(x).address if isinstance(x, Path) else x for x in record.args)
        return super().format(record)


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.capitalize()}: " if record.levelno >= logging.WARNING else ""
        # sys.stderr is looked up each time, because a progress bar replaces it to print above itself.
        # A terminal that has gone away must not end the run.
        with contextlib.suppress(OSError):
            print(prefix + printable(self.format(record)), file=sys.stderr, flush=True)


class _File(logging.handlers.RotatingFileHandler):
    """A log that cannot be written is reported once, and does not end the command."""

    failed = False

    def handleError(self, record: logging.LogRecord) -> None:
        error = sys.exception()
        if not isinstance(error, OSError):
            super().handleError(record)
        elif not self.failed:
            self.failed = True
            log.warning(
                "--log_file: cannot write %s: %s. It will lack lines.", self.baseFilename, error.strerror
            )

    def close(self) -> None:
        with contextlib.suppress(OSError):
            super().close()


@contextlib.contextmanager
def logging_to(config: LoggingConfig) -> Iterator[None]:
    handlers: list[logging.Handler] = [_Terminal()]
    handlers[0].setFormatter(_Formatter())
    if config.log_file:
        if not config.log_file.parent.is_dir():  # A folder such as /dev takes no new file, and need not.
            storage.require_writable("log_file", config.log_file.parent)
        with storage.explain_write_errors(config.log_file):
            config.log_file.parent.mkdir(parents=True, exist_ok=True)
            file = _File(config.log_file, "a", ROTATE_BYTES, FILES_KEPT, "utf-8", errors="backslashreplace")
        file.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s"))
        handlers.append(file)
    logger = logging.getLogger("kerastrain")
    before = logger.level, logger.handlers, logger.propagate
    logger.setLevel(config.log_level.upper())
    logger.handlers, logger.propagate = handlers, False
    try:
        yield
    finally:
        logger.setLevel(before[0])
        logger.handlers, logger.propagate = before[1:]
        for handler in handlers:
            handler.close()
