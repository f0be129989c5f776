"""Pages in a real browser: the Chromium that is installed, driven by Playwright."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

PHONE = {"width": 390, "height": 800}
A4 = {"width": 688, "height": 1016}  # within the page's margins, in CSS pixels

# Any text or control that is drawn past the page's side, or past a box that clips it.
CUT_OFF = """() => [...document.querySelectorAll('td, th, p, dd, button, label, small, img, .tag, .key span')]
  .filter((each) => each.checkVisibility() && each.getBoundingClientRect().width)
  .filter((each) => {
    const box = each.getBoundingClientRect(), frame = (each.closest('#stage, header, main')).getBoundingClientRect();
    const spills = each.clientWidth && each.scrollWidth > each.clientWidth + 1;
    return spills || box.left < frame.left - 1 || box.right > Math.min(frame.right, innerWidth) + 1;
  }).map((each) => each.outerHTML.slice(0, 100))"""


def program(*names):
    """The first of these that is installed. In CI a missing one is a failure, and elsewhere a reason to skip."""
    found = next(filter(None, map(shutil.which, names)), None)
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")
    return found


@contextmanager
def chromium():
    path = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@contextmanager
def visit(browser, path, **options):
    """The page must raise no error, break no rule of its policy, and ask for nothing but files."""
    faults = []
    with browser.new_context(**{"viewport": {"width": 1100, "height": 1300}, **options}) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url))
        page.goto(path.as_uri())
        yield page
    assert not faults


def cut_off(page):
    """At a phone's width, and on paper."""
    found = []
    for size, media in (PHONE, "screen"), (A4, "print"):
        page.set_viewport_size(size)
        page.emulate_media(media=media)
        found += page.evaluate(CUT_OFF)
    return found
