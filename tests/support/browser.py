"""Headless Chromium, through Playwright: the `browser_page` fixture."""

import shutil
from contextlib import contextmanager

from support.project import missing_program

# So that the browser contacts no host of its own accord.
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


@contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if program is None:
        missing_program("install Chromium, so that `chromium` is on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def watched_page(browser, **options):
    """A page with no cookies. Fails on any console error or uncaught exception."""
    errors = []
    context = browser.new_context(**{"viewport": {"width": 1280, "height": 900}} | options)
    page = context.new_page()
    documents = set()

    def on_request(request):
        if request.is_navigation_request():
            documents.add(request.url.partition("#")[0])

    def on_console(message):
        # Chromium also logs the status of a page itself, as of a form that is shown refused.
        refused = "responded with a status of 4" in message.text
        own_status = refused and message.location["url"].partition("#")[0] in documents
        if message.type == "error" and not own_status:
            errors.append(f"{message.text} ({message.location['url']})")

    page.on("request", on_request)
    page.on("console", on_console)
    page.on("pageerror", lambda error: errors.append(str(error)))
    try:
        yield page
    finally:
        context.close()
    assert not errors, errors


def sign_in(page, server, key=None):
    page.goto(f"{server.url}/signin")
    page.get_by_label("API key").fill(key or server.key)
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("button", name="Sign out").wait_for()
