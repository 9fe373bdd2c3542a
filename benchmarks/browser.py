"""The installed Chromium, headless and with no traffic of its own."""

import shutil

from playwright.sync_api import Browser, Playwright


def launch(playwright: Playwright) -> Browser:
    path = shutil.which("chromium") or "chromium"
    return playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])
