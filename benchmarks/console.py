"""Times the web console in Chromium on a full deployment: `python -m benchmarks.console [--runs N] [--steps N]`."""

import asyncio
from statistics import median

from playwright.sync_api import sync_playwright

from benchmarks.browser import launch
from benchmarks.http_api import LONG, SHORT, main
from headrace.bridges.hosting import Host

VIEWS = {
    "the list": ("runs", ".runs tbody tr"),
    "the list by state, channel and text": ("runs?state=completed&channel=C7&text=ticket+77", ".runs tbody tr"),
    "the short run": (f"runs/{SHORT}", ".result"),
    "the long run": (f"runs/{LONG}", ".result"),
    "the long run's timeline": (f"runs/{LONG}/timeline", "button.span"),
    "usage": ("usage", ".chart"),
}
PAINTED = """selector => new Promise(done => {
    const look = () => document.querySelector(selector)
        ? setTimeout(() => done(performance.now())) : requestAnimationFrame(look);
    requestAnimationFrame(look);
})"""
"""Milliseconds from the start of navigation to the end of the first frame that has the element."""


def browse(url: str, link: str) -> None:
    with sync_playwright() as playwright, launch(playwright) as browser:
        page = browser.new_page()
        page.goto(link, wait_until="commit")
        print(f"signing in, with an empty cache: {page.evaluate(PAINTED, '.runs tbody tr'):,.0f} ms", flush=True)
        for name, (view, selector) in VIEWS.items():
            times = []
            for _ in range(5):
                page.goto("about:blank")
                page.goto(f"{url}/#/{view}", wait_until="commit")
                times.append(page.evaluate(PAINTED, selector))
            print(f"{name}: {median(times):,.0f} ms, at worst {max(times):,.0f}", flush=True)


async def measure(host: Host) -> None:
    assert host.url and host.console_link
    await asyncio.to_thread(browse, host.url, host.console_link(host.url))


if __name__ == "__main__":
    main(__doc__, measure)
