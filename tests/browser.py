"""Headless Chromium, as the system has it."""

import shutil
from contextlib import contextmanager

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@contextmanager
def page_in_chromium(width=1400, height=1000):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])
        try:
            yield browser.new_page(viewport={"width": width, "height": height})
        finally:
            browser.close()
