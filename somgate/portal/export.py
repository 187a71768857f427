"""Refusals as JSON Lines and as CSV. Neither holds a character that a terminal would act on."""

import csv
import io
import json
from collections.abc import Iterable

import msgspec

from somgate.portal.index.items import Refusal

_OF_VERDICT = ("rule", "source", "path", "message")
_OF_ATTEMPT = ("producer", "producer_name", "system_id", "story_id", "message_type", "message_id", "correlation_id")
COLUMNS = ("id", "received_at", "status", *_OF_VERDICT, "rules", *_OF_ATTEMPT, "via", "intake", "attempts")
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # some spreadsheets take the full-width forms too
CSV_HEAD = ("\ufeff" + ",".join(COLUMNS) + "\r\n").encode()  # without the mark, Excel guesses the encoding


def as_json_lines(refusals: Iterable[Refusal]) -> bytes:
    return "".join(json.dumps(msgspec.to_builtins(each), separators=(",", ":")) + "\n" for each in refusals).encode()


def as_csv(refusals: Iterable[Refusal]) -> bytes:
    """A row shows the first violation, and the rule ids of all."""
    text = io.StringIO()
    rows = csv.writer(text, quoting=csv.QUOTE_ALL)
    for refusal in refusals:
        values = msgspec.structs.asdict(refusal) | msgspec.structs.asdict(refusal.violations[0])
        values["rules"] = " ".join(dict.fromkeys(found.rule for found in refusal.violations))
        rows.writerow(cell("" if values[name] is None else str(values[name])) for name in COLUMNS)
    return text.getvalue().encode()


def cell(text: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    if not text.isprintable():
        text = "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
