"""Chromium from PATH, driven by Playwright."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
PATIENCE_MS = 60_000


def find_chromium():
    return next(filter(None, map(shutil.which, PROGRAMS)), None)


@contextmanager
def open_page(**options):
    """A page that fails on leaving if a script raised or the security policy refused anything."""
    expect.set_options(timeout=PATIENCE_MS)
    faults = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium())
        page = browser.new_page(**{"viewport": {"width": 1440, "height": 900}, **options})
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: faults.append(str(error)))
        # The browser logs each refused API call, and some of those are the point of a test.
        page.on(
            "console",
            lambda m: (
                m.type == "error" and "/api/" not in m.location["url"] and faults.append(m.text)
            ),
        )
        yield page
        browser.close()
    assert not faults, faults
