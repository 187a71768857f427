"""What the checker excuses and what it does not, on histories of a record or two."""

from dataclasses import replace
from random import Random

from tests.chaos.checker import check
from tests.chaos.history import Accepted, Attempt, History, Intake, Loss, Refusal, Verdict
from tests.chaos.stories import Story

STORY = Story(Random(1))
BODY = STORY.advance(headline="1 person is hurt")
UNJUDGED = History(intake={(0, offset): Intake("publish", BODY) for offset in (5, 6)})
JUDGED = History(
    attempts=[Attempt("trace", "kafka", BODY, None)],
    intake={(0, 5): Intake("publish", BODY)},
    accepted=[Accepted(0, BODY, (0, 5), "trace", (), STORY.id, 0)],
)


def found(history, **changes):
    return {violation.kind for violation in check(replace(history, **changes))}


def test_it_excuses_exactly_the_records_that_retention_removed_and_a_worker_reported():
    loss, trimmed = Loss(0, range(5, 7), "retention"), {(0, 7)}
    assert found(UNJUDGED, reported_lost=[loss], trimmed_to=trimmed) == set()
    assert found(UNJUDGED, trimmed_to=trimmed) == {"lost"}
    assert found(UNJUDGED, reported_lost=[loss]) == {"loss-report"}
    assert found(UNJUDGED, reported_lost=[loss, loss], trimmed_to=trimmed) == {"loss-report"}
    assert found(UNJUDGED, reported_lost=[loss._replace(cause="damaged")], trimmed_to=trimmed) == {"loss-report"}
    assert found(JUDGED, reported_lost=[loss], trimmed_to=trimmed) == {"outcome"}


def test_it_wants_a_damaged_batch_reported_exactly_and_as_damage():
    batch = Loss(0, range(5, 7), "damaged")
    damaged = replace(UNJUDGED, damaged=[batch])
    assert found(damaged, reported_lost=[batch]) == set()
    assert found(damaged) == {"lost", "loss-report"}
    assert found(damaged, reported_lost=[batch._replace(offsets=range(5, 6))]) == {"lost", "loss-report"}
    assert found(damaged, reported_lost=[batch._replace(offsets=range(5, 8))]) == {"loss-report"}
    assert found(damaged, reported_lost=[batch._replace(cause="too_large")]) == {"loss-report"}
    assert found(UNJUDGED, reported_lost=[batch]) == {"loss-report"}
    assert found(JUDGED, damaged=[batch]) == {"loss-report"}


def test_it_finds_altered_text_although_the_intake_agrees_with_it():
    altered = BODY.replace(b"1 person", b"9 person")
    accepted = [JUDGED.accepted[0]._replace(body=altered)]
    assert found(JUDGED) == set()
    assert found(JUDGED, accepted=accepted, intake={(0, 5): Intake("publish", altered)}) == {"altered"}


def test_it_wants_an_ingress_write_refused_if_and_only_if_it_is_too_old():
    stale, fresh = ({(0, 5): Intake("publish", BODY, sender="ingress", age_ms=age)} for age in (360_000, 10))
    refused = History(refused=[Refusal((0, 5), 401, "producer.unauthenticated", None)])
    assert found(refused, intake=stale) == set()
    assert found(refused, intake=fresh) == {"table"}
    assert found(History(), intake=stale) == found(JUDGED, intake=stale) == {"outcome"}


def test_no_wrong_clock_excuses_a_forward_from_its_verdict():
    intake = {
        (1, 0): Intake("publish", BODY, wants_verdict=True),
        (0, 5): Intake(
            "publish", BODY, wants_verdict=True, sender="worker", origin=(1, 0), age_ms=360_000, source=(1, 0)
        ),
    }
    accepted = [JUDGED.accepted[0]._replace(intake=(1, 0))]
    assert found(JUDGED, intake=intake, accepted=accepted, verdicts=[Verdict((1, 0), 202)]) == set()
    refused = [Refusal((0, 5), 401, "producer.unauthenticated", None)]
    assert found(History(), intake=intake, refused=refused) >= {"lost", "verdict"}
