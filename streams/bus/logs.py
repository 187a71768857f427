"""Logs as JSON lines. Pass ids as `extra=fields(...)`; never a payload or a token."""

import faulthandler
import json
import logging
import os
import re
import time
from typing import Any, NoReturn

from streams.bus.clock import iso
from streams.bus.settings import SetupError, UnreachableError

EXIT_RESTART = 70
EXIT_SETUP = 78
_STDERR = 2
_SELDOM_SECONDS = 10
_REMEMBERED = 1000
_DIGITS = re.compile(r"\d+")

log = logging.getLogger("somgate")
_logged_at: dict[tuple[str, str | None], float] = {}


def fields(**values: Any) -> dict[str, Any]:
    return {"fields": values}


def is_news(kind: tuple[str, str | None]) -> bool:
    now = time.monotonic()
    if now - _logged_at.get(kind, float("-inf")) < _SELDOM_SECONDS:
        return False
    if len(_logged_at) > _REMEMBERED:
        _logged_at.clear()
    _logged_at[kind] = now
    return True


def warn_seldom(event: str, **values: Any) -> None:
    """For what repeats many times a second while it lasts. Each `topic` has its own turn."""
    if is_news((event, values.get("topic"))):
        log.warning(event, extra=fields(**values))


def _is_ours_or_news(record: logging.LogRecord) -> bool:
    """During an outage the Kafka libraries repeat a few lines dozens of times a second, with other numbers."""
    return record.name == log.name or bool(record.exc_info) or is_news((_DIGITS.sub("", record.getMessage()), None))


def warn_of_clock(ahead_ms: int) -> None:
    advice = "Synchronise the clocks of all brokers, workers and ingresses."
    warn_seldom("This machine's clock differs from Kafka's", seconds_ahead=round(ahead_ms / 1000), advice=advice)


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
    handler.addFilter(_is_ours_or_news)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    log.setLevel(level)
    faulthandler.enable(_STDERR)  # or a crash in a library's native code would leave nothing in the log


def exit_now(why: str, error: BaseException | None = None, code: int = EXIT_RESTART) -> NoReturn:
    """End the process from any thread, doing nothing more. Every commit step is safe to stop at."""
    log.critical(why, exc_info=error)
    os._exit(code)


def exit_for(error: BaseException, doing: str) -> NoReturn:
    """With the status that says whether starting again can help."""
    if isinstance(error, SetupError) and not isinstance(error, UnreachableError):
        exit_now(str(error), code=EXIT_SETUP)
    exit_now(f"{doing} failed", error)
