"""The forms of connections and policy in Chromium: each saves what it shows, and nothing else."""

import requests
from playwright.sync_api import expect

from tests.ingress.portal.browsing import enter, enter_as_bus_admin, press
from tests.ingress.portal.desk import pages
from tests.messages import snapshot


def test_a_consumer_and_a_producer_get_the_members_of_their_roles(page, bus):
    admin, dialog = bus.connect(role="admin"), page.get_by_role("dialog")
    enter(page, admin, "connections")

    def saved(name, *members):
        expect(page.locator("dialog")).to_have_count(0)
        (found,) = (each for each in pages(admin, "connections") if each["name"] == name)
        return [found[member] for member in members]

    press(page, "New connection")
    dialog.get_by_label("Name").fill("Playout")
    dialog.get_by_label("May read snapshots").check()
    dialog.get_by_label("Role").select_option("consumer")
    dialog.get_by_label("Message types").fill("story.context\nlink.*")
    dialog.get_by_label("Most receives").fill("3")
    expect(dialog.get_by_label("Kill wait")).to_have_value("5")
    dialog.get_by_label("Kill wait").fill("2.5")
    dialog.get_by_label("Starts with").select_option("snapshots")
    press(dialog, "Create")
    expect(dialog.get_by_role("alert")).to_contain_text("needs the setting “Keep each story")
    dialog.get_by_label("Starts with").select_option("time")
    dialog.locator("[name=since]").fill("2026-03-14T09:30")
    press(dialog, "Create")
    press(page.get_by_role("dialog", name="The secret"), "Close")
    since = page.evaluate("new Date(2026, 2, 14, 9, 30).toISOString()")
    members = "role", "system_ids", "message_types", "max_receives", "kill_wait_seconds", "start"
    assert saved("Playout", *members) == ["consumer", ["*"], ["story.context", "link.*"], 3, 2.5, since]

    for before in "3", "":
        press(page.locator("tr", has_text="Playout"), "Edit")
        expect(dialog.get_by_label("Most receives")).to_have_value(before)
        dialog.get_by_label("Most receives").fill("")
        expect(dialog.get_by_label("Kill wait")).to_have_value(before and "2.5")
        dialog.get_by_label("Kill wait").fill("")
        press(dialog, "Save")
        assert saved("Playout", "max_receives", "kill_wait_seconds", "start") == [None, None, since]
        expect(page.locator("tr", has_text="Playout")).to_contain_text("No limit on receives")
        expect(page.locator("tr", has_text="Playout")).to_contain_text("A kill waits its turn")

    bus.connect(admin.workspace, name="Library", read_snapshots=True, daily_quota=0)
    page.reload()
    press(page.locator("tr", has_text="Library"), "Edit")
    expect(dialog.get_by_label("May read snapshots")).to_be_checked()
    dialog.get_by_label("May read snapshots").uncheck()
    press(dialog, "Save")
    assert saved("Library", "read_snapshots", "daily_quota") == [False, 0]


def test_the_policy_saves_only_what_was_changed_and_asks_before_it_removes_snapshots(page, bus):
    admin = bus.connect(bus.workspace(keep_snapshots=True), role="admin")
    enter(page, admin, "connections")

    def policy():
        saved = admin.request("GET", f"/v1/tenants/{admin.workspace}").json()
        return [saved[name] for name in ("ownership", "killed_stories", "keep_snapshots", "own_topics")]

    page.get_by_label("for a killed story").select_option("refuse")
    bus.changes.update_workspace(admin.workspace, ownership="refuse")
    page.get_by_label("latest snapshot").uncheck()
    page.get_by_label("topics of its own").check()
    press(page, "Save the policy")
    expect(page.get_by_role("dialog")).to_contain_text("are removed")
    assert policy() == ["refuse", "warn", True, False]
    press(page, "Remove them")
    expect(page.get_by_text("The policy is saved")).to_be_visible()
    assert policy() == ["refuse", "refuse", False, True]


