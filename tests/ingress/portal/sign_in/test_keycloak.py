"""People sign in at a real Keycloak, through examples/nginx.conf with TLS and two ingresses that take turns."""

import asyncio
import html
import re
import shutil
from contextlib import ExitStack, suppress
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest
import requests
from playwright.sync_api import expect

from ingress.portal.sign_in import sessions
from ingress.settings import IngressSettings
from somgate import processes
from streams.bus.clock import now_ms
from streams.gateway.verdict import RefusalError
from streams.registry.identity.tokens import Tokens
from tests.harness import until
from tests.ingress.guarded import extra_ingress, paused, refusal
from tests.ingress.portal.browsing import press
from tests.ingress.portal.sign_in.keycloak import PASSWORD, groups_for, keycloak_for
from tests.ingress.portal.wall import StoryOnAir, banner, items, publish
from tests.messages import snapshot
from tests.project.test_nginx import AROUND_IT, EXAMPLE
from tests.streams.kafka.secured_kafka import _certify as certify

pytestmark = pytest.mark.timeout(600)
EDITOR = "Test Editor, editor (oidc:id-editor)"
# Lets the test say when the page's next renewal is due.
RENEW_NOW = """() => (sessionStorage["somgate / renewAt"] = 0)"""


@pytest.fixture(scope="module")
def site(bus, tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("sign-in"), f"127.0.0.1:{processes.free_port()}"
    sport, news = bus.workspace(), bus.workspace()  # so the portal's own choice is the first
    with ExitStack() as stack:
        keycloak = stack.enter_context(keycloak_for(f"https://{address}/"))
        settings = keycloak.settings | {"oidc_groups": groups_for(news, sport), "portal_index": False}
        ingresses = [
            stack.enter_context(extra_ingress(bus, folder / name, log_level="DEBUG", **settings)) for name in "ab"
        ]
        stack.callback(processes.stop, start_nginx(folder, address, ingresses))
        for ingress in ingresses:
            until(lambda ingress=ingress: step(ingress, "start").ok, "the ingress to reach Keycloak", pause=0.5)
        yield SimpleNamespace(**locals(), url=f"https://{address}/")


def start_nginx(folder, address, ingresses):
    if not (program := shutil.which("nginx") or shutil.which("/usr/sbin/nginx")):
        pytest.fail("nginx is not on PATH. Install the package `nginx`.")
    certify(folder, "somgate")
    servers = " ".join(f"server 127.0.0.1:{each.port};" for each in ingresses)
    text = EXAMPLE.read_text().replace("listen 443", f"listen {address}").replace("server 127.0.0.1:8080;", servers)
    assert address in text
    assert servers in text
    (folder / "somgate.conf").write_text(text)
    (folder / "nginx.conf").write_text(AROUND_IT.replace("access_log off", "access_log access.log"))
    process = processes.spawn([program, "-p", str(folder), "-c", "nginx.conf", "-e", "stderr"], folder / "nginx.log")

    def answers():
        assert process.poll() is None, (folder / "nginx.log").read_text()
        with suppress(requests.ConnectionError):
            return requests.get(f"https://{address}/healthz", verify=folder / "somgate.pem", timeout=60).ok

    until(answers, "nginx to listen")
    return process


def step(ingress, name, **body):
    return requests.post(f"{ingress.url}/v1/sign-in/{name}", json=body, timeout=60)


def at_keycloak(site, name):
    """What a browser would bring back for `finish`."""
    started = until(lambda: step(site.ingresses[0], "start"), "a sign-in to start", pause=0.5).json()
    page = requests.get(started["url"], timeout=60)
    action = html.unescape(re.search(r'action="([^"]+)"', page.text)[1])
    form, cookies = {"username": name, "password": PASSWORD}, page.cookies.get_dict()
    back = requests.post(action, form, cookies=cookies, allow_redirects=False, timeout=60).headers["Location"]
    assert back.startswith(f"{site.url}#")
    said = dict(parse_qsl(urlsplit(back).fragment))
    return {"attempt": started["attempt"], "code": said["code"], "state": said["state"]}


def sign_in(site, name):
    answer = step(site.ingresses[1], "finish", **at_keycloak(site, name))
    assert answer.ok, answer.text
    return answer.json()


def call(bus, signed_in, method, path, **options):
    """At an ingress that has had no part in the sign-in."""
    headers = {"Authorization": f"Bearer {signed_in['access_token']}"}
    return requests.request(method, bus.url + path, headers=headers, timeout=60, **options)


def test_a_person_has_in_each_workspace_the_role_that_their_groups_give(bus, site):
    editor, other = sign_in(site, "editor"), bus.workspace()
    session = call(bus, editor, "GET", "/v1/session").json()
    assert (session["who"], session["roles"]) == (EDITOR, {site.news: "admin", site.sport: "auditor"})
    assert [each["name"] for each in call(bus, editor, "GET", "/v1/tenants").json()["items"]] == [site.sport, site.news]

    def change(workspace):
        return refusal(call(bus, editor, "PATCH", f"/v1/tenants/{workspace}", json={"ownership": "warn"}))

    assert change(site.news) == (200, None)
    assert change(site.sport) == (403, "admin.required")
    assert change(other) == (403, "tenant.mismatch")
    assert call(bus, editor, "GET", f"/v1/tenants/{site.sport}/connections").ok
    published = call(bus, editor, "POST", f"/v1/tenants/{site.news}/messages", json=snapshot())
    assert refusal(published) == (403, "producer.not_registered")

    engineer = sign_in(site, "engineer")
    for path in "/v1/bus/actions", "/metrics":
        assert refusal(call(bus, editor, "GET", path)) == (403, "admin.required")
    assert call(bus, engineer, "GET", "/metrics").ok
    assert refusal(call(bus, editor, "POST", "/v1/tenants", json={"name": f"{other}-2"})) == (403, "admin.required")
    assert call(bus, engineer, "POST", "/v1/tenants", json={"name": f"{other}-2"}).status_code == 201
    assert call(site.ingresses[0], {"access_token": bus.admin_token}, "GET", f"/v1/tenants/{other}").ok


def test_an_auditor_of_every_workspace_is_not_the_admin_of_the_bus(bus, client):
    token = {"access_token": Tokens(bus.settings).issue_person("Standards", {"*": "auditor"}, now_ms(), 300)}
    assert call(bus, token, "GET", f"/v1/tenants/{client.workspace}/connections").ok
    assert call(bus, token, "GET", "/v1/tenants").json()["items"]
    assert refusal(call(bus, token, "GET", "/v1/tenants/no-such/connections")) == (404, "route.not_found")
    for method, path in ("GET", "/metrics"), ("GET", "/v1/bus/actions"), ("DELETE", f"/v1/tenants/{client.workspace}"):
        assert refusal(call(bus, token, method, path)) == (403, "admin.required")


def test_every_record_of_who_did_it_names_the_person(bus, site):
    editor, producer, tenant = sign_in(site, "editor"), bus.connect(site.news), f"/v1/tenants/{site.news}"
    publish(producer, snapshot("handed", 5), snapshot("erased"))
    assert producer.publish(snapshot("handed", 1, story_type="KILLED")).status_code == 409
    [alarm] = until(
        lambda: call(bus, editor, "GET", f"{tenant}/alarms").json().get("items"), "the refused kill's alarm"
    )
    consumer = bus.consumer(site.news)
    changes = {
        f"alarms/{alarm['id']}/dismiss": {"reason": "Sent again by hand"},
        "stories/handed/handoff": {"owner": "night-desk"},
        "stories/erased/erase": {"reason": "Court order"},
        f"consumers/{consumer.client_id}/seek": {"to": "now"},
        f"connections/{consumer.client_id}/suspend": None,
    }
    for path, body in changes.items():
        answer = call(bus, editor, "POST", f"{tenant}/{path}", json=body)
        assert answer.ok, answer.text
    evidence = call(bus, editor, "GET", f"{tenant}/evidence", params={"story_id": "handed"})
    assert f'"exported_by":"{EDITOR}"' in evidence.text
    actions = {each["action"] for each in bus.values_of("admin", workspace=site.news, who=EDITOR)}
    assert actions >= {"alarm.dismiss", "story.handoff", "story.erase", "queue.seek", "connection.suspend"}
    assert bus.values_of("alarms", id=alarm["id"])[-1]["dismissed_by"] == EDITOR


def test_a_code_works_once_and_only_for_the_attempt_that_asked_for_it(site):
    ingress, mine, other = site.ingresses[0], at_keycloak(site, "viewer"), at_keycloak(site, "viewer")

    def refused(**changes):
        answer = step(ingress, "finish", **mine | changes)
        assert answer.status_code == 401
        return answer.json()["message"]

    assert "not for the sign-in that this tab began" in refused(state=other["state"])
    assert "not of this bus" in refused(attempt=mine["attempt"][:-8])
    assert "PKCE" in refused(code=other["code"])
    signed_in = step(ingress, "finish", **mine).json()
    assert "invalid_grant" in refused()
    assert "not of this bus" in refused(attempt=signed_in["renewal"])


@pytest.fixture
def single_use_refresh_tokens(site):
    site.keycloak.manage("PUT", "", json={"revokeRefreshToken": True})
    yield
    site.keycloak.manage("PUT", "", json={"revokeRefreshToken": False})


@pytest.mark.usefixtures("single_use_refresh_tokens")
def test_a_renewal_follows_the_groups_until_the_issuer_ends_the_session(site):
    (first, second), manage = site.ingresses, site.keycloak.manage
    groups = {each["name"]: each["id"] for each in manage("GET", "users/id-mover/groups").json()}
    signed_in = sign_in(site, "mover")
    assert signed_in["roles"] == {site.news: "admin"}
    manage("DELETE", f"users/id-mover/groups/{groups['editors']}")
    renewed = step(first, "renew", renewal=signed_in["renewal"]).json()
    assert (renewed["roles"], renewed["issuer_down"]) == ({site.news: "auditor"}, False)
    manage("DELETE", f"users/id-mover/groups/{groups['viewers']}")
    ended = step(second, "renew", renewal=renewed["renewal"])
    assert ended.status_code == 401
    assert 'lists no group for you in the claim "groups"' in ended.json()["message"]

    renewal = sign_in(site, "viewer")["renewal"]
    assert step(first, "end", renewal=renewal).json()["url"].startswith(site.keycloak.issuer)
    assert "The issuer has ended it" in step(second, "renew", renewal=renewal).json()["message"]


def test_a_session_outlasts_a_key_rotation_but_not_its_hours(bus, site, monkeypatch):
    rotated = {"signing_key": "n" * 32, "extra_signing_keys": bus.values["signing_key"]}
    served = sessions.Sessions(IngressSettings(**bus.values | site.settings | rotated))
    before, renewal, after = now_ms(), sign_in(site, "viewer")["renewal"], now_ms()

    async def renew_late():
        monkeypatch.setattr(sessions, "now_ms", lambda: before + 14 * 3_600_000 - 10_000)
        last = await served.renew(renewal)
        assert 10 <= last.renew_in <= 10 + (after - before) / 1000
        monkeypatch.setattr(sessions, "now_ms", lambda: after + 14 * 3_600_000)
        await served.renew(last.renewal)

    with pytest.raises(RefusalError) as raised:
        asyncio.run(renew_late())
    assert "as long as a session may" in raised.value.refused.message


def test_a_shift_in_the_browser(bus, site, browser):
    story, problems, addresses = StoryOnAir("Gales", "web"), [], []
    producer = bus.connect(site.news)
    publish(producer, *story.going_on_air())

    def reaches_keycloak():
        """On a busy machine the ingress may take it for down."""
        press(page, "Sign in with your account")
        page.locator("#password").or_(page.locator("form").get_by_text("cannot use the issuer")).wait_for()
        return page.locator("#password").count()

    def give_password(name):
        until(reaches_keycloak, "Keycloak's form", pause=1)
        if not page.locator("#username").count():  # it asks the last person again
            page.locator("#reset-login").click()
        page.locator("#username").fill(name)
        page.locator("#password").fill(PASSWORD)
        page.locator("#password").press("Enter")

    def held(name):
        return page.evaluate("name => sessionStorage[`somgate / ${name}`]", name)

    with browser.new_context(ignore_https_errors=True) as context:
        context.set_default_timeout(90_000)
        context.route("**/resources/**", lambda route: route.abort())  # Keycloak's styles cost seconds
        page = context.new_page()
        page.on("pageerror", lambda error: page.url.startswith(site.url) and problems.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        page.on("request", lambda asked: addresses.append(asked.url))

        link = f"{site.url}#/story?id={story.story_id}&workspace={site.news}"
        page.goto(link)
        give_password("visitor")
        expect(page.get_by_role("alert").first).to_contain_text('None of your groups has a role here. They are "/cant')
        give_password("editor")
        expect(page.get_by_role("button", name="Hand off")).to_be_visible()
        expect(page.locator(".who")).to_have_text("Test Editor, editor")
        assert page.url == link

        page.get_by_role("link", name="Connections").click()
        expect(page.get_by_role("button", name="New connection")).to_be_visible()
        expect(page.locator("#account .role")).to_be_hidden()
        page.get_by_label("Workspace", exact=True).select_option(site.sport)
        expect(page.locator("#account").get_by_text("Auditor")).to_be_visible()
        expect(page.get_by_role("button", name="New connection")).to_have_count(0)
        assert page.url == f"{site.url}#/connections?workspace={site.sport}"

        page.goto(f"{site.url}#/wall?workspace={site.news}")
        expect(items(page, "On air")).to_contain_text([story.story_id])
        secrets = [held("token"), held("renewal")]
        expired = Tokens(bus.settings).issue_person(EDITOR, {site.news: "admin"}, now_ms() - 600_000, 300)
        context.add_init_script(
            f"if (!localStorage.slept) localStorage.slept = sessionStorage['somgate / token'] = '{expired}'"
        )
        page.reload()  # as after a laptop's sleep
        expect(items(page, "On air")).to_have_count(1)
        assert held("token") not in (expired, None)

        with paused(site.keycloak.process):
            page.evaluate(RENEW_NOW)
            expect(page.locator("#account")).to_contain_text("Read-only")
            publish(producer, story.kill())
            expect(items(page, "On air")).to_contain_text(["May not air"])
            expect(banner(page)).not_to_contain_text("Out of date")
            as_now = {"access_token": held("token")}
            changed = call(bus, as_now, "PATCH", f"/v1/tenants/{site.news}", json={"ownership": "warn"})
            assert refusal(changed) == (403, "admin.required")
            down = step(site.ingresses[0], "start")
            assert (down.status_code, site.keycloak.issuer in down.json()["message"]) == (503, True)
        page.evaluate(RENEW_NOW)
        expect(page.locator(".who")).to_have_attribute("title", f"{EDITOR}, admin")
        expect(page.locator("#account")).not_to_contain_text("Read-only")

        secrets += [held("token"), held("renewal")]
        # Keycloak asks for no confirmation, because the revocation has ended its session.
        with page.expect_event("framenavigated", lambda _: "/logout?" in "".join(addresses)):
            press(page, "Sign out")
        expect(page.get_by_role("button", name="Sign in with your account")).to_be_visible()
        assert held("renewal") is None
        until(reaches_keycloak, "Keycloak to ask who the next person is", pause=1)
        assert step(site.ingresses[0], "renew", renewal=secrets[-1]).status_code == 401

    assert problems == []
    logs = "".join(path.read_text() for path in (site.folder / "access.log", *(each.log for each in site.ingresses)))
    assert "/v1/sign-in/finish" in logs
    assert not re.search(r"[?&]code=|eyJ|gAAAA", logs)
    assert not [each for each in secrets if each in "".join(addresses)]
    assert site.settings["oidc_client_secret"] not in logs
