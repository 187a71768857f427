"""The forms of connections and policy in Chromium: each saves what it shows, and nothing else."""

from playwright.sync_api import expect

from tests.somgate.portal.browsing import enter, press
from tests.somgate.portal.desk import pages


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
    dialog.get_by_label("Starts with").select_option("snapshots")
    press(dialog, "Create")
    expect(dialog.get_by_role("alert")).to_contain_text("keep_snapshots")
    dialog.get_by_label("Starts with").select_option("time")
    dialog.locator("[name=since]").fill("2026-03-14T09:30")
    press(dialog, "Create")
    press(page.get_by_role("dialog", name="The secret"), "Close")
    since = page.evaluate("new Date(2026, 2, 14, 9, 30).toISOString()")
    members = "role", "system_ids", "message_types", "max_receives", "start"
    assert saved("Playout", *members) == ["consumer", ["*"], ["story.context", "link.*"], 3, since]

    for before in "3", "":
        press(page.locator("tr", has_text="Playout"), "Edit")
        expect(dialog.get_by_label("Most receives")).to_have_value(before)
        dialog.get_by_label("Most receives").fill("")
        press(dialog, "Save")
        assert saved("Playout", "max_receives", "start") == [None, since]
        expect(page.locator("tr", has_text="Playout")).to_contain_text("No dead letters")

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
