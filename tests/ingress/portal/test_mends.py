"""What a rule's page shows as "Mended" is accepted, and still says what its author meant."""

import html
import json
import re

import pytest

from ingress.portal.rendering.example_html import fault_and_mend
from schemas import load_pack
from streams.gateway.conformance.som import SomStage
from streams.gateway.explaining import catalogue
from streams.gateway.explaining.examples import Messages
from streams.gateway.explaining.mends import mended
from streams.gateway.memory import MemoryLedger
from streams.gateway.stages import Gateway
from tests.messages import encode

EXAMPLES = {each.rule.id: each.example for each in catalogue.entries() if isinstance(each.example, Messages)}
MENDED = {rule_id: good for rule_id, example in EXAMPLES.items() if (good := mended(rule_id, example))}


def test_each_mended_example_is_accepted_and_its_fault_is_marked_in_a_short_excerpt():
    gateway = Gateway(SomStage(load_pack()))
    for rule_id, good in MENDED.items():
        ledger, example = MemoryLedger(), EXAMPLES[rule_id]
        for earlier in example.earlier:
            ledger.publish(gateway, encode(earlier), example.terms)
        verdict = ledger.publish(gateway, encode(good), example.terms)
        assert verdict.status_code == 202, (rule_id, verdict)
        assert not verdict.tolerated, rule_id
        shown = fault_and_mend(catalogue.entry(rule_id).rule, example)
        assert "hit bad" in shown or "<mark>" in shown, rule_id
        assert shown.count('class="line') < 90, rule_id


def test_no_mend_changes_a_storys_type_a_gate_or_a_severity_or_claims_another_sender():
    for rule_id, good in MENDED.items():
        if isinstance(bad := EXAMPLES[rule_id].message, dict):
            for name in ("story_type", "compliance_gate_status", "severity"):
                assert bad["payload"].get(name, "").lower() == good["payload"].get(name, "").lower(), rule_id
            assert json.dumps(good["originating_system"]["system_id"]) in json.dumps(bad["originating_system"]), rule_id


def test_a_mend_that_leaves_a_member_out_shows_the_place_where_it_was():
    shown = fault_and_mend(catalogue.entry("story-context.not").rule, EXAMPLES["story-context.not"])
    fault, mend = map(html.unescape, re.findall(r'<div class="code excerpt">(.*?)<details>', shown))
    assert '"lifecycle"' in fault
    assert '"lifecycle"' not in mend
    for neighbour in '"story_type": "KILLED"', '"newsroom_id"':
        assert neighbour in fault
        assert neighbour in mend


def test_an_undefined_member_moves_to_extensions_with_its_value():
    for rule_id in (f"{schema}.additionalProperties" for schema in load_pack()):
        bad, good = EXAMPLES[rule_id].message, MENDED[rule_id]
        ((name, value),) = [
            (name, value)
            for before, after in ((bad, good), (bad["payload"], good["payload"]))
            for name, value in before.items()
            if name not in after
        ]
        extensions = good.get("extensions", {}) | good["payload"].get("extensions", {})
        assert extensions[f"com.example.{name}"] == value, rule_id


@pytest.mark.parametrize(
    ("rule_id", "kept"),
    [
        ("asset.type_changed", '"STILL"'),
        ("story-context.anyOf", "film"),
        ("telling-event.pattern", "blur"),
        ("telling-event.anyOf", "blur"),
        ("telling-event.not", "exposure_end"),
        ("link-event.not", "withdrawn_by"),
        ("link-event.type", '"asset_id": "7"'),
        ("delivery-media-available.type", '"asset_id": "7"'),
        ("delivery-media-available.pattern", "https://media.example/bridge-drone"),
    ],
)
def test_a_mend_keeps_what_the_faulty_member_said(rule_id, kept):
    assert kept in json.dumps(MENDED[rule_id])
