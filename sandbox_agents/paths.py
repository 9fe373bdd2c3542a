"""Questions about absolute paths."""

import os
from collections.abc import Iterable

_MAX_LINKS = 40


def within(path: str, roots: Iterable[str]) -> bool:
    return any(path == root or path.startswith(root.rstrip("/") + "/") for root in roots)


def outermost(paths: Iterable[str]) -> list[str]:
    """The paths that are not below another."""
    kept: list[str] = []
    for path in sorted(set(paths), key=lambda path: path.split("/")):
        if not within(path, kept[-1:]):
            kept.append(path)
    return kept


def links_on_the_way(path: str) -> dict[str, str]:
    """Each symbolic link that the kernel follows to reach `path`, with its text."""
    links: dict[str, str] = {}
    here, ahead = "/", path.split("/")
    for _ in range(_MAX_LINKS):
        while ahead and not os.path.islink(step := os.path.normpath(os.path.join(here, ahead[0]))):
            here, ahead = step, ahead[1:]
        if not ahead:
            break
        text = links[step] = os.readlink(step)
        here, ahead = "/" if text.startswith("/") else here, text.split("/") + ahead[1:]
    return links
