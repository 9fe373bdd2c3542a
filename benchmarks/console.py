"""Times the web console in Chromium on a full deployment: `python -m benchmarks.console [--runs N] [--steps N]`."""

import asyncio
from contextlib import suppress
from statistics import median

import psutil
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


def cpu_ms() -> float:
    """Of the API, the recorder, NATS, the browser and its driver. Unlike the time, other work hardly changes it."""
    me, secs = psutil.Process(), 0.0
    for process in (me, *me.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            secs += sum(process.cpu_times()[:4])
    return secs * 1000


def browse(url: str, link: str) -> None:
    with sync_playwright() as playwright, launch(playwright) as browser:
        page = browser.new_page()

        def opened(address: str, selector: str) -> tuple[float, float]:
            page.goto("about:blank")
            before = cpu_ms()
            page.goto(address, wait_until="commit")
            return page.evaluate(PAINTED, selector), cpu_ms() - before

        first, cpu = opened(link, VIEWS["the list"][1])
        print(f"signing in, with an empty cache: {first:,.0f} ms; {cpu:,.0f} ms of CPU", flush=True)
        for name, (view, selector) in VIEWS.items():
            times, cpus = zip(*(opened(f"{url}/#/{view}", selector) for _ in range(5)), strict=True)
            print(
                f"{name}: {median(times):,.0f} ms, at worst {max(times):,.0f}; {median(cpus):,.0f} ms of CPU",
                flush=True,
            )


async def measure(host: Host) -> None:
    assert host.url and host.console_link
    await asyncio.to_thread(browse, host.url, host.console_link(host.url))


if __name__ == "__main__":
    main(__doc__, measure)
