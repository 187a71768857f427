import re
from pathlib import Path
from urllib.parse import urlencode, urljoin

import requests
from playwright.sync_api import expect

from streams.bus.clock import now_ms
from streams.registry.identity.tokens import Tokens
from tests.ingress.portal.browsing import enter, press
from tests.ingress.portal.desk import BIG, HEADLINE, STORY, with_numbers
from tests.ingress.portal.prefix_proxy import ANNOUNCED, PLAIN, prefix_proxy
from tests.messages import snapshot


def test_the_link_signs_in_and_a_story_of_markup_stays_text(page, bus, desk):
    page.goto(f"/#token={Tokens(bus.settings).issue_admin('local admin', now_ms(), 600)}")
    expect(page.get_by_text("local admin")).to_be_visible()
    assert "token" not in page.url
    if len(bus.registry.workspaces) > 1:
        page.get_by_label("Workspace").select_option(desk.workspace)
    expect(page.get_by_role("link", name="Wall")).to_have_attribute("aria-current", "page")
    page.get_by_role("link", name="Stories").click()
    page.get_by_label("Search stories").fill("<b>gusts")
    expect(page.locator(".story-row")).to_have_count(1)
    page.locator(".story-row").press("Enter")

    expect(page.get_by_role("heading", level=1)).to_have_text(HEADLINE)
    expect(page.locator(".head p")).to_have_text(STORY)
    expect(page.locator(".timeline > li")).to_have_count(7)
    expect(page.get_by_label("State")).to_contain_text(str(BIG))
    second = page.locator(".timeline > li", has_text=f"Snapshot {BIG}")
    expect(second.locator("ins")).to_have_text([f'"{HEADLINE}"', "1.10"])
    press(second, "Message")
    expect(page.locator("dialog .literal")).to_have_text([str(BIG), str(BIG), "1.10"])
    assert page.locator("main, dialog").locator("img, script, i, b:text('gusts')").count() == 0


def test_the_playground_marks_the_stage_and_the_place_and_links_the_rule(page, desk):
    enter(page, desk.ncs, "playground")
    expect(page.get_by_role("link", name=re.compile("Audit|Wall"))).to_have_count(0)
    page.get_by_label("Example").select_option(label="link.committed")
    press(page, "Check")
    expect(page.get_by_label("Verdict")).to_contain_text("It would be accepted")

    editor = page.get_by_label("Message", exact=True)
    tags = [{"scheme": "newsroom", "value": '"},['}, {"scheme": "newsroom", "value": "NUMBERS"}]
    editor.fill(with_numbers(snapshot(assets=[], tags=tags), "1.10").decode())
    press(page, "Format")
    editor.press("Control+Enter")
    expect(page.locator(".pipeline .refused")).to_contain_text("SOM")
    expect(page.locator(".line.hit .text")).to_have_text('"value": 1.10')
    press(page, "/payload/tags/1/value")
    assert editor.evaluate("it => it.value.slice(it.selectionStart, it.selectionEnd)") == '"value": 1.10'

    editor.fill('{"é": oops}')
    press(page, "Check")
    expect(page.locator("mark")).to_have_text("o")
    page.get_by_role("link", name="message.not_json").click()
    page.get_by_role("link", name="Try it in the Playground").click()
    expect(page.get_by_label("Verdict")).to_contain_text("is repeated")


def test_the_audit_filters_shows_a_body_and_exports(page, desk):
    enter(page, desk.auditor, "audit")
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(4)
    expect(page.locator(".plot rect")).to_have_count(4)
    page.get_by_label("Producer").select_option(label="Media library")
    expect(rows).to_have_count(2)
    page.locator(".legend button", has_text="sequence_number.not_increasing").click()
    expect(rows).to_have_count(1)
    page.reload()
    press(rows, "Body")
    expect(page.locator("dialog .hit")).to_have_count(2)
    with page.expect_download() as body:
        press(page, "Download the exact bytes")
    assert Path(body.value.path()).read_bytes() == desk.stale
    page.keyboard.press("Escape")
    with page.expect_download() as export:
        press(page, "Export CSV")
    assert len(Path(export.value.path()).read_text().splitlines()) == 2
    page.get_by_role("link", name="Admin actions").click()
    expect(rows.first).to_contain_text("Duty editor")
    page.get_by_role("link", name="Connections").click()
    expect(rows).to_have_count(4)
    expect(page.locator("main button")).to_have_count(0)


