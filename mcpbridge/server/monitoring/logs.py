"""The log on stderr: bare for a person at a command, and with times for a server."""

import json
import logging
import threading
from datetime import UTC, datetime
from enum import StrEnum

from mcpbridge.core.errors import describe
from mcpbridge.core.redaction import redact
from mcpbridge.core.runtime import streams
from mcpbridge.core.text import printable

wants_traceback = threading.Event()


class LogFormat(StrEnum):
    text = "text"
    json = "json"


class SafeFormatter(logging.Formatter):
    """Covers libraries' records too. Their tracebacks are shown only on request."""

    log_format: LogFormat | None = None
    """None gives the message alone."""

    def format(self, record: logging.LogRecord) -> str:
        if not wants_traceback.is_set():
            if record.exc_info and record.exc_info[1]:
                record.msg, record.args = f"{record.getMessage().strip()}: {describe(record.exc_info[1])}", ()
            record.exc_info = record.exc_text = None
        message = redact(super().format(record))
        if self.log_format is None:
            return printable(message)
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        if self.log_format is LogFormat.json:
            return json.dumps(
                {"time": time, "level": record.levelname.lower(), "logger": record.name, "message": message}
            )
        # Further lines are indented, so that no caller's text can pass for an entry of its own.
        return f"{time} {record.levelname} {printable(message)}".replace("\n", "\n  ")

    def line(self, level: int, message: str) -> str:
        """For what has to reach stderr without passing a logger."""
        return self.format(logging.LogRecord("mcpbridge", level, "", 0, message, None, None))


formatter = SafeFormatter("%(message)s")


def log_as_a_server(log_format: LogFormat) -> None:
    """Give each entry its time and level, and log what a server's operator wants to know."""
    formatter.log_format = log_format
    streams.word_notices(lambda message: formatter.line(logging.WARNING, message))
    logging.captureWarnings(log_format is LogFormat.json)
    if not wants_traceback.is_set():
        logging.getLogger("mcpbridge").setLevel(logging.INFO)
