"""`somgate alarms`: list them, follow them, or dismiss one."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from somgate.commands.bus_access import ViaIngress
from somgate.commands.target import AsJson, fail
from somgate.display import printable, show, show_all, warn

if TYPE_CHECKING:
    from somgate.client import Alarm, BusClient

_COLUMNS = ["id", "kind", "story_id", "consumer", "link_id", "opened_at"]
_OF_CLOSED = ["closed_at", "closed_because"]
_IN_A_LINE = "story_id", "consumer", "link_id", "destination_id", "rule", "closed_because", "dismissal_reason", "id"
_POLL_SECONDS = 0.5
_WHOLE_LIST_SECONDS = 10  # for a brief alarm that is dated before those of a glance
_GLANCE = {"open": "true", "limit": "1000"}, {"open": "false", "limit": "10"}


def alarms(
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on, and print each opening and closing.")] = False,
    closed_too: Annotated[bool, typer.Option("--all", help="List the latest closed ones too.")] = False,
    dismiss: Annotated[str | None, typer.Option(metavar="ID", help="Close this alarm. For admins.")] = None,
    reason: Annotated[str | None, typer.Option(help="Why it is dismissed, for the admin topic.")] = None,
    *,
    via: ViaIngress,
    as_json: AsJson = False,
) -> None:
    """List the open alarms, follow them, or dismiss one."""
    if (dismiss is None) != (reason is None):
        fail("--dismiss and --reason go together.")
    if dismiss is not None and (follow or closed_too):
        fail("--dismiss goes with neither --follow nor --all.")
    with via.client() as client:
        if dismiss is not None:
            _dismiss(client, dismiss, reason or "", as_json)
        elif follow:
            with suppress(KeyboardInterrupt):
                _follow(client, closed_too, as_json)
        else:
            _list(client, closed_too, as_json)


def _list(client: "BusClient", closed_too: bool, as_json: bool) -> None:
    items: list[dict[str, Any]] = msgspec.to_builtins(list(client.alarms(open=None if closed_too else True)))
    if items or as_json:
        show_all(items, _COLUMNS + _OF_CLOSED if closed_too else _COLUMNS, as_json)
    else:
        print("There is no alarm." if closed_too else "No alarm is open.", file=sys.stderr)


def _dismiss(client: "BusClient", alarm_id: str, reason: str, as_json: bool) -> None:
    alarm = client.dismiss_alarm(alarm_id, reason)
    if alarm.dismissal_reason != reason:
        warn("It had closed already.")
    show(msgspec.to_builtins(alarm), as_json)


def _follow(client: "BusClient", closed_too: bool, as_json: bool) -> None:
    """It compares whole lists, so it misses nothing while the bus cannot be reached."""
    from somgate.client import UnavailableError

    lists = whole_lists(client)
    known = next(lists)
    _print(changes({}, {name: each for name, each in known.items() if closed_too or not each.closed_at}), as_json)
    print("Following the alarms. Ctrl-C ends it.", file=sys.stderr)
    is_cut_off = False
    while True:
        time.sleep(_POLL_SECONDS)
        try:
            latest = next(lists)
        except UnavailableError as error:
            if not is_cut_off:
                warn(f"No alarm can be heard of until the bus answers again. {error}")
            lists, is_cut_off = whole_lists(client), True
            continue
        if is_cut_off:
            warn("The bus answers again.")
        for gone in (each for name, each in known.items() if name not in latest and not each.closed_at):
            warn(f"The alarm {gone.id} is no longer listed, as after a reset of the workspace.")
        _print(changes(known, latest), as_json)
        known, is_cut_off = latest, False


def whole_lists(client: "BusClient") -> Iterator[dict[str, "Alarm"]]:
    """By id. The closed alarms are many, so all are fetched only if the open or the latest closed ones have changed."""
    seen, due = None, 0.0
    while True:
        glance = [client.request("GET", "alarms", query=query) for query in _GLANCE]
        if glance != seen or time.monotonic() > due:
            whole = {each.id: each for each in client.alarms()}
            seen, due = glance, time.monotonic() + _WHOLE_LIST_SECONDS
        yield whole


def changes(known: dict[str, "Alarm"], latest: dict[str, "Alarm"]) -> list["Alarm"]:
    """Each opening and closing between two lists, oldest first, and as the alarm was then."""
    found = []
    for name, alarm in latest.items():
        if name not in known:
            unset: dict[str, Any] = dict.fromkeys(("closed_at", "closed_because", "dismissed_by", "dismissal_reason"))
            found.append(replace(alarm, **unset))
        if alarm.closed_at and alarm != known.get(name):
            found.append(alarm)
    return sorted(found, key=lambda each: each.closed_at or each.opened_at)


def _print(found: list["Alarm"], as_json: bool) -> None:
    for alarm in found:
        members = msgspec.to_builtins(alarm)
        about = [f"{name}={members[name]}" for name in _IN_A_LINE if members[name] is not None]
        words = alarm.closed_at or alarm.opened_at, "closed" if alarm.closed_at else "OPENED", alarm.kind, *about
        print(json.dumps(members) if as_json else printable(" ".join(words)), flush=True)
