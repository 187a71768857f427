"""Logs as JSON lines. Pass ids as `extra=fields(...)`; never a payload or a token."""

import json
import logging
import os
from typing import Any, NoReturn

from streams.clock import iso

EXIT_RESTART = 70
EXIT_SETUP = 78

log = logging.getLogger("somgate")


def fields(**values: Any) -> dict[str, Any]:
    return {"fields": values}


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": iso(int(record.created * 1000)),
            "level": record.levelname.lower(),
            "logger": record.name,
            "event": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["error"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


def configure(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    log.setLevel(level)


def exit_now(why: str, error: BaseException | None = None, code: int = EXIT_RESTART) -> NoReturn:
    """End the process from any thread, doing nothing more. Every commit step is safe to stop at."""
    log.critical(why, exc_info=error)
    os._exit(code)