def test_the_audit_goes_from_empty_to_live_and_says_when_the_bus_is_out_of_reach(page, bus, client):
    enter(page, bus.connect(client.workspace, role="auditor"), "audit")
    expect(page.get_by_text("No refusals")).to_be_visible()
    client.bulk([snapshot(headline=number) for number in range(60)])
    expect(page.locator(".total b")).to_have_text("60")
    press(page, "Show more")
    expect(page.locator("tbody tr")).to_have_count(60)
    client.publish(b"{")
    expect(page.locator("tbody tr")).to_have_count(61)
    expect(page.locator("tbody tr").first).to_contain_text("message.not_json")

    page.context.set_offline(True)
    expect(page.get_by_role("button", name="Not up to date")).to_be_visible()
    page.get_by_role("link", name="Stories").click()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.context.set_offline(False)
    expect(page.locator(".story-row")).to_have_count(25)


def test_an_admin_signs_in_by_keyboard_hands_off_and_manages_connections(page, bus, client):
    admin = bus.connect(client.workspace, role="admin")
    client.publish(snapshot(STORY))
    page.goto(f"/#/story?{urlencode({'id': STORY})}")
    page.get_by_label("Client id").focus()
    page.keyboard.type(admin.client_id)
    page.keyboard.press("Tab")
    page.keyboard.type("wrong\n")
    expect(page.get_by_role("alert")).to_contain_text("id or secret is wrong")
    page.get_by_label("Secret").fill(admin.secret)
    page.keyboard.press("Enter")

    press(page, "Hand off…")
    page.keyboard.type("demo-mam\n")
    page.get_by_label("all the same").check()
    press(page, "Hand off")
    expect(page.locator(".timeline")).to_contain_text("Handed off")
    assert client.story(STORY).json()["owner"] == "demo-mam"

    page.get_by_role("link", name="Connections").click()
    press(page, "New connection")
    dialog, row = page.get_by_role("dialog"), page.locator("tr", has_text="<u>Playout</u>")
    dialog.get_by_label("Name").fill("<u>Playout</u>")
    dialog.get_by_label("System ids").fill("playout")
    press(dialog, "Create")
    secret = page.get_by_label("Secret", exact=True).input_value()
    press(page.get_by_role("dialog", name="The secret"), "Close")
    expect(page.locator("dialog")).to_have_count(0)  # by tag: a closed one loses its role before it is removed
    assert re.fullmatch(r"[\w-]{40,}", secret)
    assert secret not in page.content()

    press(row, "Edit")
    dialog.get_by_label("Daily quota").fill("1500")
    press(dialog, "Save")
    expect(row).to_contain_text("1,500 a day")
    press(row, "Rotate")
    press(dialog, "Rotate")
    assert page.get_by_label("Secret", exact=True).input_value() != secret
    press(page.get_by_role("dialog", name="The secret"), "Close")
    press(row, "Suspend")
    press(dialog, "Suspend")
    expect(row).to_contain_text("suspended")
    press(row, "Delete")
    press(dialog, "Delete")
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_label("does not own").select_option("refuse")
    press(page, "Save the policy")
    expect(page.get_by_text("The policy is saved")).to_be_visible()
    assert admin.request("GET", f"/v1/tenants/{admin.workspace}").json()["ownership"] == "refuse"

    bus.changes.rotate(admin.client_id)
    page.get_by_role("link", name="Stories").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_no_view_is_wider_than_a_phone_and_the_theme_is_kept(page, desk):
    page.set_viewport_size({"width": 360, "height": 740})
    enter(page, desk.admin, "stories")
    for address, loaded in [
        ("/#/stories", ".story-row"),
        (f"/#/story?{urlencode({'id': STORY})}", ".timeline > li"),
        ("/#/audit", ".plot"),
        ("/#/actions", "tbody .changes"),
        ("/#/playground?rule=story-context.anyOf", ".hit"),
        ("/#/connections", ".chip"),
        ("/rules/story-context.additionalProperties", ".fix"),
        ("/rules", ".rules"),
    ]:
        page.goto(address)
        expect(page.locator(loaded).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360, address
    page.get_by_label("Find a rule").fill("left_terminal")
    expect(page.locator(".rules li:visible")).to_have_count(1)
    press(page, "Switch between light and dark")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(11, 16, 25)")


def test_the_bus_admin_can_leave_the_workspace_that_a_persons_link_named(page, bus):
    linked, other = bus.workspace(), bus.workspace()
    page.goto(f"/#token={bus.admin_token}")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    page.goto(f"/#/wall?workspace={linked}")
    expect(page.locator("h1")).to_have_text(f"The wall of {linked}")
    page.get_by_label("Workspace", exact=True).select_option(other)
    expect(page.locator("h1")).to_have_text(f"The wall of {other}")


def test_the_bus_admin_binds_an_identity_with_its_key_set(page, bus, client):
    page.goto(f"/#token={bus.admin_token}")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    if len(bus.registry.workspaces) > 1:
        page.get_by_label("Workspace").select_option(client.workspace)
    page.get_by_role("link", name="Connections").click()
    press(page, "New connection")
    dialog, keys = page.get_by_role("dialog"), f"{bus.url}/keys"
    dialog.get_by_text("Use an outside OIDC identity").click()
    values = {"Name": "Pod", "System ids": "*", "Issuer": bus.url, "Audience": "bus", "Subject": client.workspace}
    for label, value in (values | {"Key set URL": keys}).items():
        dialog.get_by_label(re.compile(f"^{label}")).fill(value)
    press(dialog, "Create")
    expect(page.locator("tr", has_text="Pod")).to_contain_text(f"Keys: {keys}")


def test_the_portal_the_rules_and_the_specs_work_under_a_proxys_path_prefix(browser, bus, desk):
    with prefix_proxy(bus.ingresses[0]) as proxy, browser.new_context() as context:
        context.set_default_timeout(90_000)
        page, root = context.new_page(), f"{proxy.url}{PLAIN}/"

        def links_stay_under_the_prefix():
            links = page.locator("a[href]").evaluate_all("links => links.map(link => link.href)")
            assert len(links) > 8
            assert [link for link in links if not link.startswith(root)] == []

        page.goto(f"{root}#token={desk.auditor.token}")
        expect(page.get_by_text("No recent kills")).to_be_visible()
        assert page.url == root
        page.get_by_role("link", name="Audit").click()
        with page.expect_download() as export:
            press(page, "Export CSV")
        assert len(Path(export.value.path()).read_text().splitlines()) == 5
        expect(page.locator("tbody tr")).to_have_count(4)
        links_stay_under_the_prefix()
        page.get_by_role("link", name="message.not_json").click()
        expect(page.locator(".fix")).to_be_visible()
        links_stay_under_the_prefix()
        page.get_by_role("link", name="Try it in the Playground").click()
        expect(page.get_by_label("Verdict")).to_contain_text("is repeated")
        page.get_by_role("link", name="Rules", exact=True).click()
        expect(page.get_by_label("Find a rule")).to_be_visible()
        links_stay_under_the_prefix()

        openapi, asyncapi = (page.locator("footer a").nth(each).evaluate("link => link.href") for each in range(2))
        assert urljoin(openapi, requests.get(openapi).json()["servers"][0]["url"]) == root
        assert "channels" in requests.get(asyncapi).json()

        page.goto(proxy.url + ANNOUNCED)  # with no last slash, and as good as another bus: the token must not follow
        page.get_by_label("Client id").fill(desk.admin.client_id)
        page.get_by_label("Secret").fill(desk.admin.secret)
        page.keyboard.press("Enter")
        press(page, "Sign out")
        page.goto(root)
        expect(page.locator(".who")).to_have_text("Standards desk")
    assert proxy.strays == []


def test_a_rule_is_readable_without_javascript(browser, bus):
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(f"{bus.url}/rules/snapshot.assets_dropped")
        expect(page.get_by_text("set its status to INVALIDATED")).to_be_visible()
