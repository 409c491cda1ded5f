"""Signing in, and what the dashboard refuses, over plain HTTP."""

import re
from contextlib import closing
from urllib.parse import parse_qs, urlsplit

import pytest
from support.dashboard import signed_in, token_of, visitor
from support.server import Daemon, wait_until
from support.stored import definition

from evalgate.service.accounts.keys import all_keys, revoke_key
from evalgate.store.database import Store

OTHER_SITE = "https://elsewhere.example"
LINK = r"(http://127\.0\.0\.1:\d+)(/signin\?code=\S+)\s"


@pytest.fixture(scope="module")
def server(module_serve):
    return module_serve(args=["--no-worker"])


@pytest.fixture(scope="module")
def suite_id(server):
    with server.http() as api:
        wanted = definition("first")
        ensured = api.post("/v1/eval/ensure", json={"name": wanted["name"], "definition": wanted})
    return ensured.json()["suiteId"]


@pytest.fixture
def stranger(server):
    with visitor(server.url) as client:
        yield client


@pytest.fixture
def member(server):
    with signed_in(server) as client:
        yield client


def is_signed_in(client):
    return "Sign out" in client.get("/nowhere").text


def test_signing_in_returns_to_the_page_that_was_asked_for(server, stranger):
    asked = "/runs?q=a%26b+%C3%A9&status=failed"
    sent_to = urlsplit(stranger.get(asked).headers["location"])
    assert (sent_to.path, parse_qs(sent_to.query)) == ("/signin", {"next": [asked]})

    done = stranger.post("/signin", data={"key": f" {server.key}\n", "next": asked})

    assert (done.status_code, done.headers["location"]) == (303, asked)
    cookie = done.headers["set-cookie"]
    assert ("HttpOnly" in cookie, "SameSite=lax" in cookie) == (True, True)
    assert "Secure" not in cookie
    page = stranger.get(asked)
    assert (page.status_code, server.key in page.text) == (200, False)


def test_the_cookie_is_secure_behind_tls(server, stranger):
    proxied = {"X-Forwarded-Proto": "https"}
    done = stranger.post("/signin", data={"key": server.key}, headers=proxied)
    assert "Secure" in done.headers["set-cookie"]


def test_signing_in_never_leads_to_another_site(member):
    for address in (OTHER_SITE, "//a.example", "/\\a.example", "/\t/a.example", "/\r\nX: y", ""):
        assert member.get("/signin", params={"next": address}).headers["location"] == "/"


def test_a_wrong_key_is_refused_and_not_echoed(stranger):
    for key in ("eg_mistyped", "ключ\0"):
        refused = stranger.post("/signin", data={"key": key})
        assert (refused.status_code, "set-cookie" in refused.headers) == (403, False)
        assert "unknown or revoked" in refused.text
        assert key not in refused.text
    assert stranger.get("/signin?code=any").status_code == 403


def test_a_revoked_key_stops_working(server):
    key = server.make_key()
    with signed_in(server, key) as client, closing(Store(server.root, server.db)) as store:
        assert is_signed_in(client)
        revoke_key(store, key)
        assert client.get("/runs").headers["location"].startswith("/signin")


def test_a_write_needs_this_sessions_token_and_our_origin(server, member):
    form = {"token": token_of(member)}
    with signed_in(server, server.make_key()) as other:
        wrong_tokens = [{}, {"token": "é"}, {"token": token_of(other)}]
    foreign = [{"Origin": OTHER_SITE}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}]

    refused = [member.post("/signout", data=wrong) for wrong in wrong_tokens]
    refused += [member.post("/signout", data=form, headers=headers) for headers in foreign]
    refused.append(member.post("/signin", data={"key": server.key}, headers=foreign[0]))

    assert {reply.status_code for reply in refused} == {403}
    assert member.get("/signout").status_code == 405
    assert is_signed_in(member)
    assert member.post("/signout", data=form, headers={"Origin": server.url}).status_code == 303
    assert not is_signed_in(member)


def test_the_cookie_does_not_open_the_api(member):
    assert member.get("/v1/eval/suites").status_code == 401


def test_pages_obey_the_keys_account_and_scopes(server, member, suite_id):
    path = f"/suites/{suite_id}"
    assert member.get(path).status_code == 200
    with signed_in(server, server.make_key(account="<b>other</b>")) as other:
        page = other.get(path)
        assert (page.status_code, "&lt;b&gt;other" in page.text) == (404, True)
    with signed_in(server, server.make_key(scopes=["EVALS:READ"])) as reader:
        assert "read-only" in reader.get(path).text
        refused = reader.post(f"{path}/run", data={"token": token_of(reader)})
        assert (refused.status_code, "lacks the scope" in refused.text) == (403, True)


def test_every_page_carries_the_policy(member, stranger):
    for reply in (stranger.get("/signin"), member.get("/runs"), member.get("/nowhere")):
        policy = reply.headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert reply.headers["cache-control"] == "no-store"


def test_a_form_past_its_limits_is_refused(member, stranger):
    assert stranger.post("/signin", data={"key": "k" * 70_000}).status_code == 413
    assert stranger.post("/signin", content=iter([b"k" * 70_000])).status_code == 413
    assert member.post("/signout", content="a=1&" * 2000).status_code == 413


def test_people_get_error_pages_and_programs_get_json(server, member):
    page = member.get("/nowhere")
    assert (page.status_code, page.headers["content-type"]) == (404, "text/html; charset=utf-8")
    assert "/openapi.json" in member.get("/v1/nowhere").json()["error"]
    with server.http() as wrong_base_url:
        assert "/openapi.json" in wrong_base_url.get("/runs").json()["error"]


@pytest.mark.slow
def test_a_notice_cannot_be_made_up(server, member):
    member.cookies.set(f"evalgate_notice_{server.port}", "00.Invented")
    assert "Invented" not in member.get("/nowhere?notice=Invented&flash=Invented").text


@pytest.mark.slow
def test_view_signs_one_person_in_and_leaves_no_key(tmp_path):
    view = Daemon(tmp_path, None)
    try:
        url, link = view.launch(["view"], LINK).groups()
        with visitor(url) as first, visitor(url) as second:
            for path in (link, "/health"):
                assert first.get(path, headers={"Host": "elsewhere.example"}).status_code == 400
            assert first.get("/signin?code=wrong").status_code == 403
            assert first.get(link).headers["location"] == "/"
            assert "already used" in second.get(link).text
            for path in ("/", "/runs", "/datasets"):
                assert re.search(r'(?s)class="empty".*<code>evalgate ', first.get(path).text)

            second.cookies.update(first.cookies)
            first.post("/signout", data={"token": token_of(first)})
            assert not is_signed_in(second)
            [(_, new_link)] = wait_until(lambda: re.findall(LINK, view.output)[1:])
            first.get(new_link)
            assert is_signed_in(first)
        assert view.stop() == 0
    finally:
        view.kill()
    with closing(Store(tmp_path, None)) as store:
        assert all_keys(store) == []
