"""Erasures and resets only ever move forward. The admin topic outlives the registry, and has a record of each."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from streams import kafka
from streams.bus.clock import ms_in
from streams.bus.logs import fields, log
from streams.bus.topic_specs import Topics
from streams.gateway.keys import bounded_text
from streams.gateway.verdict import refusal
from streams.registry.model import Entry, LinkMarks, StoryMarks, Workspace
from streams.registry.restoring.unrecorded_bus import WHOLE
from streams.registry.view import Registry
from streams.wire.records import decode_admin_action

Removal = Workspace | StoryMarks | LinkMarks


def read(registry: Registry) -> list[Removal]:
    """Oldest first, each as the least entry that states it. Blocks. Raises RefusalError."""
    topic, removals = Topics.of(registry.settings).admin, list[Removal]()
    try:
        for record in kafka.last_records(registry.settings, registry.admin, topic, 0, WHOLE):
            try:
                removals += removals_in(record.value() or b"")
            except (ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError):
                log.error("Ignored an unreadable admin record", extra=fields(offset=record.offset()))
    except kafka.KafkaException as error:
        raise refusal("registry.unavailable", f"The erasures on {topic} could not be read ({error}).") from None
    return removals


def removals_in(value: bytes) -> Iterator[Removal]:
    record = decode_admin_action(value)
    workspace, details = record.workspace or "", record.details
    match record.action:
        case "story.erase":
            yield StoryMarks(workspace, bounded_text(record.target), erased_at=ms_in(details["up_to"]))
        case "story.reset":
            yield StoryMarks(workspace, bounded_text(record.target), reset_at=ms_in(record.when))
        case "story.erase_links":
            at, story_id = ms_in(record.when), bounded_text(record.target)
            for link_id in details["erased"]:
                yield LinkMarks(workspace, link_id, at, at)
            for link_id, after in details["spared_after"].items():
                yield LinkMarks(workspace, link_id, at, 0, {story_id: ms_in(after) if after else 0})
        case "workspace.reset" | "workspace.delete":
            ended_at = ms_in(details["at"]) if record.action == "workspace.delete" else 0
            # As a deleted one, it lets nobody in, and passes its times on to the next workspace of its name.
            yield Workspace(
                record.target,
                created_at=0,
                reset_at=ended_at or ms_in(details["up_to"]),
                predecessor_ended_at=ended_at,
                reset_stamped=details.get("stamped") is True,
                deleted=True,
            )


def apply(removals: Iterable[Removal], entries: dict[str, Entry]) -> None:
    """Raises the times in `entries`, which are by key, and adds the entries that it lacks."""
    last_resets: dict[str, int] = {}
    for removal in removals:
        known = entries.get(removal.key)
        if isinstance(removal, StoryMarks) and removal.reset_at:
            reset_before, last_resets[removal.key] = last_resets.get(removal.key, 0), removal.reset_at
            # The release a6b5a2b marked a reset just before its record. Another time would begin another story.
            if isinstance(known, StoryMarks) and known.reset_at > reset_before:
                continue
        entries[removal.key] = at_least(known or removal, removal)


def at_least(entry: Entry, other: Entry | None) -> Entry:
    """`entry`, with each time of removal that is later in `other`."""
    if isinstance(entry, StoryMarks) and isinstance(other, StoryMarks):
        erased_at, reset_at = max(entry.erased_at, other.erased_at), max(entry.reset_at, other.reset_at)
        return replace(entry, erased_at=erased_at, reset_at=reset_at)
    if isinstance(entry, LinkMarks) and isinstance(other, LinkMarks):
        up_to, erased_at = max(entry.up_to, other.up_to), max(entry.erased_at, other.erased_at)
        spared = entry.spared | {story: max(at, entry.spared.get(story, 0)) for story, at in other.spared.items()}
        return replace(entry, up_to=up_to, erased_at=erased_at, spared=spared)
    if isinstance(entry, Workspace) and isinstance(other, Workspace):
        reset_at, stamped = max((each.reset_at, each.reset_stamped) for each in (entry, other))
        ended_at = max(entry.predecessor_ended_at, other.predecessor_ended_at)
        return replace(entry, reset_at=reset_at, reset_stamped=stamped, predecessor_ended_at=ended_at)
    return entry
