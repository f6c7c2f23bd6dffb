import json
import ssl
from urllib.parse import urlsplit

import pytest

from moorage import Client
from moorage.errors import Unauthenticated
from moorage_console.assets import STATIC
from tests.console.visitors import MAIN, Visitor, new_member, text_of
from tests.support.serving import Served, ask
from tests.support.waiting import until

SETS_COOKIES = """
import os
from http.server import BaseHTTPRequestHandler, HTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        for cookie in ("a=1", "moorage_session=x; Path=/console", " = moorage_session=y", "b=moorage_session"):
            self.send_header("Set-Cookie", cookie)
        self.end_headers()
        self.wfile.write(self.headers.get("Cookie", "").encode())

HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


def test_a_pasted_token_becomes_a_session_that_scripts_and_services_do_not_get(moorage, admin):
    attributes = set(admin.welcome.headers["Set-Cookie"].split("; ")[1:])
    assert {each for each in attributes if "Max-Age" not in each} == {"HttpOnly", "Path=/console", "SameSite=Lax"}
    assert admin.session != moorage.token
    assert admin.get("/").headers["Location"] == "/console/"
    assert admin.get("/console/").headers["Location"] == f"{MAIN}/runs"
    assert admin.session.encode() not in admin.get("tokens").body
    assert ask(moorage.port, "/v1/projects/main/runs", headers={"Cookie": admin.cookie}).status == 401


def test_without_a_good_token_there_is_only_the_sign_in_page(moorage):
    stranger = Visitor(moorage)
    for cookie in ("", "moorage_session=a.b.c", 'moorage_session="é"'.encode()):
        reply = stranger.get("runs?status=done", {"Cookie": cookie})
        assert (reply.status, "Sign in" in text_of(reply)) == (401, True)
        assert f'value="{MAIN}/runs?status=done"'.encode() in reply.body
    service_key = (moorage.home / "keys" / "service.key").read_text().strip()
    for fields in ({"token": "a.b.c"}, {"token": "two\nlines é"}, {"token": service_key}, {"ticket": "x"}, {}):
        reply = stranger.post("/console/sign-in", **fields)
        assert (reply.status in (400, 401, 403), reply.headers["Set-Cookie"]) == (True, None)


def test_the_command_prints_a_link_that_works_once(moorage):
    link = urlsplit(moorage.cli("console", "--print").out.strip())
    assert (link.netloc, link.path, link.query) == (moorage.address, "/console/sign-in", f"next={MAIN}/runs")
    first, second = (Visitor(moorage).post(link.path, ticket=link.fragment) for _ in range(2))
    assert (first.status, second.status) == (303, 401)
    assert "has been used" in text_of(second)


def test_the_command_hands_the_link_to_the_browser(moorage):
    browser = moorage.write("browser", '#!/bin/sh\necho "$1" > opened\n')
    browser.chmod(0o755)
    run = moorage.submit("true")
    assert moorage.cli("console", run.name, BROWSER=str(browser)).out == ""
    assert f"next={MAIN}/runs/{run.id}#" in (moorage.work / "opened").read_text()


def test_a_session_ends_by_signing_out_and_with_the_token_that_it_came_from(moorage):
    source = moorage.client.accounts.create_token("laptop")
    leaver, stayer = Visitor(moorage, source.value), Visitor(moorage, source.value)
    assert "moorage_session=; Max-Age=0; Path=/console; HttpOnly" in (
        leaver.post("/console/sign-out").headers.get_all("Set-Cookie")
    )
    until(lambda: leaver.get("runs").status == 401)
    with Client(moorage.address, leaver.session) as client, pytest.raises(Unauthenticated):
        client.accounts.me()
    assert stayer.get("runs").status == 200
    moorage.client.accounts.revoke_token(source.token.id)
    until(lambda: "Your session has ended" in text_of(stayer.get("runs")))


def test_a_write_from_any_other_origin_does_nothing(moorage, admin):
    services = f"http://127.0.0.1:{moorage.port + 1}"
    foreign = [{"Origin": each} for each in ("", "null", services, "http://127.0.0.1", f"{admin.origin}.example.test")]
    writes = {
        "secrets": {"action": "set", "name": "FORGED", "value": "x"},
        "chat": {},
        "/console/sign-out": {},
        "/console/sign-in": {"token": moorage.token},
    }
    for headers in (*foreign, {"Sec-Fetch-Site": "same-site"}):
        for path, fields in writes.items():
            reply = admin.post(path, headers, **fields)
            assert (reply.status, reply.headers["Set-Cookie"]) == (403, None), (headers, path)
    assert "FORGED" not in admin.read("secrets")


def test_other_pages_may_link_here_but_not_embed_or_fetch(admin):
    kinds = {"document": 200, "iframe": 403, "script": 403, "empty": 403}
    for kind, status in kinds.items():
        assert admin.get("runs", {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": kind}).status == status
    for site, is_automatic in (("none", True), ("same-site", False), ("", False)):
        page = admin.get("/console/sign-in", {"Sec-Fetch-Site": site, "Sec-Fetch-Dest": "document"})
        assert (b"data-at-once" in page.body) == is_automatic


def test_two_cookies_are_refused_and_cleared_wherever_they_may_be(moorage, admin):
    reply = admin.get("runs", {"Cookie": f"{Visitor(moorage, moorage.token).cookie}; a=1; {admin.cookie}"})
    assert (reply.status, "Another page on this host" in text_of(reply)) == (401, True)
    cleared = {each.split("; ")[2] for each in reply.headers.get_all("Set-Cookie")}
    assert {f"Path={path}" for path in ("/", "/console", "/console/", MAIN, f"{MAIN}/runs")} <= cleared


def test_signing_in_leads_only_to_the_consoles_own_pages(moorage):
    elsewhere = ("//example.test", "https://example.test", "/\\example.test", f"{MAIN}/../../..//example.test")
    targets = dict.fromkeys((*elsewhere, f"{MAIN}/%2e%2e/", f"{MAIN}/runs?a\r\nX: 1", "/v1/health"), "/console/")
    for target, place in (targets | {f"{MAIN}/runs?name=a": f"{MAIN}/runs?name=a"}).items():
        assert Visitor(moorage).post("/console/sign-in", token=moorage.token, next=target).headers["Location"] == place


def test_every_reply_has_the_strict_headers(admin):
    replies = {"runs": 200, f"{STATIC}/main.js": 200, "/console/": 303, "nothing": 404, "runs/none": 404}
    for path, status in (replies | {f"{STATIC}/..%2Fapp.py": 404}).items():
        reply = admin.get(path)
        policy = reply.headers["Content-Security-Policy"]
        assert reply.status == status
        assert ("default-src 'none'" in policy, "frame-ancestors 'none'" in policy) == (True, True)
        assert "unsafe" not in policy
        assert reply.headers["X-Content-Type-Options"] == "nosniff"
    assert admin.get("runs").headers["Cache-Control"] == "no-store"


def test_a_replica_neither_sees_nor_sets_the_cookie(moorage, admin):
    moorage.write("cookies.py", SETS_COOKIES)
    web = Served(moorage, files=["cookies.py"], commands=["exec python cookies.py"], auth=False).apply().ready()
    for cookies in ("c=3", f"{admin.cookie}; c=3"):
        reply = web.ask(token="", headers={"Cookie": cookies, "User-Agent": "Mozilla/5.0"})
        assert (reply.body, reply.headers.get_all("Set-Cookie")) == (b"c=3", ["a=1", "b=moorage_session"])


def test_each_role_changes_only_what_it_may(moorage, admin):
    newcomer, _ = new_member(moorage, "")
    (_, user), (_, manager), (_, outsider) = (new_member(moorage, role) for role in ("user", "manager", ""))
    user, manager, outsider = (Visitor(moorage, token) for token in (user, manager, outsider))
    deeds = [
        ("members", {"action": "add", "users": f"{newcomer}@example.com", "role": "user"}, [manager, admin]),
        ("members", {"action": "add", "users": newcomer, "role": "admin"}, [admin]),
        ("members", {"action": "remove", "user": newcomer}, [admin]),
        ("members", {"action": "create_account", "name": "robot", "role": "user"}, [admin]),
        ("tokens?user=robot.main", {"action": "create", "name": "ci", "lasts": "1 day"}, [admin]),
        ("secrets", {"action": "set", "name": "BY_ROLE", "value": "x"}, [admin]),
        ("secrets", {"action": "delete", "name": "BY_ROLE"}, [admin]),
    ]
    for path, fields, allowed in deeds:
        for visitor in (outsider, user, manager, admin):
            status = visitor.post(path, **fields).status
            assert status in ((200, 303) if visitor in allowed else (403, 404)), (fields, status)
    assert [token.name for token in moorage.client.accounts.tokens("robot.main")] == ["ci"]
    assert newcomer not in admin.read("members")
    forms = [[title in each.read("members") for title in ("Add people", "New service")] for each in (user, manager)]
    assert forms == [[False, False], [True, False]]
    run = moorage.submit("true")
    for path in ("runs", f"runs/{run.id}", f"runs/{run.id}/log", f"runs/{run.id}/charts", "fleets", "spend", "events"):
        assert outsider.get(path).status == 403
    assert outsider.get("/console/").headers["Location"] == "/console/projects"
    assert "You are in no project" in outsider.read("/console/projects")


def test_under_tls_the_cookie_is_secure_and_the_chat_still_reaches_a_model(plain):
    plain.flags = ("--tls",)
    plain.up()
    trust = ssl.create_default_context(cafile=plain.home / "keys" / "ca.crt")
    visitor = Visitor(plain, plain.token, tls=trust, host="localhost")
    assert "Secure" in visitor.welcome.headers["Set-Cookie"].split("; ")
    plain.cli("apply", "-y", "-d", "-f", Served(plain, model="tiny", env={"MARK": "afar"}).file())
    question = json.dumps({"model": "tiny", "stream": True, "messages": []})
    until(lambda: b"afar" in visitor.send("chat", question, {"Origin": visitor.origin}).body, "an answer")
