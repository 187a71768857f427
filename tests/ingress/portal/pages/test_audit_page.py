"""The audit and a message's page, in Chromium: they say no more than they know."""

import re
from datetime import UTC, date, datetime, timedelta

import psutil
import pytest
from playwright.sync_api import expect

from tests.harness import until
from tests.ingress.guarded import flood, paused
from tests.ingress.portal.browsing import enter, press
from tests.ingress.portal.desk import indexed, pages
from tests.messages import snapshot


@pytest.fixture
def auditor(bus, client):
    return bus.connect(client.workspace, role="auditor")


def type_in(page, label, text):
    page.get_by_label(label, exact=True).fill(text)
    page.keyboard.press("Enter")


def test_live_ends_when_the_ingress_or_the_indexer_is_frozen(page, bus, auditor):
    ingress, live = psutil.Process(bus.ingresses[0].process.pid), page.locator("button.live")
    (indexer,) = [each for each in ingress.children() if "ingress.portal.index.writing.follower" in each.cmdline()]
    enter(page, auditor, "audit")
    expect(live).to_have_text("Live")
    with paused(ingress):
        expect(page.locator(".notice")).to_have_text("Not up to date. The bus is slow to answer.")
        expect(live).to_have_text("Not up to date")
    expect(live).to_have_text("Live")
    with paused(indexer):
        expect(page.locator(".notice")).to_contain_text("Not up to date. The index is behind")
        expect(live).to_have_text("Not up to date")
        assert auditor.request("GET", "refusals").json()["complete"] is False
    expect(live).to_have_text("Live")


def test_rows_leave_a_moving_range_from_every_loaded_page(page, client, auditor):
    client.bulk([snapshot(headline=number) for number in range(60)])
    indexed(auditor, "refusals", 60)
    enter(page, auditor, "audit", range=900)
    press(page, "Show more")
    expect(page.locator("tbody tr")).to_have_count(60)
    page.clock.set_system_time(datetime.now(UTC) + timedelta(minutes=16))
    expect(page.locator("tbody tr")).to_have_count(0)
    expect(page.get_by_text("Nothing to chart")).to_be_visible()


def test_filters_show_what_was_asked_for_or_a_hint(page, bus, client, auditor):
    assert client.publish(snapshot("ferry", 2)).status_code == 202
    stale = client.publish(snapshot("ferry", 1, updated_at="2020-01-01T00:00:00Z")).json()
    second, rows = stale["violations"][1]["rule"], page.locator("tbody tr")
    assert bus.admin("DELETE", f"/v1/tenants/{client.workspace}/connections/{client.client_id}").ok
    enter(page, auditor, "audit")
    page.get_by_label("Producer").select_option(label="test (deleted)")
    type_in(page, "Story", "ferry ")
    type_in(page, "Rule", second[:-3])
    press(page, second)
    expect(rows.locator("a.rule")).to_have_text([second])

    page.set_viewport_size({"width": 1280, "height": 800})
    page.get_by_role("combobox", name="Time").select_option("custom")
    field = page.get_by_label("From", exact=True)
    needed = field.evaluate("it => ((it.style.width = 'max-content'), it.offsetWidth)")
    assert field.evaluate("it => ((it.style.width = ''), it.offsetWidth)") >= needed


def test_a_date_with_no_time_is_that_whole_day_and_half_a_date_is_not_ignored(page, desk):
    day = page.evaluate("at => new Date(at).toLocaleDateString('sv')", desk.refusals[0]["received_at"])
    before, rows = str(date.fromisoformat(day) - timedelta(days=2)), page.locator("tbody tr")
    start, end = (page.get_by_label(name, exact=True).last for name in ("From", "Until"))
    enter(page, desk.auditor, "audit", range="custom")
    expect(rows).to_have_count(4)
    start.press("1")
    expect(page.get_by_role("alert")).to_contain_text("From needs a day, a month and a year")
    expect(rows).to_have_count(0)
    start.fill(before)
    end.fill(before)
    expect(page.get_by_text("No refusals", exact=True)).to_be_visible()
    start.fill(day)
    expect(page.get_by_role("alert")).to_contain_text("From must be earlier than Until")
    end.fill(day)
    expect(rows.first.locator("time")).to_have_attribute("datetime", desk.refusals[0]["received_at"])

    press(page, "Evidence…")
    page.get_by_role("dialog").get_by_label("Until, time of day").fill("")
    start.fill(before)
    end.fill(before)
    with page.expect_download():
        press(page, "Export")
    expect(page.get_by_role("dialog")).to_contain_text("0 refusals")


def test_the_chart_says_how_many_rows_stand_for_its_count(page, bus):
    producer = bus.connect(rate_limit=1)
    sent, auditor = [snapshot() for _ in range(45)], bus.connect(producer.workspace, role="auditor")
    refused = {each["message_id"] for each in flood(producer, sent)}
    limited = len(refused)
    enter(page, auditor, "audit")
    expect(page.locator(".total b")).to_have_text(str(limited))
    stated = re.search(r"so (\d+) rows of the list", page.locator(".sampled").inner_text())
    expect(page.locator("tbody tr")).to_have_count(int(stated[1]))

    unlisted = min(refused - {each["message_id"] for each in pages(auditor, "refusals")})
    page.goto(f"/#/stories?q=%22{unlisted}%22")
    page.get_by_text(f"Message {unlisted}").click()
    expect(page.locator(".timeline > li")).to_contain_text("Sampled refusal429 refused")


def test_the_search_takes_a_message_id_and_its_page_follows_the_consumer(page, bus, client, auditor):
    consumer, message = bus.consumer(client.workspace, name="Playout"), snapshot("ferry")
    broken = snapshot("ferry", message_id=message["message_id"], headline=7)
    assert [client.publish(each).status_code for each in (broken, message)] == [400, 202]
    indexed(auditor, "timeline", 2, story_id="ferry")
    enter(page, auditor, "stories", q=message["message_id"])
    expect(page.get_by_text("No story matches")).to_be_attached()
    expect(page.get_by_text("No story matches")).to_be_hidden()
    page.get_by_text(f"Message {message['message_id']}").click()
    expect(page.locator(".timeline > li")).to_have_count(2)
    expect(page.locator("tbody tr")).to_contain_text("Playoutwaiting")
    consumer.ack(until(consumer.pull, "the message"))
    expect(page.locator("tbody tr")).to_contain_text("Playoutacked")
