"""The dashboard's frame, in a browser."""

import pytest
from playwright.sync_api import expect
from support.browser import sign_in, watched_page

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(module_serve):
    return module_serve(args=["--no-worker"])


@pytest.mark.parametrize("scripts", [True, False])
def test_signing_in_and_out_by_keyboard(browser, server, scripts):
    with watched_page(browser, java_script_enabled=scripts) as page:
        page.goto(f"{server.url}/datasets")
        page.get_by_label("API key").fill("eg_mistyped")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("unknown or revoked")

        page.get_by_label("API key").fill(server.key)
        page.keyboard.press("Enter")
        expect(page).to_have_url(f"{server.url}/datasets")
        expect(page.locator("header [aria-current]")).to_have_text("Datasets")
        assert page.evaluate("document.cookie") == ""
        assert page.get_by_label("Theme").is_visible() == scripts

        page.get_by_role("button", name="Sign out").press("Enter")
        expect(page).to_have_url(f"{server.url}/signin")
        assert page.context.cookies() == []


def test_the_chosen_theme_lasts_and_auto_follows_the_system(browser_page, server):
    page = browser_page

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    sign_in(page, server)
    light = background()
    page.get_by_label("Theme").select_option("Dark theme")
    dark = background()
    page.goto(f"{server.url}/runs")
    assert background() == dark != light

    page.get_by_label("Theme").select_option("Auto theme")
    assert background() == light
    page.emulate_media(color_scheme="dark")
    assert background() == dark