def test_an_edit_never_brings_back_what_another_admin_has_revoked(page, bus):
    admin, dialog = bus.connect(role="admin"), page.get_by_role("dialog")
    producer = bus.connect(admin.workspace, name="Desk", system_ids=["ncs-1", "ncs-2", "Smith, Jones"])
    enter(page, admin, "connections")

    def saved():
        now = admin.request("GET", f"connections/{producer.client_id}").json()
        return now["system_ids"], now["daily_quota"]

    press(page.locator("tr", has_text="Desk"), "Edit")
    dialog.get_by_label("Daily quota").fill("7")
    bus.changes.update_connection(producer.client_id, system_ids=["ncs-1", "Smith, Jones"])
    press(dialog, "Save")
    expect(page.get_by_text("7 a day")).to_be_visible()
    assert saved() == (["ncs-1", "Smith, Jones"], 7)

    press(page.locator("tr", has_text="Desk"), "Edit")
    dialog.get_by_label("System ids").fill("ncs-1\nSmith, Jones\nmam-1, mam-2 ")
    bus.changes.update_connection(producer.client_id, system_ids=["Smith, Jones"])
    press(dialog, "Save")
    expect(dialog.get_by_role("alert")).to_contain_text("Someone has changed system ids")
    assert saved() == (["Smith, Jones"], 7)

    press(dialog, "Close")
    press(page.locator("tr", has_text="Desk"), "Edit")
    dialog.get_by_label("System ids").fill("Smith, Jones\nmam-1, mam-2 ")
    press(dialog, "Save")
    expect(page.locator(".chip", has_text="mam-2")).to_be_visible()
    assert saved() == (["Smith, Jones", "mam-1", "mam-2"], 7)


def test_a_useless_or_hidden_value_is_named_and_given_credentials_are_kept(page, bus, client):
    dialog, given = page.get_by_role("dialog"), (f"old-{client.workspace}", "s" * 24)
    enter_as_bus_admin(page, bus, client.workspace, "connections")
    press(page, "New connection")
    dialog.get_by_label("Name").fill("Moved")
    for label, value, problem in [
        ("Message types", "", "needs a system id"),
        ("System ids", "ncs-1, ncs-2", "With no message type"),
        ("Daily quota", "-1", "With no message type"),
        ("Message types", "link.*", "The least is 0."),
    ]:
        dialog.get_by_label(label).fill(value)
        press(dialog, "Create")
        expect(dialog.get_by_role("alert")).to_contain_text(problem)

    dialog.get_by_label("Role").select_option("consumer")
    dialog.get_by_label("Starts with").select_option("time")
    dialog.locator("[name=since]").press("1")  # half a date, which is then hidden
    dialog.get_by_label("Starts with").select_option("now")
    dialog.get_by_text("on another bus").click()
    dialog.get_by_label("Client id").fill(given[0])
    dialog.get_by_label("Client secret").fill(given[1])
    press(dialog, "Create")
    expect(page.get_by_role("dialog", name="The secret")).to_be_visible()
    assert requests.post(f"{bus.url}/v1/oauth/token", {"grant_type": "client_credentials"}, auth=given).ok


def test_a_hand_off_is_trimmed_and_an_unknown_owner_needs_a_second_step(page, bus):
    admin, dialog = bus.connect(bus.workspace(ownership="refuse"), role="admin"), page.get_by_role("dialog")
    producer = bus.connect(admin.workspace, system_ids=["demo-ncs", "ncs-1"])
    producer.publish(snapshot("ferry"))
    enter(page, admin, "story", id="ferry")
    press(page, "Hand off…")
    expect(dialog).to_contain_text("Known systems: demo-ncs, ncs-1.")
    for owner, problem in ("  ", "is blank"), ("ncs1", 'names "ncs1"'):
        dialog.get_by_label("New owner").fill(owner)
        press(dialog, "Hand off")
        expect(dialog.get_by_role("alert")).to_contain_text(problem)
    assert producer.story("ferry").json()["owner"] == "demo-ncs"
    dialog.get_by_label("New owner").fill("ncs-1 ")
    press(dialog, "Hand off")
    expect(page.get_by_text("ncs-1 now owns")).to_be_visible()
    assert producer.publish(snapshot("ferry", 2, system_id="ncs-1")).status_code == 202

    assert admin.request("POST", "stories/ferry/handoff", {"owner": " \t"}).status_code == 400
    assert admin.request("POST", "stories/ferry/handoff", {"owner": " to come "}).json()["owner"] == "to come"


def beside(holder, name):
    """The sentence that describes a wrong field."""
    return holder.locator(f"[name='{name}'][aria-invalid] + .problem")


