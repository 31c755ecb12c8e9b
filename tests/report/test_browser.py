"""The page in headless Chromium. With BVDASK_REQUIRE_ORACLES=1, a missing browser is a failure."""

import io
import os
import shutil

import pytest
from PIL import Image

from tests.report.cubes import HOSTILE_NAMES

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    report_missing = pytest.fail if os.environ.get("BVDASK_REQUIRE_ORACLES") == "1" else pytest.skip
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        report_missing("Chromium is not on PATH")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        report_missing("playwright is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS)


def open_page(browser, out, tmp_path, width):
    """Open a copy of the page that has none of the other outputs beside it."""
    url = shutil.copy(out / "report.html", tmp_path / "alone.html").as_uri()
    page, events = browser.new_page(viewport={"width": width, "height": 800}, offline=True), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, events.append)
    page.on(
        "request", lambda request: request.url.startswith("data:") or events.append(request.url)
    )
    page.goto(url)
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert events == [url]
    return page


@pytest.mark.parametrize(("width", "side_by_side"), [(1280, True), (360, False)])
def test_the_page_stands_alone_and_reflows(browser, small_report, tmp_path, width, side_by_side):
    page = open_page(browser, small_report.out, tmp_path, width)
    assert page.locator("h1").inner_text() == "More data, or a different model?"
    one, two = (
        page.get_by_label(f"Error against training size: {name}") for name in small_report.cubes
    )
    assert (one.bounding_box()["y"] == two.bounding_box()["y"]) == side_by_side
    assert one.bounding_box()["width"] > 300
    pixels = Image.open(io.BytesIO(two.screenshot())).convert("RGB").getcolors(2**24)
    assert any(blue - red > 120 for _, (red, _, blue) in pixels)  # The first algorithm's curve.


def test_the_first_screen_has_the_decision_the_actions_and_the_figure(
    browser, small_report, tmp_path
):
    decision = open_page(browser, small_report.out, tmp_path, 1280).locator("article").first
    for selector in (".decision", "table", "figure"):
        box = decision.locator(selector).bounding_box()
        assert box["y"] + box["height"] <= 800


def test_names_stay_text(browser, hostile_report, tmp_path):
    page = open_page(browser, hostile_report.out, tmp_path, 360)
    assert page.locator("script, img").count() == 0
    assert page.locator(".legend").first.locator("li").all_inner_texts()[:4] == HOSTILE_NAMES[:4]
    assert HOSTILE_NAMES[0] in page.locator("#cells").inner_text()
