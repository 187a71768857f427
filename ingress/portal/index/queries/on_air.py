"""All that the index has on "did anything air after the kill?". `ingress.portal.on_air` draws the conclusions."""

import json
import sqlite3
from collections.abc import Collection
from typing import NamedTuple

import msgspec

from ingress.portal.index.database import IN_THREADS, NO_STORY, is_complete, one, reads_receipts
from ingress.portal.index.places import FIRST_REFUSED
from ingress.portal.index.queries import kills, losses
from ingress.portal.index.queries.near_links import doubtful_threads
from ingress.portal.index.queries.stories import Ends, link_ends
from ingress.portal.index.removed import erased_at
from ingress.portal.index.story_threads import sharing_correlation, threads_of
from ingress.portal.items import Heading, bounded_story_id
from streams.bus.clock import ms_in
from streams.gateway.keys import UUID_LENGTH

_HEADING = "SELECT heading FROM stories WHERE workspace = ? AND story = ?"
_UNRECORDED = "SELECT sum(attempts) FROM unrecorded WHERE workspace = ? AND at >= ?"

# Besides the doubtful threads, a link of no story might be this one's if a record of the story names it.
# A refusal is mended by a later accepted telling with its message id, unless that tells of something else.
_TELLINGS = f"""
WITH near AS MATERIALIZED (
    SELECT link FROM threads WHERE {IN_THREADS}
    UNION SELECT link FROM threads WHERE thread IN (SELECT value FROM json_each(:sharing))
), candidates(thread, own) AS (
    SELECT value, 1 FROM json_each(:threads)
    UNION ALL SELECT value, 0 FROM json_each(:sharing)
    UNION ALL SELECT value, 0 FROM json_each(:doubtful)
    UNION ALL SELECT thread, link IN (SELECT value FROM json_each(:links)) FROM threads INDEXED BY threads_by_link
    WHERE workspace = :workspace AND story = :none
    AND link IN (SELECT link FROM near WHERE link != '' UNION SELECT value FROM json_each(:links))
)
SELECT json_group_array(json_array(
    own, link, iif(place < {FIRST_REFUSED}, telling, NULL), began, ended, noted AND (own OR named = :story),
    json_array(written, turn, place)
))
FROM (SELECT thread, max(own) AS own FROM candidates GROUP BY thread)
CROSS JOIN threads USING (thread) CROSS JOIN tellings USING (thread)
WHERE place < {FIRST_REFUSED} OR NOT EXISTS (
    SELECT 1 FROM records AS refusal CROSS JOIN records AS retry INDEXED BY records_by_message USING (message)
    CROSS JOIN tellings AS told ON told.place = retry.place CROSS JOIN threads AS sent ON sent.thread = retry.thread
    WHERE refusal.place = tellings.place AND retry.place < {FIRST_REFUSED} AND retry.written > refusal.written
    AND told.telling = coalesce(tellings.telling, told.telling)
    AND (sent.link = threads.link OR length(threads.link) != {UUID_LENGTH})
    AND (told.began IS NOT NULL OR CAST(refusal.item AS TEXT) ->> 'message_type' = 'telling.ended')
)
"""


class TellingRecord(msgspec.Struct, array_like=True, gc=False):
    own: int  # 0: it only might be the story's
    link_id: str
    telling_id: str | None  # None: it was refused, and not accepted when it was sent again
    start: str | None
    end: str | None
    noted: int
    position: kills.Position


class Clues(NamedTuple):
    """What the judge says of the story now."""

    killed_at: str | None = None
    correlation: str | None = None
    assets: Collection[str] = ()
    link_ids: Collection[str] = ()


class History(NamedTuple):
    snapshot: Heading | None
    erased_at: str | None
    kills: list[kills.KillSpan]
    kills_reset: int
    receipts: kills.KillReceipts | None  # for a kill that stands
    tellings: list[TellingRecord]
    ends: dict[str, Ends]
    trimmed: bool  # retention may have removed records from after the last kill
    unrecorded: int  # the workspace's refused attempts since the last kill whose bodies are not on record
    losses: list[str]
    reads_receipts: bool
    complete: bool


def history(db: sqlite3.Connection, workspace: str, story_id: str, clues: Clues) -> History:
    threads = threads_of(db, workspace, story_id)
    values = {
        "workspace": workspace,
        "none": NO_STORY,
        "threads": threads,
        "sharing": json.dumps(sharing_correlation(db, workspace, story_id, clues.correlation)),
        "story": bounded_story_id(story_id),
        "doubtful": json.dumps(doubtful_threads(db, workspace, story_id, clues.correlation, clues.assets)),
        "links": json.dumps([*clues.link_ids]),
    }
    tellings = msgspec.json.decode(one(db, _TELLINGS, values), type=list[TellingRecord])
    spans, heading = kills.kills_of(db, threads), one(db, _HEADING, (workspace, bounded_story_id(story_id)))
    last = spans[-1] if spans else None
    killed_at = clues.killed_at or (last.kill.at if last else None)
    since = max(1, ms_in(killed_at)) if killed_at else None
    return History(
        snapshot=msgspec.json.decode(heading, type=Heading) if heading else None,
        erased_at=erased_at(db, workspace, story_id),
        kills=spans,
        kills_reset=kills.kills_reset(db, threads),
        receipts=kills.receipts_for(db, workspace, threads, last) if last and not last.kill.lifted_at else None,
        tellings=tellings,
        ends=link_ends(db, workspace, threads, (each.link_id for each in tellings)),
        trimmed=since is not None and losses.trimmed_up_to(db) >= since,
        unrecorded=(since and one(db, _UNRECORDED, (workspace, since))) or 0,
        losses=losses.lost_by_the_bus(db, ("accepted", "refused"), since) if since else [],
        reads_receipts=reads_receipts(db),
        complete=is_complete(db),
    )