def test_grants_outlast_a_change_of_role_and_each_wrong_one_gets_a_sentence_beside_it(page, bus, client):
    dialog = page.get_by_role("dialog")
    enter_as_bus_admin(page, bus, client.workspace, "connections")
    press(page, "New connection")
    typed = {"system_ids": "ncs-*", "message_types": "Link*", "daily_quota": "1.5", "rate_limit": "0"}
    for name, value in typed.items():
        dialog.locator(f"[name={name}]").fill(value)
    for role in "consumer", "auditor", "producer":
        dialog.get_by_label("Role").select_option(role)
    assert {name: dialog.locator(f"[name={name}]").input_value() for name in typed} == typed

    press(dialog, "Create")
    for name, sentence, mended in [
        ("name", "Fill this in.", "Desk"),
        ("message_types", '"Link*" is no type. Give one in lower case, a prefix such as link.*, or *.', "link.*"),
        ("daily_quota", "Give a whole number.", "5"),
        ("rate_limit", "The least is 0.001.", ""),
    ]:
        expect(beside(dialog, name)).to_have_text(sentence)
        dialog.locator(f"[name={name}]").fill(mended)
    expect(dialog.locator("small.problem")).to_have_count(0)

    dialog.get_by_text("on another bus").click()
    dialog.get_by_label("Client id").fill(client.client_id)
    press(dialog, "Create")
    expect(beside(dialog, "client_id")).to_have_text(f'The client id "{client.client_id}" is taken, or once was.')
    dialog.get_by_label("Client id").fill("")
    press(dialog, "Create")
    expect(beside(dialog, "system_ids")).to_contain_text('"ncs-*" looks like a pattern')
    press(dialog, "Close")

    page.get_by_label("Alarm URL").fill("ftp://127.0.0.1/alarms")
    press(page, "Save the policy")
    expect(beside(page, "alarm_url")).to_contain_text("The alarm URL cannot work: it does not start with https://")
    page.get_by_label("Sites that may").fill("wall")
    press(page, "Save the policy")
    expect(beside(page, "allowed_origins")).to_contain_text('"wall" is no origin')


def test_an_admin_edits_skills_rotates_with_an_overlap_and_is_signed_out_when_suspended(page, bus):
    admin, dialog = bus.connect(role="admin"), page.get_by_role("dialog")
    kept = {"skill_id": "style", "instance_label": "late", "values": {"words": ["a"]}, "paused": False}
    executor = bus.consumer(admin.workspace, name="Executor", skills=[kept | {"skill_id": "dropped"}, kept])
    row, added = page.locator("tr", has_text="Executor"), dialog.get_by_role("group", name="Skill 2")
    enter(page, admin, "connections")

    press(row, "Edit")
    press(dialog, "Remove this skill")
    press(dialog, "Add a skill")
    added.get_by_label("Skill id").fill("style")
    added.get_by_label("Paused").check()
    for member, value, sentence in [
        ("instance_label", "late", "two instances labelled"),
        ("values", "language: en", "This is not JSON."),
        ("values", '{"id": 1e30}', "give this one as text"),
    ]:
        added.locator(f"[name$={member}]").fill(value)
        press(dialog, "Save")
        expect(beside(added, f"skills/1/{member}")).to_contain_text(sentence)
    added.locator("[name$=values]").fill('{"language": "en"}')
    added.locator("[name$=instance_label]").fill("early")
    press(dialog, "Save")
    expect(row).to_contain_text("style (early, paused)")
    new = {"skill_id": "style", "instance_label": "early", "values": {"language": "en"}, "paused": True}
    assert executor.queue("GET", "skills").json() == {"registrations": [kept, new]}

    press(row, "Rotate")
    dialog.get_by_label("The old secret").select_option(label="For an hour")
    press(dialog, "Rotate")
    press(page.get_by_role("dialog", name="The secret"), "Close")
    expect(row).to_contain_text("No use has been seen since the rotation.")
    assert executor.queue("GET", "skills").ok
    expect(row).to_contain_text("old secret in use")

    page.goto("/#/actions")
    ends_at = page.locator("tr", has_text="Rotated a secret").locator("ins time")
    expect(ends_at).to_be_visible()
    expect(page.locator("tr", has_text="Changed a connection")).to_contain_text("skills")
    page.goto("/#/connections")
    expect(row).to_be_visible()

    bus.changes.suspend(admin.client_id)
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    expect(page.get_by_role("alert").first).to_contain_text("The connection is suspended.")
