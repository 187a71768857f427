"""What is asked about a story, in order with its messages: a look-up, a hand-off, a reset, an erasure, an import."""

from dataclasses import dataclass

import msgspec

from schemas import FAMILY_OF_TYPE
from streams.bus.clock import iso
from streams.gateway.keys import table_key
from streams.gateway.stages import Candidate, Rejected, decide
from streams.gateway.stories.kill import timed
from streams.gateway.stories.sequence import Story
from streams.gateway.verdict import Accepted, Duplicate, Refused, Verdict, quote, refusal, refuse
from streams.judge.admission import IntakeRequest
from streams.judge.ledger import TableLedger
from streams.judge.marking import Marking, dated
from streams.judge.recording import Recorder
from streams.registry.model import LinkMarks
from streams.wire import records
from streams.wire.attestation import decode_story_request
from streams.wire.records import Reply, reply_of

_FORGOTTEN = "story_type", "sequence_number", "updated_at", "owner"  # what a reset's admin record keeps of a story
_UNKNOWN = 'Check the id. To erase refusals or other messages that name it all the same, send "even_if_unknown": true.'
_LINKS_IN_A_RECORD = 5000


@dataclass
class StoryRequests:
    ledger: TableLedger
    marking: Marking
    recorder: Recorder

    def look_up(self, request: IntakeRequest) -> None:
        story_id = decode_story_request(request.raw).story_id
        self._answer(request, story_id, self.ledger.story(table_key(request.scope, story_id)))

    def hand_off(self, request: IntakeRequest) -> None:
        asked = decode_story_request(request.raw)
        story = self.ledger.story(key := table_key(request.scope, asked.story_id))
        if story is not None and asked.owner is not None:
            details = {"owner": {"from": story.owner, "to": asked.owner}}
            story.owner = asked.owner
            self.ledger.put_story(key, story)
            self.recorder.record_action(request, "story.handoff", asked.story_id, details)
        self._answer(request, asked.story_id, story)

    def reset(self, request: IntakeRequest) -> None:
        story_id, workspace = decode_story_request(request.raw).story_id, request.arrival.workspace or ""
        if (story := self.ledger.story(key := table_key(request.scope, story_id))) is not None:
            self.ledger.put_story(key, None)
            request.appended_at = self.marking.reset(workspace, request.reset_at, story_id, request.appended_at)
            self.recorder.alarms.story_reset(request, key, story)
            forgotten = {name: getattr(story, name) for name in _FORGOTTEN} | {"killed": story.kill is not None}
            self.recorder.record_action(request, "story.reset", story_id, {"forgotten": forgotten})
        self._answer(request, story_id, story)

    def erase(self, request: IntakeRequest) -> None:
        asked, workspace = decode_story_request(request.raw), request.arrival.workspace or ""
        story_id, name = asked.story_id, asked.story_id.encode()
        is_known = table_key(request.scope, story_id) in self.ledger.stories or self.marking.of(workspace, name)
        if not (is_known or asked.even_if_unknown):
            self._reply(request, reply_of(request.ticket, _not_found(story_id, _UNKNOWN)))
            return
        links = self.marking.erase(workspace, request.reset_at, request.scope, story_id, request.appended_at)
        marks = self.marking.of(workspace, name)
        assert marks is not None
        request.appended_at = marks.erased_at
        # The admin topic outlives the registry, so it says all that the marks do.
        for start in range(0, len(links), _LINKS_IN_A_RECORD):
            shown = _marked(story_id, links[start : start + _LINKS_IN_A_RECORD])
            self.recorder.record_action(request, "story.erase_links", story_id, shown)
        details = {"reason": asked.reason, "up_to": iso(marks.erased_at)}
        self.recorder.record_action(request, "story.erase", story_id, details)
        self._reply(request, Reply(request.ticket, 200, b"{}"))

    def import_story(self, request: IntakeRequest) -> None:
        message = request.examined
        assert message is not None
        verdict = message.refused if isinstance(message, Rejected) else self._import(request, message)
        self._reply(request, reply_of(request.ticket, verdict))

    def _import(self, request: IntakeRequest, message: Candidate) -> Verdict:
        """It never changes a story that exists: no consumer would hear of that."""
        new, terms = message.story, message.terms
        if new is None or request.home != request.partition:
            what = f"Only a story.context can be imported, not {quote(message.message_type)}."
            return refuse("request.invalid", what)
        marks = self.marking.of(terms.workspace, message.story_name)
        if marks and marks.erased_at > self.marking.registry.workspace(terms.workspace).predecessor_ended_at:
            what = f"{quote(message.story_id)} was erased at {iso(marks.erased_at)}."
            return refusal("story.erased", what, fix="Leave it out. If it is to run again, publish it.").refused
        request.appended_at = dated(request.appended_at, terms.reset_at, marks)
        if (last := self.ledger.story(message.story_key)) is not None:
            if _is_same_state(last, new):
                return Duplicate(True, True, message.message_id)
            what = f"{quote(message.story_id)} is here already, with sequence_number {quote(last.sequence_number)}."
            return refuse("story.exists", what)
        message.house_rules = ()  # they are for what is published
        verdict = decide(message, self.ledger, request.appended_at)
        if isinstance(verdict, Duplicate):  # its id has outlived the story's reset, so the story is not here after all
            new.kill = new.kill and timed(new.kill, request.appended_at, None)
            verdict = Accepted(True, message.message_id, message.message_type, FAMILY_OF_TYPE[message.message_type])
        if isinstance(verdict, Accepted):
            ties = self.ledger.record(message, request.appended_at, "")
            self.recorder.alarms.accepted(request, message)
            details = {
                "message_id": message.message_id,
                "story_type": new.story_type,
                "sequence_number": new.sequence_number,
                "killed_at": new.kill and new.kill.at,
                "tied_links": ties.link_ids if ties else [],
            }
            self.recorder.record_action(request, "story.import", message.story_id or "", details)
        return verdict

    def _answer(self, request: IntakeRequest, story_id: str, story: Story | None) -> None:
        if story is None:
            self._reply(request, reply_of(request.ticket, _not_found(story_id)))
        else:
            self._reply(request, Reply(request.ticket, 200, records.encode(story.body(story_id))))

    def _reply(self, request: IntakeRequest, reply: Reply) -> None:
        reply.appended_at = request.appended_at
        self.recorder.reply(request, reply)


def _marked(story_id: str, links: list[LinkMarks]) -> dict[str, object]:
    """What this erasure has done to each."""
    spared = {each.link_id: each.spared[story_id] for each in links if each.erased_at != each.up_to}
    return {
        "erased": [each.link_id for each in links if each.link_id not in spared],
        "spared_after": {link_id: iso(at) if at else None for link_id, at in spared.items()},
    }


def _not_found(story_id: str, fix: str = "") -> Refused:
    return refusal("story.not_found", f"There is no story {quote(story_id)}.", fix=fix).refused


def _is_same_state(last: Story, new: Story) -> bool:
    """A hand-off since, or another order of the members, makes no difference."""
    if set(last.members) != set(new.members) or last.assets != new.assets:  # in any order
        return False
    return new == msgspec.structs.replace(
        last, members_json=new.members_json, assets_json=new.assets_json, owner=new.owner, kill=new.kill
    )
